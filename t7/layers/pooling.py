"""Pooling over images."""

from typing import Self

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.ops.pooling import Rounding
from t7.runtime.passes import leave_note, read_note


class Pooling(Module):
    ceil_mode: bool = False
    keep_last_window: bool = False  # cudnn has no rule against a window that starts in the padding

    def window(self) -> Window:
        return Window.of((self.kH, self.kW), (self.dH, self.dW), (self.padH, self.padW))

    def rounding(self) -> Rounding:
        return ("ceil_all" if self.keep_last_window else "ceil") if self.ceil_mode else "floor"

    def ceil(self) -> Self:
        self.ceil_mode = True
        return self

    def floor(self) -> Self:
        self.ceil_mode = False
        return self

    def summary(self) -> str:
        return f"{self.window()}, ceil" if self.ceil_mode else str(self.window())


class MaxPooling(Pooling):
    def compute(self, input: Tensor) -> Tensor:
        leave_note(self, input)  # for an unpooling layer to find the maxima again
        return ops.max_pool(input, self.window(), self.rounding())


class MaxUnpooling(Module):
    pooling: MaxPooling

    def __init__(self, poolingModule: MaxPooling) -> None:
        self.pooling = poolingModule

    def compute(self, input: Tensor) -> Tensor:
        pooled = read_note(self.pooling)
        if pooled is None:
            raise T7Error("its pooling layer has not run yet")
        return ops.max_unpool(input, pooled, self.pooling.window(), self.pooling.rounding())


@layer("nn.SpatialMaxPooling", init=False)
class SpatialMaxPooling(MaxPooling):
    kW: int
    kH: int
    dW: int
    dH: int
    padW: int = 0
    padH: int = 0

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: int = 0,
        padH: int = 0,
    ) -> None:
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW or kW, dH or kH
        self.padW, self.padH, self.ceil_mode = padW, padH, False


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
