"""`t7 diff`: what differs between two model files, and what that does to their outputs."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.cli import options
from t7.cli.console import FOUND_DIFFERENCE, columns, note
from t7.cli.recipe_options import notes_for_tensors, with_recipe_options
from t7.errors import T7Error
from t7.text import printable

if TYPE_CHECKING:
    from t7.loaders.loading import Loaded
    from t7.regression.compare import Difference
    from t7.regression.diffing import Change
    from t7.regression.growth import Growth

_JSON_VERSION = 1
_TITLES = {"structure": "structure", "option": "options", "weights": "weights", "field": "fields"}
_DECADES, _MARKS_IN_A_DECADE = 8, 3  # a bar starts at an error of 1e-8


@with_recipe_options
def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="A network or a checkpoint.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="INPUT", help="Pictures, folders or tensors to run both on."),
    ] = None,
    *,
    input_shape: options.InputShapes = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="For random inputs, dropout and noise.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the changes as JSON.")] = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    recipe: str | None,
    overrides: dict[str, Any],
) -> None:
    """Compare two model files: structure, options, weights and fields."""
    from t7.data.folders import find_inputs
    from t7.loaders.loading import read_checkpoint
    from t7.loaders.modules.building import Skipped
    from t7.recipes.choosing import choose
    from t7.recipes.library import key_for
    from t7.regression import recording, running
    from t7.regression.diffing import changes_between
    from t7.regression.growth import growth_between

    shapes, files = options.parse_shapes(input_shape), find_inputs(inputs or ())
    if (recipe or overrides) and not (files or shapes):
        raise T7Error("--recipe and its flags are for inputs; give some, or --input-shape")
    options.load_plugins(plugin)
    skipped = Skipped(skip or ())
    held = [(path, read_checkpoint(path, skipped)) for path in (first, second)]
    options.note_skips(skipped)
    compared = [one.model for one in _networks(held, key)] if key else [one for _, one in held]
    changes = changes_between(*compared)
    growth = None
    if files or shapes:
        ours, theirs = _networks(held, key_for(recipe, key))
        choice = choose(ours.model.evaluate(), ours.checkpoint, recipe, overrides)
        has_pictures = any(recording.is_picture(found.path) for found in files)
        for line in choice.notes if has_pictures else notes_for_tensors(choice.recipe, overrides):
            note(line)
        blanks = [case for found in files for case in recording.file_cases(found, choice)]
        blanks += recording.random_cases(shapes, 1, seed) if shapes else []
        cases = (replace(case, mode=running.mode_of(choice.recipe), seed=seed) for case in blanks)
        growth = growth_between(ours.model, theirs.model, cases)
    if as_json:
        print(json.dumps(_as_json(changes, growth), indent=2))
    else:
        lines = [*_change_lines(changes), *(_growth_lines(growth) if growth else ())]
        print(*map(printable, [*lines, _summary(changes)]), sep="\n")
    raise typer.Exit(FOUND_DIFFERENCE if changes else 0)


def _networks(held: Sequence[tuple[Path, Any]], key: str | None) -> "Iterator[Loaded]":
    """A bare network, which has no key, can stand beside one of a checkpoint's."""
    from t7.files import naming
    from t7.loaders.checkpoints import find_network
    from t7.loaders.loading import Loaded
    from t7.runtime.module import Module

    both_bare = all(isinstance(content, Module) for _, content in held)
    for path, content in held:
        with naming(path):
            is_exempt = isinstance(content, Module) and not both_bare
            found, network = find_network(content, None if is_exempt else key)
        yield Loaded(network, content, found or None)


def _change_lines(changes: "Sequence[Change]") -> Iterator[str]:
    for kind, title in _TITLES.items():
        alike = defaultdict(list)  # one option is often changed in every layer
        for change in (change for change in changes if change.kind == kind):
            name = change.path.rpartition(".")[2] if kind == "option" else change.path
            alike[name, change.detail].append(change.path)
        if alike:
            yield f"{title}:"
        for (_, detail), (path, *others) in alike.items():
            more = f" (and in {len(others)} more layer{'s' * (len(others) > 1)})" if others else ""
            yield f"  {path}: {detail}{more}"


def _growth_lines(growth: "Growth") -> Iterator[str]:
    found = [*growth.layers.items(), *([("output", growth.output)] if growth.output else [])]
    same = next((at for at, (_, item) in enumerate(found) if item.error), len(found))
    yield "the error of B against A, layer by layer:"
    if same == len(found) and growth.output:
        yield "  0 in every layer"
    elif same:
        yield f"  0 up to {found[same - 1][0]}"
    if rows := [(f"  {name}", *_measure(item)) for name, item in found[same:]]:
        yield from columns(rows, "<><")
    if growth.failure:
        yield from f"  B does not run on {growth.failure}".split("\n")


def _measure(difference: "Difference") -> tuple[str, str]:
    """The error, and a bar of its logarithm."""
    if math.isinf(difference.error):
        return "-", difference.detail
    decades = min(math.log10(difference.error) + _DECADES, _DECADES + 1) if difference.error else 0
    return f"{difference.error:.2g}", "#" * round(_MARKS_IN_A_DECADE * decades)


def _summary(changes: "Sequence[Change]") -> str:
    return f"{len(changes)} difference{'s' * (len(changes) > 1)}" if changes else "the same"


def _as_json(changes: "Sequence[Change]", growth: "Growth | None") -> dict[str, Any]:
    listed = [
        {"kind": change.kind, "path": change.path, "detail": change.detail}
        | {name: _finite(number) for name, number in change.numbers.items()}
        for change in changes
    ]
    report = {"version": _JSON_VERSION, "same": not changes, "changes": listed}
    if growth is None:
        return report
    layers = [{"layer": name, "error": _finite(item.error)} for name, item in growth.layers.items()]
    output = growth.output and _finite(growth.output.error)
    return report | {"layers": layers, "output_error": output, "failure": growth.failure}


def _finite(number: Any) -> Any:
    """JSON has neither NaN nor infinity."""
    return None if isinstance(number, float) and not math.isfinite(number) else number
