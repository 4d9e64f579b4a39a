"""Layers over sequences, which are frames by features, or a batch of those."""

import math

from t7.layers.registry import layer
from t7.layers.subsampling import SubSampling
from t7.layers.weighted import Weighted
from t7.layers.windowed import Windowed
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


def _turned(sequence: Tensor) -> Tensor:
    """Between frames by features and the ops' features by frames."""
    require(sequence.ndim in (2, 3), f"expected 2 or 3 dimensions, got shape {sequence.shape}")
    return sequence.swapaxes(-1, -2)


@layer("nn.TemporalConvolution")
class TemporalConvolution(Windowed, Weighted):
    """A linear map, with a bias, of each window of `kW` frames. The windows start `dW` apart.

    Shapes: ([N,] T, inputFrameSize) -> ([N,] (T - kW) // dW + 1, outputFrameSize).
    """

    output_role = "convolution"
    axes = "W"
    inputFrameSize: int
    outputFrameSize: int
    kW: int
    dW: int = 1

    def __post_init__(self) -> None:
        self.initialise((self.outputFrameSize, self.fan_in()), self.outputFrameSize)

    def fan_in(self) -> int:
        return self.kW * self.inputFrameSize

    def compute(self, input: Tensor) -> Tensor:
        filters = _turned(ops.tensor(self.weight).reshape(-1, self.kW, self.inputFrameSize))
        return _turned(ops.convolution(_turned(input), filters, self.bias, self.window()))

    def _summary(self) -> str:
        return f"{self.inputFrameSize} -> {self.outputFrameSize}, {self.window()}"


@layer("nn.TemporalRowConvolution")
class TemporalRowConvolution(Windowed, Weighted):
    """Filters each feature alone over windows of `kW` frames, `dW` apart, and adds a bias.

    Shapes: ([N,] T, inputFrameSize) -> ([N,] (T - kW) // dW + 1, inputFrameSize).
    featFirst: the features come before the frames, in the input and the output.
    """

    output_role = "convolution"
    axes = "W"
    inputFrameSize: int
    kW: int
    dW: int = 1
    featFirst: bool = False

    def __post_init__(self) -> None:
        self.initialise((self.inputFrameSize, 1, self.kW), self.inputFrameSize)

    def fan_in(self) -> int:
        return self.weight.size

    def compute(self, input: Tensor) -> Tensor:
        rows = input if self.featFirst else _turned(input)
        rows = ops.convolution(rows, self.weight, self.bias, self.window(), self.inputFrameSize)
        return rows if self.featFirst else _turned(rows)


@layer("nn.TemporalSubSampling")
class TemporalSubSampling(SubSampling):
    """Sums each window of `kW` frames, `dW` apart, then scales and shifts each feature.

    Shapes: ([N,] T, inputFrameSize) -> ([N,] (T - kW) // dW + 1, inputFrameSize).
    """

    axes = "W"
    inputFrameSize: int
    kW: int
    dW: int = 1

    def __post_init__(self) -> None:
        self.initialise((self.inputFrameSize,), self.inputFrameSize)

    def compute(self, input: Tensor) -> Tensor:
        return _turned(super().compute(_turned(input)))


@layer("nn.TemporalMaxPooling")
class TemporalMaxPooling(Windowed):
    """Each feature's maximum over windows of `kW` frames, `dW` apart (by default kW).

    Shapes: ([N,] T, D) -> ([N,] (T - kW) // dW + 1, D).
    """

    output_role = "features"
    axes = "W"
    kW: int
    dW: int | None = None

    def __post_init__(self) -> None:
        self.dW = self.kW if self.dW is None else self.dW

    def compute(self, input: Tensor) -> Tensor:
        return _turned(ops.max_pool(_turned(input), self.window()))


@layer("nn.TemporalDynamicKMaxPooling")
class TemporalDynamicKMaxPooling(Module):
    """Keeps each feature's k largest values in their order, with k = max(minK, ceil(factor * T)).

    Shapes: ([N,] T, D) -> ([N,] k, D).
    """

    output_role = "features"
    minK: int
    factor: float = 0

    def compute(self, input: Tensor) -> Tensor:
        rows = _turned(input)
        share = math.ceil(self.factor * int(rows.shape[-1])) if self.factor else 0
        kept = max(self.minK, share)
        require(rows.shape[-1] >= kept, f"expected {kept} or more frames, got shape {input.shape}")
        largest = ops.argsort(-rows, -1).narrow(-1, 0, kept)
        in_order = ops.gather(largest, ops.argsort(largest, -1), -1)
        return _turned(ops.gather(rows, in_order, -1))
