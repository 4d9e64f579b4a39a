"""The one Lua state: sandboxed, under limits on time and memory, and with errors that say where."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any

from lupa import lua51

from t7.errors import LimitError, T7Error
from t7.limits import limits
from t7.runtime.tensor import NotTraceable


def lua_text(text: str) -> str:
    """Lua's strings are bytes, which lupa is told to pass as one character each."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("latin-1")


def python_text(text: str) -> str:
    return text if text.isascii() else text.encode("latin-1").decode("utf-8", "surrogateescape")


def is_table(value: Any) -> bool:
    return lua51.lua_type(value) == "table"


def is_lua_object(value: Any) -> bool:
    return lua51.lua_type(value) is not None


class Function:
    """A Python function for Lua to call."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        interpreter().check_time()
        return self._function(*arguments)


class Interpreter:
    def __init__(self) -> None:
        self._state = lua51.LuaRuntime(
            encoding="latin-1",
            register_eval=False,
            register_builtins=False,
            unpack_returned_tuples=True,
            attribute_filter=_no_attribute,
            max_memory=0,
        )
        self._deadline: float | None = None
        self.table: Callable[..., Any] = self._state.table_from
        hooks = self.table({"tick": self.check_time, "is_fatal": _is_fatal})
        self._compile = self._state.globals().loadstring
        self.inside = self.prelude("sandbox.lua")(hooks)

    def prelude(self, name: str) -> Any:
        """One of t7's own Lua files, as a function."""
        return self._compile(resources.files("t7.lua").joinpath(name).read_text("ascii"), "=t7")

    def compile(self, source: str, path: str) -> Any:
        compiled = self.call(self.inside.compile, source, f"@{lua_text(path)}")
        if len(compiled) > 1:
            message = python_text(compiled[1])
            raise T7Error(message if ".lua:" in message else f"{path}: {message}")
        return compiled[0]

    def call(self, function: Any, *arguments: Any) -> tuple[Any, ...]:
        """A Lua function's results. It is the only way that the user's code is run."""
        is_outermost = self._deadline is None
        if is_outermost:
            self._deadline = time.monotonic() + limits.lua_seconds
            self._state.set_max_memory(limits.lua_bytes)
        try:
            outcome = self.inside.call(function, *arguments)
        except MemoryError:
            outcome = False, _NO_MEMORY
        finally:
            if is_outermost:
                self._deadline = None
                self._state.set_max_memory(0)
        is_done, *results = outcome if isinstance(outcome, tuple) else [outcome]
        if not is_done:
            raise self._error(results[0], function)
        return tuple(results)

    def _error(self, report: Any, function: Any) -> BaseException:
        failure, file, line = (
            (report[1], report[2], report[3]) if is_table(report) else (report, None, None)
        )
        if isinstance(failure, BaseException) and not isinstance(failure, Exception):
            return failure  # Ctrl-C
        if failure == _NO_MEMORY or isinstance(failure, lua51.LuaMemoryError):
            self.inside.collect_garbage()
            failure = LimitError(
                f"its Lua code needs more than {limits.lua_bytes:,} bytes; "
                "raise t7.limits.lua_bytes if you trust it"
            )
        if file is None and not (isinstance(failure, str) and ".lua:" in failure):
            file, line = self.inside.origin(function) or (None, None)  # a tail call left no trace
        place = f"{python_text(file)}:{line}: " if file else ""
        if not isinstance(failure, Exception):
            said = isinstance(failure, str | int | float)
            return T7Error(place + (python_text(str(failure)) if said else "Lua raised an error"))
        kind = _fatal_kind(failure) or T7Error
        first, *rest = str(failure).split("\n")
        error = kind(place + (first or type(failure).__name__), *rest)
        error.__cause__ = None if isinstance(failure, T7Error) else failure
        return error

    def check_time(self) -> None:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise LimitError(
                f"its Lua code has run for more than {limits.lua_seconds:g} seconds; "
                "raise t7.limits.lua_seconds if you trust it"
            )

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """The time that t7's own layers take is not Lua's."""
        deadline, start = self._deadline, time.monotonic()
        try:
            self._deadline = None
            yield
        finally:
            self._deadline = deadline and deadline + time.monotonic() - start
            self._state.set_max_memory(limits.lua_bytes)


_NO_MEMORY = "not enough memory"


def _no_attribute(*_: Any) -> None:
    raise AttributeError("Lua cannot reach into Python")


def _fatal_kind(failure: BaseException) -> type[T7Error] | None:
    causes = failure, failure.__cause__
    kinds = (k for k in (NotTraceable, LimitError) if any(isinstance(c, k) for c in causes))
    return LimitError if isinstance(failure, MemoryError) else next(kinds, None)


def _is_fatal(failure: Any) -> bool:
    """Whether `pcall` must pass an error on, since it is not the Lua code's to handle."""
    if not isinstance(failure, BaseException):
        return failure == _NO_MEMORY
    return not isinstance(failure, Exception) or _fatal_kind(failure) is not None


interpreter = functools.cache(Interpreter)
