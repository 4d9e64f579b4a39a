"""How Python describes work to a kernel."""

import struct
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from t7.runtime.kernels.compiling import Kernel, inlined
from t7.runtime.kernels.target import CACHE_LINE
from t7.runtime.kernels.thread_count import get_num_threads

INT = 8  # bytes
_TASK_WORK = 8192  # floats: less than this is not worth another thread's attention


class Address(int):
    """Where an array starts, or 0 for none. It keeps that array alive."""

    array: np.ndarray | None

    @classmethod
    def of(cls, array: np.ndarray | None) -> Self:
        address = cls(0 if array is None else array.ctypes.data)
        address.array = array
        return address


class Job(NamedTuple):
    """Calls `kernel(record's address, task, scratch)` for each task, on any thread."""

    kernel: Kernel
    record: Any  # a NamedTuple of the kernel's arguments
    tasks: int
    scratch: int = 0  # bytes that each thread needs for itself


@cache
def _format(annotation: Any) -> str:
    if not issubclass(annotation, tuple):
        return "d" if annotation is float else "q"
    return "".join(map(_format, annotation.__annotations__.values()))


def _flatten(record: tuple[Any, ...], numbers: list[Any]) -> list[Any]:
    for field in record:
        if isinstance(field, tuple):
            _flatten(field, numbers)
        else:
            numbers.append(field)
    return numbers


def encode(record: Any) -> bytes:
    """A record as `read_record` expects it."""
    return struct.pack(_format(record.__class__), *_flatten(record, []))


def addresses_in(record: Any) -> list[tuple[int, Address]]:
    """Each Address in a record, after its position among the encoded words."""
    return [item for item in enumerate(_flatten(record, [])) if isinstance(item[1], Address)]


class Scratch:
    """Lays out a thread's scratch memory. Each part starts on a cache line."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, size: int) -> int:
        start = self.size
        self.size += round_up(size, CACHE_LINE)
        return start


@inlined
def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def even_share(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest near-equal parts that hold about `most` or less."""
    return round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple)


def items_per_task(items: int, work_per_item: int) -> int:
    """Enough tasks to keep the threads level, each large enough to be worth claiming."""
    return max(ceil_div(items, 16 * get_num_threads()), ceil_div(_TASK_WORK, work_per_item))
