"""Ops that sum along axes."""

import math
from typing import Any

import numpy as np

from t7.runtime import blas
from t7.runtime.ops.base import (
    Along,
    Array,
    Gradients,
    Keep,
    Op,
    Reach,
    Saved,
    op,
    replaced,
    sum_to_shape,
)
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.layout import OnAxis
from t7.runtime.ops.pointwise import Binary, Elementwise
from t7.runtime.sizes import Shape, broadcast, examples, require, require_same


@op
class Sum(Op):
    """The sum or the mean over some axes, which stay with size 1."""

    axes: tuple[int, ...]
    average: bool = False
    keeps = Keep.NOTHING

    def shape(self, x: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x))

    def evaluate(self, x: Array) -> Array:
        # Along strided axes numpy adds one by one, which loses digits in float32.
        total = x.sum(self.axes, np.float64, keepdims=True)
        return (total / self._divisor(x.shape)).astype(x.dtype)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [np.broadcast_to(grad / self._divisor(saved.shapes[0]), saved.shapes[0])]

    def reach(self, along: Along) -> Reach | None:
        return None if along.axis in self.axes else Reach()

    def _divisor(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape[axis] for axis in self.axes) if self.average else 1


@op
class Maximum(OnAxis):
    """What Gather gives at an ArgMax, for a pass that needs no gradient."""

    is_traced = False

    def shape(self, x: Shape) -> Shape:
        return replaced(x, self.axis, 1)

    def evaluate(self, x: Array) -> Array:
        return x.max(self.axis, keepdims=True)


@op
class Softmax(OnAxis):
    log: bool = False
    keeps = Keep.OUTPUT

    def shape(self, x: Shape) -> Shape:
        require(x[self.axis] > 0, f"shape {x} is empty")
        return x

    def evaluate(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(self.axis, keepdims=True)
        return shifted - np.log(total) if self.log else powers / total

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        y = saved.output
        total = run(Sum((self.axis,)), grad if self.log else run(Binary("multiply"), grad, y))
        return [run(SoftmaxGradient(self.log), y, grad, total)]


@op
class SoftmaxGradient(Elementwise):
    log: bool
    is_traced = False

    def evaluate(self, y: Array, grad: Array, total: Array) -> Array:
        return grad - np.exp(y) * total if self.log else y * (grad - total)


@op
class Linear(Op):
    """Rows of inputs times the transpose of `weight`, plus an optional bias."""

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        require(len(weight) == 2 and all(weight), f"expected a 2-D weight, got shape {weight}")
        outputs, inputs = weight
        fits = examples(x[1:]) == examples([inputs]) and all(examples(x))
        require(fits, f"expected {inputs} inputs per sample, got shape {x}")
        if bias is not None:
            require_same(bias, (outputs,), "a bias")
        return (x[0], outputs)

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        product = blas.matmul(x, weight.T)
        return product if bias is None else product + bias

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, weight, _ = saved.inputs
        return [
            run(self, grad, weight.T, None) if saved.wanted[0] else None,
            run(self, grad.T, x.T, None) if saved.wanted[1] else None,
            grad.sum(0) if saved.wanted[2] else None,
        ]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        return 2 * math.prod(result) * inputs[0][-1]

    def reach(self, along: Along) -> Reach | None:
        return None if along.input or along.axis else Reach()


@op
class MatMul(Op):
    """Matrix products over the last two axes. Those before them broadcast."""

    def shape(self, a: Shape, b: Shape) -> Shape:
        fits = min(len(a), len(b)) >= 2 and examples(a[-1:]) == examples(b[-2:-1])
        require(fits, f"cannot multiply matrices of shapes {a} and {b}")
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def evaluate(self, a: Array, b: Array) -> Array:
        return blas.matmul(a, b)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        a, b = saved.inputs
        return [
            sum_to_shape(blas.matmul(grad, b.mT), a.shape) if saved.wanted[0] else None,
            sum_to_shape(blas.matmul(a.mT, grad), b.shape) if saved.wanted[1] else None,
        ]

    flops = Linear.flops
