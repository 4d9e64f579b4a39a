"""The scores themselves: of classes from their counts, and of a picture against its target."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Counts = np.ndarray
"""A row for each class: how often it is the truth, is predicted, and is both."""

_LEAST_SQUARED_ERROR = 1e-10  # so that a perfect picture has a finite PSNR
_SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2
_STRIP_ROWS = 32


@dataclass(frozen=True)
class ClassScore:
    """Counted in pictures or in pixels. A score is None where there is nothing to divide by."""

    label: str
    count: int
    predicted: int
    correct: int

    @property
    def precision(self) -> float | None:
        return _share(self.correct, self.predicted)

    @property
    def recall(self) -> float | None:
        return _share(self.correct, self.count)

    @property
    def iou(self) -> float | None:
        return _share(self.correct, self.count + self.predicted - self.correct)

    @property
    def is_never_predicted(self) -> bool:
        return self.count > 0 == self.predicted


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def count_classes(
    true: np.ndarray,
    found: np.ndarray,
    classes: int,
    ignored: Collection[int] = (),
    times: np.ndarray | None = None,
) -> Counts:
    """Of pairs of classes, each met once or so many `times`.

    Predicting an ignored class is a miss for the true one, and gives the ignored one no score.
    """
    hits = true == found if times is None else (true == found) * times
    sums = (true, times), (found, times), (true, hits)
    counts = np.stack([np.bincount(of, weights, classes) for of, weights in sums], axis=1)
    counts[list(ignored)] = 0
    return counts.astype(np.int64)


def class_scores(labels: Sequence[str], counts: Iterable[Sequence[int]]) -> tuple[ClassScore, ...]:
    rows = zip(labels, counts, strict=False)  # an epoch may have no counts
    return tuple(ClassScore(label, *map(int, row)) for label, row in rows)


def mean_recall(counts: Counts) -> float:
    true, _, correct = counts.T
    return _mean_share(correct, true)


def mean_iou(counts: Counts) -> float:
    """Over the classes that occur or are predicted."""
    true, predicted, correct = counts.T
    return _mean_share(correct, true + predicted - correct)


def _mean_share(parts: np.ndarray, wholes: np.ndarray) -> float:
    present = wholes > 0
    return math.fsum(parts[present] / wholes[present]) / int(present.sum()) if present.any() else 1


def decibels(mean_squared_error: np.ndarray | float) -> np.ndarray:
    """The PSNR, for pictures in 0..1."""
    return -10 * np.log10(np.maximum(mean_squared_error, _LEAST_SQUARED_ERROR, dtype=np.float64))


def psnr(found: np.ndarray, true: np.ndarray) -> float:
    return float(decibels(np.square(found - true).mean(dtype=np.float64)))


def ssim(found: np.ndarray, true: np.ndarray) -> float:
    """As Wang et al. (2004) define it, for (C, H, W) in 0..1, averaged over the channels."""
    channels, height, width = found.shape
    side = min(_SSIM_WINDOW, height, width)
    window = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / _SSIM_SIGMA) ** 2)
    window /= window.sum()
    total = 0.0
    for top in range(0, height - side + 1, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS + side - 1)
        for x, y in zip(found[:, rows].astype(float), true[:, rows].astype(float), strict=True):
            means = np.stack([x, y, x * x + y * y, x * y])
            for _ in range(2):  # down the columns, and then along the rows
                windows = np.lib.stride_tricks.sliding_window_view(means, side, axis=1)
                means = np.einsum("mhwk,k->mhw", windows, window).swapaxes(1, 2).copy()
            product, squares = means[0] * means[1], means[0] ** 2 + means[1] ** 2
            luminance = (2 * product + _SSIM_C1) / (squares + _SSIM_C1)
            structure = (2 * (means[3] - product) + _SSIM_C2) / (means[2] - squares + _SSIM_C2)
            total += float((luminance * structure).sum())
    return total / (channels * (height - side + 1) * (width - side + 1))
