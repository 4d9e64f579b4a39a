"""imagine-nn's `inn` package, which converted Caffe models use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from t7.layers.adaptive_pooling import SpatialAdaptiveMaxPooling
from t7.layers.arithmetic import AddConstant, MulConstant, Power, Square
from t7.layers.containers import Concat, Sequential
from t7.layers.conventions import in_place_if
from t7.layers.normalization import SpatialCrossMapLRN
from t7.layers.pooling import SpatialAveragePooling, SpatialMaxPooling
from t7.layers.registry import layer
from t7.layers.shapes import Contiguous, Identity, View
from t7.layers.shorthand import branches, series
from t7.layers.table_arithmetic import CDivTable
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.ops.pooling import Rounding
from t7.runtime.sizes import product, require


@layer("inn.ConstAffine", init=False)
class ConstAffine(Module):
    """A folded batch normalisation: a * x + b for each plane, which training leaves alone.

    Shapes: (N, nOutputPlane) or (N, nOutputPlane, H, W) -> the same.
    inplace: write the result over the input.
    """

    a: np.ndarray
    b: np.ndarray
    inplace: bool = False

    def __init__(self, nOutputPlane: int, inplace: bool = False) -> None:
        self.a, self.b = np.ones(nOutputPlane, np.float32), np.zeros(nOutputPlane, np.float32)
        self.inplace = inplace

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim in (2, 4) and input.shape[1] == self.a.size
        require(fits, f"expected a batch of {self.a.size} planes, got shape {input.shape}")
        shape = -1, *[1] * (input.ndim - 2)
        return in_place_if(
            self.inplace, input, input * self.a.reshape(shape) + self.b.reshape(shape)
        )


@layer("nn.SpatialConstDiagonal", init=False)
class SpatialConstDiagonal(ConstAffine):
    """DeepMask's name for ConstAffine: a * x + b for each plane, which training leaves alone.

    Shapes: (N, nOutputPlane) or (N, nOutputPlane, H, W) -> the same.
    inplace: write the result over the input.
    """


@layer("inn.MeanSubtraction", init=False)
class MeanSubtraction(Module):
    """x - mean, for a fixed image `mean` of shape (C, H, W).

    Shapes: ([N,] C, H, W) -> the same.
    """

    mean: np.ndarray

    def __init__(self, mean: ArrayLike) -> None:
        self.mean = np.array(mean, np.float32)

    def compute(self, input: Tensor) -> Tensor:
        mean = self.mean[0] if self.mean.ndim == 4 else self.mean  # Torch7 repeats it for a batch
        fits = input.ndim in (3, 4) and product(input.shape[-3:]) == mean.size
        require(fits, f"expected images of shape {mean.shape}, got shape {input.shape}")
        return input - ops.tensor(mean).astype(input.dtype).reshape(*input.shape[-3:])


@layer("inn.SpatialMaxPooling", init=False)
class InnSpatialMaxPooling(SpatialMaxPooling):
    """imagine-nn's SpatialMaxPooling, which always rounds the output's size up, as Caffe does.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W'), where H' = ceil((H + 2 * padH - kH) / dH) + 1.
    kW, kH: the window's size. dW, dH: its stride, by default its size. padW, padH: the padding.
    """

    def rounding(self) -> Rounding:
        return "ceil"


@layer("inn.SpatialAveragePooling", init=False)
class InnSpatialAveragePooling(SpatialAveragePooling):
    """imagine-nn's SpatialAveragePooling, which always rounds the output's size up, like Caffe.

    Shapes: ([N,] C, H, W) -> ([N,] C, H', W'), where H' = ceil((H + 2 * padH - kH) / dH) + 1.
    kW, kH: the window's size. dW, dH: its stride. padW, padH: zeros on each side.
    """

    def rounding(self) -> Rounding:
        return "ceil"


@layer("inn.SpatialCrossResponseNormalization")
class SpatialCrossResponseNormalization(SpatialCrossMapLRN):
    """imagine-nn's name for SpatialCrossMapLRN: x / (k + alpha * sum(x ** 2) / size) ** beta.

    The sum is over `size` neighbouring planes.
    Shapes: ([N,] C, H, W) -> the same.
    """


@layer("inn.SpatialSameResponseNormalization", init=False)
class SpatialSameResponseNormalization(Sequential):
    """x / (1 + alpha * mean(x ** 2)) ** beta, over `size` by `size` pixels of x's own plane.

    Shapes: ([N,] C, H, W) -> the same. The size must be odd.
    """

    def __init__(self, size: int = 3, alpha: float = 5e-5, beta: float = 0.75) -> None:
        self.alpha, self.beta = alpha, beta
        self._set_fields({"size": size})  # also the name of a container's method
        mean = SpatialAveragePooling(size, size, 1, 1, size // 2, size // 2)
        divisor = series(Square(), mean, MulConstant(alpha), AddConstant(1), Power(beta))
        self.modules = [branches(Identity(), divisor), CDivTable()]


@layer("inn.SpatialPyramidPooling", init=False)
class SpatialPyramidPooling(Concat):
    """Max-pools an image of any size to several grids, and joins them in one vector.

    Shapes: ([N,] C, H, W) -> ([N,] C * the number of cells in all the grids).
    pyr: a [width, height] for each grid, or one list of those.
    """

    output_role = "features"

    def __init__(self, *pyr: Sequence[Any]) -> None:
        super().__init__(1)
        self.pyr = [list(pair) for pair in (pyr[0] if np.ndim(pyr[0]) == 2 else pyr)]
        for width, height in self.pyr:
            pooling = SpatialAdaptiveMaxPooling(width, height)
            self.add(series(pooling, View(-1).setNumInputDims(3), Contiguous()))

    def compute(self, input: Any) -> Tensor:
        return ops.concatenate([module.call(input) for module in self.modules], -1)
