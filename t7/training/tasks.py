"""What there is to learn: how an example becomes numbers, and how an output is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from t7.data import resizing
from t7.data.images import read_image, read_mask
from t7.data.lists import Example
from t7.data.resizing import Size
from t7.errors import T7Error
from t7.layers.criteria.classes import ClassNLLCriterion, CrossEntropyCriterion
from t7.layers.criteria.elementwise import BCECriterion, MSECriterion
from t7.recipes import inputs, outputs
from t7.recipes.inputs import Space, size_of
from t7.recipes.recipe import Recipe
from t7.runtime.base_module import OutputRole
from t7.training.augmentation import Planes, augmented

Array = np.ndarray
Random = np.random.Generator | None  # None while validating

IGNORED = -1
_LEAST_PROBABILITY = 1e-30
_LEAST_SQUARED_ERROR = 1e-10  # so that a perfect picture has a finite PSNR
_VALIDATION_PATCHES = 4  # a side


class Sample(NamedTuple):
    input: Array
    target: Array
    size: Size
    """Of the picture, before the recipe pads it."""


class Verdict(NamedTuple):
    """The means over some samples, and the gradient of that loss."""

    loss: float
    score: float
    gradient: Array


@dataclass
class Task:
    score_name: ClassVar[str]
    caution: ClassVar[float] = 1  # scales the default learning rates
    recipe: Recipe
    augmentations: Sequence[str]

    def read(self, example: Example, rng: Random) -> Sample:
        raise NotImplementedError

    def judge(self, output: Array, samples: Sequence[Sample]) -> Verdict:
        raise NotImplementedError


def _class_loss(scores: Array, classes: Array, ending: OutputRole | None) -> tuple[float, Array]:
    """The loss that suits the network's last layer, and its gradient. Classes count from 0."""
    if ending == "sigmoid":
        binary, chosen = BCECriterion(), classes[:, None] == np.arange(scores.shape[1])
        return binary.forward(scores, chosen), binary.backward(scores, chosen)
    if ending == "softmax":
        loss, gradient = _class_loss(np.log(scores + _LEAST_PROBABILITY), classes, "log")
        return loss, gradient / (scores + _LEAST_PROBABILITY)
    is_logarithm = ending in ("log", "log_softmax")
    criterion = ClassNLLCriterion() if is_logarithm else CrossEntropyCriterion()
    return criterion.forward(scores, classes + 1), criterion.backward(scores, classes + 1)


@dataclass
class Classification(Task):
    score_name = "accuracy"
    ending: OutputRole | None

    def __post_init__(self) -> None:
        self.numbers = {label: number for number, label in enumerate(self.recipe.labels)}

    def read(self, example: Example, rng: Random) -> Sample:
        [pixels] = augmented([read_image(example.input).pixels], self.augmentations, rng)
        input = inputs.prepare(self.recipe, pixels)
        return Sample(input, np.array(self.numbers[str(example.target)]), size_of(input))

    def judge(self, output: Array, samples: Sequence[Sample]) -> Verdict:
        if output.size != len(samples) * len(self.numbers):
            raise T7Error("the model gives no single score for each class at this size; use --size")
        scores = output.reshape(len(samples), -1)
        classes = np.array([sample.target for sample in samples])
        loss, gradient = _class_loss(scores, classes, self.ending)
        accuracy = float(np.mean(scores.argmax(1) == classes))
        return Verdict(loss, accuracy, gradient.reshape(output.shape))


@dataclass
class FromPairs(Task):
    """The target is a picture or a mask that lines up with the input."""

    patch: int
    """The side of the pieces to train on, or 0 for whole pictures."""

    def read_target(self, path: Path, size: Size) -> Array:
        """The target for an input of `size`, with sides a whole multiple of that."""
        raise NotImplementedError

    def encode_target(self, target: Array, frame: Array) -> Array:
        return target

    def compare(self, planes: Array, targets: Array) -> Verdict:
        raise NotImplementedError

    def read(self, example: Example, rng: Random) -> Sample:
        pixels = read_image(example.input).pixels
        target = self.read_target(Path(example.target), size_of(pixels))
        pair = self._framed(*augmented([pixels, target], self.augmentations, rng))
        frame, target = self._piece(pair, rng)
        input = inputs.padded(self.recipe, inputs.encode(self.recipe, frame))
        return Sample(input, self.encode_target(target, frame), size_of(frame))

    def _framed(self, pixels: Array, target: Array) -> Planes:
        ratio = target.shape[-1] // pixels.shape[-1]
        frame = inputs.framed(self.recipe, pixels)
        resized = _times(inputs.resized_size(self.recipe, size_of(pixels)), ratio)
        is_mask = target.dtype.kind == "i"
        if resized != size_of(target):
            target = resizing.scale(target, resized, "simple" if is_mask else self.recipe.resample)
        return frame, inputs.centred(target, _times(size_of(frame), ratio))

    def _piece(self, pair: Planes, rng: Random) -> Planes:
        """A random patch to train on, or the middle to validate on: memory stays bounded."""
        frame, target = pair
        ratio = target.shape[-1] // frame.shape[-1]
        patch = self.patch * (1 if rng or self.recipe.tile else _VALIDATION_PATCHES)
        cuts, target_cuts = [], []
        for side in size_of(frame):
            spare = max(side - (patch or side), 0)
            start = int(rng.integers(spare + 1)) if rng else spare // 2
            cuts.append(slice(start, start + side - spare))
            target_cuts.append(slice(start * ratio, (start + side - spare) * ratio))
        return frame[:, cuts[0], cuts[1]], target[..., target_cuts[0], target_cuts[1]].copy()

    def judge(self, output: Array, samples: Sequence[Sample]) -> Verdict:
        targets = np.stack([sample.target for sample in samples])
        verdict = self.compare(self._unpadded(output, samples), targets)
        gradient = np.zeros(output.shape, output.dtype)
        self._unpadded(gradient, samples)[...] = verdict.gradient
        return verdict._replace(gradient=gradient)

    def _unpadded(self, output: Array, samples: Sequence[Sample]) -> Array:
        """A view of the part that `t7 run` would keep, as (N, C, H, W)."""
        count, first = len(samples), samples[0]
        one = outputs.planes_of(
            self.recipe, output[:1] if count > 1 else output, size_of(first.input)
        )
        planes = outputs.unpadded(self.recipe, output.reshape(-1, *size_of(one)), first.size)
        return planes.reshape(count, -1, *size_of(planes))


def _times(size: Size, ratio: int) -> Size:
    return size[0] * ratio, size[1] * ratio


def _shown(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


@dataclass
class ImageToImage(FromPairs):
    score_name = "psnr"
    caution = 0.3  # a large step undoes the last decibels of a trained model
    channels: int
    scale: int

    def read_target(self, path: Path, size: Size) -> Array:
        target, wanted = read_image(path).pixels, _times(size, self.scale)
        # Shrinking a picture to make its input drops the odd rows and columns.
        if not all(0 <= a - b < self.scale for a, b in zip(size_of(target), wanted, strict=True)):
            raise T7Error(
                f"{path}: it is {_shown(size_of(target))}, but the model makes {_shown(wanted)} "
                f"of its input's {_shown(size)}"
            )
        return target[:, : wanted[0], : wanted[1]]

    def encode_target(self, target: Array, frame: Array) -> Array:
        return outputs.to_target(self.recipe, target, frame, self.channels)

    def compare(self, planes: Array, targets: Array) -> Verdict:
        targets = inputs.centred(targets, size_of(planes))  # unpadded convolutions lose a rim
        space = Space.of_output(self.recipe)
        white, _ = space.line(planes.shape[1:])
        errors = np.square((planes - targets) / white).mean((1, 2, 3))
        psnr = -10 * np.log10(np.maximum(errors, _LEAST_SQUARED_ERROR)).mean()
        criterion = MSECriterion()
        loss = criterion.forward(planes, targets)
        return Verdict(loss, float(psnr), criterion.backward(planes, targets))


@dataclass
class Segmentation(FromPairs):
    score_name = "iou"
    ending: OutputRole | None
    colours: Sequence[Sequence[int]]
    """Those that the masks are painted in, if they are not numbered."""

    numbers: dict[int, int]
    """The class, counted from 0, of each value in the masks. Others are ignored."""

    def read_target(self, path: Path, size: Size) -> Array:
        mask = read_mask(path, np.array(self.colours) if self.colours else None)
        if size_of(mask) != size:
            raise T7Error(
                f"{path}: it is {_shown(size_of(mask))}, but its picture is {_shown(size)}"
            )
        values, places = np.unique(mask, return_inverse=True)
        classes = np.array([self.numbers.get(value, IGNORED) for value in values.tolist()])
        return classes[places].reshape(size)

    def compare(self, planes: Array, targets: Array) -> Verdict:
        targets = resizing.scale(targets, size_of(planes), "simple")
        scores, counted = np.moveaxis(planes, 1, -1), targets != IGNORED
        loss, gradient = 0.0, np.zeros_like(scores)
        if counted.any():
            loss, gradient[counted] = _class_loss(scores[counted], targets[counted], self.ending)
        overlaps = map(_mean_overlap, scores.argmax(-1), targets, counted)
        return Verdict(loss, float(np.mean(list(overlaps))), np.moveaxis(gradient, -1, 1))


def _mean_overlap(found: Array, true: Array, counted: Array) -> float:
    """Intersection over union, averaged over the classes that either mask holds."""
    found, true = found[counted], true[counted]
    either = np.bincount(np.concatenate([found, true]))
    both = np.bincount(true[found == true], minlength=len(either))
    present = either > 0
    return float(np.mean(both[present] / (either - both)[present])) if true.size else 1.0
