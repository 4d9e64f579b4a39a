"""Pooling over images and volumes."""

from typing import Self

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.layers.windowed import Windowed
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.ops.pooling import Rounding
from t7.runtime.passes import leave_note, read_note
from t7.runtime.window import Axis


class Pooling(Windowed):
    output_role = "features"
    ceil_mode: bool = False
    keep_last_window: bool = False  # cudnn has no rule against a window that starts in the padding

    def rounding(self) -> Rounding:
        return ("ceil_all" if self.keep_last_window else "ceil") if self.ceil_mode else "floor"

    def ceil(self) -> Self:
        self.ceil_mode = True
        return self

    def floor(self) -> Self:
        self.ceil_mode = False
        return self

    def _summary(self) -> str:
        return f"{self.window()}, ceil" if self.ceil_mode else str(self.window())


class StridedBySize(Pooling):
    """Its stride is its size, unless the constructor is given one."""

    def __post_init__(self) -> None:
        self.ceil_mode = False
        for axis, size, stride in zip(self.axes, *map(self.per_axis, "kd"), strict=True):
            setattr(self, f"d{axis}", size if stride is None else stride)


class MaxPooling(StridedBySize):
    def compute(self, input: Tensor) -> Tensor:
        leave_note(self, input)  # for an unpooling layer to find the maxima again
        window = self.window()
        maxima = ops.max_pool(input, window, self.rounding())
        if any(map(self._may_miss, window.axes())):  # Torch7 then gives the lowest finite number.
            return ops.clamp(maxima, low=float(np.finfo(maxima.dtype).min))
        return maxima

    def _may_miss(self, axis: Axis) -> bool:
        """Whether a window can lie past the input, or have all of it between its taps."""
        is_last_past = self.ceil_mode and axis.stride > axis.extent
        return is_last_past or (axis.dilation > 1 and (axis.padding > 0 or self.ceil_mode))


class MaxUnpooling(Module):
    pooling: MaxPooling

    def __init__(self, poolingModule: MaxPooling) -> None:
        self.pooling = poolingModule

    def compute(self, input: Tensor) -> Tensor:
        pooled = read_note(self.pooling)
        if pooled is None:
            raise T7Error("its pooling layer has not run yet")
        return ops.max_unpool(input, pooled, self.pooling.window(), self.pooling.rounding())


@layer("nn.SpatialMaxPooling")
class SpatialMaxPooling(MaxPooling):
    """The maximum of each window of each plane.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W'),
        where H' = (H + 2 * padH - kH) // dH + 1. After `ceil()`, the division rounds up.
    kW, kH: the window's size. dW, dH: its stride, by default its size.
    padW, padH: how far it may reach beyond each side.
    """

    kW: int
    kH: int
    dW: int | None = None
    dH: int | None = None
    padW: int = 0
    padH: int = 0


@layer("nn.SpatialDilatedMaxPooling")
class SpatialDilatedMaxPooling(SpatialMaxPooling):
    """A SpatialMaxPooling whose taps lie `dilationW` and `dilationH` pixels apart.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W'),
        where H' = (H + 2 * padH - dilationH * (kH - 1) - 1) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride, by default its size.
    padW, padH: how far it may reach beyond each side.
    """

    dilationW: int = 1
    dilationH: int = 1


@layer("nn.SpatialMaxUnpooling", init=False)
class SpatialMaxUnpooling(MaxUnpooling):
    """Puts each value where `poolingModule` last found its maximum, with zeros elsewhere.

    Shapes: that SpatialMaxPooling's output ([N,] C, H', W') -> its input ([N,] C, H, W).
    """


@layer("nn.SpatialAveragePooling")
class SpatialAveragePooling(Pooling):
    """The mean of each window of each plane.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W'),
        where H' = (H + 2 * padH - kH) // dH + 1. After `ceil()`, the division rounds up.
    kW, kH: the window's size. dW, dH: its stride, by default 1.
    padW, padH: zeros on each side, which count in the mean until `setCountExcludePad()`.
    """

    kW: int
    kH: int
    dW: int = 1
    dH: int = 1
    padW: int = 0
    padH: int = 0
    count_include_pad = True
    divide = False  # files from before this field summed the window

    def __post_init__(self) -> None:
        self.ceil_mode, self.count_include_pad, self.divide = False, True, True

    def setCountIncludePad(self) -> Self:
        self.count_include_pad = True
        return self

    def setCountExcludePad(self) -> Self:
        self.count_include_pad = False
        return self

    def compute(self, input: Tensor) -> Tensor:
        mean = ops.average_pool(input, self.window(), self.rounding(), self.count_include_pad)
        return mean if self.divide else mean * (self.kW * self.kH)


@layer("nn.VolumetricMaxPooling")
class VolumetricMaxPooling(MaxPooling):
    """The maximum of each window of each plane of a volume.

    Shapes: ([N,] C, T, H, W) -> ([N,] C, T', H', W'),
        where T' = (T + 2 * padT - kT) // dT + 1. After `ceil()`, the division rounds up.
    kT, kW, kH: the window's size. dT, dW, dH: its stride, by default its size.
    padT, padW, padH: how far it may reach beyond each side.
    """

    axes = "THW"
    kT: int
    kW: int
    kH: int
    dT: int | None = None
    dW: int | None = None
    dH: int | None = None
    padT: int = 0
    padW: int = 0
    padH: int = 0


@layer("nn.VolumetricDilatedMaxPooling")
class VolumetricDilatedMaxPooling(VolumetricMaxPooling):
    """A VolumetricMaxPooling whose taps lie `dilationT`, `dilationW` and `dilationH` apart.

    Shapes: ([N,] C, T, H, W) -> ([N,] C, T', H', W'),
        where T' = (T + 2 * padT - dilationT * (kT - 1) - 1) // dT + 1.
    kT, kW, kH: the window's size. dT, dW, dH: its stride, by default its size.
    padT, padW, padH: how far it may reach beyond each side.
    """

    dilationT: int = 1
    dilationW: int = 1
    dilationH: int = 1


@layer("nn.VolumetricMaxUnpooling", init=False)
class VolumetricMaxUnpooling(MaxUnpooling):
    """Puts each value where `poolingModule` last found its maximum, with zeros elsewhere.

    Shapes: that VolumetricMaxPooling's output ([N,] C, T', H', W') -> its input ([N,] C, T, H, W).
    """


@layer("nn.VolumetricAveragePooling")
class VolumetricAveragePooling(StridedBySize):
    """The mean of each window of each plane of a volume.

    Shapes: ([N,] C, T, H, W) -> ([N,] C, T', H', W'), where T' = (T - kT) // dT + 1.
    kT, kW, kH: the window's size. dT, dW, dH: its stride, by default its size.
    """

    axes = "THW"
    kT: int
    kW: int
    kH: int
    dT: int | None = None
    dW: int | None = None
    dH: int | None = None

    def compute(self, input: Tensor) -> Tensor:
        return ops.average_pool(input, self.window(), self.rounding())
