"""Tracing a model whose recurrent layers remember."""

from typing import Any

from t7.layers.recurrent.state import Stateful
from t7.runtime.graph import Graph, Trace
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.recording import FLOAT32, current
from t7.runtime.tensor import tensor


def recurrent_layers(model: Module) -> list[Stateful]:
    return [module for module in dict.fromkeys(model.listModules()) if isinstance(module, Stateful)]


def trace(model: Module, inputs: Any) -> Graph:
    """The model's next pass. What recurrent layers remember so far becomes constants."""
    recording = Trace(model._floating_type() or FLOAT32)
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
