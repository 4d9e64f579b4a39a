"""What there is to learn: how an example becomes numbers, and how an output is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from t7.data import resizing
from t7.data.images import read_image
from t7.data.lists import Example
from t7.data.resizing import Size
from t7.errors import T7Error
from t7.evaluation.judges import Judge, MaskJudge, PictureJudge, times, trimmed
from t7.evaluation.masks import IGNORED, Masks
from t7.evaluation.scores import Counts, count_classes, decibels, mean_iou
from t7.layers.criteria.base import Criterion
from t7.layers.criteria.classes import ClassNLLCriterion, CrossEntropyCriterion
from t7.layers.criteria.elementwise import BCECriterion, MSECriterion
from t7.recipes import inputs, outputs
from t7.recipes.inputs import Space, size_of
from t7.recipes.recipe import Recipe
from t7.runtime.base_module import OutputRole
from t7.training.augmentation import Planes, augmented

Array = np.ndarray
Random = np.random.Generator | None  # None while validating

_LEAST_PROBABILITY = 1e-30
_HEAVIEST = 100  # times the commonest class's weight, or a few stray pixels would swamp a step
_BATCH_SIZE = 16
_MASK_STEPS = 32  # in an epoch, where there are so many pictures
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
    counts: Counts | None = None


@dataclass
class Task:
    score_name: ClassVar[str]
    caution: ClassVar[float] = 1  # scales the default learning rates
    recipe: Recipe
    augmentations: Sequence[str]

    @property
    def labels(self) -> Sequence[str]:
        return self.recipe.labels

    def batch_size(self, examples: int) -> int:
        """The default, for a training set of this size."""
        return _BATCH_SIZE

    def terms(self, samples: Sequence[Sample]) -> int:
        """How many things the loss of these samples is the mean of."""
        return len(samples)

    def read(self, example: Example, rng: Random) -> Sample:
        raise NotImplementedError

    def judge(self, output: Array, samples: Sequence[Sample]) -> Verdict:
        raise NotImplementedError


def class_weights(counts: Array, balance: float) -> Array:
    """Each class's count to the power of -balance, scaled so that the mean example weighs 1."""
    weights = np.minimum((counts.max() / np.maximum(counts, 1)) ** balance, _HEAVIEST)
    weights[counts == 0] = 1
    return (weights * counts.sum() / (weights @ counts)).astype(np.float32)


class ClassLoss(NamedTuple):
    """The loss that suits the network's last layer, weighted by the true class."""

    ending: OutputRole | None
    weights: Array

    def __call__(self, scores: Array, classes: Array) -> tuple[float, Array]:
        """The mean loss and its gradient. Classes count from 0."""
        if self.ending == "softmax":
            scores = scores + _LEAST_PROBABILITY
            loss, gradient = self._replace(ending="log")(np.log(scores), classes)
            return loss, gradient / scores
        weights, targets = self.weights[classes], classes + 1
        criterion: Criterion = CrossEntropyCriterion(reduce=False)
        if self.ending == "sigmoid":
            criterion = BCECriterion(reduce=False)
            weights = np.broadcast_to(weights[:, None], scores.shape)
            targets = classes[:, None] == np.arange(scores.shape[1])
        elif self.ending in ("log", "log_softmax"):
            criterion = ClassNLLCriterion(reduce=False)
        loss = float(np.mean(criterion.forward(scores, targets) * weights, dtype=np.float64))
        return loss, criterion.backward(scores, targets, weights / weights.size)


@dataclass
class Classification(Task):
    score_name = "accuracy"
    loss: ClassLoss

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
        loss, gradient = self.loss(scores, classes)
        found = scores.argmax(1)
        counts = count_classes(classes, found, len(self.numbers))
        return Verdict(
            loss, float(np.mean(found == classes)), gradient.reshape(output.shape), counts
        )


@dataclass
class FromPairs(Task):
    """The target is a picture or a mask that lines up with the input."""

    patch: int
    """The side of the pieces to train on, or 0 for whole pictures."""

    def whole_judge(self) -> Judge:
        """What `t7 eval` scores whole pictures with."""
        raise NotImplementedError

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

    @property
    def enlargement(self) -> int:
        """By the network itself."""
        return 1

    def _framed(self, pixels: Array, target: Array) -> Planes:
        ratio = self.enlargement
        frame = inputs.framed(self.recipe, pixels)
        resized = times(inputs.resized_size(self.recipe, size_of(pixels)), ratio)
        is_mask = target.dtype.kind == "i"
        if resized != size_of(target):
            target = resizing.scale(target, resized, "simple" if is_mask else self.recipe.resample)
        return frame, inputs.centred(target, times(size_of(frame), ratio))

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


@dataclass
class ImageToImage(FromPairs):
    score_name = "psnr"
    caution = 0.3  # a large step undoes the last decibels of a trained model
    channels: int
    scale: int

    def whole_judge(self) -> Judge:
        return PictureJudge(self.scale, with_ssim=False)

    def read_target(self, path: Path, size: Size) -> Array:
        target = read_image(path).pixels
        # A recipe may enlarge the input before the network sees it, as VDSR's does.
        factor = max(inputs.resized_size(self.recipe, size)[0] // size[0], 1)
        is_enlarged = size_of(target) == times(size, factor * self.scale)
        return target if is_enlarged else trimmed(target, path, size, self.scale)

    @property
    def enlargement(self) -> int:
        return self.scale

    def encode_target(self, target: Array, frame: Array) -> Array:
        return outputs.to_target(self.recipe, target, frame, self.channels)

    def compare(self, planes: Array, targets: Array) -> Verdict:
        targets = inputs.centred(targets, size_of(planes))  # unpadded convolutions lose a rim
        space = Space.of_output(self.recipe)
        white, _ = space.line(planes.shape[1:])
        errors = np.square((planes - targets) / white).mean((1, 2, 3))
        psnr = decibels(errors).mean()
        criterion = MSECriterion()
        loss = criterion.forward(planes, targets)
        return Verdict(loss, float(psnr), criterion.backward(planes, targets))


@dataclass
class Segmentation(FromPairs):
    score_name = "iou"
    loss: ClassLoss
    masks: Masks

    @property
    def labels(self) -> Sequence[str]:
        return self.masks.labels

    def batch_size(self, examples: int) -> int:
        """Rare classes are learned last, and one picture has pixels enough for a step."""
        return min(max(examples // _MASK_STEPS, 1), _BATCH_SIZE)

    def terms(self, samples: Sequence[Sample]) -> int:
        return sum(int(np.count_nonzero(sample.target != IGNORED)) for sample in samples)

    def whole_judge(self) -> Judge:
        return MaskJudge(self.masks)

    def read_target(self, path: Path, size: Size) -> Array:
        return self.masks.read(path, size)

    def compare(self, planes: Array, targets: Array) -> Verdict:
        targets = resizing.scale(targets, size_of(planes), "simple")
        scores, counted = np.moveaxis(planes, 1, -1), targets != IGNORED
        loss, gradient = 0.0, np.zeros_like(scores)
        if counted.any():
            loss, gradient[counted] = self.loss(scores[counted], targets[counted])
        counts = [
            count_classes(true[kept], found[kept], len(self.labels), self.masks.ignored)
            for true, found, kept in zip(targets, scores.argmax(-1), counted, strict=True)
        ]
        iou = float(np.mean(list(map(mean_iou, counts))))
        return Verdict(loss, iou, np.moveaxis(gradient, -1, 1), np.sum(counts, axis=0))
