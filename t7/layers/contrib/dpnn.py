"""Element-Research's dpnn package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from t7.errors import T7Error
from t7.layers.activations import ReLU
from t7.layers.containers import Concat, DepthConcat, Sequential
from t7.layers.conventions import items_of
from t7.layers.convolution import SpatialConvolution
from t7.layers.decorators import Decorator
from t7.layers.gradients import straight_through
from t7.layers.normalization import SpatialBatchNormalization
from t7.layers.pooling import SpatialMaxPooling
from t7.layers.registry import find_class, layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.Inception", init=False)
class Inception(Decorator):
    """GoogLeNet's block: columns of convolutions, and one of pooling, joined by their planes.

    Shapes: ([N,] inputSize, H, W) -> ([N,] the planes of all columns, H', W').
    config, options: dpnn's settings, as a dict or as keywords:
    `kernelSize` (5, 3), `kernelStride` (1, 1) and `outputSize` list the convolutions. `reduceSize`
    and `reduceStride` list a 1x1 convolution before each, then one after the pooling, then one in a
    column of its own. `pool` is a module, by default max pooling of `poolSize` (3) and `poolStride`
    (1). `transfer` (ReLU) follows each convolution, after batch normalisation if `batchNorm`.
    `padding` (true) pads each by half its kernel.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._configure(**{**(config or {}), **options})
        columns = DepthConcat(2)
        for index, size in enumerate(self.kernelSize):
            planes = self.reduceSize[index], self.outputSize[index]
            stride, pad = self.kernelStride[index], size // 2 if self.padding else 0
            convolution = SpatialConvolution(*planes, size, size, stride, stride, pad)
            columns.add(self._activated(self._reduced(Sequential(), index), convolution))
        pooled = len(self.kernelSize)
        columns.add(self._reduced(Sequential().add(self.pool), pooled))
        if _item(self.reduceSize, pooled + 1):
            columns.add(self._reduced(Sequential(), pooled + 1))
        super().__init__(columns)

    def _configure(
        self,
        inputSize: int,
        outputSize: Sequence[int],
        reduceSize: Sequence[int | None],
        reduceStride: Sequence[int | None] = (),
        transfer: Module | None = None,
        batchNorm: bool | None = None,
        padding: bool = True,
        kernelSize: Sequence[int] = (5, 3),
        kernelStride: Sequence[int] = (1, 1),
        poolSize: int = 3,
        poolStride: int = 1,
        pool: Module | None = None,
    ) -> None:
        self.inputSize, self.outputSize = inputSize, list(outputSize)
        self.reduceSize: list[Any] = list(reduceSize)
        self.reduceStride = list(reduceStride)
        self.transfer, self.batchNorm, self.padding = transfer or ReLU(), batchNorm, padding
        self.kernelSize, self.kernelStride = list(kernelSize), list(kernelStride)
        self.poolSize, self.poolStride = poolSize, poolStride
        self.pool = pool or SpatialMaxPooling(poolSize, poolSize, poolStride, poolStride)

    def _reduced(self, column: Sequential, index: int) -> Sequential:
        planes, stride = _item(self.reduceSize, index), _item(self.reduceStride, index) or 1
        if not planes:
            return column
        return self._activated(
            column, SpatialConvolution(self.inputSize, planes, 1, 1, stride, stride)
        )

    def _activated(self, column: Sequential, convolution: SpatialConvolution) -> Sequential:
        column.add(convolution)
        if self.batchNorm:
            column.add(SpatialBatchNormalization(convolution.nOutputPlane))
        return column.add(self.transfer.clone())

    def compute(self, input: Any) -> Any:
        return ops.batched(self.modules[0].call, input, 3)


def _item(options: Sequence[int | None], index: int) -> int | None:
    return options[index] if index < len(options) else None


@layer("nn.FireModule", init=False)
class FireModule(Decorator):
    """SqueezeNet's block: a 1x1 convolution to `s1x1` planes, then a 1x1 and a 3x3 side by side.

    Shapes: (N, nInputPlane, H, W) -> (N, e1x1 + e3x3, H, W).
    activation: the name of the class that follows each of the two stages.
    """

    def __init__(
        self, nInputPlane: int, s1x1: int, e1x1: int, e3x3: int, activation: str = "ReLU"
    ) -> None:
        transfer = find_class(f"nn.{activation}", {})
        if transfer is None:
            raise T7Error(f"there is no activation nn.{activation}")
        self.nInputPlane, self.s1x1, self.e1x1, self.e3x3 = nInputPlane, s1x1, e1x1, e3x3
        self.activation = activation
        self.squeeze = SpatialConvolution(nInputPlane, s1x1, 1, 1)
        self.expand = Concat(2).add(SpatialConvolution(s1x1, e1x1, 1, 1))
        self.expand.add(SpatialConvolution(s1x1, e3x3, 3, 3, 1, 1, 1, 1))
        self.module = Sequential().add(self.squeeze).add(transfer())
        super().__init__(self.module.add(self.expand).add(transfer()))


@layer("nn.Serial", init=False)
class Serial(Decorator):
    """Runs `module`. In dpnn it also changed what was saved of it.

    Shapes: those of the module.
    tensortype: is only stored.
    """

    def __init__(self, module: Module, tensortype: str | None = None) -> None:
        super().__init__(module)
        self.tensortype = tensortype


@layer("nn.ReverseTable")
class ReverseTable(Module):
    """Reverses the order of a table's items.

    Shapes: [a, b, c] -> [c, b, a].
    """

    def compute(self, input: Any) -> list[Any]:
        return items_of(input)[::-1]


@layer("nn.Clip")
class Clip(Module):
    """Holds x between `minval` and `maxval`. The gradient passes through unchanged.

    Shapes: any -> the same.
    """

    minval: float
    maxval: float

    def compute(self, input: Tensor) -> Tensor:
        return straight_through(ops.clamp(input, self.minval, self.maxval), input)


@layer("nn.SpatialFeatNormalization", init=False)
class SpatialFeatNormalization(Module):
    """(x - mean) / std, with a fixed value of each for each plane. std is 1 unless given.

    Shapes: ([N,] C, H, W) -> the same.
    """

    output_role = "features"

    def __init__(self, mean: ArrayLike, std: ArrayLike | None = None) -> None:
        self.mean = np.array(mean, np.float32)
        self.std = np.ones_like(self.mean) if std is None else np.array(std, np.float32)
        self.noOfFeats = self.mean.size

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim in (3, 4) and input.shape[-3] == self.mean.size
        require(fits, f"expected images of {self.mean.size} planes, got shape {input.shape}")
        return (input - self.mean.reshape(-1, 1, 1)) / self.std.reshape(-1, 1, 1)
