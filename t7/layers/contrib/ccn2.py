"""The `ccn2` package, from cuda-convnet2. Its batches are planes by height by width by samples."""

import numpy as np

from t7.layers.patches import columns_of
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.sizes import require


class BatchLast(Module):
    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim == 4, f"expected planes, height, width and samples, got {input.shape}")
        return self.on_batch(input.transpose(3, 0, 1, 2)).transpose(1, 2, 3, 0)

    def on_batch(self, batch: Tensor) -> Tensor:
        raise NotImplementedError


class Filtering(BatchLast, Weighted):
    output_role = "convolution"
    kH: int
    dH: int = 1
    padding: int = 0

    def fan_in(self) -> int:
        return self.nInputPlane * self.kH**2

    def window(self) -> Window:
        return Window.of((self.kH, self.kH), (self.dH, self.dH))

    def padded(self, batch: Tensor) -> Tensor:
        """With enough zeros for the last window, which may hang over the edge."""
        overhangs = [(self.kH - 2 * self.padding - size) % self.dH for size in batch.shape[2:]]
        return ops.pad(batch, [(self.padding, self.padding + extra) for extra in overhangs])


@layer("ccn2.SpatialConvolution", init=False)
class Ccn2SpatialConvolution(Filtering):
    """cuda-convnet2's convolution, with a square window of `kH` pixels and the stride `dH`.

    Shapes: (nInputPlane, H, W, N) -> (nOutputPlane, H', W', N),
        where H' = ceil((H + 2 * padding - kH) / dH) + 1.
    groups: split the planes into so many separate convolutions. partialSum: is only stored.
    """

    groups: int = 1

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kH: int,
        dH: int = 1,
        padding: int = 0,
        groups: int = 1,
        partialSum: int | None = None,
    ) -> None:
        self.nInputPlane, self.nOutputPlane, self.kH, self.dH = nInputPlane, nOutputPlane, kH, dH
        self.padding, self.groups, self.partialSum = padding, groups, partialSum
        self.initialise((nInputPlane // groups * kH * kH, nOutputPlane), nOutputPlane)

    def on_batch(self, batch: Tensor) -> Tensor:
        filters = ops.tensor(self.weight).swapaxes(0, 1)
        filters = filters.reshape(filters.shape[0], -1, self.kH, self.kH)
        return ops.convolution(self.padded(batch), filters, self.bias, self.window(), self.groups)


@layer("ccn2.SpatialConvolutionLocal", init=False)
class Ccn2SpatialConvolutionLocal(Filtering):
    """cuda-convnet2's convolution with separate filters, `kH` pixels square, for each position.

    Shapes: (nInputPlane, iH, iH, N) -> (nOutputPlane, oH, oH, N),
        where oH = ceil((iH + 2 * padding - kH) / dH) + 1.
    """

    def __init__(
        self, nInputPlane: int, nOutputPlane: int, iH: int, kH: int, dH: int = 1, padding: int = 0
    ) -> None:
        self.nInputPlane, self.nOutputPlane, self.kH, self.dH = nInputPlane, nOutputPlane, kH, dH
        self.padding, self.oH = padding, 1 - (kH - iH - 2 * padding) // dH
        places = self.oH**2
        self.initialise((places * self.fan_in(), nOutputPlane), places * nOutputPlane)

    def on_batch(self, batch: Tensor) -> Tensor:
        columns = columns_of(self.padded(batch), self.window()).transpose(2, 0, 1)
        filters = ops.tensor(self.weight).reshape(self.oH**2, -1, self.nOutputPlane)
        output = (columns @ filters).transpose(1, 2, 0)
        if self.bias is not None:
            output = output + ops.tensor(self.bias).reshape(self.nOutputPlane, -1)
        return output.reshape(-1, self.nOutputPlane, self.oH, self.oH)


class SquarePooling(BatchLast):
    output_role = "features"
    kW: int
    dW: int

    def __init__(self, kW: int, dW: int | None = None) -> None:
        self.kW, self.dW = kW, dW or kW

    def window(self) -> Window:
        return Window.of((self.kW, self.kW), (self.dW, self.dW))


@layer("ccn2.SpatialMaxPooling", init=False)
class Ccn2SpatialMaxPooling(SquarePooling):
    """cuda-convnet2's maximum over square windows of `kW` pixels, `dW` apart (by default kW).

    Shapes: (C, H, W, N) -> (C, H', W', N), where H' = ceil((H - kW) / dW) + 1.
    """

    def on_batch(self, batch: Tensor) -> Tensor:
        return ops.max_pool(batch, self.window(), "ceil")


@layer("ccn2.SpatialAvgPooling", init=False)
class Ccn2SpatialAvgPooling(SquarePooling):
    """cuda-convnet2's mean over square windows of `kW` pixels, `dW` apart (by default kW).

    Shapes: (C, H, W, N) -> (C, H', W', N), where H' = ceil((H - kW) / dW) + 1.
    """

    def on_batch(self, batch: Tensor) -> Tensor:
        return ops.average_pool(batch, self.window(), "ceil", count_padding=False)


def _planes_as_rows(batch: Tensor) -> Tensor:
    return batch.reshape(batch.shape[0], 1, batch.shape[1], -1)


@layer("ccn2.SpatialCrossMaxPooling", init=False)
class Ccn2SpatialCrossMaxPooling(BatchLast):
    """cuda-convnet2's maximum over runs of `kD` planes, `dD` apart (by default kD).

    Shapes: (C, H, W, N) -> (ceil((C - kD) / dD) + 1, H, W, N).
    """

    output_role = "features"
    kD: int
    dD: int

    def __init__(self, kD: int, dD: int | None = None) -> None:
        self.kD, self.dD = kD, dD or kD

    def on_batch(self, batch: Tensor) -> Tensor:
        pooled = ops.max_pool(_planes_as_rows(batch), Window.of((self.kD, 1), (self.dD, 1)), "ceil")
        return pooled.reshape(batch.shape[0], -1, *batch.shape[2:])


def _sums_around(images: Tensor, height: int, width: int) -> Tensor:
    padded = ops.pad(images, [(size // 2, (size - 1) // 2) for size in (height, width)])
    return ops.average_pool(padded, Window.of((height, width), (1, 1))) * (height * width)


class ResponseNormalization(BatchLast):
    """Stores `addScale` already divided by the number of values in a window."""

    output_role = "features"
    size: int
    addScale: float
    powScale: float
    minDiv: float

    def on_batch(self, batch: Tensor) -> Tensor:
        return batch * (self.sums(batch**2) * self.addScale + self.minDiv) ** -self.powScale

    def sums(self, squares: Tensor) -> Tensor:
        raise NotImplementedError


@layer("ccn2.SpatialResponseNormalization", init=False)
class Ccn2SpatialResponseNormalization(ResponseNormalization):
    """x / (minDiv + addScale * mean(x ** 2)) ** powScale, over `size` by `size` pixels around x.

    Shapes: (C, H, W, N) -> the same.
    """

    def __init__(
        self, size: int, addScale: float = 1e-3, powScale: float = 0.75, minDiv: float = 1
    ) -> None:
        self.size, self.addScale = size, addScale / size**2
        self.powScale, self.minDiv = powScale, minDiv

    def sums(self, squares: Tensor) -> Tensor:
        return _sums_around(squares, self.size, self.size)


@layer("ccn2.SpatialCrossResponseNormalization", init=False)
class Ccn2SpatialCrossResponseNormalization(ResponseNormalization):
    """x / (minDiv + addScale * mean(x ** 2)) ** powScale, over `size` planes around x.

    Shapes: (C, H, W, N) -> the same.
    blocked: use fixed groups of planes, in place of a sliding window.
    """

    blocked: bool = False  # fixed groups of planes, in place of a sliding window

    def __init__(
        self,
        size: int,
        addScale: float = 1e-4,
        powScale: float = 0.75,
        minDiv: float = 1,
        blocked: bool = False,
    ) -> None:
        self.size, self.addScale, self.blocked = size, addScale / size, blocked
        self.powScale, self.minDiv = powScale, minDiv

    def sums(self, squares: Tensor) -> Tensor:
        rows, planes = _planes_as_rows(squares), int(squares.shape[1])
        if self.blocked:
            whole = ops.pad(rows, [(0, -planes % self.size), (0, 0)])
            sums = whole.reshape(rows.shape[0], -1, self.size, rows.shape[3]).sum(2)
            return ops.take(sums, np.arange(planes) // self.size, 1).reshape(*squares.shape)
        return _sums_around(rows, self.size, 1).reshape(*squares.shape)
