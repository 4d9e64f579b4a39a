"""From a model's output for one sample to scores, a picture, a mask or keypoints."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from t7.data import colour, resizing
from t7.data.images import Picture
from t7.data.resizing import Size
from t7.data.strips import in_strips
from t7.limits import require_memory
from t7.recipes import inputs
from t7.recipes.inputs import Space, size_of
from t7.recipes.probing import one_sample
from t7.recipes.recipe import Recipe, RecipeError

_GOLDEN_TURN = (math.sqrt(5) - 1) / 2


def class_names(recipe: Recipe, count: int) -> Sequence[str]:
    """The recipe's labels or, without any, Torch7's class numbers, which count from 1."""
    if recipe.labels and len(recipe.labels) != count:
        raise RecipeError(f"there are {len(recipe.labels)} labels, but the model gives {count}")
    return recipe.labels or [str(number + 1) for number in range(count)]


def probabilities(scores: np.ndarray, already: bool) -> np.ndarray:
    """A softmax, which suits logits and log-probabilities alike."""
    if already:
        return scores
    powers = np.exp(scores.astype(np.float64) - scores.max())
    return powers / powers.sum()


def planes_of(recipe: Recipe, output: np.ndarray, fed: Size) -> np.ndarray:
    """The output for one input of size `fed` as (C, H, W), even if the model flattens it."""
    planes = one_sample(output)
    if planes.ndim == 1:
        height, width = ((side - 2 * recipe.border) * (recipe.scale or 1) for side in fed)
        if min(height, width) > 0 and planes.size % (height * width) == 0:
            return planes.reshape(-1, height, width)
    if planes.ndim not in (2, 3):
        raise RecipeError(
            f"an output of shape {output.shape} is not a {recipe.output}; check the recipe's "
            "border and scale, or save the output as .npy"
        )
    return planes if planes.ndim == 3 else planes[None]


def unpadded(recipe: Recipe, planes: np.ndarray, size: Size) -> np.ndarray:
    """Without what came of `inputs.padded`, for an input that had `size` before it."""
    cuts = []
    sides = zip(size, inputs.padded_size(recipe, size), size_of(planes), strict=True)
    for side, fed, given in sides:
        scale = recipe.scale or given / fed
        kept_border = round(recipe.border * scale) if given == fed * scale else 0
        excess = round((fed - side - 2 * recipe.border) * scale)
        cuts.append(slice(kept_border, max(given - excess - kept_border, 1)))
    return planes[:, cuts[0], cuts[1]]


def to_picture(
    recipe: Recipe,
    planes: np.ndarray,
    frame: np.ndarray | None,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Grey or RGB pixels, not clamped, from `unpadded` planes and the `inputs.framed` pixels.

    Each strip goes through `finish`, so a picture in 8 bits is never in memory as floats.
    """
    if len(planes) not in (1, 3):
        raise RecipeError(f"{len(planes)} planes are not a picture; save the output as .npy")
    size, base, chroma = size_of(planes), None, []
    space = Space.of_output(recipe).at(size)
    if recipe.residual and frame is not None:
        base = _residual_base(recipe, frame, planes.shape)
    if recipe.chroma and frame is not None and (len(planes), len(frame)) == (1, 3):
        chroma = [_lanczos(plane, size) for plane in colour.from_rgb(frame, "yuv")[1:]]
    lost = recipe.median - 1 if min(size) >= recipe.median else 0

    def strip(kept: slice) -> np.ndarray:
        rows = slice(kept.start, kept.stop + lost)
        values = planes[:, rows] if base is None else base[:, rows] + planes[:, rows]
        pixels = space.rows(rows).decode(values)
        if chroma:
            yuv = pixels[0].clip(0, 1), *(plane[rows] for plane in chroma)
            pixels = colour.to_rgb(np.stack(yuv), "yuv")
        return finish(_median(pixels, recipe.median) if lost else pixels)

    return in_strips(strip, size[0] - lost, size[1] - lost)


def may_add_colour(recipe: Recipe) -> bool:
    """Whether two planes from the model would be the colour for its grey input."""
    return recipe.colour in ("y", "l") and recipe.output_colour in ("lab", "yuv")


def coloured(
    recipe: Recipe,
    planes: np.ndarray,
    picture: Picture,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The input picture, at its own size and brightness, in the colours of the model's planes."""
    is_cropped = recipe.crop not in (None, "keep")
    samples = inputs.framed(recipe, picture.samples) if is_cropped else picture.samples
    space = Space.of_output(recipe)
    gain, offset = space.line(planes.shape)
    chroma = resizing.scale((planes - offset) / gain, size_of(samples))

    def strip(rows: slice) -> np.ndarray:
        pixels = picture.as_pixels(samples[:, rows])
        grey = pixels if len(pixels) == 1 else colour.from_rgb(pixels, "y")
        lightness = colour.from_rgb(colour.to_rgb(grey, "y"), space.colour)[:1]
        rgb = colour.to_rgb(np.concatenate([lightness, chroma[:, rows]]), space.colour)
        return finish(rgb + (grey - colour.from_rgb(rgb, "y")))

    return in_strips(strip, *size_of(samples))


def is_pixelwise(recipe: Recipe, channels: int) -> bool:
    """Whether `to_picture` needs only a pixel's own values, and so can take any part alone."""
    reads_frame = recipe.residual or (recipe.chroma and channels == 1)
    reads_place = recipe.median > 1 or Space.of_output(recipe).size is not None
    return channels in (1, 3) and not (reads_frame or reads_place)


def to_target(recipe: Recipe, pixels: np.ndarray, frame: np.ndarray, channels: int) -> np.ndarray:
    """The `unpadded` output that `to_picture` would turn into these pixels: what to train for."""
    space = Space.of_output(recipe)
    if (channels == 1) != (space.colour == "y"):
        space = space._replace(colour="y" if channels == 1 else "rgb")
    planes = space.encode(pixels)
    return planes - _residual_base(recipe, frame, planes.shape) if recipe.residual else planes


def to_alpha(recipe: Recipe, alpha: np.ndarray, size: Size) -> np.ndarray:
    """The input's transparency, lined up with an output picture of `size`, not clamped."""
    alpha = inputs.framed(recipe, alpha)
    before_median = size[0] + recipe.median - 1, size[1] + recipe.median - 1
    return inputs.centred(_lined_up(alpha, before_median), size)


def to_mask(recipe: Recipe, planes: np.ndarray, original: Size) -> np.ndarray:
    """Each pixel's class, counted from 0, at the picture's own size unless it was cropped."""

    def likeliest(rows: slice) -> np.ndarray:
        scores = planes[:, rows]
        return scores.argmax(axis=0) if len(scores) > 1 else (scores[0] > 0.5).astype(np.int64)

    classes = in_strips(likeliest, *size_of(planes))
    is_cropped = recipe.crop not in (None, "keep")
    size = inputs.framed_size(recipe, original) if is_cropped else original
    return resizing.scale(classes, size, "simple")


def palette(recipe: Recipe, count: int) -> np.ndarray:
    """Uint8 (count, 3): the recipe's colours, or else hues that stay well apart."""
    if recipe.colours:
        if len(recipe.colours) < count:
            raise RecipeError(f"there are {len(recipe.colours)} colours for {count} classes")
        return np.array(recipe.colours, np.uint8)
    number = np.arange(count)
    brightness = np.where(number == 0, 0, 1 - 0.25 * ((number - 1) % 3))
    hsv = np.stack([number * _GOLDEN_TURN % 1, 0.9 - 0.3 * (number % 2), brightness])
    return np.rint(255 * colour.to_rgb(hsv[:, None], "hsv")[:, 0].T).astype(np.uint8)


def to_keypoints(recipe: Recipe, heat_maps: np.ndarray, original: Size) -> np.ndarray:
    """A row of x, y and score for each map's peak, in the picture's own pixels, counted from 0."""
    flat = heat_maps.reshape(len(heat_maps), -1).clip(0)
    peaks = np.unravel_index(flat.argmax(axis=1), size_of(heat_maps))
    resized, frame = inputs.resized_size(recipe, original), inputs.framed_size(recipe, original)

    def position(axis: int) -> np.ndarray:
        in_frame = (peaks[axis] + 0.5) * frame[axis] / size_of(heat_maps)[axis]
        in_resized = in_frame + inputs.centre_offset(resized[axis], frame[axis])
        return in_resized * original[axis] / resized[axis] - 0.5

    return np.stack([position(1), position(0), flat.max(axis=1)], axis=1)


def _residual_base(recipe: Recipe, frame: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    require_memory(3 * frame[0].nbytes, "the residual's base")
    base = Space.of_input(recipe).encode(frame)
    if len(base) != shape[0]:
        raise RecipeError(f"a residual of {shape[0]} planes does not fit an input of {len(base)}")
    return _lined_up(base, (shape[1], shape[2]))


def _lined_up(planes: np.ndarray, size: Size) -> np.ndarray:
    """Input planes at an output's size, whether the model scaled the picture or lost its rim."""
    height, width = size_of(planes)
    if (height, width) == size:
        return planes
    scale = math.ceil(max(size[0] / height, size[1] / width))
    is_in_proportion = size[0] * width == size[1] * height and height % size[0] == 0
    if height * scale - size[0] == width * scale - size[1] and not is_in_proportion:
        return inputs.centred(resizing.scale(planes, (height * scale, width * scale)), size)
    return resizing.scale(planes, size)


def _lanczos(plane: np.ndarray, size: Size) -> np.ndarray:
    require_memory(3 * plane.itemsize * size[0] * size[1], "the picture's colour")
    return np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.LANCZOS))


def _median(pixels: np.ndarray, side: int) -> np.ndarray:
    """Unpadded, as fast-neural-style has it, so the picture loses `side` - 1 pixels each way."""
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (side, side), axis=(1, 2))
    require_memory(2 * windows.nbytes, "the median filter")
    return np.sort(windows.reshape(*windows.shape[:3], -1))[..., side * side // 2].copy()
