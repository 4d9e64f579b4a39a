"""Pooling by sums: weighted, as in LeNet, or of powers."""

import math
from typing import Self

from t7.layers.arithmetic import MulConstant, Power, Sqrt, Square
from t7.layers.containers import Sequential
from t7.layers.pooling import SpatialAveragePooling
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.layers.windowed import Windowed
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.ops.base import replaced
from t7.runtime.sizes import product, require


class SubSampling(Windowed, Weighted):
    """Each window's sum, times its plane's weight, plus its plane's bias."""

    def fan_in(self) -> int:
        return math.prod(self.per_axis("k"))

    def compute(self, input: Tensor) -> Tensor:
        window, weight = self.window(), ops.tensor(self.weight)
        means = ops.average_pool(input, window)
        planes = means.shape[-len(self.axes) - 1]
        require(planes == weight.size, f"expected {weight.size} planes, got {planes}")
        per_plane = (-1, *[1] * len(self.axes))
        sums = means * (weight.reshape(*per_plane) * math.prod(window.size))
        return sums if self.bias is None else sums + ops.tensor(self.bias).reshape(*per_plane)


@layer("nn.SpatialSubSampling")
class SpatialSubSampling(SubSampling):
    """LeNet's pooling: each window's sum, times its plane's weight, plus its plane's bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nInputPlane, H', W'), where H' = (H - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    """

    nInputPlane: int
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1

    def __post_init__(self) -> None:
        self.initialise((self.nInputPlane,), self.nInputPlane)


@layer("nn.SpatialLPPooling", init=False)
class SpatialLPPooling(Sequential):
    """sum(x ** pnorm) ** (1 / pnorm) over each window.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nInputPlane, H', W'), where H' = (H - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride, by default its size.
    A loaded one runs its stored children, which differ with the age of the file.
    """

    output_role = "features"
    kW: int
    kH: int
    dW: int
    dH: int

    def __init__(
        self,
        nInputPlane: int,
        pnorm: float,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
    ) -> None:
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW or kW, dH or kH
        power, root = (Square(), Sqrt()) if pnorm == 2 else (Power(pnorm), Power(1 / pnorm))
        mean = SpatialAveragePooling(kW, kH, self.dW, self.dH)
        self.modules = [power, mean, MulConstant(kW * kH), root]

    def reset(self, stdv: float | None = None) -> Self:
        return self  # an old file sums with a SpatialSubSampling, whose weights must stay 1


@layer("nn.FeatureLPPooling")
class FeatureLPPooling(Module):
    """sum(x ** power) ** (1 / power) over `width` neighbouring features, every `stride`.

    Odd powers keep their sign, as in Torch7.
    Shapes: (C, ...) -> ((C - width) // stride + 1, ...), after a batch dimension if `batch_mode`.
    """

    output_role = "features"
    width: int
    stride: int
    power: float
    batch_mode: bool = False

    def compute(self, input: Tensor) -> Tensor:
        axis, shape = input.axis(int(self.batch_mode)), input.shape
        powers = (input**self.power).reshape(product(shape[:axis]), 1, shape[axis], -1)
        means = ops.average_pool(powers, Window.of((self.width, 1), (self.stride, 1)))
        sums = means.reshape(*replaced(shape, axis, means.shape[2])) * self.width
        zero = ops.equal(sums, 0)  # where the root has no slope, Torch7 gives it 0
        return (sums + zero) ** (1 / self.power) * (1 - zero)
