"""Aligned memory for the kernels. Large blocks are recycled, because fresh pages are slow."""

import math
import os
import threading
from collections import deque
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from t7.limits import limits, memory_releasers, require_memory
from t7.runtime import storage

ALIGNMENT = 64
FLOAT32 = np.dtype(np.float32)
_SMALLEST_RECYCLED = 1 << 16
_MOST_KEPT = 1 << 30  # bytes


def _aligned(size: int) -> np.ndarray:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -storage.address(raw) % ALIGNMENT
    return raw[start : start + size]


class _Recycler:
    def __init__(self) -> None:
        self.returned: deque[np.ndarray] = deque()  # needs no lock, so a finaliser may add to it
        self._idle: list[np.ndarray] = []
        self._lock = threading.Lock()

    def take(self, size: int) -> np.ndarray:
        with self._lock:
            while self.returned:
                self._idle.append(self.returned.popleft())
            for position in reversed(range(len(self._idle))):  # the latest is likeliest in cache
                if size <= self._idle[position].size <= size * 1.25:
                    return self._idle.pop(position)
            # Let go of as much as we are about to take, so that recycling never raises the peak.
            surplus = max(size, sum(block.size for block in self._idle) - _MOST_KEPT)
            while self._idle and surplus > 0:
                surplus -= self._idle.pop(0).size
        require_memory(size, "the kernels' work")
        return _aligned(size)

    def release(self) -> None:
        with self._lock:
            self.returned.clear()
            self._idle.clear()


_recycler = _Recycler()
release_idle = _recycler.release
memory_releasers.append(release_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recycler.__init__)  # type: ignore[misc]


class _Lease:
    """The base of an array and all its views. When they are gone, it returns their block."""

    def __init__(self, block: np.ndarray) -> None:
        self._block, self._returned = block, _recycler.returned
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        if self._block.size <= _MOST_KEPT:
            self._returned.append(self._block)


def block(size: int) -> np.ndarray:
    """So many uninitialised bytes, from the start of a cache line."""
    limits.check("tensor_bytes", size, "the working memory in bytes")
    is_small = size < _SMALLEST_RECYCLED
    return _aligned(size) if is_small else np.asarray(_Lease(_recycler.take(size)))


def empty(shape: Sequence[int], dtype: np.dtype = FLOAT32) -> np.ndarray:
    return np.ndarray(shape, dtype, block(math.prod(shape) * dtype.itemsize))


def zeros(length: int) -> np.ndarray:
    """A short vector for a kernel to read. It is made here so that tests can guard its ends."""
    return np.zeros(length, FLOAT32)


def filled(value: float, length: int) -> np.ndarray:
    """At least `length` copies of a value, shared and never written."""
    return _filled(float(value).hex(), max(length, 1024).bit_length())


@lru_cache(64)
def _filled(exact_value: str, bits: int) -> np.ndarray:
    return np.full(1 << bits, float.fromhex(exact_value), np.float32)
