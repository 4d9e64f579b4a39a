"""How much a file may ask for. Raise a setting to open a larger file that you trust."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from t7.errors import LimitError
from t7.machine import available_memory

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")


@dataclass(slots=True)
class Limits:
    """The settings behind `t7.limits`, each set well above what real models need."""

    nesting: int = 100_000
    """How deep tables and objects may nest. An nngraph takes a few levels for each node."""

    objects: int = 10_000_000
    """How many tables, objects, tensors and storages a file may hold."""

    unpacked_bytes: int = 4 * 2**30
    """How large a compressed file may be once it is unpacked."""

    packing_ratio: int = 200
    """How many times its own size a compressed file may unpack to, past its first 128 MiB."""

    tensor_bytes: int = 16 * 2**30
    """How many bytes one tensor, zero-stride view or layer result may span."""

    expanded_bytes: int = 2**30
    """How many bytes zero-stride and overlapping weights may add, in all, to those stored."""

    modules: int = 200_000
    """How many modules a file's networks may have, counting a shared one at each use."""

    module_depth: int = 100
    """How deep modules may nest, and the tables that they pass. An nngraph is one level."""

    table_entries: int = 200_000
    """How many entries a layer's input or output table may have, or shared tables may repeat."""

    lua_seconds: float = 30
    """How long one call into a class's Lua source may take, not counting t7's own layers."""

    lua_bytes: int = 2**29
    """How much memory Lua's own strings and tables may take. Its tensors are counted apart."""

    def check(self, setting: str, amount: int, what: str) -> None:
        """Raise LimitError if `amount` is over the setting; `what` names the thing measured."""
        allowed = getattr(self, setting)
        if amount > allowed:
            raise LimitError(
                f"{what} is {amount:,}, over the limit of {allowed:,}; "
                f"raise t7.limits.{setting} if you trust the file"
            )


limits = Limits()

memory_releasers: list[Callable[[], object]] = [gc.collect]
"""Each lets go of memory that nothing uses. They are called before a request is refused."""

_RESERVE = 32 * 2**20  # for all that is too small to be counted
_unmeasured_room = 64 * 2**20


def require_memory(size: int, what: str) -> None:
    """Raise LimitError unless `size` more bytes fit, beside all that is already in memory.

    Linux grants more than it has, and kills the process once that is filled. Asking what is left
    is slow, so requests are summed, and it is asked again once they come to a part of the answer.
    """
    global _unmeasured_room
    _unmeasured_room -= size
    if _unmeasured_room >= 0:
        return
    room = available_memory() - _RESERVE
    if size > room:
        for release in memory_releasers:
            release()
        room = available_memory() - _RESERVE
    _unmeasured_room = max(room - size, 0) // 4
    if size > room:
        raise LimitError(
            f"not enough memory: {what} needs {-(-size // 10**6):,} MB, "
            f"and {max(room, 0) // 10**6:,} MB are available"
        )


def reporting_memory_errors(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Memory that the system refuses, as it does under `ulimit -v`, becomes a LimitError too."""

    @wraps(function)
    def reporting(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        try:
            return function(*arguments, **options)
        except MemoryError as error:
            raise LimitError(f"not enough memory: {error}".removesuffix(": ")) from error

    return reporting
