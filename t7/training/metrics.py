"""A run's figures: as a line of text, as a table and as a learning curve."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from t7.files import replacing
from t7.overwriting import starting_with
from t7.training.state import Epoch

_SCORES = {
    "accuracy": ("accuracy", "{:.1%}"),
    "iou": ("IoU", "{:.3f}"),
    "psnr": ("PSNR", "{:.2f} dB"),
}
_COLUMNS = ("number", "loss", "score", "val_loss", "val_score")
_HEADERS = {name: f"epoch,loss,{name},val_loss,val_{name}" for name in _SCORES}

_RECALL = "val_mean_recall"

is_table = starting_with(
    *(f"{header}{more}\n".encode() for header in _HEADERS.values() for more in ("", f",{_RECALL}"))
)


def figures(loss: float, score: float, score_name: str) -> str:
    title, form = _SCORES[score_name]
    return f"loss {loss:.4g}, {title} {form.format(score)}"


def describe(epoch: Epoch, score_name: str) -> str:
    parts = ("training", epoch.loss, epoch.score), ("validation", epoch.val_loss, epoch.val_score)
    recall = "" if epoch.val_mean_recall is None else f", mean recall {epoch.val_mean_recall:.1%}"
    return (
        "; ".join(
            f"{name} {figures(loss, score, score_name)}"
            for name, loss, score in parts
            if loss is not None and score is not None
        )
        + recall
    )


def write_table(path: Path, history: Sequence[Epoch], score_name: str) -> None:
    extra = [_RECALL] * any(epoch.val_mean_recall is not None for epoch in history)
    lines = [",".join([_HEADERS[score_name], *extra])]
    for epoch in history:
        row = (getattr(epoch, name) for name in [*_COLUMNS, *extra])
        lines.append(",".join("" if number is None else f"{number:.6g}" for number in row))
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def is_curve(path: Path) -> bool:
    """Matplotlib signs its pictures."""
    with path.open("rb") as file:
        return b"tEXtSoftware\0Matplotlib" in file.read(64)


def draw_curve(path: Path, history: Sequence[Epoch], score_name: str) -> None:
    """Only where the `plot` extra is installed."""
    if not find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    losses.set(ylabel="loss", yscale="log")  # the untrained model's loss would flatten the rest
    losses.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    losses.minorticks_off()
    scores.set(ylabel=_SCORES[score_name][0])
    for axes, field in ((losses, "loss"), (scores, "score")):
        for label, name in (("training", field), ("validation", f"val_{field}")):
            points = {e.number: getattr(e, name) for e in history if getattr(e, name) is not None}
            if points:
                axes.plot(list(points), list(points.values()), marker=".", label=label)
        axes.set(xlabel="epoch")
        axes.locator_params("x", integer=True)
        axes.legend()
    with replacing(path) as file:
        figure.savefig(file, format="png")
