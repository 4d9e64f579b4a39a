"""`t7 run --try`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.cli.console import columns, note
from t7.errors import T7Error
from t7.text import printable

if TYPE_CHECKING:
    from t7.loaders.loading import Loaded
    from t7.recipes.choosing import Choice
    from t7.running.trying import Attempt

Try = Annotated[
    bool, typer.Option("--try", help="Compare the results under each likely pre-processing.")
]

_MOST_INPUTS = 8


def show_attempts(
    choice: "Choice",
    loaded: "Loaded",
    model: Path,
    inputs: Sequence[Path],
    output: str | None,
    *,
    top: int,
    as_json: bool,
    overwrite: bool,
    device: str | None,
    tf32: bool,
) -> None:
    """Labels and keypoints make a table. Pictures and masks make one sheet."""
    from t7.data import images
    from t7.data.folders import find_inputs
    from t7.files import marking
    from t7.overwriting import Output, marked, require_replaceable
    from t7.running.results import RESULT
    from t7.running.trying import attempts, sheet

    choice.require_pictures()
    paths = [found.path for found in find_inputs(inputs)]
    if not paths:
        raise T7Error("--try needs a picture to try")
    target = None
    if choice.recipe.output in ("picture", "mask"):
        target = Path(output or f"{model.stem}-try.png")
        if target.is_dir() or str(output).endswith("/"):
            target /= f"{model.stem}-try.png"
        image_format = images.writable_format(target)
        is_earlier = marked(RESULT, named=output is not None)
        require_replaceable([Output(target, is_earlier)], [model, *paths], overwrite)
    elif output:
        raise T7Error("--try prints its table of results; leave out -o")
    for line in choice.remarks:
        note(line)
    if len(paths) > _MOST_INPUTS:
        note(f"trying the first {_MOST_INPUTS} of the {len(paths)} inputs")

    tried = list(attempts(choice, loaded, paths[:_MOST_INPUTS], device, tf32))
    if target:
        with marking(RESULT), images.reporting_write_errors(target):
            images.write_pillow(target, sheet(tried), image_format)
        note(f"wrote {target}")
    if as_json:
        for one in tried:
            files = {"input": str(one.input)} | ({"output": str(target)} if target else {})
            print(json.dumps(files | {"candidate": one.candidate.to_json()} | _record(one, top)))
    else:
        print("\n".join(_table(tried, min(top, 3), has_sheet=target is not None)))


def _record(attempt: "Attempt", top: int) -> dict[str, Any]:
    result = attempt.result
    if result.kind == "labels":
        return {"top": [guess._asdict() for guess in result.top[:top]]}
    if result.kind == "keypoints":
        return {"keypoints": [point._asdict() for point in result.keypoints]}
    return {}


def _table(tried: Sequence["Attempt"], top: int, has_sheet: bool) -> Iterator[str]:
    for path in () if has_sheet else dict.fromkeys(one.input for one in tried):
        yield printable(str(path))
        rows = [
            (f"  {one.candidate.name}", _in_words(one, top)) for one in tried if one.input == path
        ]
        yield from columns(rows, "<<")
        yield ""
    yield "To use one, give its flags:"
    flags = {f"  {one.candidate.name}": one.candidate.flags for one in tried}
    yield from columns(list(flags.items()), "<<")


def _in_words(attempt: "Attempt", top: int) -> str:
    from t7.runtime.nested import leaves

    result = attempt.result
    if result.kind == "labels":
        return ", ".join(f"{label} ({score:.1%})" for label, score in result.top[:top])
    if result.kind == "keypoints":
        return f"mean peak {sum(p.score for p in result.keypoints) / len(result.keypoints):.2f}"
    return "; ".join(f"values {x.min():.3g} to {x.max():.3g}" for x in leaves(result.output))
