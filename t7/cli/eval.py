"""`t7 eval`: how well a model does on labelled data."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.backends import check_device
from t7.cli import options
from t7.cli.console import BAD_INPUT, columns, note, progress_bar
from t7.cli.device import Device, Tf32
from t7.cli.recipe_options import with_recipe_options
from t7.text import printable

if TYPE_CHECKING:
    from t7.evaluation.summary import Evaluation

Data = Annotated[
    Path,
    typer.Option(
        "--data",
        help="A folder with one folder per class or with input/ and target/, or a CSV list.",
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="CLASS",
        help="A void class: its name, or its value in masks. Repeatable.",
    ),
]


@with_recipe_options
def eval(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A network or a checkpoint.")],
    data: Data,
    recipe: str | None,
    overrides: dict[str, Any],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            show_default="MODEL-eval/",
            help="A folder for pictures of the confusion matrix and the worst examples.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    ignore: Ignore = None,
    task: Annotated[
        str | None, typer.Option(help="labels, mask or picture.", show_default="from the data")
    ] = None,
    overwrite: options.Overwrite = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the examples over a Dask cluster.")
    ] = None,
    device: Device = None,
    tf32: Tf32 = False,
    key: options.Key = None,
    plugins: options.Plugins = None,
    skips: options.Skips = None,
) -> None:
    """Score a model on labelled pictures, masks or pairs of pictures."""
    from t7.evaluation.evaluating import evaluate
    from t7.recipes.library import key_for

    check_device(device, tf32)
    loaded = options.open_model(model, key_for(recipe, key), plugins, skips)
    with progress_bar("nothing was scored") as progress:
        result = evaluate(
            loaded, data, output or f"{model.stem}-eval", task=task, ignore=ignore or (),
            recipe=recipe, overrides=overrides, overwrite=overwrite, scheduler=scheduler,
            device=device, tf32=tf32, report=note, progress=progress,
        )  # fmt: skip
    for line in [json.dumps(result.to_dict())] if as_json else map(printable, _lines(result)):
        print(line)
    if result.skipped:
        note(f"error: the scores leave out {len(result.skipped)} example(s), named above")
        raise typer.Exit(BAD_INPUT)


def figure(score: float | None, form: str) -> str:
    return "-" if score is None else format(score, form)


def _lines(result: "Evaluation") -> Iterator[str]:
    count = f"{result.count:,} example{'s' * (result.count > 1)}"
    if result.task == "picture":
        yield f"{count}: PSNR {result.psnr:.2f} dB, SSIM {result.ssim:.4f}"
        return
    has_masks = result.task == "mask"
    rows = [["class", "pixels" if has_masks else "examples", "precision", "recall", "IoU"]]
    for one in result.classes:
        if one.count or one.predicted:
            shares = figure(one.precision, ".1%"), figure(one.recall, ".1%"), figure(one.iou, ".3f")
            rows.append([one.label, f"{one.count:,}", *shares])
    kept = 5 if has_masks else 4
    yield from columns([row[:kept] for row in rows], "<>>>>"[:kept])
    if missed := [one.label for one in result.classes if one.is_never_predicted]:
        yield f"never predicted: {', '.join(missed)}"
    if has_masks:
        yield f"{count}: mean IoU {result.mean_iou:.3f}, pixel accuracy {result.accuracy:.1%}"
    else:
        overall = f"accuracy {result.accuracy:.1%}, top-5 {result.top5:.1%}"
        yield f"{count}: {overall}, mean recall {result.mean_recall:.1%}"
