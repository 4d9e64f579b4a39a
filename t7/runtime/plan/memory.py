"""A plan's arrays: laid out once, and given real memory only for the length of a call."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from t7.errors import LimitError
from t7.limits import limits
from t7.runtime.kernels.buffers import ALIGNMENT
from t7.runtime.kernels.jobs import round_up

ARENA = 0  # the region of intermediate results. Each input and output is a region of its own.
_ANCHOR = np.zeros(1, np.float32)
ORIGIN = _ANCHOR.ctypes.data  # where every buffer seems to start


@dataclass(eq=False)
class Buffer:
    size: int
    region: int = ARENA
    offset: int = 0
    first_step: int = -1
    last_step: int = -1
    may_replace: "Buffer | None" = None  # one that its first step reads only where it writes

    def use(self, step: int) -> None:
        self.first_step = step if self.first_step < 0 else self.first_step
        self.last_step = step


class Placeholder(np.ndarray):
    """The shape and strides of an array in a Buffer. It has no values, so never read it."""

    buffer: Buffer

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, Placeholder):
            self.buffer = parent.buffer

    def __repr__(self) -> str:
        return f"Placeholder(shape={self.shape}, strides={self.strides})"

    __str__ = __repr__

    def within(self, regions: Sequence[np.ndarray]) -> np.ndarray:
        """The real array, during a call."""
        start = self.buffer.offset + self.ctypes.data - ORIGIN
        return np.ndarray(self.shape, self.dtype, regions[self.buffer.region], start, self.strides)


def placeholder(shape: Sequence[Any], region: int = ARENA) -> Placeholder:
    """A float32 array in C order, in a new buffer."""
    flat: Any = as_strided(_ANCHOR, (math.prod(shape),), _ANCHOR.strides).view(Placeholder)
    flat.buffer = Buffer(flat.nbytes, region)
    return flat.reshape(shape)


def lay_out(buffers: Sequence[Buffer]) -> int:
    """Give each buffer the lowest place in the arena that is free while it lives. Gives its size.

    The buffers come in the order of their first use.
    """
    live: list[Buffer] = []
    total = 0
    for buffer in buffers:
        live = sorted((b for b in live if b.last_step >= buffer.first_step), key=lambda b: b.offset)
        old = buffer.may_replace
        if old in live and old.last_step == buffer.first_step and old.size == buffer.size:
            buffer.offset = old.offset
        else:
            for other in live:
                if buffer.offset + buffer.size <= other.offset:
                    break
                buffer.offset = max(buffer.offset, round_up(other.offset + other.size, ALIGNMENT))
        live.append(buffer)
        total = max(total, round_up(buffer.offset + buffer.size, ALIGNMENT))
    return total


def check_memory(size: int) -> None:
    room = limits.tensor_bytes
    if hasattr(os, "sysconf"):
        room = min(room, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if size > room:
        raise out_of_memory(size)


def out_of_memory(size: int) -> LimitError:
    return LimitError(
        f"this input needs {size / 2**30:.3g} GiB or more of working memory, which the machine or "
        "t7.limits.tensor_bytes does not allow, and the model cannot be run in tiles without "
        "changing its result: use a smaller picture or batch"
    )
