"""The nnx package, which the face detectors of 2011 and DeepMask use."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from t7.layers.activations import Threshold
from t7.layers.arithmetic import Sqrt, Square
from t7.layers.connections import SpatialConvolutionMap, tables
from t7.layers.containers import Sequential
from t7.layers.contrib.padding import SpatialPadding
from t7.layers.enclosing import Enclosing
from t7.layers.reductions import Sum
from t7.layers.registry import layer
from t7.layers.shapes import Replicate
from t7.layers.shorthand import series
from t7.layers.table_arithmetic import CDivTable, CSubTable
from t7.layers.weighted import Weighted
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window
from t7.runtime.module import Module
from t7.runtime.sizes import Size, require


@layer("nn.SpatialLinear", init=False)
class SpatialLinear(Weighted):
    """A Linear over the planes of each pixel: a 1x1 convolution.

    Shapes: ([N,] fanin, H, W) -> ([N,] fanout, H, W).
    """

    def __init__(self, fanin: int = 1, fanout: int = 1) -> None:
        self.fanin, self.fanout, self.weightDecay = fanin, fanout, 0
        self.initialise((fanout, fanin), fanout)

    def fan_in(self) -> int:
        return len(self.weight)  # nnx counts the outputs

    def compute(self, input: Tensor) -> Tensor:
        filters = ops.tensor(self.weight).reshape(*self.weight.shape, 1, 1)
        return ops.convolution(input, filters, self.bias, Window.of((1, 1)))


@layer("nn.SpatialClassifier", init=False)
class SpatialClassifier(Module):
    """Applies `classifier`, a module of rows, to the planes of every pixel.

    Shapes: ([N,] C, H, W) -> ([N,] C', H, W), where the classifier takes rows of C to rows of C'.
    Without one, it starts with an empty Sequential, which `add` fills.
    """

    child_names = ("classifier",)
    spatialOutput: bool = False

    def __init__(self, classifier: Module | None = None) -> None:
        self.classifier, self.spatialOutput = classifier or Sequential(), True
        self.modules = [self.classifier]

    def add(self, module: Module) -> Self:
        self.classifier.add(module)
        return self

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim in (3, 4), f"expected 3 or 4 dimensions, got shape {input.shape}")
        pixels = input.transpose(*range(input.ndim - 3), -2, -1, -3)
        scores = self.classifier.call(pixels.reshape(-1, input.shape[-3]))
        if not self.spatialOutput:
            return scores
        return scores.reshape(*pixels.shape[:-1], -1).transpose(*range(input.ndim - 3), -1, -3, -2)


def _summing(planes: int, kernels: Sequence[np.ndarray]) -> Sequential:
    """Gives every plane the weighted sum over all of them."""
    network = Sequential()
    for kernel in kernels:
        height, width = kernel.shape
        filters = SpatialConvolutionMap(tables.oneToOne(planes), width, height)
        filters.weight[...], filters.bias = kernel, np.zeros(planes, np.float32)
        padding = SpatialPadding(width // 2, (width - 1) // 2, height // 2, (height - 1) // 2)
        network.add(series(padding, filters, Sum(1), Replicate(planes)))
    return network.freeze()


@layer("nn.SpatialNormalization", init=False)
class SpatialNormalization(Enclosing):
    """nnx's contrast normalisation: subtracts the local mean, and divides by the local deviation.

    Shapes: ([N,] nInputPlane, H, W) -> the same.
    kernel: the neighbourhood's weights, as one matrix or a list of two to apply in turn.
    threshold: the smallest divisor; by default each image's mean deviation, or 0.001 if larger.
    """

    nfeatures: int
    fixedThres: float | None = None

    def __init__(self, nInputPlane: int, kernel: ArrayLike, threshold: float | None = None) -> None:
        given: Any = kernel if isinstance(kernel, list) and np.ndim(kernel[0]) == 2 else [kernel]
        kernels = [np.array(part / np.sum(part), np.float32) for part in given]
        self.nfeatures, self.fixedThres = nInputPlane, threshold
        self.kernel = kernels if len(kernels) > 1 else kernels[0]
        self.convo, self.convostd = _summing(nInputPlane, kernels), _summing(nInputPlane, kernels)
        self.squareMod, self.sqrtMod, self.subtractMod = Square(), Sqrt(), CSubTable()
        self.meanDiviseMod, self.stdDiviseMod, self.diviseMod = (CDivTable() for _ in range(3))
        self.thresMod = Threshold()

    def compute(self, input: Tensor) -> Tensor:
        if input.ndim == 4:  # each image has a threshold of its own
            return ops.stack([self.compute(input.select(0, i)) for i in range(input.shape[0])], 0)
        image = input.unsqueeze(0) if input.ndim == 2 else input
        coverage = self.convo.call(ops.full(image.shape, 1, image))
        centred = image - self.convo.call(image) / coverage
        deviation = ops.sqrt(self.convostd.call(centred**2)) / coverage
        adaptive = ops.stop_gradient(ops.clamp(deviation.mean(), low=1e-3))
        return centred / ops.larger(
            deviation, adaptive if self.fixedThres is None else self.fixedThres
        )


@layer("nn.SpatialDownSampling")
class SpatialDownSampling(Module):
    """The mean of each block of `rW` by `rH` pixels.

    Shapes: ([N,] C, H, W) -> ([N,] C, H // rH, W // rW).
    """

    rW: int
    rH: int

    def compute(self, input: Tensor) -> Tensor:
        return ops.average_pool(input, Window.of((self.rH, self.rW), (self.rH, self.rW)))


@layer("nn.SpatialUpSampling")
class SpatialUpSampling(Module):
    """Repeats each pixel `dW` times across and `dH` times down.

    Shapes: (C, H, W) -> (C, H * dH, W * dW).
    yDim, xDim: the dimensions of the height and the width, from 1.
    """

    dW: int
    dH: int
    yDim: int = 2
    xDim: int = 3

    def __post_init__(self) -> None:  # Torch7 fills these
        self.inputSize, self.outputSize = np.ones(4, np.int64), np.ones(4, np.int64)

    def compute(self, input: Tensor) -> Tensor:
        factors = [1] * input.ndim
        y, x = input.axis(self.yDim - 1), input.axis(self.xDim - 1)
        factors[y], factors[x] = self.dH, self.dW
        return ops.repeat(input, factors[min(y, x) :])


@layer("nn.SpatialReSampling", init=False)
class SpatialReSampling(Module):
    """Resizes an image by bilinear interpolation, with the corners aligned.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W').
    values, options: `rwidth`, `rheight`, `owidth` and `oheight`, in that order, in a dict or as
        keywords. The first two are ratios, rounded down, and the last two are sizes.
    """

    rwidth: float = 0
    rheight: float = 0
    owidth: int | None = None
    oheight: int | None = None

    def __init__(self, *values: Any, **options: Any) -> None:
        names = "rwidth", "rheight", "owidth", "oheight", "mode", "yDim", "xDim"
        is_table = values and isinstance(values[0], Mapping)
        options |= values[0] if is_table else zip(names, values, strict=False)
        require(options.keys() <= set(names), f"the options are {', '.join(names)}")
        vars(self).update({name: value for name, value in options.items() if value is not None})

    def output_size(self, images: Tensor, rounding: float) -> list[Size]:
        sides = (self.oheight, self.rheight), (self.owidth, self.rwidth)
        return [
            fixed or math.floor(ratio * int(size) + rounding)
            for (fixed, ratio), size in zip(sides, images.shape[-2:], strict=True)
        ]

    def compute(self, input: Tensor) -> Tensor:
        return ops.resize(input, self.output_size(input, rounding=0))


@layer("nn.SpatialReSamplingEx", init=False)
class SpatialReSamplingEx(SpatialReSampling):
    """Resizes an image by picking or repeating pixels, by averaging, or by interpolation.

    Shapes: (C, H, W) -> (C, H', W').
    values, options: in this order, in a dict or as keywords: the ratios `rwidth` and `rheight`, the
        sizes `owidth` and `oheight`, `mode` ("simple", "average" or "bilinear"), and the 1-based
        dimensions `yDim` and `xDim` (2 and 3).
    """

    mode: str = "simple"
    yDim: int = 2
    xDim: int = 3

    def __init__(self, *values: Any, **options: Any) -> None:
        super().__init__(*values, **options)
        modes = "simple", "average", "bilinear"
        require(self.mode in modes, f"the mode must be one of {', '.join(modes)}")
        self.mode_c = modes.index(self.mode)

    def compute(self, input: Tensor) -> Tensor:
        image_axes = [input.axis(self.yDim - 1), input.axis(self.xDim - 1)]
        order = [axis for axis in range(input.ndim) if axis not in image_axes] + image_axes
        return self._resize(input.transpose(*order)).transpose(*np.argsort(order).tolist())

    def _resize(self, images: Tensor) -> Tensor:
        sizes = self.output_size(images, rounding=0.5)
        if self.mode == "bilinear":
            return ops.resize(images, sizes)
        for _ in sizes:  # the width, then the height
            images = self._resize_rows(images, int(sizes[-1])).swapaxes(-1, -2)
            sizes = sizes[::-1]
        return images

    def _resize_rows(self, images: Tensor, size: int) -> Tensor:
        length = int(images.shape[-1])
        if size >= length:
            return ops.repeat(images, [math.ceil(size / length)]).narrow(-1, 0, size)
        runs = images.narrow(-1, 0, length // size * size).reshape(*images.shape[:-1], size, -1)
        return runs.mean(-1) if self.mode == "average" else runs.select(-1, 0)
