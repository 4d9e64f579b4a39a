"""Normalisation of (batch, channels, ...) arrays."""

import math

import numpy as np

from t7.runtime import kernels
from t7.runtime.ops.base import Array, Gradients, Op, Saved, op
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
        return kernels.for_work(x).moments(x, self.per_sample)


@op
class Normalize(Op):
    """weight * (x - mean) / sqrt(variance + eps) + bias, with moments laid out as by Moments.

    If they are `measured` on x itself, the gradient follows x through them as well.
    """

    eps: float
    measured: bool

    def shape(self, x: Shape, moments: Shape, weight: Shape | None, bias: Shape | None) -> Shape:
        _check_channels(x)
        require(x[1] == moments[-1], f"expected {moments[-1]} feature planes, got shape {x}")
        samples = 1 if examples(moments[1:2]) == (1,) else x[0]
        require_same(moments, (2, samples, x[1]), "moments")
        for vector, what in ((weight, "a weight"), (bias, "a bias")):
            if vector is not None:
                require_same(vector, x[1:2], what)
        return x

    def inverse_deviation(self, variance: Array) -> Array:
        """Zero where there is neither variance nor eps, as in Torch7."""
        deviation = np.sqrt(variance + self.eps)
        return np.where(deviation == 0, 0, 1 / deviation) if self.measured else 1 / deviation

    def evaluate(self, x: Array, moments: Array, weight: Array | None, bias: Array | None) -> Array:
        scale = self.inverse_deviation(moments[1]) * (1 if weight is None else weight)
        shift = np.zeros_like(scale) + (0 if bias is None else bias)
        return kernels.for_work(x).normalize(x, moments[0], scale, shift)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, (mean, variance), weight, _ = saved.inputs
        chosen = kernels.for_work(x)
        inverse = self.inverse_deviation(variance)
        scale = inverse * (1 if weight is None else weight)
        total, correlation = chosen.centred_sums(x, grad, mean)
        for_x = None
        if saved.wanted[0] and self.measured:
            count = math.prod(x.shape) // mean.size
            slope, shift = -scale * inverse**2 * correlation / count, -scale * total / count
            for_x = chosen.normalize_gradient(x, grad, mean, slope, shift, scale)
        elif saved.wanted[0]:
            for_x = chosen.normalize(grad, np.zeros_like(scale), scale, np.zeros_like(scale))
        return [for_x, None, (correlation * inverse).sum(0), total.sum(0)]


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
    def reach(self) -> tuple[int, int]:
        """How many channels before and after count. An even size has one more after."""
        return (self.size - 1) // 2, self.size // 2

    def evaluate(self, x: Array) -> Array:
        chosen = kernels.for_work(x)
        return chosen.local_response(x, *self.reach, self.alpha / self.size, self.beta, self.k)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, (before, after), alpha = saved.inputs[0], self.reach, self.alpha / self.size
        base = self.k + alpha * kernels.reference.sum_neighbours(x * x, before, after)
        direct = grad * base**-self.beta
        spread = kernels.reference.sum_neighbours(direct * x / base, after, before)
        return [direct - 2 * alpha * self.beta * x * spread]
