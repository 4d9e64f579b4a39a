"""Normalisation by the mean and the deviation around each pixel, over all planes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from t7.errors import T7Error
from t7.layers.activations import Threshold
from t7.layers.arithmetic import Sqrt, Square
from t7.layers.connections import SpatialConvolutionMap, tables
from t7.layers.containers import Sequential
from t7.layers.conventions import shaped_like
from t7.layers.convolution import SpatialConvolution
from t7.layers.enclosing import Enclosing
from t7.layers.padding import SpatialZeroPadding
from t7.layers.registry import layer
from t7.layers.shapes import Replicate
from t7.layers.table_arithmetic import CDivTable, CSubTable
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


def _kernel(given: ArrayLike | None) -> np.ndarray:
    kernel = np.ones((9, 9), np.float32) if given is None else np.array(given, np.float32)
    if kernel.ndim not in (1, 2) or not all(size % 2 for size in kernel.shape):
        raise T7Error(f"the kernel must have one or two odd sizes, not shape {kernel.shape}")
    return kernel


def _averaging(planes: int, kernel: np.ndarray) -> Sequential:
    """Gives every plane the weighted sum over all of them. A 1-D kernel is used along both axes."""
    height, width = kernel.shape[0], kernel.shape[-1]
    filters: list[Module] = [SpatialConvolution(planes, 1, width, height)]
    if kernel.ndim == 1:
        across = SpatialConvolutionMap(tables.oneToOne(planes), width, 1)
        filters = [across, SpatialConvolution(planes, 1, 1, height)]
    network = Sequential().add(SpatialZeroPadding(width // 2, width // 2, height // 2, height // 2))
    for module in filters:
        module.weight[...], module.bias[...] = kernel.reshape(module.kH, module.kW), 0
        network.add(module)
    return network.add(Replicate(planes, 1, 3)).freeze()


class LocalNormalization(Enclosing):
    """Runs its stored estimators, which differ with the age of the file."""

    output_role = "features"
    nInputPlane: int
    kernel: np.ndarray
    meanestimator: Module

    def _set_fields(self, fields: Mapping[Any, Any]) -> None:
        super()._set_fields(fields)
        for module in self.inner_modules():
            module.freeze()

    def estimate(self, estimator: Module, x: Tensor) -> Tensor:
        """An estimator's result, over how much of the kernel lies on the image at each pixel."""
        ones = ops.full(x.shape[-3:], 1, like=x)
        return shaped_like(estimator.call(x), x) / shaped_like(self.meanestimator.call(ones), ones)

    def _summary(self) -> str:
        return f"{self.nInputPlane}, {self.kernel.shape[0]}x{self.kernel.shape[-1]}"


@layer("nn.SpatialSubtractiveNormalization")
class SpatialSubtractiveNormalization(LocalNormalization):
    """Subtracts from each pixel the weighted mean of its neighbourhood, over all planes.

    Shapes: ([N,] nInputPlane, H, W) -> the same.
    kernel: the weights, of odd sizes; 9 x 9 ones unless given. A vector serves both axes.
    """

    def __init__(self, nInputPlane: int = 1, kernel: ArrayLike | None = None) -> None:
        self.nInputPlane, self.kernel = nInputPlane, _kernel(kernel)
        self.kernel /= self.kernel.sum() * nInputPlane
        self.meanestimator = _averaging(nInputPlane, self.kernel)
        self.subtractor, self.divider = CSubTable(), CDivTable()

    def compute(self, input: Tensor) -> Tensor:
        return input - self.estimate(self.meanestimator, input)


@layer("nn.SpatialDivisiveNormalization")
class SpatialDivisiveNormalization(LocalNormalization):
    """Divides each pixel by the weighted root mean square of its neighbourhood, over all planes.

    Shapes: ([N,] nInputPlane, H, W) -> the same.
    kernel: the weights, of odd sizes; 9 x 9 ones unless given. A vector serves both axes.
    threshold, thresval: a divisor up to the first becomes the second, by default the same.
    """

    def __init__(
        self,
        nInputPlane: int = 1,
        kernel: ArrayLike | None = None,
        threshold: float = 1e-4,
        thresval: float | None = None,
    ) -> None:
        self.nInputPlane, self.kernel = nInputPlane, _kernel(kernel)
        self.threshold, self.thresval = threshold, threshold if thresval is None else thresval
        uses = nInputPlane if self.kernel.ndim == 2 else math.sqrt(nInputPlane)
        self.kernel /= self.kernel.sum() * uses
        self.meanestimator = _averaging(nInputPlane, self.kernel)
        self.stdestimator = _averaging(nInputPlane, self.kernel).insert(Square(), 1).add(Sqrt())
        self.normalizer, self.divider = CDivTable(), CDivTable()
        self.thresholder = Threshold(self.threshold, self.thresval)

    def compute(self, input: Tensor) -> Tensor:
        return input / self.thresholder.call(self.estimate(self.stdestimator, input))


@layer("nn.SpatialContrastiveNormalization")
class SpatialContrastiveNormalization(Module):
    """SpatialSubtractiveNormalization, then SpatialDivisiveNormalization.

    Shapes: ([N,] nInputPlane, H, W) -> the same.
    kernel: the weights, of odd sizes; 9 x 9 ones unless given. A vector serves both axes.
    threshold, thresval: a divisor up to the first becomes the second, by default the same.
    """

    output_role = "features"
    child_names = ("normalizer",)

    def __init__(
        self,
        nInputPlane: int = 1,
        kernel: ArrayLike | None = None,
        threshold: float = 1e-4,
        thresval: float | None = None,
    ) -> None:
        divisive = SpatialDivisiveNormalization(nInputPlane, kernel, threshold, thresval)
        self.nInputPlane, self.kernel = nInputPlane, divisive.kernel
        self.threshold, self.thresval = divisive.threshold, divisive.thresval
        subtractive = SpatialSubtractiveNormalization(nInputPlane, kernel)
        self.normalizer = Sequential().add(subtractive).add(divisive)

    def compute(self, input: Tensor) -> Tensor:
        return self.normalizer.call(input)
