"""Pooling, on batches with any number of spatial axes."""

from typing import Literal

import numpy as np

from t7.runtime import kernels
from t7.runtime.ops.base import Array, Gradients, Keep, Op, Saved, op
from t7.runtime.ops.convolution import check_batch, check_fit
from t7.runtime.sizes import Shape, minimum, require, require_same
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
            require(2 * axis.padding <= axis.reach, f"a {self.window} window has too much padding")
            overhang = 0 if self.rounding == "floor" else axis.stride - 1
            count = axis.positions(size + overhang)
            if self.rounding == "ceil" and any(self.window.padding):
                count = minimum(count, (size + (axis.padding - 1)) // axis.stride + 1)
            sizes.append(count)
        return (*x[:2], *check_fit(tuple(sizes), x, self.window))


@op
class MaxPool(Pool):
    def shape(self, x: Shape) -> Shape:
        return self.pooled_shape(x)

    def evaluate(self, x: Array) -> Array:
        return kernels.for_work(x).max_pool(x, self.window, self.shape(x.shape)[2:])

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [kernels.for_work(grad).max_pool_gradient(saved.inputs[0], grad, self.window)]


@op
class MaxUnpool(Pool):
    """Puts each value where pooling `pooled` found its maximum, and zeros elsewhere."""

    def shape(self, values: Shape, pooled: Shape) -> Shape:
        require_same(values, self.pooled_shape(pooled), "an input")
        return pooled

    def evaluate(self, values: Array, pooled: Array) -> Array:
        if self.window.overlaps:  # where windows share a maximum, the last one's value stays
            return kernels.reference.max_unpool(pooled, values, self.window)
        return kernels.for_work(values).max_pool_gradient(pooled, values, self.window)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        values, pooled = saved.inputs
        return [kernels.reference.take_at_maxima(pooled, grad, self.window, values.shape[2:])]


@op
class AveragePool(Pool):
    count_padding: bool = True
    keeps = Keep.NOTHING

    def shape(self, x: Shape) -> Shape:
        return self.pooled_shape(x)

    def evaluate(self, x: Array) -> Array:
        return kernels.for_work(x).sum_pool(x, self.window, self.shares(x.shape, x.dtype))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        shape, chosen = saved.shapes[0], kernels.for_work(grad)
        shares = self.shares(shape, grad.dtype)
        return [chosen.sum_pool_gradient(grad, self.window, shares, shape[2:])]

    def shares(self, x: tuple[int, ...], dtype: np.dtype) -> list[Array]:
        """Per axis, one over the number of elements that each window counts."""
        shares = []
        for size, count, axis in zip(x[2:], self.shape(x)[2:], self.window.axes(), strict=True):
            margin = axis.padding if self.count_padding else 0
            starts = np.arange(int(count)) * axis.stride - axis.padding
            counted = np.minimum(starts + axis.size, size + margin) - np.maximum(starts, -margin)
            shares.append((1 / np.maximum(counted, 1)).astype(dtype))
        return shares
