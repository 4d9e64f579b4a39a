"""Ways out: ONNX, PyTorch and its devices, and named weights.

The modules that import an extra at their top are themselves imported only when they are used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from t7.export.extras import require_extra
from t7.runtime.module import Module

if TYPE_CHECKING:
    from t7.export.torch_module import TorchModule


def to_torch(model: Module) -> TorchModule:
    """A copy of the model as a torch.nn.Module, in the same type and mode."""
    require_extra("torch", "t7.to_torch")
    from t7.export.torch_module import convert

    return convert(model)
