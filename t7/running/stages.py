"""A model with its recipe: from a source to an input, and from inputs to results."""

import io
import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from t7.backends import prepare
from t7.backends.engine import Precision
from t7.data.clips import Clip
from t7.data.folders import TENSOR_SUFFIXES
from t7.data.images import DECODING_BYTES, Picture, stored_size
from t7.errors import T7Error
from t7.files import naming, suffix_of
from t7.limits import limits, reporting_memory_errors, require_memory
from t7.loaders.loading import Loaded
from t7.recipes import inputs, outputs
from t7.recipes.choosing import RecipeLike, choose
from t7.recipes.fitting import NoPictureError
from t7.recipes.groups import Group, find_group
from t7.recipes.modes import mixes_samples, set_modes
from t7.recipes.probing import item_of
from t7.recipes.recipe import Recipe, RecipeError
from t7.running import feeding
from t7.running.results import Origin, Result
from t7.running.sources import Reader, Source, Tensors, name_for
from t7.runtime import random
from t7.runtime.nested import map_nested

_SMALL_FILE = 2**15  # bytes. Reading such a file's header twice would cost more than it tells.
_FRAME_BYTES = 24  # for each pixel: three floats, as pixels and as the model's values
_MOST_IN_BATCH = 64
# More than this many input values gain nothing from sharing a pass on a CPU, but do on a GPU.
_BATCH_VALUES, _DEVICE_BATCH_VALUES = 2**19, 2**23


class Prepared(NamedTuple):
    input: Any
    origin: Origin | None
    """None where the input is tensors, and not a picture."""

    name: str | None
    group: Group | None = None
    """Where the input is of several pictures. It is then arranged for the model already."""


class Stages:
    """`prepare` may run on any thread, ahead of `compute`."""

    def __init__(
        self,
        loaded: Loaded,
        recipe: RecipeLike,
        overrides: Mapping[str, Any] | None,
        device: str | None,
        tf32: bool,
        precision: Precision = "float32",
    ) -> None:
        self.choice = choose(loaded.model, loaded.checkpoint, recipe, overrides)
        self.recipe = self.choice.recipe
        self._mixes_samples = mixes_samples(set_modes(loaded.model, self.recipe))
        self._engine = prepare(self.choice.network, device, tf32=tf32, precision=precision)
        self._batch_values = _DEVICE_BATCH_VALUES if device else _BATCH_VALUES
        self._is_kind_given = bool((overrides or {}).get("output") or self.recipe.layer or recipe)
        self._groups: dict[int, Group | None] = {}
        self.reader = Reader(self._frame_ranks(), self._keeps_profile())

    def group_for(self, count: int) -> Group | None:
        """How so many pictures go in together; None where the model takes one at a time."""
        choice = self.choice
        if not isinstance(choice.found, NoPictureError) or self.recipe.input != "picture":
            choice.require_pictures()
            return None
        if count not in self._groups:
            is_open = self.recipe.output == "array" and not self._is_kind_given
            recipe = self.recipe.changed({"output": None} if is_open else {})
            self._groups[count] = find_group(choice.network, recipe, count)
        if self._groups[count] is None:
            choice.require_pictures()
        return self._groups[count]

    @reporting_memory_errors
    def prepare(self, source: Source) -> Prepared:
        if source is None:
            return Prepared(self._generator_input(), None, None)
        content, name = self.reader.read(source), name_for(source)
        if isinstance(content, Tensors):
            return Prepared(content.input, None, name)
        with naming(name):
            if isinstance(content, Clip):
                return Prepared(content, None, name, self.group_for(1))
            pictures = content if isinstance(content, list) else [content]
            if group := self.group_for(len(pictures)):
                return self._from_group(group, pictures, name)
            if len(pictures) > 1:
                raise RecipeError("the model takes one picture at a time; `map` takes many")
            return Prepared(*self._from_picture(pictures[0], self.recipe), name)

    def bytes_to_prepare(self, source: Source) -> int:
        """Roughly the most memory that `prepare` takes, from no more than a file's header."""
        if isinstance(source, list | tuple):
            return sum(map(self.bytes_to_prepare, source))
        if isinstance(source, Image.Image):
            size = source.height, source.width
        elif isinstance(source, Picture):
            size = inputs.size_of(source.samples)
        elif isinstance(source, np.ndarray):
            return source.nbytes + _FRAME_BYTES // 3 * source.size * (source.dtype == np.uint8)
        elif not isinstance(source, str | PathLike | io.BytesIO):
            return 0
        else:
            try:
                stored = _stored_bytes(source)
                if stored < _SMALL_FILE or suffix_of(source) in TENSOR_SUFFIXES:
                    return stored
                size = stored_size(source)
            except (OSError, T7Error):  # `prepare` says what is wrong.
                return 0
        framed = inputs.framed_size(self.recipe, size)
        return DECODING_BYTES * math.prod(size) + _FRAME_BYTES * math.prod(framed)

    def compute(self, batch: Sequence[Prepared], only_pictures: bool = False) -> list[Result]:
        """`batch` is one input, or as many pictures of one size as `room_for` allows.

        With `only_pictures`, nothing will be asked of a result but to be saved as a picture.
        """
        with naming(batch[0].name):
            if only_pictures and len(batch) == 1 and (result := self._drawn(batch[0])):
                return [result]
            pairs = zip(self._outputs(batch), batch, strict=True)
        return [self.result_of(output, one) for output, one in pairs]

    def result_of(self, output: Any, prepared: Prepared) -> Result:
        """`output` is for that one input, with no batch axis if it is of pictures."""
        reading = prepared.group or self.choice
        return Result(output, reading.recipe, prepared.origin, reading.gives_probabilities)

    def room_for(self, prepared: Prepared) -> int:
        """How many such inputs may share a pass, without changing each other's results."""
        recipe = self.recipe
        if not prepared.origin or prepared.group or recipe.tile or self._mixes_samples:
            return 1
        if not self.choice.signature.layout.many or self.choice.signature.output is None:
            return 1
        return min(max(self._batch_values // prepared.input.size, 1), _MOST_IN_BATCH)

    def _drawn(self, one: Prepared) -> Result | None:
        recipe = self.recipe
        if one.origin is None or one.group or recipe.output != "picture" or recipe.tile:
            return None
        samples = feeding.feed_for_picture(self._engine, self.choice, one.input)
        return None if samples is None else Result(samples, recipe, one.origin, is_drawn=True)

    def _outputs(self, batch: Sequence[Prepared]) -> list[Any]:
        choice, first = self.choice, batch[0]
        if first.origin is None:
            output = feeding.feed_tensors(self._engine, first.input)
            return [item_of(output, self.recipe.item)]
        if group := first.group:
            output = item_of(self._engine(first.input), group.recipe.item)
            return [map_nested(feeding.without_batch_axis, output) if group.batched else output]
        if self.recipe.tile:
            return [feeding.feed_tiles(self._engine, choice, first.input)]
        try:
            return feeding.feed_samples(self._engine, choice, [one.input for one in batch])
        except T7Error as error:
            raise feeding.too_small(choice, first.origin.size) or error from None

    def _from_picture(self, picture: Picture, recipe: Recipe) -> tuple[np.ndarray, Origin]:
        frame = picture.as_pixels(inputs.framed(recipe, picture.samples))
        require_memory(2 * frame.nbytes, "the model's input")
        keeps_alpha = recipe.output in ("picture", "array")
        loses_alpha = not keeps_alpha and picture.alpha is not None and picture.alpha.min() < 1
        origin = Origin(
            inputs.size_of(picture.samples),
            frame if recipe.residual or (recipe.chroma and recipe.colour == "y") else None,
            picture.alpha if keeps_alpha else None,
            "the model sees the colours under its transparency" if loses_alpha else picture.note,
            picture.profile,
            picture if outputs.may_add_colour(recipe) else None,
        )
        return inputs.sample_of(recipe, frame), origin

    def _from_group(self, group: Group, pictures: list[Picture], name: str | None) -> Prepared:
        pictures = pictures * (len(group.recipes) // len(pictures))
        samples, origins = zip(*map(self._from_picture, pictures, group.recipes), strict=True)
        return Prepared(group.arrange(samples), origins[group.lead], name, group)

    def _frame_ranks(self) -> tuple[int, ...]:
        """A model that takes rows of numbers may be given a batch of them as bytes."""
        if self.recipe.input != "picture":
            return ()
        if self.choice.takes_pictures:
            return (2, 3) if self.choice.signature.layout.rank > 1 else (3,)
        layers = self.choice.network.listModules()
        return (2, 3) if any("nInputPlane" in vars(layer) for layer in layers) else ()

    def _keeps_profile(self) -> bool:
        """A picture's colours stay in their own profile where they come out again."""
        if not (self.choice.takes_pictures and self.recipe.output == "picture"):
            return False
        recipe, output = self.recipe, self.choice.signature.output
        return recipe.chroma if recipe.colour == "y" else output is None or output[0] != 1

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


def _stored_bytes(file: str | PathLike[str] | io.BytesIO) -> int:
    return len(file.getvalue()) if isinstance(file, io.BytesIO) else Path(file).stat().st_size
