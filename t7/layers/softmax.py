"""Softmaxes, over the channels of a sample or a batch."""

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


def _channel_axis(x: Tensor) -> int:
    """Vectors and images are samples, so an even rank means a batch."""
    require(1 <= x.ndim <= 4, f"expected 1 to 4 dimensions, got shape {x.shape}")
    return 1 - x.ndim % 2


@layer("nn.SoftMax")
class SoftMax(Module):
    """exp(x) / sum(exp(x)), with the sum over the C features or planes.

    Shapes: ([N,] C) or ([N,] C, H, W) -> the same.
    """

    output_role = "softmax"

    def compute(self, input: Tensor) -> Tensor:
        return ops.softmax(input, _channel_axis(input))


@layer("nn.LogSoftMax")
class LogSoftMax(Module):
    """x - log(sum(exp(x))), with the sum over the C features or planes.

    Shapes: ([N,] C) or ([N,] C, H, W) -> the same.
    """

    output_role = "log_softmax"

    def compute(self, input: Tensor) -> Tensor:
        return ops.softmax(input, _channel_axis(input), log=True)


@layer("nn.SpatialSoftMax")
class SpatialSoftMax(SoftMax):
    """A SoftMax over the C planes of each pixel.

    Shapes: ([N,] C) or ([N,] C, H, W) -> the same.
    """


@layer("nn.SpatialLogSoftMax")
class SpatialLogSoftMax(LogSoftMax):
    """A LogSoftMax over the C planes of each pixel.

    Shapes: ([N,] C) or ([N,] C, H, W) -> the same.
    """


@layer("nn.SoftMin")
class SoftMin(Module):
    """exp(-x) / sum(exp(-x)), with the sum over the C features or planes.

    Shapes: ([N,] C) or ([N,] C, H, W) -> the same.
    """

    output_role = "softmax"

    def compute(self, input: Tensor) -> Tensor:
        return ops.softmax(-input, _channel_axis(input))
