"""Pictures of the confusion matrix and of the worst examples."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from t7.data.images import as_bytes, read_image, write_image
from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation.judges import PREVIEW_SIDE, Finding, preview
from t7.evaluation.masks import IGNORED
from t7.evaluation.summary import Summary
from t7.files import marking
from t7.overwriting import Output, marked, require_replaceable
from t7.recipes import inputs, outputs
from t7.recipes.recipe import Recipe
from t7.text import printable

_KIND, _CONFUSION, _WORST = "eval", "confusion.png", "worst.png"
_MOST_CLASSES = 40
_CELL, _LINE, _GAP, _LONGEST_LABEL = 42, 18, 10, 180  # in pixels
_WHITE, _BLUE, _RED = np.array([[255, 255, 255], [8, 69, 148], [203, 24, 29]])
_ERROR_GAIN = 4


def require_free(folder: Path, examples: Sequence[Example], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise T7Error(f"{folder} is a file; name a folder for the pictures")
    read = (path for example in examples for path in example if isinstance(path, Path))
    files = [Output(folder / name, marked(_KIND)) for name in (_CONFUSION, _WORST)]
    require_replaceable(files, read, overwrite)


def draw(folder: Path, summary: Summary, recipe: Recipe) -> Iterator[Path]:
    labels, pictures = summary.judge.labels, {}
    if labels:
        pictures[_CONFUSION] = _confusion(summary.confusion, labels, summary.judge.task == "mask")
    pictures[_WORST] = _worst(summary, recipe)
    for name, picture in pictures.items():
        with marking(_KIND):
            write_image(folder / name, np.asarray(picture).transpose(2, 0, 1))
        yield folder / name


def _confusion(confusion: np.ndarray, labels: Sequence[str], in_shares: bool) -> Image.Image:
    """Shaded by each row's shares, so that a rare class shows as plainly as a common one."""
    met = confusion.sum(0) + confusion.sum(1)
    mistakes, present = met - 2 * confusion.diagonal(), np.flatnonzero(met)
    chosen = np.sort(present[np.argsort(-mistakes[present], kind="stable")][:_MOST_CLASSES])
    names = [_fitted(labels[number], _LONGEST_LABEL) for number in chosen]
    margin = math.ceil(max(map(_font().getlength, names))) + 2 * _GAP
    heading = ["Rows: the true class. Columns: the predicted one."]
    heading += ["In percent of the true class's pixels."] * in_shares
    if len(present) > len(chosen):
        heading.append(f"The {len(chosen)} most confused of {len(present):,}.")
    top, side = _GAP + len(heading) * _LINE, margin + _CELL * len(names) + _GAP
    width = max(side, math.ceil(_font().getlength(heading[0])) + 2 * _GAP)
    picture = Image.new("RGB", (width, top + side), "white")
    _write(picture, (_GAP, _GAP), heading)

    picture.paste(_names(names, margin, margin - _GAP, "rm"), (0, top + margin))
    picture.paste(_names(names, margin, _GAP, "lm").rotate(90, expand=True), (margin, top))
    pen, totals = ImageDraw.Draw(picture), confusion.sum(1)
    for (row, column), count in np.ndenumerate(confusion[np.ix_(chosen, chosen)]):
        share = count / max(totals[chosen[row]], 1)
        shade = _WHITE + math.sqrt(share) * ((_BLUE if row == column else _RED) - _WHITE)
        x, y = margin + column * _CELL, top + margin + row * _CELL
        pen.rectangle((x, y, x + _CELL, y + _CELL), tuple(map(int, shade)), "gainsboro")
        figure = round(100 * share) if in_shares else count
        if figure or (row == column and totals[chosen[row]]):
            ink = "white" if share > 0.4 else "black"
            pen.text((x + _CELL / 2, y + _CELL / 2), str(figure), ink, _font(), "mm")
    return picture


def _names(names: Sequence[str], width: int, x: int, anchor: str) -> Image.Image:
    strip = Image.new("RGB", (width, _CELL * len(names)), "white")
    for place, name in enumerate(names):
        ImageDraw.Draw(strip).text((x, (place + 0.5) * _CELL), name, "black", _font(), anchor)
    return strip


def _worst(summary: Summary, recipe: Recipe) -> Image.Image:
    task, labels = summary.judge.task, summary.judge.labels
    palette = None
    if task == "mask":
        has_own = len(recipe.colours) >= len(labels)
        colours = outputs.palette(recipe if has_own else Recipe(), len(labels))[: len(labels)]
        palette = np.vstack([colours, _WHITE]).astype(np.uint8)  # IGNORED is the last
    cards = [_card(summary, *pair, recipe, palette) for pair in summary.worst]
    heading = {
        "labels": "The surest mistakes." if cards else "No example was mistaken.",
        "mask": "The input, the result, the target, and the wrong pixels in red. White is ignored.",
        "picture": f"The input, the result, the target, and their difference times {_ERROR_GAIN}.",
    }[task]
    per_row = 4 if task == "labels" else 1
    rows = [_joined(cards[first : first + per_row], 0) for first in range(0, len(cards), per_row)]
    legend = [] if palette is None else [_legend(summary, palette)]
    return _joined([_text([heading]), *legend, *rows], 1, margin=_GAP)


def _card(
    summary: Summary, example: Example, finding: Finding, recipe: Recipe, palette: np.ndarray | None
) -> Image.Image:
    pixels = inputs.framed(recipe, _input(example.input))
    planes, figures = [as_bytes(preview(pixels))], finding.scores
    if (predicted := summary.predicted(finding)) is not None:
        chance = f"given {figures['probability']:.1%}"
        lines = [f"true: {example.target}, {chance}", f"predicted: {predicted}"]
        lines = [_fitted(line, PREVIEW_SIDE) for line in lines]
        caption = _text(
            [_fitted(_name(example), PREVIEW_SIDE, keep_end=True), *lines], PREVIEW_SIDE
        )
        return _joined([_enlarged(planes[0]), caption], 1, gap=2)
    if palette is None:
        found, true, error = finding.previews
        planes += [found, true, (_ERROR_GAIN * error.astype(int)).clip(0, 255).astype(np.uint8)]
        line = f"PSNR {figures['psnr']:.2f} dB, SSIM {figures['ssim']:.3f}"
    else:
        found, true = finding.previews
        marks = np.array([[60, 60, 60], _RED, _WHITE], np.uint8)
        wrong = marks[np.where(true == IGNORED, IGNORED, found != true)]
        planes += [one.transpose(2, 0, 1) for one in (palette[found], palette[true], wrong)]
        line = f"mean IoU {figures['iou']:.3f}"
    size = _enlarged(planes[1]).size
    tiles = [_enlarged(one).resize(size, Image.Resampling.NEAREST) for one in planes]
    caption = _text([f"{_fitted(_name(example), 3 * PREVIEW_SIDE, keep_end=True)}: {line}"])
    return _joined([caption, _joined(tiles, 0, gap=4)], 1, gap=2)


def _input(path: Path) -> np.ndarray:
    try:
        return read_image(path).pixels
    except T7Error:  # A list may name arrays.
        return np.full((1, 1, 1), 0.5, np.float32)


def _name(example: Example) -> str:
    return "/".join(example.input.parts[-2:])


def _legend(summary: Summary, palette: np.ndarray) -> Image.Image:
    seen = np.concatenate([one.ravel() for _, found in summary.worst for one in found.previews])
    entries = []
    for number in np.unique(seen[seen != IGNORED])[:_MOST_CLASSES]:
        swatch = Image.new("RGB", (_LINE, _LINE - 2), tuple(palette[number].tolist()))
        name = _fitted(summary.judge.labels[number], _LONGEST_LABEL)
        entries.append(_joined([swatch, _text([name])], 0, gap=4))
    return _joined([_joined(entries[n : n + 6], 0) for n in range(0, len(entries), 6)], 1, gap=2)


def _enlarged(planes: np.ndarray) -> Image.Image:
    """With a longer side of PREVIEW_SIDE."""
    picture = Image.fromarray(np.broadcast_to(planes, (3, *planes.shape[1:])).transpose(1, 2, 0))
    width, height = (math.ceil(PREVIEW_SIDE * side / max(picture.size)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.NEAREST)


def _joined(
    pictures: Sequence[Image.Image], axis: int, gap: int = _GAP, margin: int = 0
) -> Image.Image:
    """Side by side for axis 0, and one below another for axis 1."""
    sizes = np.array([picture.size for picture in pictures])
    size, corner = sizes.max(0), np.array([margin, margin])
    size[axis] = sizes[:, axis].sum() + gap * (len(pictures) - 1)
    whole = Image.new("RGB", tuple((size + 2 * margin).tolist()), "white")
    for picture in pictures:
        whole.paste(picture, tuple(corner.tolist()))
        corner[axis] += picture.size[axis] + gap
    return whole


def _text(lines: Sequence[str], least_width: int = 1) -> Image.Image:
    width = math.ceil(max(*map(_font().getlength, lines), least_width))
    picture = Image.new("RGB", (width, _LINE * len(lines)), "white")
    _write(picture, (0, 0), lines)
    return picture


def _write(picture: Image.Image, corner: tuple[int, int], lines: Sequence[str]) -> None:
    pen, (x, y) = ImageDraw.Draw(picture), corner
    for number, line in enumerate(lines):
        pen.text((x, y + number * _LINE), line, "black", _font())


def _fitted(text: str, width: int, keep_end: bool = False) -> str:
    shown = text = printable(text)
    for length in range(min(len(text), width), 0, -1):
        if _font().getlength(shown) <= width:
            break
        shown = f"...{text[-length:]}" if keep_end else f"{text[:length]}..."
    return shown


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own has few letters beyond English."""
    for name in ("DejaVuSans.ttf", "Arial.ttf"):
        try:
            return ImageFont.truetype(name, 13)
        except OSError:
            continue
    return ImageFont.load_default(14)
