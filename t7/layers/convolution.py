"""Convolutions over images and volumes."""

import math
from collections.abc import Mapping
from typing import Any

from t7.layers.conventions import items_of
from t7.layers.registry import layer, shared_arguments
from t7.layers.weighted import Weighted
from t7.layers.windowed import SpatialWindow, VolumetricWindow, Windowed, leftovers
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@shared_arguments
class Planes(Module):
    nInputPlane: int
    nOutputPlane: int


class Convolution(Windowed, Weighted, Planes):
    output_role = "convolution"
    groups: int = 1

    def __post_init__(self) -> None:
        planes = self.nInputPlane, self.nOutputPlane
        fits = self.groups > 0 and not any(count % self.groups for count in planes)
        require(fits, f"cannot split {planes[0]} -> {planes[1]} planes into {self.groups} groups")
        self.initialise(self.weight_shape(), self.nOutputPlane)

    def fan_in(self) -> int:
        return self.nInputPlane * math.prod(self.per_axis("k"))

    def weight_shape(self) -> tuple[int, ...]:
        return self.nOutputPlane, self.nInputPlane // self.groups, *self.per_axis("k")

    def filters(self) -> Tensor:
        """The weight with an axis for each of the window's, though some files hold a matrix."""
        weight = ops.tensor(self.weight)
        return weight.reshape(*self.weight_shape()) if weight.ndim == 2 else weight

    def compute(self, input: Any) -> Tensor:
        return ops.convolution(input, self.filters(), self.bias, self.window(), self.groups)

    def _summary(self) -> str:
        extras = [f"{self.groups} groups"] * (self.groups != 1) + ["no bias"] * (self.bias is None)
        return ", ".join(
            [f"{self.nInputPlane} -> {self.nOutputPlane}", str(self.window()), *extras]
        )


class FullConvolution(Convolution):
    """Takes a tensor, or a table of it and another whose size is the one to aim for."""

    def weight_shape(self) -> tuple[int, ...]:
        return self.nInputPlane, self.nOutputPlane // self.groups, *self.per_axis("k")

    def compute(self, input: Any) -> Tensor:
        window, extra = self.window(), self.per_axis("adj")
        if isinstance(input, list):
            input, target = items_of(input, 2)
            extra = leftovers(window, target.shape[-len(self.axes) :])
        return ops.transposed_convolution(
            input, self.filters(), self.bias, window, extra, self.groups
        )


@layer("nn.SpatialConvolution", init=False)
class SpatialConvolution(SpatialWindow, Convolution):
    """Slides learned filters over an image, without flipping them, and adds a bias to each plane.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'),
        where H' = (H + 2 * padH - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side; padH is padW unless given.
    groups: split the planes into so many separate convolutions, as cudnn does.
    """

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
        self.__post_init__()


@layer("nn.SpatialConvolutionMM", init=False)
class SpatialConvolutionMM(SpatialConvolution):
    """A SpatialConvolution whose weight is a matrix, with a row for each output plane.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'),
        where H' = (H + 2 * padH - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side; padH is padW unless given.
    groups: split the planes into so many separate convolutions, as cudnn does.
    """

    def initialise(self, shape: tuple[int, ...], *bias_shape: int) -> None:
        super().initialise((shape[0], math.prod(shape[1:])), *bias_shape)


@layer("nn.SpatialDilatedConvolution", init=False)
class SpatialDilatedConvolution(SpatialConvolution):
    """A SpatialConvolution whose taps lie `dilationW` and `dilationH` pixels apart.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'),
        where H' = (H + 2 * padH - dilationH * (kH - 1) - 1) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side; padH is padW unless given.
    """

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


@layer("nn.SpatialDepthWiseConvolution", init=False)
class SpatialDepthWiseConvolution(SpatialConvolution):
    """A convolution that makes `nOutputPlane` planes from each input plane alone.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nInputPlane * nOutputPlane, H', W'),
        where H' = (H + 2 * padH - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side; padH is padW unless given. groups: can only be 1.
    """

    def initialise(self, shape: tuple[int, ...], *bias_shape: int) -> None:
        require(self.groups == 1, "a depthwise convolution takes no groups")
        super().initialise(shape, *bias_shape, self.nInputPlane)

    def _set_fields(self, fields: Mapping[Any, Any]) -> None:
        super()._set_fields(fields)
        self.weight = self.weight.reshape(*self.weight_shape())  # as Torch7's first pass does

    def compute(self, input: Tensor) -> Tensor:
        filters = self.filters().swapaxes(0, 1).reshape(-1, 1, self.kH, self.kW)
        bias = None if self.bias is None else ops.tensor(self.bias).swapaxes(0, 1).reshape(-1)
        return ops.convolution(input, filters, bias, self.window(), self.nInputPlane)


@layer("nn.SpatialFullConvolution")
class SpatialFullConvolution(SpatialWindow, FullConvolution):
    """A transposed convolution: each pixel adds a scaled filter to the output. Then a bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'),
        where H' = (H - 1) * dH - 2 * padH + kH + adjH.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: how much is cut from each side of the output.
    adjW, adjH: extra columns and rows at the far end. Given [input, target], the layer takes them
        from the target's size.
    """

    adjW: int = 0
    adjH: int = 0


@layer("nn.SpatialFullDilatedConvolution")
class SpatialFullDilatedConvolution(SpatialWindow, FullConvolution):
    """A SpatialFullConvolution whose taps lie `dilationW` and `dilationH` pixels apart.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'),
        where H' = (H - 1) * dH - 2 * padH + dilationH * (kH - 1) + 1 + adjH.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: how much is cut from each side. adjW, adjH: extra size at the far end.
    """

    dilationW: int = 1
    dilationH: int = 1
    adjW: int = 0
    adjH: int = 0


@layer("nn.VolumetricConvolution")
class VolumetricConvolution(VolumetricWindow, Convolution):
    """Slides learned filters over a volume, without flipping them, and adds a bias to each plane.

    Shapes: ([N,] nInputPlane, T, H, W) -> ([N,] nOutputPlane, T', H', W'),
        where T' = (T + 2 * padT - kT) // dT + 1.
    kT, kW, kH: the window's size. dT, dW, dH: its stride.
    padT, padW, padH: zeros on each side; each is the one before it unless given.
    """

    padW: int | None = None  # type: ignore[assignment]
    padH: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.padW = self.padT if self.padW is None else self.padW
        self.padH = self.padW if self.padH is None else self.padH
        super().__post_init__()


@layer("nn.VolumetricDilatedConvolution")
class VolumetricDilatedConvolution(VolumetricConvolution):
    """A VolumetricConvolution whose taps lie `dilationT`, `dilationW` and `dilationH` apart.

    Shapes: ([N,] nInputPlane, T, H, W) -> ([N,] nOutputPlane, T', H', W'),
        where T' = (T + 2 * padT - dilationT * (kT - 1) - 1) // dT + 1.
    kT, kW, kH: the window's size. dT, dW, dH: its stride.
    padT, padW, padH: zeros on each side; each is the one before it unless given.
    """

    dilationT: int = 1
    dilationW: int = 1
    dilationH: int = 1


@layer("nn.VolumetricFullConvolution")
class VolumetricFullConvolution(VolumetricWindow, FullConvolution):
    """A transposed convolution: each voxel adds a scaled filter to the output. Then a bias.

    Shapes: ([N,] nInputPlane, T, H, W) -> ([N,] nOutputPlane, T', H', W'),
        where T' = (T - 1) * dT - 2 * padT + kT + adjT.
    kT, kW, kH: the window's size. dT, dW, dH: its stride.
    padT, padW, padH: how much is cut from each side of the output.
    adjT, adjW, adjH: extra size at the far end. Given [input, target], the layer takes it from the
        target's size.
    """

    adjT: int = 0
    adjW: int = 0
    adjH: int = 0


@layer("nn.VolumetricFullDilatedConvolution")
class VolumetricFullDilatedConvolution(VolumetricWindow, FullConvolution):
    """A VolumetricFullConvolution whose taps lie `dilationT`, `dilationW` and `dilationH` apart.

    Shapes: ([N,] nInputPlane, T, H, W) -> ([N,] nOutputPlane, T', H', W'),
        where T' = (T - 1) * dT - 2 * padT + dilationT * (kT - 1) + 1 + adjT.
    kT, kW, kH: the window's size. dT, dW, dH: its stride.
    padT, padW, padH: how much is cut from each side. adjT, adjW, adjH: extra size at the far end.
    """

    dilationT: int = 1
    dilationW: int = 1
    dilationH: int = 1
    adjT: int = 0
    adjW: int = 0
    adjH: int = 0
