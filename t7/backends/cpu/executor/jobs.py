"""How Python describes work to a kernel."""

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from t7.backends.cpu.jit.object_cache import Kernel, inlined
from t7.backends.cpu.jit.target import CACHE_LINE
from t7.runtime import storage
from t7.thread_count import get_num_threads

INT = 8  # bytes
Allocator = Callable[[Sequence[int]], np.ndarray]
_TASK_WORK = 8192  # floats: less than this is not worth another thread's attention


class Address(int):
    """Where an array starts, or 0 for none. It keeps that array alive."""

    array: np.ndarray | None

    @classmethod
    def of(cls, array: np.ndarray | None) -> Self:
        address = cls(0 if array is None else storage.address(array))
        address.array = array
        return address


class Job(NamedTuple):
    """Calls `kernel(record's address, task, scratch)` for each task, on any thread."""

    kernel: Kernel
    record: Any  # a NamedTuple of the kernel's arguments
    tasks: int
    scratch: int = 0  # bytes that each thread needs for itself
    rounds: int = 1  # of so many tasks, numbered on. Each ends before the next begins.


def _fields(annotation: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not issubclass(annotation, tuple):
        yield path.lstrip("."), annotation
        return
    for name, kind in annotation.__annotations__.items():
        yield from _fields(kind, f"{path}.{name}")


@cache
def _layout(record_class: type) -> tuple[struct.Struct, Callable[[Any], tuple[Any, ...]]]:
    """How a record's numbers are stored, and the function that lists them, nested ones too."""
    paths, kinds = zip(*_fields(record_class, ""), strict=True)
    form = "".join("d" if kind is float else "q" for kind in kinds)
    return struct.Struct(form), operator.attrgetter(*paths)


def encode(record: Any) -> bytes:
    """A record as `read_record` expects it."""
    form, numbers_of = _layout(record.__class__)
    return form.pack(*numbers_of(record))


def size_of(record_class: type) -> int:
    return _layout(record_class)[0].size


def addresses_in(record: Any) -> list[tuple[int, Address]]:
    """Each Address in a record, after its position among the encoded words."""
    numbers = _layout(record.__class__)[1](record)
    return [item for item in enumerate(numbers) if isinstance(item[1], Address)]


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


def odd_lines(size: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def even_share(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest near-equal parts that hold about `most` or less."""
    return round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple)


def items_per_task(items: int, work_per_item: int) -> int:
    """Enough tasks to keep the threads level, each large enough to be worth claiming."""
    return max(ceil_div(items, 16 * get_num_threads()), ceil_div(_TASK_WORK, work_per_item))
