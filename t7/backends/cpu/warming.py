"""Compiling every kernel ahead of need."""

import importlib
import pkgutil
from pathlib import Path

from t7.backends.cpu import kernels
from t7.backends.cpu.jit.object_cache import cache_folder, families
from t7.errors import FileError


def compile_all() -> Path:
    """Gives the folder in which they are kept."""
    importlib.import_module("t7.backends.cpu.executor.pool")
    for found in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(found.name)
    for family in families.values():
        for kernel in family:
            if kernel.address and not (cache_folder() / kernel.name).is_file():
                raise FileError(f"cannot keep the compiled kernels in {cache_folder()}")
    return cache_folder()
