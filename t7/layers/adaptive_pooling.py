"""Pooling to a given size, whatever the input's."""

from typing import Any, ClassVar

import numpy as np

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.sizes import Size, minimum, require


class AdaptivePooling(Module):
    output_role = "features"
    axes: ClassVar[str] = "HW"

    def output_sizes(self) -> tuple[int, ...]:
        return tuple(getattr(self, axis) for axis in self.axes)

    def edges(self, steps: Any, length: Any, count: int) -> Any:
        """Where bins meet. Torch7 works this out in float32, and the rounding moves some."""
        return steps * length / count

    def pool_evenly(self, batch: Tensor, window: Window) -> Tensor:
        raise NotImplementedError

    def pool_axis(self, x: Tensor, axis: int, count: int) -> Tensor:
        raise NotImplementedError

    def compute(self, input: Tensor) -> Tensor:
        counts = self.output_sizes()
        require(min(counts) > 0, f"cannot pool to size {counts}")
        return ops.batched(self._pool, input, len(counts) + 1)

    def _pool(self, batch: Tensor) -> Tensor:
        lengths, counts = batch.shape[2:], self.output_sizes()
        if max(counts) > 1 and all(map(self._divides_evenly, lengths, counts)):
            sizes = [int(length) // count for length, count in zip(lengths, counts, strict=True)]
            return self.pool_evenly(batch, Window.of(sizes, stride=sizes))
        for axis in reversed(range(2, batch.ndim)):  # in this order, the first of equal maxima wins
            batch = self.pool_axis(batch, axis, counts[axis - 2])
        return batch

    def _divides_evenly(self, length: Size, count: int) -> bool:
        if not isinstance(length, int) or length % count:
            return False
        steps = np.arange(count + 1, dtype=np.float32)
        return np.array_equal(self.edges(steps, length, count), steps * (length // count))

    def bins(self, x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
        """A row of positions for each bin, some of them too long, and the last that each holds."""
        length = x.shape[axis]
        steps = ops.arange(count, like=x).astype(np.float32).unsqueeze(1)
        first = ops.floor(self.edges(steps, length, count))
        last = -ops.floor(-self.edges(steps + 1, length, count)) - 1
        return first + ops.arange(minimum(length // count + 2, length), like=steps), last


class AdaptiveMaxPooling(AdaptivePooling):
    def pool_evenly(self, batch: Tensor, window: Window) -> Tensor:
        return ops.max_pool(batch, window)

    def pool_axis(self, x: Tensor, axis: int, count: int) -> Tensor:
        if count == 1:
            return ops.largest(x, axis)
        values = ops.take(x, ops.smaller(*self.bins(x, axis, count)), axis)
        return ops.largest(values, axis + 1).squeeze(axis + 1)


class AdaptiveAveragePooling(AdaptivePooling):
    def pool_evenly(self, batch: Tensor, window: Window) -> Tensor:
        return ops.average_pool(batch, window)

    def pool_axis(self, x: Tensor, axis: int, count: int) -> Tensor:
        if count == 1:
            return x.mean(axis, keepdims=True)
        positions, last = self.bins(x, axis, count)
        values = ops.take(x, ops.smaller(positions, last), axis)
        inside = (positions <= last).reshape(*positions.shape, *[1] * (x.ndim - axis - 1))
        return ops.where(inside.astype(x.dtype), values, 0).sum(axis + 1) / inside.sum(1)


@layer("nn.SpatialAdaptiveMaxPooling")
class SpatialAdaptiveMaxPooling(AdaptiveMaxPooling):
    """Divides an image of any size into `H` by `W` bins, and gives each one's maximum.

    Shapes: ([N,] C, height, width) -> ([N,] C, H, W).
    """

    W: int
    H: int

    def edges(self, steps: Any, length: Any, count: int) -> Any:
        return steps / count * length


@layer("nn.SpatialAdaptiveAveragePooling")
class SpatialAdaptiveAveragePooling(AdaptiveAveragePooling):
    """Divides an image of any size into `H` by `W` bins, and gives each one's mean.

    Shapes: ([N,] C, height, width) -> ([N,] C, H, W).
    """

    W: int
    H: int


@layer("nn.VolumetricAdaptiveMaxPooling")
class VolumetricAdaptiveMaxPooling(AdaptiveMaxPooling):
    """Divides a volume of any size into `T` by `H` by `W` bins, and gives each one's maximum.

    Shapes: ([N,] C, frames, height, width) -> ([N,] C, T, H, W).
    """

    axes = "THW"
    T: int
    W: int
    H: int


@layer("nn.VolumetricAdaptiveAveragePooling")
class VolumetricAdaptiveAveragePooling(AdaptiveAveragePooling):
    """Divides a volume of any size into `T` by `H` by `W` bins, and gives each one's mean.

    Shapes: ([N,] C, frames, height, width) -> ([N,] C, T, H, W).
    """

    axes = "THW"
    T: int
    W: int
    H: int
