"""Convolutions over images."""

import math
from typing import Any

from t7.layers.conventions import items_of
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window


@layer("nn.SpatialConvolution", init=False)
class SpatialConvolution(Weighted):
    nInputPlane: int
    nOutputPlane: int
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1
    padW: int = 0
    padH: int = 0
    groups: int = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
        groups: int = 1,
    ) -> None:
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW, dH
        self.padW, self.padH = padW, padW if padH is None else padH
        if groups != 1:  # cudnn's last argument
            self.groups = groups
        self.initialise(self.weight_shape(), nOutputPlane, kW * kH * nInputPlane)

    def weight_shape(self) -> tuple[int, ...]:
        return self.nOutputPlane, self.nInputPlane // self.groups, self.kH, self.kW

    def window(self) -> Window:
        return Window.of((self.kH, self.kW), (self.dH, self.dW), (self.padH, self.padW))

    def filters(self) -> Tensor:
        """The weight in four dimensions, which some classes store in two."""
        weight = ops.tensor(self.weight)
        return weight if weight.ndim == 4 else weight.reshape(*self.weight_shape())

    def compute(self, input: Any) -> Tensor:
        return ops.convolution(input, self.filters(), self.bias, self.window(), self.groups)

    def summary(self) -> str:
        extras = [f"{self.groups} groups"] * (self.groups != 1) + ["no bias"] * (self.bias is None)
        return ", ".join(
            [f"{self.nInputPlane} -> {self.nOutputPlane}", str(self.window()), *extras]
        )


@layer("nn.SpatialConvolutionMM", init=False)
class SpatialConvolutionMM(SpatialConvolution):
    def initialise(self, shape: tuple[int, ...], outputs: int, fan_in: int) -> None:
        super().initialise((outputs, math.prod(shape[1:])), outputs, fan_in)


@layer("nn.SpatialDilatedConvolution", init=False)
class SpatialDilatedConvolution(SpatialConvolution):
    dilationW: int = 1
    dilationH: int = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int | None = None,
        dilationW: int = 1,
        dilationH: int = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
        self.dilationW, self.dilationH = dilationW, dilationH

    def window(self) -> Window:
        plain = super().window()
        return Window.of(plain.size, plain.stride, plain.padding, (self.dilationH, self.dilationW))


@layer("nn.SpatialFullConvolution", init=False)
class SpatialFullConvolution(SpatialConvolution):
    """Takes an image, or a table of it and a tensor with the height and width to aim for."""

    adjW: int = 0
    adjH: int = 0

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int = 1,
        dH: int = 1,
        padW: int = 0,
        padH: int = 0,
        adjW: int = 0,
        adjH: int = 0,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
        self.adjW, self.adjH = adjW, adjH

    def weight_shape(self) -> tuple[int, ...]:
        return self.nInputPlane, self.nOutputPlane // self.groups, self.kH, self.kW

    def compute(self, input: Any) -> Tensor:
        window, extra = self.window(), (self.adjH, self.adjW)
        if isinstance(input, list):
            input, target = items_of(input, 2)
            extra = tuple(
                (size + (2 * axis.padding - axis.reach)) % axis.stride
                for size, axis in zip(target.shape[-2:], window.axes(), strict=True)
            )
        return ops.transposed_convolution(
            input, self.filters(), self.bias, window, extra, self.groups
        )
