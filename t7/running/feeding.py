"""Giving a network its input in the form that it takes, and taking the output apart again."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.engine import Engine
from t7.data.images import as_bytes
from t7.data.resizing import Size
from t7.errors import ShapeError, T7Error
from t7.limits import require_memory
from t7.recipes import inputs, outputs, probing
from t7.recipes.choosing import Choice
from t7.runtime.nested import leaves, map_nested


def feed_samples(engine: Engine, choice: Choice, samples: Sequence[np.ndarray]) -> list[Any]:
    """The output for each (C, H, W) sample. Several need a layout that takes `many`."""
    layout = choice.signature.layout
    batch = np.stack(samples) if len(samples) > 1 else samples[0][None]
    output = probing.item_of(engine(layout.arrange(batch)), choice.recipe.item)
    if len(samples) == 1:
        return [map_nested(without_batch_axis, output) if layout.batched else output]
    if len(output) != len(samples):
        raise ShapeError("the model does not give one result for each picture of this size")
    return list(output)


def feed_for_picture(engine: Engine, choice: Choice, sample: np.ndarray) -> np.ndarray | None:
    """A large output as 8-bit samples, made from each tile as it comes; or None if it cannot be.

    They take a quarter of the memory of the output itself.
    """
    pieces = engine.pieces(choice.signature.layout.arrange(sample[None]))
    if pieces is None or pieces.shape[:-3] not in ((), (1,)) or len(pieces.shape) < 3:
        return None
    has_whole_pixels = min(pieces.divided_axes) >= len(pieces.shape) - 2
    if not has_whole_pixels or not outputs.is_pixelwise(choice.recipe, pieces.shape[-3]):
        return None
    require_memory(math.prod(pieces.shape), "the picture")
    samples = np.empty(pieces.shape, np.uint8)
    for place, part in pieces.parts:
        part = part.reshape(part.shape[-3:])
        samples[place] = outputs.to_picture(choice.recipe, part, None, as_bytes)
        del part  # The next tile takes its memory.
    return samples.reshape(samples.shape[-3:])


def feed_tiles(engine: Engine, choice: Choice, sample: np.ndarray) -> np.ndarray:
    """The output for a padded sample, joined from tiles that overlap by twice the border."""
    recipe = choice.recipe
    side, step = recipe.tile, recipe.tile - 2 * recipe.border
    bare_tile = recipe.changed({"tile": 0, "multiple": 1})

    def output_for(tile: np.ndarray) -> np.ndarray:
        (output,) = feed_samples(engine, choice, [tile])
        planes = outputs.planes_of(recipe, output, (side, side))
        return outputs.unpadded(bare_tile, planes, (step, step))

    return np.block([list(map(output_for, row)) for row in inputs.tiles(recipe, sample)])


def feed_tensors(engine: Engine, tensors: Any) -> Any:
    """The output for tensors as they are or, failing that, with a batch axis more or less."""
    try:
        return engine(tensors)
    except T7Error:
        with contextlib.suppress(T7Error):
            return map_nested(without_batch_axis, engine(map_nested(_as_batch, tensors)))
        if all(tensor.shape[:1] == (1,) for tensor in leaves(tensors)):
            with contextlib.suppress(T7Error):
                return map_nested(_as_batch, engine(map_nested(without_batch_axis, tensors)))
        raise


def too_small(choice: Choice, size: Size) -> T7Error | None:
    """The error for a picture that the model refused, if a larger one would have worked."""
    recipe, signature = choice.recipe, choice.signature
    was_resized = recipe.size not in (None, "keep") and not str(recipe.size).startswith("*")
    if was_resized:  # A larger file would come to the same size.
        recipe, size = recipe.changed({"size": "keep"}), inputs.resized_size(recipe, size)

    def works(height: int, width: int) -> bool:
        fed = inputs.padded_size(recipe, inputs.framed_size(recipe, (height, width)))
        sample = (signature.sample[0], *fed)
        try:
            probing.signature_at(choice.network, signature.layout, sample, recipe.item)
        except T7Error:
            return False
        return True

    doublings = (max(signature.sample[1:]) * 2**power for power in itertools.count())
    ample = next((side for side in itertools.islice(doublings, 4) if works(side, side)), 0)
    height = bisect.bisect(range(ample), False, 1, key=lambda side: works(side, ample))
    width = bisect.bisect(range(ample), False, 1, key=lambda side: works(ample, side))
    if not ample or (size[0] >= height and size[1] >= width):
        return None
    return ShapeError(
        f"the picture is too small: it is {size[1]}x{size[0]}{' once resized' * was_resized}, "
        f"and the least size that works is {width}x{height}; --size can enlarge it"
    )


def _as_batch(tensor: np.ndarray) -> np.ndarray:
    return tensor[None]


def without_batch_axis(tensor: np.ndarray) -> np.ndarray:
    """A View may have dropped it already."""
    return tensor[0] if tensor.ndim > 1 and len(tensor) == 1 else tensor
