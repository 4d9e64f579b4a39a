"""Max pooling over randomly spaced windows."""

import math
from typing import ClassVar, Self

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.ops.base import replaced
from t7.runtime.sizes import Size, require


class FractionalMaxPooling(Module):
    """Each plane draws new windows on every pass, in either mode, until they are fixed."""

    output_role = "features"
    axes: ClassVar[str]  # innermost first, like the arguments and the samples
    newRandomPool: bool = False  # despite its name, true when the regions are fixed
    randomSamples: np.ndarray | None = None

    def configure(self, sizes: tuple[int, ...], targets: tuple[float, ...]) -> None:
        """The targets are the output's sizes, or their ratios to the input's."""
        is_ratio = min(targets) < 1
        if is_ratio and not all(0 < target < 1 for target in targets):
            raise T7Error(f"expected output sizes, or ratios between 0 and 1, got {targets}")
        self.newRandomPool = False
        for axis, size, target in zip(self.axes, sizes, targets, strict=True):
            setattr(self, f"poolSize{axis}", size)
            setattr(self, f"ratio{axis}" if is_ratio else f"out{axis}", target)

    def fixPoolingRegions(self, val: bool = True) -> Self:
        self.newRandomPool = val
        return self

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self._pool, input, len(self.axes) + 1)

    def _pool(self, batch: Tensor) -> Tensor:
        samples = self._samples(batch)
        for position, name in enumerate(self.axes):
            axis, size = batch.ndim - 1 - position, getattr(self, f"poolSize{name}")
            length, ratio = batch.shape[axis], getattr(self, f"ratio{name}", None)
            count = math.floor(int(length) * ratio) if ratio else getattr(self, f"out{name}")
            fits = count > 0 and length >= count + size - 1
            require(fits, f"{count} windows of size {size} do not fit in {length} positions")
            starts = _starts(samples.narrow(2, position, 1), length - size, count)
            batch = _largest_from(batch, axis, starts, size)
        return batch

    def _samples(self, batch: Tensor) -> Tensor:
        shape = (*batch.shape[:2], len(self.axes))
        if not self.newRandomPool:
            return ops.uniform(shape, like=batch)
        if self.randomSamples is None or self.randomSamples.shape != shape:
            self.randomSamples = random.generator().random(tuple(map(int, shape)), np.float32)
        return ops.full((), 1, like=batch) * self.randomSamples

    def _summary(self) -> str:
        return "x".join(str(getattr(self, f"poolSize{axis}")) for axis in self.axes[::-1])


def _starts(samples: Tensor, last: Size, count: int) -> Tensor:
    """Where each plane's windows begin: the first at 0, and the final one at `last`."""
    steps, end = ops.arange(count, like=samples), ops.full((), last, like=samples)
    spacing = end / max(count - 1, 1)
    starts = ops.floor((steps + samples) * spacing) - ops.floor(samples * spacing)
    return ops.where(steps < count - 1, starts, end)


def _largest_from(batch: Tensor, axis: int, starts: Tensor, size: int) -> Tensor:
    count = starts.shape[2]
    positions = starts.unsqueeze(3) + ops.arange(size, like=starts)
    spread = (*batch.shape[:2], *[1] * (batch.ndim - 2))
    positions = positions.reshape(*replaced(spread, axis, count * size)).astype(np.int64)
    values = ops.gather(batch, positions.expand(*replaced(batch.shape, axis, count * size)), axis)
    windows = values.reshape(*replaced(batch.shape, axis, count, size))
    return ops.largest(windows, axis + 1).squeeze(axis + 1)


@layer("nn.SpatialFractionalMaxPooling")
class SpatialFractionalMaxPooling(FractionalMaxPooling):
    """Max pooling over windows of `poolSizeW` by `poolSizeH` that are spaced at random.

    Each plane draws new windows on every pass, until `fixPoolingRegions()`.
    Shapes: ([N,] C, H, W) -> ([N,] C, H', W').
    arg1, arg2: W' and H' or, if below 1, their ratios to W and H.
    """

    axes = "WH"

    def __init__(self, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float) -> None:
        self.configure((poolSizeW, poolSizeH), (arg1, arg2))


@layer("nn.VolumetricFractionalMaxPooling")
class VolumetricFractionalMaxPooling(FractionalMaxPooling):
    """Max pooling over windows of `poolSizeT` by `poolSizeW` by `poolSizeH`, spaced at random.

    Each plane draws new windows on every pass, until `fixPoolingRegions()`.
    Shapes: ([N,] C, H, W, T) -> ([N,] C, H', W', T'). Unlike elsewhere, time comes last.
    arg1, arg2, arg3: T', W' and H' or, if below 1, their ratios to T, W and H.
    """

    axes = "TWH"

    def __init__(
        self, poolSizeT: int, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float, arg3: float
    ) -> None:
        self.configure((poolSizeT, poolSizeW, poolSizeH), (arg1, arg2, arg3))
