"""The cudnn classes that no nn class can stand for. Loading turns the others into their twins."""

from typing import ClassVar

from t7.layers.activations import Sigmoid, Tanh
from t7.layers.registry import Fields, layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


@layer("cudnn.SoftMax")
class InstanceSoftMax(Module):
    """Normalises over a whole sample: all its planes, rows and columns together."""

    log: ClassVar[bool] = False

    def compute(self, input: Tensor) -> Tensor:
        samples = input.shape[0] if input.ndim in (2, 4) else 1
        rows = input.reshape(samples, input.size // samples)
        return ops.softmax(rows, 1, self.log).reshape(*input.shape)


@layer("cudnn.LogSoftMax")
class InstanceLogSoftMax(InstanceSoftMax):
    log = True


@layer("cudnn.VolumetricSoftMax")
class VolumetricSoftMax(Module):
    """Normalises over the planes of each voxel."""

    log: ClassVar[bool] = False

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(lambda batch: ops.softmax(batch, 1, self.log), input, 4)


@layer("cudnn.VolumetricLogSoftMax")
class VolumetricLogSoftMax(VolumetricSoftMax):
    log = True


def _is_in_place(fields: Fields) -> bool:
    return fields.get("inplace", False) is not False


@layer("cudnn.Tanh", when=_is_in_place)
class InPlaceTanh(Tanh):
    """Tanh that also replaces its input, so that a sibling branch reads the result."""

    def compute(self, input: Tensor) -> Tensor:
        return input.overwrite(super().compute(input))


@layer("cudnn.Sigmoid", when=_is_in_place)
class InPlaceSigmoid(Sigmoid):
    """Sigmoid that also replaces its input, so that a sibling branch reads the result."""

    def compute(self, input: Tensor) -> Tensor:
        return input.overwrite(super().compute(input))
