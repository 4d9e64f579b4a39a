"""The packages that only some users install."""

import importlib

from t7.errors import T7Error

_EXTRA_OF = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "torch": "torch",
    "safetensors": "torch",
    "distributed": "dask",
}


class MissingExtraError(T7Error, ImportError):
    """An optional package is not installed."""


def require_extra(package: str, purpose: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        install = f"pip install 't7-runtime[{_EXTRA_OF[package]}]'"
        raise MissingExtraError(f"{purpose} needs {package} ({error}): {install}") from error
