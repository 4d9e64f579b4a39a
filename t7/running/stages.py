"""A model with its recipe: from a source to an input, and from inputs to results."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from t7.backends import prepare
from t7.data.arrays import read_input
from t7.data.folders import ARRAY_SUFFIXES
from t7.data.images import DECODING_BYTES, Picture, picture_of, read_image, stored_size
from t7.errors import T7Error
from t7.files import naming
from t7.limits import limits, reporting_memory_errors, require_memory
from t7.loaders.loading import Loaded
from t7.recipes import inputs
from t7.recipes.choosing import RecipeLike, choose
from t7.recipes.modes import mixes_samples, set_modes
from t7.recipes.probing import item_of
from t7.running import feeding
from t7.running.results import Origin, Result
from t7.runtime import random

Source = str | PathLike[str] | Image.Image | np.ndarray | list[Any] | None
"""A picture or its file; tensors or their .npy or .npz file; or nothing, for a generator."""

_SMALL_FILE = 2**15  # bytes. Reading such a file's header twice would cost more than it tells.
_FRAME_BYTES = 24  # for each pixel: three floats, as pixels and as the model's values
_MOST_IN_BATCH = 64
# More than this many input values gain nothing from sharing a pass on a CPU, but do on a GPU.
_BATCH_VALUES, _DEVICE_BATCH_VALUES = 2**19, 2**23


class Prepared(NamedTuple):
    input: Any
    origin: Origin | None
    """None where the input is tensors, and not a picture."""

    path: Path | None


class Stages:
    """`prepare` may run on any thread, ahead of `compute`."""

    def __init__(
        self,
        loaded: Loaded,
        recipe: RecipeLike,
        overrides: Mapping[str, Any] | None,
        device: str | None,
        tf32: bool,
    ) -> None:
        self.choice = choose(loaded.model, loaded.checkpoint, recipe, overrides)
        self.recipe = self.choice.recipe
        self._mixes_samples = mixes_samples(set_modes(loaded.model, self.recipe))
        self._engine = prepare(self.choice.network, device, tf32=tf32)
        self._batch_values = _DEVICE_BATCH_VALUES if device else _BATCH_VALUES

    @reporting_memory_errors
    def prepare(self, source: Source) -> Prepared:
        if source is None:
            return Prepared(self._generator_input(), None, None)
        if isinstance(source, Image.Image):
            return self._from_picture(picture_of(source), None)
        if not isinstance(source, str | PathLike):
            return Prepared(source, None, None)
        path = Path(source)
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return Prepared(read_input(path), None, path)
        picture = read_image(path)
        with naming(path):
            return self._from_picture(picture, path)

    def bytes_to_prepare(self, source: Source) -> int:
        """Roughly the most memory that `prepare` takes, from no more than a file's header."""
        if isinstance(source, Image.Image):
            size = source.height, source.width
        elif not isinstance(source, str | PathLike):
            return 0
        else:
            try:
                stored = Path(source).stat().st_size
                if stored < _SMALL_FILE or Path(source).suffix.lower() in ARRAY_SUFFIXES:
                    return stored
                size = stored_size(Path(source))
            except (OSError, T7Error):  # `prepare` says what is wrong.
                return 0
        framed = inputs.framed_size(self.recipe, size)
        return DECODING_BYTES * math.prod(size) + _FRAME_BYTES * math.prod(framed)

    def compute(self, batch: Sequence[Prepared], only_pictures: bool = False) -> list[Result]:
        """`batch` is one input, or as many pictures of one size as `room_for` allows.

        With `only_pictures`, nothing will be asked of a result but to be saved as a picture.
        """
        is_probability = self.choice.gives_probabilities
        with naming(batch[0].path):
            if only_pictures and len(batch) == 1 and (result := self._drawn(batch[0])):
                return [result]
            pairs = zip(self._outputs(batch), batch, strict=True)
        return [Result(output, self.recipe, one.origin, is_probability) for output, one in pairs]

    def room_for(self, prepared: Prepared) -> int:
        """How many such inputs may share a pass, without changing each other's results."""
        recipe = self.recipe
        if not prepared.origin or recipe.tile or self._mixes_samples:
            return 1
        if not self.choice.signature.layout.many or self.choice.signature.output is None:
            return 1
        return min(max(self._batch_values // prepared.input.size, 1), _MOST_IN_BATCH)

    def _drawn(self, one: Prepared) -> Result | None:
        recipe = self.recipe
        if one.origin is None or recipe.output != "picture" or recipe.tile:
            return None
        samples = feeding.feed_for_picture(self._engine, self.choice, one.input)
        return None if samples is None else Result(samples, recipe, one.origin, is_drawn=True)

    def _outputs(self, batch: Sequence[Prepared]) -> list[Any]:
        choice, first = self.choice, batch[0]
        if first.origin is None:
            output = feeding.feed_tensors(self._engine, first.input)
            return [item_of(output, self.recipe.item)]
        if self.recipe.tile:
            return [feeding.feed_tiles(self._engine, choice, first.input)]
        try:
            return feeding.feed_samples(self._engine, choice, [one.input for one in batch])
        except T7Error as error:
            raise feeding.too_small(choice, first.origin.size) or error from None

    def _from_picture(self, picture: Picture, path: Path | None) -> Prepared:
        self.choice.require_pictures()
        recipe = self.recipe
        frame = picture.as_pixels(inputs.framed(recipe, picture.samples))
        require_memory(2 * frame.nbytes, "the model's input")
        keeps_alpha = recipe.output in ("picture", "array")
        loses_alpha = not keeps_alpha and picture.alpha is not None and picture.alpha.min() < 1
        origin = Origin(
            inputs.size_of(picture.samples),
            frame if recipe.residual or (recipe.chroma and recipe.colour == "y") else None,
            picture.alpha if keeps_alpha else None,
            "the model sees the colours under its transparency" if loses_alpha else picture.note,
        )
        return Prepared(inputs.sample_of(recipe, frame), origin, path)

    def _generator_input(self) -> np.ndarray:
        if self.recipe.input == "picture":
            raise T7Error("give the model an input: pictures, folders of them, or .npy files")
        signature = self.choice.signature
        shape = signature.layout.shape(self.recipe.samples, signature.sample)
        limits.check("tensor_bytes", 4 * math.prod(shape), "the input's size in bytes")
        require_memory(4 * math.prod(shape), "the model's input")
        if self.recipe.input == "zeros":
            return np.zeros(shape, np.float32)
        return random.generator().standard_normal(shape, np.float32)
