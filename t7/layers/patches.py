"""Layers that see an image as a matrix with one column for each position of a window."""

import itertools

import numpy as np

from t7.layers.registry import layer, shared_arguments
from t7.layers.weighted import Weighted
from t7.layers.windowed import SpatialWindow, Windowed
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.ops.convolution import check_fit
from t7.runtime.sizes import product, require, require_same


def columns_of(batch: Tensor, window: Window) -> Tensor:
    """(samples, planes * taps, positions)"""
    counts = check_fit(window.positions(batch.shape[2:]), batch.shape, window)
    taps = [ops.pad(batch, [(width, width) for width in window.padding])]
    for position, (axis, count) in enumerate(zip(window.axes(), counts, strict=True), 2):
        span = (count - 1) * axis.stride + 1
        taps = [
            ops.strided(tap, position, start, start + span, axis.stride)
            for tap, start in itertools.product(taps, range(0, axis.extent, axis.dilation))
        ]
    return ops.stack(taps, 2).reshape(batch.shape[0], -1, product(counts))


@layer("nn.Im2Col")
class Im2Col(SpatialWindow):
    """Lays out each window of an image as a column.

    Shapes: ([N,] C, H, W) -> ([N,] C * kH * kW, the number of windows).
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side. dilationW, dilationH: the distance between taps.
    """

    dilationW: int = 1
    dilationH: int = 1

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(lambda batch: columns_of(batch, self.window()), input, 3)


@shared_arguments
class OutputSize(Module):
    outputWidth: int
    outputHeight: int


@layer("nn.Col2Im")
class Col2Im(SpatialWindow, OutputSize):
    """Adds each column back into an image, where Im2Col would have found it.

    Shapes: ([N,] C * kH * kW, the number of windows) -> ([N,] C, outputHeight, outputWidth).
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: how much is cut from each side. dilationW, dilationH: the distance between taps.
    """

    dilationW: int = 1
    dilationH: int = 1

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self._fold, input, 2)

    def _fold(self, columns: Tensor) -> Tensor:
        window, taps = self.window(), self.kH * self.kW
        sizes = self.outputHeight, self.outputWidth
        counts, planes = window.positions(sizes), int(columns.shape[1]) // taps
        require(planes, f"expected {taps} rows for each plane, got shape {columns.shape}")
        require_same(columns.shape[1:], (planes * taps, product(counts)), "columns")
        rows, across = (
            np.arange(0, axis.extent, axis.dilation)[:, None] + np.arange(int(count)) * axis.stride
            for axis, count in zip(window.axes(), counts, strict=True)
        )
        height, width = (size + 2 * pad for size, pad in zip(sizes, window.padding, strict=True))
        places = (rows[:, None, :, None] * width + across[:, None]).reshape(taps, -1)
        by_tap = columns.reshape(columns.shape[0], planes, taps, -1)

        def placed(tap: int) -> Tensor:
            values = by_tap.select(2, tap)
            indices = ops.tensor(places[tap]).expand(*values.shape)
            return ops.scatter_add(values, indices, 2, height * width)

        sums = sum(map(placed, range(1, taps)), placed(0))
        padded = sums.reshape(columns.shape[0], planes, height, width)
        return ops.pad(padded, [(-pad, -pad) for pad in window.padding])


@layer("nn.SpatialConvolutionLocal")
class SpatialConvolutionLocal(Windowed, Weighted):
    """A convolution with separate filters and biases for each position, for one size of image.

    Shapes: ([N,] nInputPlane, iH, iW) -> ([N,] nOutputPlane, oH, oW),
        where oH = (iH + 2 * padH - kH) // dH + 1.
    kW, kH: the window's size. dW, dH: its stride.
    padW, padH: zeros on each side; padH is padW unless given.
    """

    output_role = "convolution"
    nInputPlane: int
    nOutputPlane: int
    iW: int
    iH: int
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1
    padW: int = 0
    padH: int | None = None

    def __post_init__(self) -> None:
        self.padH = self.padW if self.padH is None else self.padH
        window, sample = self.window(), (self.nInputPlane, self.iH, self.iW)
        self.oH, self.oW = map(int, check_fit(window.positions(sample[1:]), sample, window))
        shape = self.oH, self.oW, self.nOutputPlane, self.nInputPlane, self.kH, self.kW
        self.initialise(shape, self.nOutputPlane, self.oH, self.oW)

    def fan_in(self) -> int:
        return self.nInputPlane * self.kH * self.kW

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self._filter, input, 3)

    def _filter(self, batch: Tensor) -> Tensor:
        require_same(batch.shape[1:], (self.nInputPlane, self.iH, self.iW), "samples")
        columns = columns_of(batch, self.window()).swapaxes(0, 2)
        filters = ops.tensor(self.weight).reshape(self.oH * self.oW, self.nOutputPlane, -1)
        output = (filters @ columns).swapaxes(0, 2).reshape(-1, self.nOutputPlane, self.oH, self.oW)
        return output if self.bias is None else output + self.bias

    def _summary(self) -> str:
        return f"{self.nInputPlane} -> {self.nOutputPlane}, {self.window()} on {self.iH}x{self.iW}"
