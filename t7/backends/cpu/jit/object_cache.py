"""Compiling kernels when they are first needed, and keeping their machine code.

numba's own cache misses edits to the functions that a kernel calls, and reading it takes all of
numba: half a second and 80 MB. Loading object code takes only llvmlite.
"""

import contextlib
import ctypes
import hashlib
import logging
import os
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import platformdirs
from llvmlite import binding

from t7.backends.cpu.jit.target import CPU, FEATURES, FORM, IS_X86

Function = TypeVar("Function", bound=Callable[..., Any])

_log = logging.getLogger("t7")
_lock = threading.RLock()
_helpers: list[Callable[..., Any]] = []
families: dict[str, list["Kernel"]] = defaultdict(list)

if hasattr(os, "register_at_fork"):  # a child must not inherit a half-compiled kernel
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def inlined(function: Function) -> Function:
    """A function for kernels to use. It is compiled into each of them."""
    _helpers.append(function)
    return function


def _sources() -> list[Path]:
    back_end = Path(__file__).parent.parent
    folders = ("jit", "executor", "kernels")
    return sorted(path for folder in folders for path in (back_end / folder).rglob("*.py"))


@cache
def cache_folder() -> Path:
    """One for each CPU and each version of the kernels."""
    sources = b"".join(path.read_bytes() for path in _sources())
    digest = hashlib.sha256(sources + f"{CPU} {FEATURES} {llvmlite.__version__}".encode())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("t7", appauthor=False)
    return Path(root, f"t7-{FORM}-{digest.hexdigest()[:16]}")


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    relocation = "static" if IS_X86 else "default"
    return target.create_target_machine(CPU, FEATURES, 3, relocation, "jitdefault", jit=True)


@cache
def _engine() -> binding.ExecutionEngine:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


class Kernel:
    """A C function of 64-bit integers, which runs without the GIL."""

    def __init__(self, function: Callable[..., None], family: str) -> None:
        self.function, self.family = function, family
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._arity, self._address = function.__code__.co_argcount, 0
        families[family].append(self)

    @property
    def address(self) -> int:
        if not self._address:
            with _lock:
                if not self._address and not self._load_stored():
                    self._compile_family()
        return self._address

    def callable(self) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * self._arity)(self.address)

    def translated(self) -> binding.ModuleRef:
        from t7.backends.cpu.jit.codegen import translate

        return translate(self.function, self._arity, self.name, _helpers)

    def _compile_family(self) -> None:
        """One wait now, and none when another layer comes along."""
        _log.warning("t7: compiling the %s kernels for this CPU; this happens once", self.family)
        from t7.backends.cpu.jit.codegen import object_code

        for sibling in families[self.family]:
            if not sibling._address and not sibling._load_stored():
                code = object_code(sibling.translated(), _machine())
                sibling._load(code)
                _store(sibling.name, zlib.compress(code))  # for its checksum

    def _load_stored(self) -> bool:
        with contextlib.suppress(OSError, zlib.error):
            self._load(zlib.decompress((cache_folder() / self.name).read_bytes()))
        return bool(self._address)

    def _load(self, code: bytes) -> None:
        _engine().add_object_file(binding.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        self._address = _engine().get_function_address(self.name)


def _store(name: str, data: bytes) -> None:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        (cache_folder() / name).write_bytes(data)
    except OSError:
        _warn_of_no_cache()


@cache
def _warn_of_no_cache() -> None:
    _log.warning("t7: cannot keep the compiled kernels; set NUMBA_CACHE_DIR to a writable folder")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function, "forward")


def kernel_in(family: str) -> Callable[[Callable[..., None]], Kernel]:
    """For a kernel that many networks do without, so that only the others wait for it."""
    return lambda function: Kernel(function, family)


def plan_kernel(function: Callable[..., None]) -> Kernel:
    """One that a plain forward pass never needs, and so never waits for."""
    return Kernel(function, "fused")


def gradient_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function, "gradient")
