"""Normalisation of (batch, channels, ...) arrays."""

import math
from typing import Any

import numpy as np

from t7.runtime import reference
from t7.runtime.ops.base import Along, Array, Gradients, Op, Reach, Saved, op
from t7.runtime.ops.dispatch import run
from t7.runtime.sizes import Shape, examples, require, require_same


def _check_channels(x: Shape) -> None:
    require(len(x) >= 2 and all(examples(x)), f"expected a batch of channels, got shape {x}")


@op
class Moments(Op):
    """Each channel's mean and biased variance: (2, batch, channels), or (2, 1, channels)."""

    per_sample: bool
    differentiable = False

    def shape(self, x: Shape) -> Shape:
        _check_channels(x)
        return (2, x[0] if self.per_sample else 1, x[1])

    def evaluate(self, x: Array) -> Array:
        return reference.moments(x, self.per_sample)

    def reach(self, along: Along) -> Reach | None:
        return Reach() if self.per_sample and along.axis == 0 else None


@op
class _Normalization(Op):
    """weight * (x - mean) / sqrt(variance + eps) + bias"""

    eps: float

    def _check(self, x: Shape, *vectors: Shape | None) -> Shape:
        _check_channels(x)
        for planes in filter(None, vectors[:1]):
            require(x[1] == planes[-1], f"expected {planes[-1]} feature planes, got shape {x}")
        for vector in vectors:
            if vector is not None:
                require_same(vector, x[1:2], "a value for each plane")
        return x

    def _inverse_deviation(self, variance: Array) -> Array:
        return 1 / np.sqrt(variance + self.eps)

    def table(
        self, mean: Array, variance: Array, weight: Array | None, bias: Array | None
    ) -> Array:
        """The same arithmetic, as the table of a ChannelAffine."""
        table = np.empty((3, *np.atleast_2d(mean).shape), mean.dtype)
        table[0], table[2] = mean, 0 if bias is None else bias
        table[1] = self._inverse_deviation(variance) * (1 if weight is None else weight)
        return table


@op
class Normalize(_Normalization):
    """By a stored mean and variance."""

    def shape(self, x: Shape, *mean_variance_weight_bias: Shape | None) -> Shape:
        return self._check(x, *mean_variance_weight_bias)

    def evaluate(self, x: Array, *mean_variance_weight_bias: Any) -> Array:
        return reference.channel_affine(x, self.table(*mean_variance_weight_bias))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, mean, variance, weight, _ = saved.inputs
        total, correlation = run(CentredSums(), x, grad, mean[None])[:, 0]
        scaling = self.table(np.zeros_like(mean), variance, weight, None)
        for_x = run(ChannelAffine(), grad, scaling, None) if saved.wanted[0] else None
        return [for_x, None, None, correlation * self._inverse_deviation(variance), total]

    def reach(self, along: Along) -> Reach | None:
        return None if along.input or along.axis == 1 else Reach()


@op
class Standardize(_Normalization):
    """By x's own Moments, which it measures if they are not given. The gradient follows them."""

    per_sample: bool

    def shape(
        self, x: Shape, moments: Shape | None, weight: Shape | None, bias: Shape | None
    ) -> Shape:
        if moments is not None:
            require_same(moments, Moments(self.per_sample).shape(x), "moments")
        return self._check(x, weight, bias)

    def _inverse_deviation(self, variance: Array) -> Array:
        """Zero where there is neither variance nor eps, as in Torch7."""
        deviation = np.sqrt(variance + self.eps)
        return np.where(deviation == 0, 0, 1 / deviation)

    def evaluate(
        self, x: Array, moments: Array | None, weight: Array | None, bias: Array | None
    ) -> Array:
        mean, variance = reference.moments(x, self.per_sample) if moments is None else moments
        return reference.channel_affine(x, self.table(mean, variance, weight, bias))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, moments, weight, _ = saved.inputs
        mean, variance = run(Moments(self.per_sample), x) if moments is None else moments
        inverse, count = self._inverse_deviation(variance), math.prod(x.shape) // mean.size
        scale = inverse * (1 if weight is None else weight)
        total, correlation = run(CentredSums(), x, grad, mean)
        slope, shift = -scale * inverse**2 * correlation / count, -scale * total / count
        table = np.stack([mean, slope, shift, scale])
        for_x = run(ChannelAffine(), x, table, grad) if saved.wanted[0] else None
        return [for_x, None, (correlation * inverse).sum(0), total.sum(0)]

    def reach(self, along: Along) -> Reach | None:
        return Reach() if self.per_sample and along.input < 2 and along.result_axis == 0 else None


@op
class ChannelAffine(Op):
    """(x - table[0]) * table[1] + table[2], plus other * table[3] if there is another input.

    The table is (rows, batch, channels), or (rows, 1, channels).
    """

    is_traced = False

    def shape(self, x: Shape, table: Shape, other: Shape | None) -> Shape:
        return x

    def evaluate(self, x: Array, table: Array, other: Array | None) -> Array:
        return reference.channel_affine(x, table, other)


@op
class CentredSums(Op):
    """The sums of grad and of grad * (x - mean), over what each mean covers."""

    is_traced = False

    def shape(self, x: Shape, grad: Shape, mean: Shape) -> Shape:
        return (2, *mean)

    def evaluate(self, x: Array, grad: Array, mean: Array) -> Array:
        return reference.centred_sums(x, grad, mean)


def channel_sums(x: Array) -> Array:
    return run(CentredSums(), x, x, np.zeros((1, x.shape[1]), x.dtype))[0, 0]


@op
class LocalResponse(Op):
    """x * (k + alpha / size * S) ** -beta, with S the sum of squares over `size` channels."""

    size: int
    alpha: float
    beta: float
    k: float

    def shape(self, x: Shape) -> Shape:
        _check_channels(x)
        require(self.size > 0, f"cannot normalise over {self.size} channels")
        return x

    @property
    def neighbours(self) -> tuple[int, int]:
        """How many channels before and after count. An even size has one more after."""
        return (self.size - 1) // 2, self.size // 2

    def evaluate(self, x: Array) -> Array:
        squares = reference.sum_neighbours(x * x, *self.neighbours)
        return x * (self.k + self.alpha / self.size * squares) ** -self.beta

    def reach(self, along: Along) -> Reach | None:
        return None if along.axis == 1 else Reach()

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, (before, after), alpha = saved.inputs[0], self.neighbours, self.alpha / self.size
        base = self.k + alpha * reference.sum_neighbours(x * x, before, after)
        direct = grad * base**-self.beta
        spread = reference.sum_neighbours(direct * x / base, after, before)
        return [direct - 2 * alpha * self.beta * x * spread]
