"""Convolution and its transpose, on batches with any number of spatial axes."""

import math
from fractions import Fraction
from typing import Any

from t7.errors import ShapeError
from t7.runtime import reference
from t7.runtime.ops.base import Along, Array, Gradients, Op, Reach, Saved, op
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.normalization import channel_sums
from t7.runtime.sizes import Shape, Size, examples, require, require_same
from t7.runtime.window import Axis, Window


def check_batch(x: Shape, window: Window) -> None:
    rank = len(window.size)
    require(len(x) == rank + 2, f"expected a batch with {rank} spatial axes, got shape {x}")
    require(all(examples(x)), f"shape {x} is empty")


def check_fit(sizes: Shape, x: Shape, window: Window) -> Shape:
    if min(examples(sizes)) <= 0:
        raise ShapeError(f"shape {x} is too small for a {window} window")
    return sizes


def sliding_reach(axis: Axis) -> Reach:
    return Reach(axis.stride, -axis.padding, axis.extent - 1 - axis.padding)


def transposed_reach(axis: Axis) -> Reach:
    step = Fraction(1, axis.stride)
    return Reach(step, (axis.padding - axis.extent + 1) * step, axis.padding * step)


class _Filtering(Op):
    window: Window
    groups: int

    def _check_weight(self, x: Shape, weight: Shape) -> None:
        check_batch(x, self.window)
        require_same(weight, (*weight[:2], *self.window.size), "a weight")
        fits = all(weight) and self.groups > 0 and weight[0] % self.groups == 0
        require(fits, f"a weight of shape {weight} cannot have {self.groups} groups")

    def _check_planes(self, x: Shape, bias: Shape | None, inputs: Size, outputs: Size) -> None:
        require(x[1] == inputs, f"expected {inputs} input planes, got shape {x}")
        if bias is not None:
            require_same(bias, (outputs,), "a bias")

    def reach(self, along: Along) -> Reach | None:
        if along.input or along.axis == 1:
            return None
        return self._spatial_reach(self.window.axes()[along.axis - 2]) if along.axis else Reach()

    def _spatial_reach(self, axis: Axis) -> Reach:
        return sliding_reach(axis)


@op
class Convolution(_Filtering):
    """The weight is (outputs, inputs / groups, *window)."""

    window: Window
    groups: int = 1

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        self._check_weight(x, weight)
        self._check_planes(x, bias, weight[1] * self.groups, weight[0])
        return (x[0], weight[0], *check_fit(self.window.positions(x[2:]), x, self.window))

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return reference.convolve(x, weight, bias, self.window, self.groups)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, weight, _ = saved.inputs
        for_x, for_weight, for_bias = saved.wanted
        unread = tuple(map(Axis.remainder, self.window.axes(), x.shape[2:]))
        transposed = TransposedConvolution(self.window, unread, self.groups)
        return [
            run(transposed, grad, weight, None) if for_x else None,
            run(WeightGradient(self.window, self.groups), x, grad) if for_weight else None,
            channel_sums(grad) if for_bias else None,
        ]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        return 2 * math.prod(result) * math.prod(inputs[1][1:])


@op
class TransposedConvolution(_Filtering):
    """The weight is (inputs, outputs / groups, *window). `extra` lengthens each axis's end."""

    window: Window
    extra: Shape
    groups: int = 1

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        self._check_weight(x, weight)
        planes = weight[1] * self.groups
        self._check_planes(x, bias, weight[0], planes)
        sizes = []
        for size, extra, axis in zip(x[2:], self.extra, self.window.axes(), strict=True):
            fits = 0 <= examples([extra])[0] < max(axis.stride, axis.dilation)
            require(fits, f"the output adjustment {self.extra} must be less than the stride")
            sizes.append((size - 1) * axis.stride + (axis.extent - 2 * axis.padding) + extra)
        return (x[0], planes, *check_fit(tuple(sizes), x, self.window))

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        sizes = examples(self.shape(x.shape, weight.shape, None)[2:])
        return reference.convolve_transposed(x, weight, bias, self.window, self.groups, sizes)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, weight, _ = saved.inputs
        geometry = self.window, self.groups
        for_x, for_weight, for_bias = saved.wanted
        inside = tuple(slice(size) for size in x.shape)  # with dilation, `extra` can add positions
        return [
            run(Convolution(*geometry), grad, weight, None)[inside] if for_x else None,
            run(WeightGradient(*geometry), grad, x) if for_weight else None,
            channel_sums(grad) if for_bias else None,
        ]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])

    def _spatial_reach(self, axis: Axis) -> Reach:
        return transposed_reach(axis)


@op
class WeightGradient(Op):
    """The gradient of a Convolution's weight, from its input and its output's gradient."""

    window: Window
    groups: int
    is_traced = False

    def shape(self, x: Shape, grad: Shape) -> Shape:
        return (grad[1], x[1] // self.groups, *self.window.size)

    def evaluate(self, x: Array, grad: Array) -> Array:
        return reference.weight_gradient(x, grad, self.window, self.groups)

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        return 2 * math.prod(inputs[1]) * math.prod(result[1:])
