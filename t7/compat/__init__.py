"""Drop-ins for the Torch7 loaders that PyTorch 1.0 and OpenCV 5 removed, and for torchfile."""

import sys
from types import ModuleType
from typing import Any

from t7.compat import torchfile
from t7.compat.opencv import readNetFromTorch, readTorchBlob
from t7.extras import require_extra
from t7.files import PathOrFile

__all__ = ["load_lua", "readNetFromTorch", "readTorchBlob", "torchfile"]


def load_lua(
    filename: PathOrFile,
    *,
    list_heuristic: bool = True,
    int_heuristic: bool = True,
    unknown_classes: bool = False,
    long_size: int | None = None,
) -> Any:
    """A file's contents as PyTorch 0.4 gave them: torch tensors, tables and torch.legacy modules.

    `long_size` has no effect, since the width of a long is detected.
    """
    require_extra("torch", "load_lua")
    from t7.compat import legacy

    _restore_torch_legacy()
    return legacy.load(filename, list_heuristic, int_heuristic, unknown_classes)


def _restore_torch_legacy() -> None:
    """PyTorch's `load_lua` brought `torch.legacy.nn` with it, so scripts use that unimported."""
    import torch

    from t7.compat import nn

    if not hasattr(torch, "legacy"):
        package = ModuleType("torch.legacy")
        vars(torch)["legacy"], vars(package)["nn"] = package, nn
        sys.modules.update({"torch.legacy": package, "torch.legacy.nn": nn})


def __dir__() -> list[str]:
    return __all__
