"""The first batch normalisation's running statistics, as a record of the training pictures.

Drawn pictures are shifted and scaled until that layer sees the mean and variance that it stores.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t7.data import resizing
from t7.recipes.evidence import drawings
from t7.recipes.evidence.conventions import MNIST, Clue, Convention, DataSet
from t7.recipes.evidence.trial import Trial
from t7.recipes.probing import Signature
from t7.runtime.graph import Node
from t7.runtime.module import Module
from t7.runtime.ops.convolution import Convolution
from t7.runtime.ops.normalization import Normalize

_SIDE, _PIXELS = 64, 2**15  # of each drawn picture at most, and of all together
_MOST_FLOPS = 2e9
_ROUNDS = 3
_LEAST_FEATURES = 6  # With fewer, anything fits.
_EXACT_FIT, _WORST_FIT = 0.04, 0.7  # in the features' deviations

# How data sets of photos differ in brightness, in red against blue and in green against both.
_COLOUR_AXES = np.array([[1, 1, 1], [0.5, 0, -0.5], [-1 / 3, 2 / 3, -1 / 3]])
_PHOTOS_MEAN, _PHOTOS_SPREAD = np.array([0.475, 0.455, 0.415]), np.array([0.06, 0.03, 0.015])
_CENTRING_ERROR = 0.012  # Augmentation moves the mean a little.


class Reading(NamedTuple):
    """Of the training pictures, as the network got them."""

    mean: np.ndarray
    covariance: np.ndarray
    """Of the error in `mean`."""

    deviation: float
    misfit: float
    """What is left of the stored means, in the features' deviations."""

    is_white: bool
    """Whether neighbouring pixels were unrelated, as after whitening."""


def read_statistics(
    model: Module,
    signature: Signature,
    data: DataSet,
    conventions: Sequence[Convention],
    is_trained: bool,
) -> Reading | None:
    """None without a batch normalisation, or if no pictures could have left its statistics."""
    channels, *size = signature.sample
    for height, width in (np.minimum(size, _SIDE).tolist(), size):
        count = min(max(_PIXELS // (height * width), 2), 40)
        trial = Trial(model, signature.layout, (count, channels, height, width))
        if node := next((one for one in trial.nodes if isinstance(one.op, Normalize)), None):
            break
    if node is None or trial.flops(node.inputs[:1]) > _MOST_FLOPS:
        return None
    layer = _Layer(trial, node, is_cropped=[height, width] != size)
    if len(layer.mean) < _LEAST_FEATURES:
        return None
    # A large picture has less detail in each pixel.
    detail = 2 if min(size) > _SIDE else 1
    pictures = drawings.typical_of(data, count, (channels, height // detail, width // detail))
    pictures = resizing.scale(pictures, (height, width), "bicubic")
    readings = [layer.fit(pictures, conventions)]
    if layer.rim and not layer.skips_rim:  # Scaling that was folded in later ignores the padding.
        layer.skips_rim = True
        readings.append(layer.fit(pictures, conventions))
    best = min(readings, key=lambda one: one.misfit)
    # Statistics that were made up can fit roughly by chance, but not closely.
    close = max(_EXACT_FIT, 0.25 * np.sqrt(np.square(layer.mean / layer.deviation).mean()))
    return best if best.misfit < (_WORST_FIT if is_trained else min(close, _WORST_FIT)) else None


class _Layer:
    def __init__(self, trial: Trial, node: Node, is_cropped: bool) -> None:
        self.trial, self.input = trial, node.inputs[0]
        mean, variance = (trial.graph.constants.get(one, np.ones(1)) for one in node.inputs[1:3])
        is_untouched = (mean == 0) & (variance == 1)
        self.live = np.isfinite(mean + variance) & ~is_untouched
        self.live &= variance > 1e-6 * np.median(variance)
        self.mean, self.deviation = mean[self.live], np.sqrt(variance[self.live])
        before = [one.op for one in trial.leading_to([self.input])]
        rim = sum(max(op.window.padding) for op in before if isinstance(op, Convolution))
        self.rim = rim if len(self.input.shape) == 4 and min(self.input.shape[2:]) > 4 * rim else 0
        self.skips_rim = is_cropped

    def seen(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean less the stored one, and its deviation, in stored deviations."""
        (features,) = self.trial.values(values, [self.input])
        if self.skips_rim and self.rim:
            features = features[..., self.rim : -self.rim, self.rim : -self.rim]
        rows = np.moveaxis(features, 1, -1).reshape(-1, features.shape[1])
        mean = rows.mean(0, np.float64)
        spread = np.sqrt(np.square(rows - mean.astype(rows.dtype)).mean(0))
        excess, ratio = mean[self.live] - self.mean, spread[self.live] / self.deviation
        return np.nan_to_num(excess / self.deviation), np.nan_to_num(ratio).clip(1e-4, 1e4)

    def fit(self, pictures: np.ndarray, conventions: Sequence[Convention]) -> Reading:
        starts = [one.encode(pictures) for one in conventions if one.space.colour != "bgr"]
        start = min(starts or [pictures], key=lambda values: _distance(*self.seen(values)))
        mean = start.mean((0, 2, 3), np.float64)
        centred = start - mean[:, None, None]
        deviation = float(centred.std())
        unit = (centred / deviation).astype(np.float32)
        noise = (drawings.white_noise(unit.shape) - 0.45) / drawings.CONTRAST

        def seen(pattern: np.ndarray, shift: np.ndarray | float = 0) -> tuple[np.ndarray, ...]:
            return self.seen(deviation * pattern + np.reshape(mean + deviation * shift, (-1, 1, 1)))

        # Features that follow broad shapes say most: data sets differ more in their fine detail.
        trust = (seen(unit)[1] / seen(noise)[1]).clip(0.05, 3)
        for _ in range(_ROUNDS):
            deviation /= math.exp(np.average(np.log(seen(unit)[1]), weights=trust))
            excess, ratio = seen(unit)
            steps = 0.1 * np.eye(len(mean))
            slopes = np.stack([seen(unit, step)[0] - excess for step in steps], 1) / 0.1
            inverse = np.linalg.inv(slopes.T @ slopes + 1e-3 * np.eye(len(mean)))
            shift = -inverse @ slopes.T @ excess
            mean = mean + deviation * shift
            misfit = math.sqrt(np.square(excess + slopes @ shift).sum() / (len(excess) - len(mean)))
            if np.abs(shift).max() < 0.05:
                break

        scatter, noise_scatter = (np.log(one).std() for one in (ratio, seen(noise)[1]))
        is_white = bool(noise_scatter < 0.5 * scatter)
        if is_white:
            deviation /= math.exp(np.log(seen(noise)[1]).mean())
        covariance = inverse * (deviation * misfit) ** 2 + np.square(deviation * misfit / 2)
        return Reading(mean, covariance, deviation, misfit, is_white)


def _distance(excess: np.ndarray, ratio: np.ndarray) -> float:
    return float(np.log1p(np.abs(excess)).mean() + np.abs(np.log(ratio)).mean())


def clue_from(reading: Reading, data: DataSet, conventions: Sequence[Convention]) -> Clue:
    mean = ", ".join(f"{one:.3g}" for one in reading.mean.round(2) + 0)
    return Clue(
        np.array([_cost(reading, data, one) for one in conventions]),
        f"its first batch normalisation saw pictures of mean {mean} "
        f"and deviation about {reading.deviation:.2g}",
    )


def _cost(reading: Reading, data: DataSet, convention: Convention) -> float:
    gain, offset = convention.line()
    count = len(gain)
    if convention.is_centred:
        expected, spread = np.zeros(count), _CENTRING_ERROR**2 * np.eye(count)
    elif count == 3:
        order = -1 if convention.space.colour == "bgr" else 1
        expected = _PHOTOS_MEAN[::order] * gain + offset
        spread = _COLOUR_AXES.T * _PHOTOS_SPREAD**2 @ _COLOUR_AXES
    else:
        expected = data.mean * gain + offset
        spread = np.square([[0.03 if data is MNIST else 0.1]])
    covariance = spread * np.outer(gain, gain) + reading.covariance
    error = reading.mean - expected
    of_mean = _surprise(error @ np.linalg.solve(covariance, error), count)
    of_mean += np.linalg.slogdet(covariance / np.outer(gain, gain))[1] / 2

    usual = gain.mean() * (MNIST.std[0] if data is MNIST else np.mean(data.std))
    is_standardised = np.any(np.not_equal(convention.space.std, 1))
    slack = reading.misfit + (0.15 if data is MNIST or is_standardised else 0.25)
    error = math.log(reading.deviation / usual)
    return float(of_mean + _surprise((error / slack) ** 2, 1) + math.log(slack) + abs(error))


def _surprise(squared_distance: float, dimensions: int) -> float:
    """Under Student's t, whose long tails allow for an unusual data set."""
    freedom = 6
    return (freedom + dimensions) / 2 * math.log1p(squared_distance / freedom)
