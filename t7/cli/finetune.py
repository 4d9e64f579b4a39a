"""`t7 finetune`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.backends import check_device
from t7.cli.console import columns, note, progress_bar
from t7.cli.device import Device, Tf32
from t7.cli.eval import Data, Ignore, figure
from t7.cli.options import Key, Overwrite, Plugins, Skips, open_model
from t7.cli.recipe_options import with_recipe_options
from t7.text import printable

if TYPE_CHECKING:
    from t7.training.finetuning import TrainingResult


def _setting(help: str, default: str | bool = False, metavar: str | None = None) -> Any:
    """Its value stays None unless it is given, so that --resume can supply the run's own."""
    return typer.Option(
        help=help, show_default=default, metavar=metavar, rich_help_panel="Training"
    )


@with_recipe_options
def finetune(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The .t7 file to start from.")],
    data: Data,
    recipe: str | None,
    overrides: dict[str, Any],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Where the best model goes.", show_default="MODEL-tuned.t7"
        ),
    ] = None,
    val: Annotated[
        Path | None, typer.Option(help="Validation data, laid out as --data is.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run that wrote this output.")
    ] = False,
    overwrite: Overwrite = False,
    epochs: Annotated[int | None, _setting("Passes over the data.", "10")] = None,
    batch_size: Annotated[
        int | None, _setting("Examples in a step.", "16, or fewer for few masks")
    ] = None,
    memory: Annotated[
        float | None, _setting("A step is split into passes that fit in this.", "2", "GB")
    ] = None,
    optimizer: Annotated[
        str | None, _setting("adam, sgd, adagrad, rmsprop or adadelta.", "adam")
    ] = None,
    learning_rate: Annotated[
        float | None, _setting("The highest rate.", "by the model's size")
    ] = None,
    schedule: Annotated[str | None, _setting("cosine, step or constant.", "cosine")] = None,
    weight_decay: Annotated[float | None, _setting("As in torch/optim.", "0")] = None,
    balance: Annotated[
        float | None,
        _setting("How far rare classes are weighted up, from 0 to 1.", "0.5"),
    ] = None,
    ignore: Ignore = None,
    freeze: Annotated[
        str | None,
        _setting("Keep all but the head, or the first N layers, as they are.", metavar="trunk|N"),
    ] = None,
    augment: Annotated[str | None, _setting("Any of flip,turn,shift,light.")] = None,
    patch: Annotated[
        int | None, _setting("The side of the pieces cut from pairs, or 0.", "96, or 256 for masks")
    ] = None,
    val_split: Annotated[
        float | None, _setting("The share held out, without --val.", "0.1")
    ] = None,
    task: Annotated[str | None, _setting("labels, mask or picture.", "from the data")] = None,
    seed: Annotated[int | None, _setting("Makes the run repeatable.", "0")] = None,
    device: Device = None,
    tf32: Tf32 = False,
    key: Key = None,
    plugins: Plugins = None,
    skips: Skips = None,
) -> None:
    """Train a model further on your own images."""
    from t7.training import finetuning, metrics, outputs

    output = output or Path(f"{model.stem}-tuned.t7")
    outputs.require_free(outputs.files_for(output), model, resume, overwrite)
    check_device(device, tf32)
    loaded = open_model(model, key, plugins, skips)
    with progress_bar("the same command with --resume continues from the last save") as progress:
        result = finetuning.finetune(
            loaded, data, output, val=val, recipe=recipe, overrides=overrides, resume=resume,
            overwrite=overwrite, device=device, tf32=tf32, report=note, progress=progress,
            epochs=epochs, batch_size=batch_size, optimizer=optimizer, learning_rate=learning_rate,
            schedule=schedule, weight_decay=weight_decay, freeze=freeze, augment=augment,
            patch=patch, val_split=val_split, task=task, seed=seed, memory=memory,
            balance=balance, ignore=ignore or None,
        )  # fmt: skip
    if result.skipped:
        note(f"skipped {len(result.skipped)} example(s), named above")
    figures = metrics.describe(result.best, result.score_name)
    print(printable(f"{output}: epoch {result.best.number}, {figures}"))
    for line in _class_lines(result):
        print(printable(line))


def _class_lines(result: "TrainingResult") -> Iterator[str]:
    """Each class before and after, and then those that the overall score may hide."""
    has_masks = result.score_name == "iou"
    name, title, form = ("iou", "IoU", ".3f") if has_masks else ("recall", "recall", ".1%")
    after = f"{title} after" if result.best.val_score is not None else f"{title} in training"
    rows, worse = [["class", "pixels" if has_masks else "examples", f"{title} before", after]], []
    for number, one in enumerate(result.after):
        old = getattr(result.before[number], name) if result.before else None
        new = getattr(one, name)
        rows.append([one.label, f"{one.count:,}", figure(old, form), figure(new, form)])
        if old is not None and new is not None and new < old and rows[-1][2] != rows[-1][3]:
            worse.append(f"{one.label} ({rows[-1][2]} to {rows[-1][3]})")
    if result.after:
        yield from columns(rows, "<>>>")
    if worse:
        yield f"got worse: {', '.join(worse)}"
    if missed := [one.label for one in result.after if one.is_never_predicted]:
        yield f"never predicted: {', '.join(missed)}"
