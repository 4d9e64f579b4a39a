"""A picture of an image output: expected, got, and where they differ."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from t7.recipes.inputs import Space
from t7.recipes.recipe import Recipe, RecipeError
from t7.regression.compare import distances
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array

_SMALLEST_IMAGE = 4  # below this, the last two axes are unlikely to be a height and a width
_PANEL, _MARGIN, _CAPTION = 256, 8, 22  # in pixels; smaller images are enlarged to fill a panel
_OVERSHOOT = 0.5  # values this near to 0..1 are clipped to it; any others are stretched to fit
_NOT_A_NUMBER = (0.0, 1.0, 1.0)  # cyan, which the heat scale lacks


def difference_picture(expected: Any, got: Any, recipe: Recipe | None = None) -> Array | None:
    """RGB planes in 0..1 for the image that differs most, or None if the output holds no image."""
    pairs = list(zip(_images(expected), _images(got), strict=False))
    if not pairs:
        return None
    wanted, found = max(pairs, key=lambda pair: _largest_gap(*pair))
    pixels = {"expected": _decoded(wanted, recipe), "got": _decoded(found, recipe)}
    finite = pixels["expected"][np.isfinite(pixels["expected"])]
    low, high = finite.min(initial=0), finite.max(initial=1)
    if low > -_OVERSHOOT and high < 1 + _OVERSHOOT:
        low, high = 0, 1
    panels = {caption: _shown(planes, low, high) for caption, planes in pixels.items()}
    if wanted.shape == found.shape:
        gaps = distances(wanted, found).max(axis=0)
        largest = gaps.max(where=np.isfinite(gaps), initial=0)
        panels[f"difference (white is {largest:.3g})"] = _heat(gaps / (largest or 1))
    return _side_by_side(panels)


def _images(output: Any) -> Iterator[Array]:
    for tensor in leaves(output):
        shape = np.shape(tensor)
        if len(shape) in (3, 4) and shape[-3] in (1, 3) and min(shape[-2:]) >= _SMALLEST_IMAGE:
            yield from tensor.reshape(-1, *shape[-3:]).astype(float)


def _largest_gap(expected: Array, got: Array) -> float:
    return distances(expected, got).max() if expected.shape == got.shape else np.inf


def _decoded(planes: Array, recipe: Recipe | None) -> Array:
    if recipe is None or recipe.output != "picture" or recipe.residual:
        return planes
    try:
        return Space.of_output(recipe).decode(planes)
    except RecipeError:  # a changed model can give another number of planes
        return planes


def _shown(planes: Array, low: float, high: float) -> Array:
    grey_or_colour = ((planes - low) / (high - low)).transpose(1, 2, 0)
    is_finite = np.isfinite(grey_or_colour).all(axis=2, keepdims=True)
    return np.where(is_finite, grey_or_colour, _NOT_A_NUMBER)


def _heat(levels: Array) -> Array:
    """Black through red and yellow to white."""
    column = levels[..., None]
    return np.where(np.isfinite(column), 3 * column - np.arange(3), _NOT_A_NUMBER)


def _side_by_side(panels: dict[str, Array]) -> Array:
    zoom = max(1, _PANEL // max(max(pixels.shape[:2]) for pixels in panels.values()))
    height = zoom * max(pixels.shape[0] for pixels in panels.values())
    step = _MARGIN + max(_PANEL, zoom * max(pixels.shape[1] for pixels in panels.values()))
    sheet = Image.new("RGB", (_MARGIN + step * len(panels), _CAPTION + height + _MARGIN), "white")
    for position, (caption, pixels) in enumerate(panels.items()):
        levels = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
        left = _MARGIN + step * position
        sheet.paste(Image.fromarray(levels.repeat(zoom, 0).repeat(zoom, 1)), (left, _CAPTION))
        ImageDraw.Draw(sheet).text((left, 3), caption, "black", ImageFont.load_default(14))
    return np.asarray(sheet, np.float32).transpose(2, 0, 1) / 255
