"""The trace that exporters read: it keeps whole the layers that other frameworks have an op for."""

from typing import Any

from t7.layers import upsampling
from t7.runtime.functions import batched
from t7.runtime.graph import Graph, Trace
from t7.runtime.module import Module
from t7.runtime.ops.base import Op, op
from t7.runtime.recording import FLOAT32
from t7.runtime.sizes import Shape
from t7.runtime.tensor import Tensor, apply


@op
class Bilinear(Op):
    """Resizes a batch of images so that the corner samples stay in the corners."""

    sizes: Shape

    def shape(self, x: Shape) -> Shape:
        return (*x[:2], *self.sizes)


@op
class Shuffle(Op):
    """Spreads each group of factor * factor planes over one larger plane."""

    factor: int

    def shape(self, x: Shape) -> Shape:
        return x[0], x[1] // self.factor**2, x[2] * self.factor, x[3] * self.factor


class ExportTrace(Trace):
    def compute(self, module: Module, input: Any) -> Any:
        output = module.compute(input)  # checks the input; its nodes go if nothing reads them
        whole = _whole_op(module, output) if isinstance(input, Tensor) else None
        if whole is None or input.dtype != FLOAT32:  # Torch7 places samples in float32
            return output
        return batched(lambda batch: apply(whole, batch), input, 3)


def _whole_op(module: Any, output: Any) -> Op | None:
    kind = type(module)
    if kind is upsampling.PixelShuffle:
        return Shuffle(int(module.upscaleFactor))
    is_linear = kind is upsampling.UpSampling and module.mode != "nearest" and output.ndim == 4
    if is_linear or kind is upsampling.SpatialUpSamplingBilinear:
        return Bilinear(output.shape[-2:])
    return None


def trace(model: Module, inputs: Any) -> Graph:
    return ExportTrace(model.floating_type() or FLOAT32).follow(model, inputs)
