"""Losses with one term for each element of the input."""

from typing import Any

import numpy as np

from t7.layers.criteria.base import Criterion, Reduced, shaped_like
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require

_BCE_EPSILON = 1e-12


class Elementwise(Reduced):
    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        return self.total(self.terms(input, shaped_like(input, target)))


@layer("nn.AbsCriterion")
class AbsCriterion(Elementwise):
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return abs(x - y)


@layer("nn.MSECriterion")
class MSECriterion(Elementwise):
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return (x - y) ** 2


@layer("nn.WeightedMSECriterion", init=False)
class WeightedMSECriterion(MSECriterion):
    """As in Torch7, the weights scale the target and not the terms."""

    def __init__(self, w: np.ndarray, *, reduce: bool = True) -> None:
        super().__init__(reduce=reduce)
        self.weight = np.array(w)

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        shape = x.shape[1:] if x.ndim == self.weight.ndim + 1 else x.shape
        return super().terms(x, y * ops.tensor(self.weight).reshape(*shape))


@layer("nn.SpatialAutoCropMSECriterion")
class SpatialAutoCropMSECriterion(MSECriterion):
    """Compares the input with the centre of a larger target."""

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        fits = input.ndim == target.ndim and input.ndim in (3, 4)
        require(fits, f"expected two images or batches, got {input.shape} and {target.shape}")
        for axis in (-2, -1):
            margin = target.shape[axis] - input.shape[axis]
            require(margin >= 0, f"the target {target.shape} is smaller than {input.shape}")
            target = target.narrow(axis, margin // 2, input.shape[axis])
        return super().loss(input, target)


@layer("nn.SmoothL1Criterion")
class SmoothL1Criterion(Elementwise):
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        distance = abs(x - y)
        return ops.where(distance < 1, distance**2 / 2, distance - 0.5)


@layer("nn.DistKLDivCriterion")
class DistKLDivCriterion(Elementwise):
    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.where(y > 0, y * (ops.log(y) - x), 0)


@layer("nn.MarginCriterion")
class MarginCriterion(Elementwise):
    margin: float = 1

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.relu(self.margin - x * y)


@layer("nn.SoftMarginCriterion")
class SoftMarginCriterion(Elementwise):
    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.softplus(-x * y)


@layer("nn.HingeEmbeddingCriterion")
class HingeEmbeddingCriterion(Elementwise):
    margin: float = 1

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.where(ops.equal(y, -1), ops.larger(self.margin - x, 0), x)


@layer("nn.BCECriterion")
class BCECriterion(Elementwise):
    weights: np.ndarray | None = None
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        outside = (x.numpy() < 0) | (x.numpy() > 1)
        require(not outside.any(), "expected probabilities in 0..1: is a Sigmoid missing?")
        yes, no = x + _BCE_EPSILON, 1 - x + _BCE_EPSILON
        terms = -(ops.log(yes) * y + ops.log(no) * (1 - y))
        # Torch7's gradient is 0 where a saturated input is right; the derivative is not.
        terms = ops.with_gradient(terms, x, lambda grad, x: grad * (x - y) / (yes * no))
        return _weighted_by_label(terms, self.weights)


@layer("nn.MultiLabelSoftMarginCriterion")
class MultiLabelSoftMarginCriterion(Elementwise):
    weights: np.ndarray | None = None
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return _weighted_by_label(ops.softplus(x) - x * y, self.weights)


def _weighted_by_label(terms: Tensor, weights: np.ndarray | None) -> Tensor:
    return terms if weights is None else terms * weights


@layer("nn.L1Cost")
class L1Cost(Criterion):
    def loss(self, input: Tensor, target: Any) -> Tensor:
        return (input * ops.sign(input)).sum()  # unlike abs, it has no slope at 0
