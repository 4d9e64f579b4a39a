"""The trace that exporters read: it keeps whole the layers that other frameworks have an op for."""

from typing import Any

from t7.layers import upsampling
from t7.layers.recurrent.state import Stateful
from t7.runtime.functions import batched
from t7.runtime.graph import Graph, Trace
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.ops.base import Op, op
from t7.runtime.recording import FLOAT32, current
from t7.runtime.sizes import Shape
from t7.runtime.tensor import Tensor, apply, tensor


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


def recurrent_layers(model: Module) -> list[Stateful]:
    return [module for module in dict.fromkeys(model.listModules()) if isinstance(module, Stateful)]


def trace(model: Module, inputs: Any) -> Graph:
    """The model's next pass. What recurrent layers remember so far becomes constants."""
    recording = ExportTrace(model.floating_type() or FLOAT32)
    with recording.active():
        for layer in recurrent_layers(model):
            state = map_nested(lambda a: tensor(a).astype(recording.dtype), layer.state or [])
            recording.notes[id(layer)] = state or None
    return recording.follow(model, inputs)


class WithState(Module):
    """From [input, states] to [output, states], with a list for each recurrent layer."""

    model: Module

    def compute(self, input: Any) -> Any:
        (x, states), layers, recording = input, recurrent_layers(self.model), current()
        for layer, state in zip(layers, states, strict=True):
            recording.notes[id(layer)] = state or None
        return [self.model.call(x), [recording.notes[id(layer)] or [] for layer in layers]]
