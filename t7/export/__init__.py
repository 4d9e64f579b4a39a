"""Ways out: ONNX, PyTorch, and named weights.

The modules that import an extra at their top are themselves imported only when they are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from t7.extras import require_extra
from t7.runtime.module import Module
from t7.runtime.recording import FLOAT32

if TYPE_CHECKING:
    from onnx import ModelProto

    from t7.backends.torch.module import TorchModule


def to_torch(model: Module) -> TorchModule:
    """A copy of the model as a torch.nn.Module, in the same type and mode."""
    require_extra("torch", "t7.to_torch")
    from t7.backends.torch.module import convert

    return convert(model)


def to_onnx(model: Module, shapes: Sequence[Sequence[int]], *, fixed: bool = False) -> ModelProto:
    """The model in its present mode, in float32, for inputs of these shapes: one for each.

    The sizes that the network leaves free stay so, unless `fixed`.
    """
    require_extra("onnx", "writing .onnx")
    from t7.export import dynamic_axes, onnx_model

    model = model if model._floating_type() == FLOAT32 else model.clone().float()
    traced = dynamic_axes.trace_shapes(model, shapes, "none" if fixed else "all")
    return onnx_model.build(model, traced.graph)


def program_writer(extension: str) -> ModuleType:
    """The module for an extension, with `serialized(model, graph, ...)` and `loaded(file)`."""
    if extension == ".py":
        require_extra("torch", "writing .py")
        from t7.export.source import writing

        return writing
    if extension == ".pt2":
        require_extra("torch", "writing .pt2")
        from t7.export import torch_archive

        return torch_archive
    require_extra("onnx", "writing .onnx")
    from t7.export import onnx_model

    return onnx_model
