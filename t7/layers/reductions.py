"""Layers that reduce one dimension."""

from t7.layers.conventions import axis_of, without_axis
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


@layer("nn.Sum")
class Sum(Module):
    """The sum along `dimension`, which counts from 1, or from the end if negative.

    Shapes: (..., D, ...) -> (..., ...), or (..., 1, ...) without `squeeze`.
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    sizeAverage: take the mean, not the sum.
    """

    dimension: int = 1
    nInputDims: int | None = None
    sizeAverage: bool = False
    squeeze: bool = True

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, self.dimension, self.nInputDims)
        total = (input.mean if self.sizeAverage else input.sum)(axis, keepdims=True)
        return without_axis(total, axis) if self.squeeze else total


@layer("nn.Mean")
class Mean(Sum):
    """The mean along `dimension`, which counts from 1, or from the end if negative.

    Shapes: (..., D, ...) -> (..., ...).
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    """

    sizeAverage: bool = True  # absent in files from before Mean was a Sum

    def __init__(self, dimension: int = 1, nInputDims: int | None = None) -> None:
        super().__init__(dimension, nInputDims, True)


@layer("nn.Max")
class Max(Module):
    """The largest value along `dimension`, which counts from 1, or from the end if negative.

    Shapes: (..., D, ...) -> (..., ...).
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    """

    dimension: int = 1
    nInputDims: int | None = None

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, self.dimension, self.nInputDims)
        return without_axis(ops.largest(input, axis), axis)


@layer("nn.Min")
class Min(Max):
    """The smallest value along `dimension`, which counts from 1, or from the end if negative.

    Shapes: (..., D, ...) -> (..., ...).
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    """

    def compute(self, input: Tensor) -> Tensor:
        return -super().compute(-input)
