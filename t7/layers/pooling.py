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
    kW: int
    kH: int
    dW: int | None = None
    dH: int | None = None
    padW: int = 0
    padH: int = 0


@layer("nn.SpatialDilatedMaxPooling")
class SpatialDilatedMaxPooling(SpatialMaxPooling):
    dilationW: int = 1
    dilationH: int = 1


@layer("nn.SpatialMaxUnpooling", init=False)
class SpatialMaxUnpooling(MaxUnpooling):
    pass


@layer("nn.SpatialAveragePooling")
class SpatialAveragePooling(Pooling):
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
    dilationT: int = 1
    dilationW: int = 1
    dilationH: int = 1


@layer("nn.VolumetricMaxUnpooling", init=False)
class VolumetricMaxUnpooling(MaxUnpooling):
    pass


@layer("nn.VolumetricAveragePooling")
class VolumetricAveragePooling(StridedBySize):
    axes = "THW"
    kT: int
    kW: int
    kH: int
    dT: int | None = None
    dW: int | None = None
    dH: int | None = None

    def compute(self, input: Tensor) -> Tensor:
        return ops.average_pool(input, self.window(), self.rounding())
