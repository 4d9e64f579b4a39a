"""Pooling, on batches with any number of spatial axes."""

from typing import Literal

import numpy as np

from t7.runtime import reference
from t7.runtime.ops.base import Along, Array, Gradients, Keep, Op, Reach, Saved, op
from t7.runtime.ops.convolution import check_batch, check_fit, sliding_reach, transposed_reach
from t7.runtime.ops.dispatch import run
from t7.runtime.sizes import Shape, examples, minimum, require, require_same
from t7.runtime.window import Window

# "ceil" is nn's: with padding, it drops a last window that would start past the image.
# "ceil_all" is cudnn's, which keeps that window.
Rounding = Literal["floor", "ceil", "ceil_all"]


@op
class Pool(Op):
    window: Window
    rounding: Rounding = "floor"

    def pooled_shape(self, x: Shape) -> Shape:
        check_batch(x, self.window)
        sizes = []
        for size, axis in zip(x[2:], self.window.axes(), strict=True):
            require(2 * axis.padding <= axis.extent, f"a {self.window} window has too much padding")
            overhang = 0 if self.rounding == "floor" else axis.stride - 1
            count = axis.positions(size + overhang)
            if self.rounding == "ceil" and any(self.window.padding):
                count = minimum(count, (size + (axis.padding - 1)) // axis.stride + 1)
            sizes.append(count)
        return (*x[:2], *check_fit(tuple(sizes), x, self.window))

    def end_padding(self) -> list[int]:
        """The padding after each axis with which rounding down counts the same windows."""
        ends, drops_empty = [], self.rounding == "ceil" and any(self.window.padding)
        for axis in self.window.axes():
            end = axis.padding + (0 if self.rounding == "floor" else axis.stride - 1)
            ends.append(min(end, axis.extent - 1) if drops_empty else end)
        return ends

    def reach(self, along: Along) -> Reach:
        return Reach() if along.axis < 2 else sliding_reach(self.window.axes()[along.axis - 2])


@op
class MaxPool(Pool):
    def shape(self, x: Shape) -> Shape:
        return self.pooled_shape(x)

    def evaluate(self, x: Array) -> Array:
        return reference.max_pool(x, self.window, examples(self.shape(x.shape)[2:]))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [run(MaxPoolGradient(self.window), grad, saved.inputs[0])]


@op
class MaxPoolGradient(Op):
    """Adds each gradient where pooling `pooled` found its first maximum."""

    window: Window
    is_traced = False

    def shape(self, grad: Shape, pooled: Shape) -> Shape:
        return pooled

    def evaluate(self, grad: Array, pooled: Array) -> Array:
        return reference.max_pool_gradient(pooled, grad, self.window)


@op
class MaxUnpool(Pool):
    """Puts each value where pooling `pooled` found its maximum, and zeros elsewhere.

    Where windows share a maximum, the last one's value stays.
    """

    def shape(self, values: Shape, pooled: Shape) -> Shape:
        require_same(values, self.pooled_shape(pooled), "an input")
        return pooled

    def evaluate(self, values: Array, pooled: Array) -> Array:
        return reference.max_unpool(pooled, values, self.window)

    def reach(self, along: Along) -> Reach:
        if along.axis < 2:
            return Reach()
        axis = self.window.axes()[along.axis - 2]
        return Reach(1, 1 - axis.extent, axis.extent - 1) if along.input else transposed_reach(axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        values, pooled = saved.inputs
        return [reference.take_at_maxima(pooled, grad, self.window, values.shape[2:])]


@op
class AveragePool(Pool):
    count_padding: bool = True
    keeps = Keep.NOTHING

    def shape(self, x: Shape) -> Shape:
        return self.pooled_shape(x)

    def evaluate(self, x: Array) -> Array:
        return reference.sum_pool(x, self.window, self.shares(x.shape, x.dtype))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [run(AveragePoolGradient(**vars(self), sizes=saved.shapes[0]), grad)]

    def shares(self, x: tuple[int, ...], dtype: np.dtype) -> list[Array]:
        """Per axis, one over the number of elements that each window counts."""
        shares = []
        for size, count, axis in zip(x[2:], self.shape(x)[2:], self.window.axes(), strict=True):
            margin = axis.padding if self.count_padding else 0
            starts = np.arange(int(count)) * axis.stride - axis.padding
            counted = np.minimum(starts + axis.size, size + margin) - np.maximum(starts, -margin)
            shares.append((1 / np.maximum(counted, 1)).astype(dtype))
        return shares


@op
class AveragePoolGradient(Op):
    """Spreads each gradient evenly over its window of an input of these sizes."""

    window: Window
    rounding: Rounding
    count_padding: bool
    sizes: tuple[int, ...]
    is_traced = False

    def shape(self, grad: Shape) -> Shape:
        return self.sizes

    def shares(self, dtype: np.dtype) -> list[Array]:
        return AveragePool(self.window, self.rounding, self.count_padding).shares(self.sizes, dtype)

    def evaluate(self, grad: Array) -> Array:
        shares = self.shares(grad.dtype)
        return reference.sum_pool_gradient(grad, self.window, shares, self.sizes[2:])
