"""Compiling kernels when they are first needed, and keeping them in numba's cache."""

import ctypes
import hashlib
import inspect
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from t7.runtime.kernels.target import FORM

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_log = logging.getLogger("t7")
_lock = threading.RLock()
_families: dict[str, list["Kernel"]] = defaultdict(list)

if hasattr(os, "register_at_fork"):  # a child must not inherit a half-compiled kernel
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def inlined(function: Function) -> Function:
    """A function for kernels to use. It is compiled into each of them."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


@cache
def _fingerprint() -> str:
    """numba checks only a kernel's own file, and would run stale code after any other changed."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{FORM}_{hashlib.sha256(sources).hexdigest()[:12]}"


class _Announcer(event.Listener):
    """Hears numba start work, which it does only for a kernel that is not in the cache."""

    def __init__(self, family: str) -> None:
        self.family, self.heard = family, False

    def on_start(self, event: Any) -> None:
        if not self.heard:
            _log.warning(
                "t7: compiling the %s kernels for this CPU; this happens once", self.family
            )
        self.heard = True

    def on_end(self, event: Any) -> None:
        pass


class Kernel:
    """A C function of 64-bit integers, which runs without the GIL."""

    def __init__(self, function: Callable[..., None], family: str) -> None:
        self.function, self.family = function, family
        self._compiled: Any = None
        function.__qualname__ += f"_{_fingerprint()}"  # numba names its cache files after this
        _families[family].append(self)

    @property
    def compiled(self) -> Any:
        if self._compiled is None:
            announcer = _Announcer(self.family)
            with _lock, event.install_listener("numba:run_pass", announcer):
                self._load()
                if announcer.heard:  # one wait now, and none when another layer comes along
                    for sibling in _families[self.family]:
                        sibling._load()
        return self._compiled

    @property
    def address(self) -> int:
        return self.compiled.address

    def callable(self) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * self._arity)(self.address)

    @property
    def _arity(self) -> int:
        return len(inspect.signature(self.function).parameters)

    def _load(self) -> None:
        if self._compiled is not None:
            return
        signature = numba.void(*[numba.int64] * self._arity)
        try:
            self._compiled = numba.cfunc(signature, cache=True, **_OPTIONS)(self.function)
        except (RuntimeError, OSError):  # numba found no folder that it can write to
            _warn_of_no_cache()
            self._compiled = numba.cfunc(signature, **_OPTIONS)(self.function)


@cache
def _warn_of_no_cache() -> None:
    _log.warning("t7: cannot keep the compiled kernels; set NUMBA_CACHE_DIR to a writable folder")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function, "forward")


def plan_kernel(function: Callable[..., None]) -> Kernel:
    """One that a plain forward pass never needs, and so never waits for."""
    return Kernel(function, "fused")


def gradient_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function, "gradient")
