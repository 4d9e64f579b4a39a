"""A model's output for one input, read as its recipe says."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from t7.data import images
from t7.data.arrays import write_arrays
from t7.data.folders import ARRAY_SUFFIXES
from t7.data.images import Picture, as_bytes
from t7.data.resizing import Size
from t7.errors import T7Error
from t7.files import PathOrFile, path_or_file, suffix_of
from t7.recipes import inputs, outputs, probing
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.nested import leaves

RESULT = "run"
"""The kind that marks what `t7 run` writes."""

_MASK_BYTES = 16  # for each pixel: its class, its colour, and Pillow's copy of that


class Guess(NamedTuple):
    label: str
    score: float


class Keypoint(NamedTuple):
    label: str
    x: float
    y: float
    score: float


@dataclass(frozen=True)
class Origin:
    """What is kept of an input picture, to line the output up with it."""

    size: Size
    frame: np.ndarray | None = None
    """The resized and cropped pixels, where the recipe adds them or their colour to the output."""

    alpha: np.ndarray | None = None
    note: str | None = None
    profile: bytes | None = None
    """The colour profile that goes round the model."""

    picture: Picture | None = None
    """The whole, where the model only adds colour to it."""


class Result:
    """`output` is what the model gave. The other attributes read it, each for its kind of model."""

    def __init__(
        self,
        output: Any,
        recipe: Recipe,
        origin: Origin | None,
        is_probability: bool = False,
        is_drawn: bool = False,
    ) -> None:
        self._is_drawn = is_drawn  # Only the picture was asked for, and `output` has its samples.
        self.output, self.kind = output, recipe.output or "array"
        self.note = origin.note if origin else None
        self._recipe, self._origin, self._is_probability = recipe, origin, is_probability

    @cached_property
    def top(self) -> list[Guess]:
        """Every class with its probability, the likeliest first."""
        scores = probing.one_sample(self._tensor)
        if scores.ndim != 1:
            raise RecipeError(
                f"an output of shape {scores.shape} is not one score for each class; "
                "set --size to the model's own, or save the output as .npy"
            )
        names = outputs.class_names(self._recipe, len(scores))
        chances = outputs.probabilities(_without_nan(scores), self._is_probability)
        return [Guess(names[i], float(chances[i])) for i in np.argsort(-scores, kind="stable")]

    @cached_property
    def picture(self) -> np.ndarray:
        """Float32 (1, H, W) or (3, H, W) in 0..1. For a segmenter, the mask in colour."""
        if self._recipe.output == "mask":
            return self.samples / np.float32(255)
        return self._drawn(lambda pixels: pixels.clip(0, 1))

    @cached_property
    def samples(self) -> np.ndarray:
        """`picture` in 8 bits, as it is saved."""
        if self._recipe.output == "mask":
            return outputs.palette(self._recipe, len(self._classes)).T[:, self.mask]
        return self._planes if self._is_drawn else self._drawn(as_bytes)

    @property
    def image(self) -> Image.Image:
        """`picture` for Pillow, with the input's transparency and colour profile."""
        return self._pillow("PNG")

    @cached_property
    def mask(self) -> np.ndarray:
        """Each pixel's class, counted from 0, as (H, W)."""
        return outputs.to_mask(self._recipe, _without_nan(self._planes), self._size)

    @cached_property
    def shares(self) -> dict[str, float]:
        """How much of the mask each class covers, the largest first."""
        counts = np.bincount(self.mask.ravel())
        shares: dict[str, float] = {}
        for number in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            label = self._classes[number]
            shares[label] = shares.get(label, 0) + float(counts[number] / self.mask.size)
        return shares

    @cached_property
    def keypoints(self) -> list[Keypoint]:
        """The peak of each heat map, in the picture's own pixels."""
        rows = outputs.to_keypoints(self._recipe, _without_nan(self._planes), self._size).tolist()
        names = outputs.class_names(self._recipe, len(rows))
        return [Keypoint(name, *row) for name, row in zip(names, rows, strict=True)]

    def save(
        self, target: PathOrFile, format: str | None = None, *, class_numbers: bool = False
    ) -> None:
        """Write `picture` under an image's extension, and `output` under .npy or .npz.

        `format` is an extension, for a file that has none. `class_numbers` writes `mask`.
        """
        suffix = suffix_of(path_or_file(target, "write"), format)
        if not (suffix or isinstance(target, str | PathLike)):
            is_drawn, is_table = self.kind in ("picture", "mask"), isinstance(self.output, list)
            suffix = ".png" if is_drawn else ".npz" if is_table else ".npy"
        self._check_class_numbers(class_numbers)
        if suffix in ARRAY_SUFFIXES:
            arrays = self.mask if class_numbers else self.output
            write_arrays(target, arrays, layer_names(self._recipe), suffix)
            return
        choose = images.mask_format if class_numbers else images.writable_format
        image_format = choose(target, suffix)
        with images.reporting_write_errors(target):
            images.write_pillow(target, self._pillow(image_format, class_numbers), image_format)

    def __repr__(self) -> str:
        is_table = isinstance(self.output, list)
        held = f"{len(self.output)} outputs" if is_table else f"shape {self.output.shape}"
        return f"<Result: {self.kind} from {held}>"

    def frames(self) -> Iterator["Result"]:
        """The result for each frame of a video or an animation. A still picture is one frame."""
        yield self

    def rows(self) -> list["Result"]:
        """One result for each row of scores, where the input was a batch of tensors."""
        if self._origin or probing.one_sample(self._tensor).ndim == 1:
            return [self]
        return [Result(row, self._recipe, None, self._is_probability) for row in self._tensor]

    def bytes_to_save(self) -> int:
        """Roughly the most memory that the result holds until it is saved."""
        size = sum(tensor.nbytes + 2 * tensor.size for tensor in leaves(self.output))
        if self._origin is None:
            return size
        whole = self._origin.picture
        kept = (self._origin.frame, self._origin.alpha, whole.samples if whole else None)
        size += sum(planes.nbytes for planes in kept if planes is not None)
        return size + _MASK_BYTES * math.prod(self._origin.size) * (self.kind == "mask")

    def _drawn(self, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        recipe = self._recipe
        if self._origin is None and self._tensor.ndim == 4:
            return _sheet([outputs.to_picture(recipe, one, None, finish) for one in self._tensor])
        if grey := self._picture_to_colour:
            return outputs.coloured(recipe, self._planes, grey, finish)
        frame = self._origin.frame if self._origin else None
        return outputs.to_picture(recipe, self._planes, frame, finish)

    def _pillow(self, image_format: str, class_numbers: bool = False) -> Image.Image:
        """As a file of this format can hold it."""
        if class_numbers:
            return images.mask_to_pillow(self.mask)
        origin = self._origin if self.kind != "mask" else None
        alpha = origin.alpha if origin else None
        if alpha is not None and (
            alpha.shape[1:] != self.samples.shape[1:] or not self._picture_to_colour
        ):
            alpha = outputs.to_alpha(self._recipe, alpha, inputs.size_of(self.samples))
        try:
            return images.to_pillow(
                self.samples, alpha, origin.profile if origin else None, image_format
            )
        except ValueError as error:
            raise T7Error(str(error)) from error

    def _check_class_numbers(self, are_wanted: bool) -> None:
        if are_wanted and self.kind != "mask":
            raise T7Error(f"only a mask has class numbers, and this result is of kind {self.kind}")

    @property
    def _picture_to_colour(self) -> Picture | None:
        picture = self._origin.picture if self._origin else None
        return picture if picture and len(self._planes) == 2 else None

    @property
    def _tensor(self) -> np.ndarray:
        if isinstance(self.output, list):
            raise RecipeError(
                f"the model gives {len(self.output)} outputs; "
                "save them as .npz, or choose one with a recipe's `item`"
            )
        return self.output

    @property
    def _size(self) -> Size:
        return self._origin.size if self._origin else inputs.size_of(self._planes)

    @property
    def _classes(self) -> list[str]:
        """A single plane tells two classes apart."""
        return list(outputs.class_names(self._recipe, max(len(self._planes), 2)))

    @cached_property
    def _planes(self) -> np.ndarray:
        recipe = self._recipe
        if self._origin is None:
            return outputs.planes_of(recipe, self._tensor, (0, 0))
        framed = inputs.framed_size(recipe, self._origin.size)
        planes = outputs.planes_of(recipe, self._tensor, inputs.padded_size(recipe, framed))
        return outputs.unpadded(recipe, planes, framed)


def layer_names(recipe: Recipe) -> Sequence[str]:
    """The names of a table of outputs, where it is one of layers."""
    return recipe.layer if len(recipe.layer) > 1 and not recipe.item else ()


def _without_nan(values: np.ndarray) -> np.ndarray:
    if not values.max() < math.inf:
        raise T7Error("the model's output holds NaN or infinity; check the range, mean and std")
    return values


def _sheet(pictures: list[np.ndarray]) -> np.ndarray:
    """The pictures side by side, in rows. Places left over are black."""
    rows = math.isqrt(len(pictures))
    rows = next((count for count in range(rows, rows // 2, -1) if not len(pictures) % count), rows)
    columns = math.ceil(len(pictures) / rows)
    cells = pictures + [np.zeros_like(pictures[0])] * (rows * columns - len(pictures))
    return np.block([cells[row * columns : (row + 1) * columns] for row in range(rows)])
