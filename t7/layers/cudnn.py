"""The cudnn classes that no nn class can stand for. Loading turns the others into their twins."""

from typing import ClassVar

from t7.layers.activations import Sigmoid, Tanh
from t7.layers.registry import Fields, layer
from t7.runtime import functions as ops
from t7.runtime.base_module import OutputRole
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


@layer("cudnn.SoftMax")
class InstanceSoftMax(Module):
    """cudnn.SoftMax: a softmax over a whole sample, all its planes, rows and columns together.

    Shapes: ([N,] D) or ([N,] C, H, W) -> the same.
    """

    output_role: ClassVar[OutputRole] = "softmax"
    log: ClassVar[bool] = False

    def compute(self, input: Tensor) -> Tensor:
        samples = input.shape[0] if input.ndim in (2, 4) else 1
        rows = input.reshape(samples, input.size // samples)
        return ops.softmax(rows, 1, self.log).reshape(*input.shape)


@layer("cudnn.LogSoftMax")
class InstanceLogSoftMax(InstanceSoftMax):
    """cudnn.LogSoftMax: the logarithm of a softmax over a whole sample.

    Shapes: ([N,] D) or ([N,] C, H, W) -> the same.
    """

    output_role = "log_softmax"
    log = True


@layer("cudnn.VolumetricSoftMax")
class VolumetricSoftMax(Module):
    """A softmax over the planes of each voxel.

    Shapes: ([N,] C, T, H, W) -> the same.
    """

    output_role: ClassVar[OutputRole] = "softmax"
    log: ClassVar[bool] = False

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(lambda batch: ops.softmax(batch, 1, self.log), input, 4)


@layer("cudnn.VolumetricLogSoftMax")
class VolumetricLogSoftMax(VolumetricSoftMax):
    """The logarithm of a softmax over the planes of each voxel.

    Shapes: ([N,] C, T, H, W) -> the same.
    """

    output_role = "log_softmax"
    log = True


def _is_in_place(fields: Fields) -> bool:
    return fields.get("inplace", False) is not False


@layer("cudnn.Tanh", when=_is_in_place)
class InPlaceTanh(Tanh):
    """cudnn's Tanh that also replaces its input, so that a sibling branch reads the result.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return input.overwrite(super().compute(input))


@layer("cudnn.Sigmoid", when=_is_in_place)
class InPlaceSigmoid(Sigmoid):
    """cudnn's Sigmoid that also replaces its input, so that a sibling branch reads the result.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return input.overwrite(super().compute(input))
