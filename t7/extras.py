"""The packages that only some users install."""

import importlib

from t7.errors import T7Error

_EXTRA_OF = {
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "torch": "torch",
    "safetensors": "torch",
    "pygraphviz": "draw",
    "distributed": "dask",
    "lupa": "lua",
    "av": "video",
}


class MissingExtraError(T7Error, ImportError):
    """An optional package is not installed."""


def require_extra(package: str, purpose: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        # Never by name: t7 is not on PyPI, where anyone could take that name.
        remedy = f'in a clone of t7, run: pip install ".[{_EXTRA_OF[package]}]"'
        raise MissingExtraError(f"{purpose} needs {package} ({error}); {remedy}") from error
