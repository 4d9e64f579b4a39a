"""A model's output for one input, read as its recipe says."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t7.data.arrays import write_arrays
from t7.data.folders import ARRAY_SUFFIXES
from t7.data.images import as_bytes, write_image
from t7.data.resizing import Size
from t7.errors import T7Error
from t7.recipes import inputs, outputs, probing
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.nested import leaves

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

    def save(self, path: str | PathLike[str]) -> None:
        """Write `picture` under an image's extension, and `output` under .npy or .npz."""
        path = Path(path)
        if path.suffix.lower() in ARRAY_SUFFIXES:
            layers = self._recipe.layer
            is_of_layers = len(layers) > 1 and not self._recipe.item
            write_arrays(path, self.output, layers if is_of_layers else ())
            return
        alpha = self._origin.alpha if self._origin and self._recipe.output != "mask" else None
        if alpha is not None:
            alpha = outputs.to_alpha(self._recipe, alpha, inputs.size_of(self.samples))
        write_image(path, self.samples, alpha)

    def __repr__(self) -> str:
        is_table = isinstance(self.output, list)
        held = f"{len(self.output)} outputs" if is_table else f"shape {self.output.shape}"
        return f"<Result: {self.kind} from {held}>"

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
        kept = (self._origin.frame, self._origin.alpha)
        size += sum(planes.nbytes for planes in kept if planes is not None)
        return size + _MASK_BYTES * math.prod(self._origin.size) * (self.kind == "mask")

    def _drawn(self, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        recipe = self._recipe
        if self._origin is None and self._tensor.ndim == 4:
            return _sheet([outputs.to_picture(recipe, one, None, finish) for one in self._tensor])
        frame = self._origin.frame if self._origin else None
        return outputs.to_picture(recipe, self._planes, frame, finish)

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
