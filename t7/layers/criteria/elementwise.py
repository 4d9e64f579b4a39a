"""Losses with one term for each element of the input."""

from typing import Any

import numpy as np

from t7.layers.criteria.base import Criterion, Reduced, fit_to_input
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require

_BCE_EPSILON = 1e-12


class Elementwise(Reduced):
    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        return self.total(self.terms(input, fit_to_input(input, target)))


@layer("nn.AbsCriterion")
class AbsCriterion(Elementwise):
    """The mean of |x - y|.

    Shapes: an input x, and a target y with as many elements -> a number.
    sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return abs(x - y)


@layer("nn.MSECriterion")
class MSECriterion(Elementwise):
    """The mean of (x - y) ** 2.

    Shapes: an input x, and a target y with as many elements -> a number.
    sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return (x - y) ** 2


@layer("nn.WeightedMSECriterion", init=False)
class WeightedMSECriterion(MSECriterion):
    """The mean of (x - w * y) ** 2. As in Torch7, the weights scale the target, not the terms.

    Shapes: an input x, and a target y with as many elements -> a number.
    w: a weight for each element of a sample.
    reduce: if false, give the losses without adding them up.
    """

    def __init__(self, w: np.ndarray, *, reduce: bool = True) -> None:
        super().__init__(reduce=reduce)
        self.weight = np.array(w)

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        shape = x.shape[1:] if x.ndim == self.weight.ndim + 1 else x.shape
        return super().terms(x, y * ops.tensor(self.weight).reshape(*shape))


@layer("nn.SpatialAutoCropMSECriterion")
class SpatialAutoCropMSECriterion(MSECriterion):
    """The mean of (x - y) ** 2, where y is the centre of a larger target.

    Shapes: ([N,] C, H, W), and a target at least as high and as wide -> a number.
    sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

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
    """The mean of d ** 2 / 2 where d = |x - y| is below 1, and of d - 0.5 elsewhere.

    Shapes: an input x, and a target y with as many elements -> a number.
    sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        distance = abs(x - y)
        return ops.where(distance < 1, distance**2 / 2, distance - 0.5)


@layer("nn.DistKLDivCriterion")
class DistKLDivCriterion(Elementwise):
    """The mean of y * (log(y) - x), for log-probabilities x and probabilities y.

    Shapes: an input x, and a target y with as many elements -> a number.
    reduce: if false, give the losses without adding them up.
    """

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.where(y > 0, y * (ops.log(y) - x), 0)


@layer("nn.MarginCriterion")
class MarginCriterion(Elementwise):
    """The mean of max(0, margin - x * y), for targets of 1 or -1.

    Shapes: an input x, and a target y with as many elements -> a number.
    reduce: if false, give the losses without adding them up.
    """

    margin: float = 1

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.relu(self.margin - x * y)


@layer("nn.SoftMarginCriterion")
class SoftMarginCriterion(Elementwise):
    """The mean of log(1 + exp(-x * y)), for targets of 1 or -1.

    Shapes: an input x, and a target y with as many elements -> a number.
    reduce: if false, give the losses without adding them up.
    """

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.softplus(-x * y)


@layer("nn.HingeEmbeddingCriterion")
class HingeEmbeddingCriterion(Elementwise):
    """The mean of the distance x where y is 1, and of max(0, margin - x) where y is -1.

    Shapes: an input x, and a target y with as many elements -> a number.
    reduce: if false, give the losses without adding them up.
    """

    margin: float = 1

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.where(ops.equal(y, -1), ops.larger(self.margin - x, 0), x)


@layer("nn.BCECriterion")
class BCECriterion(Elementwise):
    """Binary cross-entropy: the mean of -(y * log(x) + (1 - y) * log(1 - x)), for x in 0..1.

    Shapes: an input x, and a target y with as many elements -> a number.
    weights: a weight for each label. sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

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
    """The binary cross-entropy of sigmoid(x): the mean of log(1 + exp(x)) - x * y.

    Shapes: an input x, and a target y with as many elements -> a number.
    weights: a weight for each label. sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

    weights: np.ndarray | None = None
    sizeAverage: bool = True

    def terms(self, x: Tensor, y: Tensor) -> Tensor:
        return _weighted_by_label(ops.softplus(x) - x * y, self.weights)


def _weighted_by_label(terms: Tensor, weights: np.ndarray | None) -> Tensor:
    return terms if weights is None else terms * weights


@layer("nn.L1Cost")
class L1Cost(Criterion):
    """The sum of |x|.

    Shapes: any input, and no target -> a number.
    """

    def loss(self, input: Tensor, target: Any) -> Tensor:
        return (input * ops.sign(input)).sum()  # unlike abs, it has no slope at 0
