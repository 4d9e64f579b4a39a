"""From a picture to a model's input."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from t7.data import colour, resizing
from t7.data.resizing import Size
from t7.limits import limits
from t7.recipes.recipe import Levels, Recipe, RecipeError


class Space(NamedTuple):
    """The numbers by which a model knows colours."""

    colour: str
    range: tuple[float, ...]
    mean: Levels
    std: Levels

    @classmethod
    def of_input(cls, recipe: Recipe) -> Self:
        plain = cls("rgb", (0.0, 1.0), (0.0,), (1.0,))
        return plain._with(recipe.colour, recipe.range, recipe.mean, recipe.std)

    @classmethod
    def of_output(cls, recipe: Recipe) -> Self:
        own = recipe.output_colour, recipe.output_range, recipe.output_mean, recipe.output_std
        return cls.of_input(recipe)._with(*own)

    def _with(self, *settings: Any) -> Self:
        pairs = zip(self._fields, settings, strict=True)
        return self._replace(**{name: setting for name, setting in pairs if setting is not None})

    @property
    def size(self) -> Size | None:
        """That of the mean or the deviation, if either is given for each pixel."""
        pictures = (one for one in (self.mean, self.std) if isinstance(one, np.ndarray))
        return next(map(size_of, pictures), None)

    def at(self, size: Size) -> Self:
        """For pictures of this size."""
        return self._per_pixel(
            lambda one: one if size_of(one) == size else resizing.scale(one, size)
        )

    def rows(self, rows: slice) -> Self:
        """For a strip of the picture."""
        return self._per_pixel(lambda one: one[:, rows])

    def _per_pixel(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        mean, std = (change(x) if isinstance(x, np.ndarray) else x for x in (self.mean, self.std))
        return self._replace(mean=mean, std=std)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Grey or RGB pixels in 0..1 as the model's values."""
        if len(pixels) == 1 and self.colour != "y":
            pixels = np.repeat(pixels, 3, axis=0)
        if len(pixels) == 3 and self.colour != "rgb":
            pixels = colour.from_rgb(pixels, self.colour)
        gain, offset = self.line(pixels.shape)
        values = pixels * gain
        values += offset
        return values

    def decode(self, values: np.ndarray) -> np.ndarray:
        """The model's values as grey or RGB pixels, not yet clamped to 0..1."""
        gain, offset = self.line(values.shape)
        pixels = values - offset
        pixels /= gain
        is_plain = len(pixels) != colour.channel_count(self.colour) or self.colour in ("rgb", "y")
        return pixels if is_plain else colour.to_rgb(pixels, self.colour)

    def line(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The gain and the offset from pixels of this (C, H, W) shape to the model's values."""
        if max(len(self.mean), len(self.std)) > shape[0]:
            raise RecipeError("mean and std have three values, but the model has one channel")
        black, white = self.range
        sized = self.at((shape[-2], shape[-1]))
        mean, std = (
            one if isinstance(one, np.ndarray) else np.reshape(one, (-1, 1, 1))
            for one in (sized.mean, sized.std)
        )
        return ((white - black) / std).astype(np.float32), ((black - mean) / std).astype(np.float32)


def prepare(recipe: Recipe, pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB (C, H, W) pixels in 0..1 as one sample for the model, also (C, H, W)."""
    return sample_of(recipe, framed(recipe, pixels))


def sample_of(recipe: Recipe, frame: np.ndarray) -> np.ndarray:
    """`prepare`, for pixels that are `framed` already."""
    sample = padded(recipe, encode(recipe, frame))
    return sample if recipe.tile else standardized(recipe, sample)


def framed(recipe: Recipe, planes: np.ndarray, resample: str | None = None) -> np.ndarray:
    """Resized and cropped. Beyond the picture a crop is black. A mask needs `resample="simple"`."""
    size = resized_size(recipe, size_of(planes))
    if size != size_of(planes):
        planes = resizing.scale(planes, size, resample or recipe.resample)
    return centred(planes, framed_size(recipe, size, resized=True))


def encode(recipe: Recipe, pixels: np.ndarray) -> np.ndarray:
    """Pixels as the model's values, followed by any planes of zeros that it wants."""
    values = Space.of_input(recipe).encode(pixels)
    extra = (0, recipe.extra_channels), (0, 0), (0, 0)
    return np.pad(values, extra) if recipe.extra_channels else values


def padded(recipe: Recipe, values: np.ndarray) -> np.ndarray:
    """With the edges repeated: `border` all round, then right and below up to a size that fits."""
    size, border = size_of(values), recipe.border
    target = padded_size(recipe, size)
    if target == size:
        return values
    _check_size(values, target)
    margins = [(border, new - old - border) for old, new in zip(size, target, strict=True)]
    return np.pad(values, [(0, 0), *margins], "edge")


def standardized(recipe: Recipe, values: np.ndarray) -> np.ndarray:
    """A sample or a tile, brought to mean 0 and deviation 1 if the recipe asks for that."""
    if not recipe.standardize:
        return values
    spread = values.std(ddof=1, dtype=np.float64) if values.size > 1 else 0
    return ((values - values.mean(dtype=np.float64)) / (spread or 1)).astype(np.float32)


def tiles(recipe: Recipe, sample: np.ndarray) -> list[list[np.ndarray]]:
    """The rows of a padded sample's tiles, which overlap by twice the border."""
    side, step = recipe.tile, recipe.tile - 2 * recipe.border
    tops, lefts = (range(0, length - side + 1, step) for length in size_of(sample))
    return [
        [standardized(recipe, sample[:, top : top + side, left : left + side]) for left in lefts]
        for top in tops
    ]


def size_of(planes: np.ndarray) -> Size:
    return planes.shape[-2], planes.shape[-1]


def resized_size(recipe: Recipe, size: Size) -> Size:
    return size if recipe.size in (None, "keep") else resizing.scaled_size(str(recipe.size), size)


def framed_size(recipe: Recipe, size: Size, resized: bool = False) -> Size:
    if recipe.crop not in (None, "keep"):
        return resizing.scaled_size(str(recipe.crop), size)
    return size if resized else resized_size(recipe, size)


def padded_size(recipe: Recipe, size: Size) -> Size:
    rim = 2 * recipe.border
    if recipe.tile:
        height, width = (side + -side % (recipe.tile - rim) + rim for side in size)
    else:
        height, width = (side + rim + -(side + rim) % (recipe.multiple or 1) for side in size)
    return height, width


def centre_offset(side: int, new_side: int) -> int:
    """Where a centred crop starts, rounded up as fb.resnet.torch does."""
    return -((new_side - side) // 2)


def centred(planes: np.ndarray, size: Size) -> np.ndarray:
    """The middle of the last two axes, with zeros where `size` reaches beyond them."""
    _check_size(planes, size)
    cuts, margins = [], [(0, 0)] * (planes.ndim - 2)
    for side, new_side in zip(size_of(planes), size, strict=True):
        start = centre_offset(side, new_side)
        cuts.append(slice(max(start, 0), start + new_side))
        margins.append((max(-start, 0), max(start + new_side - side, 0)))
    middle = planes[..., cuts[0], cuts[1]]
    return middle if size_of(middle) == size else np.pad(middle, margins)


def _check_size(planes: np.ndarray, size: Size) -> None:
    pixel_bytes = planes[..., 0, 0].nbytes
    limits.check("tensor_bytes", pixel_bytes * size[0] * size[1], "the picture's size in bytes")
