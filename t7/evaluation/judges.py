"""Holding what `t7 run` gives for one example against its label, mask or picture."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from t7.data import resizing
from t7.data.images import as_bytes, read_image
from t7.data.lists import Example
from t7.data.resizing import Size
from t7.errors import T7Error
from t7.evaluation import scores
from t7.evaluation.masks import IGNORED, Masks, shown
from t7.files import naming
from t7.limits import reporting_memory_errors
from t7.recipes import inputs
from t7.recipes.inputs import size_of
from t7.recipes.recipe import Recipe
from t7.running import streaming
from t7.running.results import Result
from t7.running.stages import Stages

PREVIEW_SIDE = 240
_TOP = 5


class Finding(NamedTuple):
    scores: dict[str, float]
    meetings: np.ndarray | None = None
    """Three rows: true classes, predicted classes, and how often each such pair met."""

    previews: tuple[np.ndarray, ...] = ()
    """Small copies of the result, of the target and, for pictures, of their difference."""

    @property
    def merit(self) -> float:
        """The first score, by which the worst examples are chosen."""
        return next(iter(self.scores.values()))


class Judge:
    task: ClassVar[str]
    labels: Sequence[str] = ()
    ignored: Sequence[int] = ()

    def __call__(self, recipe: Recipe, result: Result, example: Example) -> Finding:
        raise NotImplementedError

    def counts(self, meetings: np.ndarray) -> scores.Counts:
        true, found, times = meetings
        return scores.count_classes(true, found, len(self.labels), self.ignored, times)


def findings(
    stages: Stages, judge: Judge, examples: Sequence[Example]
) -> Iterator[Finding | T7Error]:
    """For each example its finding, or what went wrong with it."""
    results = streaming.results(stages, (example.input for example in examples))
    judged = reporting_memory_errors(judge.__call__)
    for example, result in zip(examples, results, strict=True):
        try:
            yield result if isinstance(result, T7Error) else judged(stages.recipe, result, example)
        except T7Error as error:
            yield error


class LabelJudge(Judge):
    task = "labels"

    def __init__(self, labels: Sequence[str], numbers: Mapping[str, int]) -> None:
        """`numbers` has the output for each of the data's labels."""
        self.labels, self.numbers = labels, numbers

    def __call__(self, recipe: Recipe, result: Result, example: Example) -> Finding:
        true = self.numbers[str(example.target)]
        with naming(example.input):
            guesses = result.top
            if len(guesses) != len(self.labels):
                raise T7Error(f"the model gives {len(guesses)} scores at this size; use --size")
        order = np.argsort(-result.output.reshape(-1), kind="stable").tolist()  # as `top` has
        rank = order.index(true)
        figures = {"probability": guesses[rank].score, "top5": float(rank < _TOP)}
        return Finding(figures, np.array([[true], [order[0]], [1]]))


class MaskJudge(Judge):
    task = "mask"

    def __init__(self, masks: Masks) -> None:
        self.masks, self.labels, self.ignored = masks, masks.labels, sorted(masks.ignored)

    def __call__(self, recipe: Recipe, result: Result, example: Example) -> Finding:
        with naming(example.input):
            found = result.mask
        size, count = _input_size(result), len(self.labels)
        true = self.masks.read(Path(example.target), size)
        if recipe.crop not in (None, "keep"):  # A crop's black margins have no class.
            true = inputs.framed(recipe, true - IGNORED, "simple") + IGNORED
        pairs = np.bincount((true * count + found)[true != IGNORED])
        met = np.flatnonzero(pairs)
        meetings = np.stack([met // count, met % count, pairs[met]])
        iou = scores.mean_iou(self.counts(meetings))
        return Finding({"iou": iou}, meetings, (preview(found), preview(true)))


@dataclass
class PictureJudge(Judge):
    task = "picture"
    scale: int
    with_ssim: bool = True

    def __call__(self, recipe: Recipe, result: Result, example: Example) -> Finding:
        with naming(example.input):
            found = result.samples / np.float32(255)
        true = self._target(recipe, Path(example.target), _input_size(result), len(found))
        size = min(found.shape[1], true.shape[1]), min(found.shape[2], true.shape[2])
        found, true = (inputs.centred(one, size) for one in (found, true))  # a rim may be lost
        figures = {"psnr": scores.psnr(found, true)}
        figures |= {"ssim": scores.ssim(found, true)} if self.with_ssim else {}
        error = np.abs(found - true).mean(0, keepdims=True)
        return Finding(figures, None, tuple(as_bytes(preview(one)) for one in (found, true, error)))

    def _target(self, recipe: Recipe, path: Path, size: Size, channels: int) -> np.ndarray:
        """Resized and cropped as its input was."""
        target = read_image(path, channels).pixels
        resized = times(inputs.resized_size(recipe, size), self.scale)
        if size_of(target) != resized:
            target = trimmed(target, path, size, self.scale)
        if size_of(target) != resized:
            target = resizing.scale(target, resized, recipe.resample).clip(0, 1)
        return inputs.centred(target, times(inputs.framed_size(recipe, size), self.scale))


def _input_size(result: Result) -> Size:
    if result._origin is None:
        raise T7Error("a pair's input must be a picture, and not an array")
    return result._origin.size


def times(size: Size, ratio: int) -> Size:
    return size[0] * ratio, size[1] * ratio


def trimmed(target: np.ndarray, path: Path, size: Size, scale: int) -> np.ndarray:
    """Shrinking a picture to make its input of `size` drops the odd rows and columns."""
    wanted = times(size, scale)
    if not all(0 <= a - b < scale for a, b in zip(size_of(target), wanted, strict=True)):
        raise T7Error(
            f"{path}: it is {shown(size_of(target))}, but the model makes {shown(wanted)} "
            f"of its input's {shown(size)}"
        )
    return target[:, : wanted[0], : wanted[1]]


def preview(planes: np.ndarray) -> np.ndarray:
    size = size_of(planes)
    factor = min(PREVIEW_SIDE / max(size), 1)
    small = math.ceil(size[0] * factor), math.ceil(size[1] * factor)
    return resizing.scale(planes, small, "bilinear" if planes.dtype.kind == "f" else "simple")
