"""Tracing a model whose recurrent layers remember."""

from typing import Any

from t7.layers.recurrent.state import recurrent_layers
from t7.runtime.graph import Graph, Trace
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.recording import FLOAT32
from t7.runtime.tensor import tensor


def trace(model: Module, inputs: Any, recording: Trace | None = None) -> Graph:
    """The model's next pass. What recurrent layers remember so far becomes constants."""
    recording = recording or Trace(model._floating_type() or FLOAT32)
    with recording.active():
        for layer in recurrent_layers(model):
            state = map_nested(lambda a: tensor(a).astype(recording.dtype), layer.state or [])
            recording.notes[id(layer)] = state or None
    return recording.follow(model, inputs)
