"""Jobs that are made once, on arrays without memory, and then run on any arrays of that layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from t7.backends.cpu.executor.buffers import FLOAT32
from t7.backends.cpu.executor.jobs import Address, Job
from t7.backends.cpu.executor.pool import Program
from t7.runtime import storage

ARENA = 0  # the region of new placeholders
_ANCHOR = np.zeros(8, np.uint8)  # where every buffer seems to start


@dataclass(eq=False)
class Buffer:
    """A stretch of one of the regions of memory that a run is given."""

    size: int
    region: int = ARENA
    offset: int = 0
    may_replace: "Buffer | None" = None  # one that is read only where this is then first written


class Placeholder(np.ndarray):
    """The type, shape and strides of an array in a Buffer. It has no values, so never read it."""

    buffer: Buffer

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, Placeholder):
            self.buffer = parent.buffer

    def __repr__(self) -> str:
        return f"Placeholder(shape={self.shape}, strides={self.strides})"

    __str__ = __repr__

    @cached_property
    def _start(self) -> int:
        return self.ctypes.data - _ANCHOR.ctypes.data

    def within(self, regions: Sequence[np.ndarray]) -> np.ndarray:
        """The real array."""
        region, start = regions[self.buffer.region], self.buffer.offset + self._start
        if not region.flags.forc:  # numpy lends only dense memory, and this can only be the input
            return as_strided(region, self.shape, self.strides)
        return np.ndarray(self.shape, self.dtype, region, start, self.strides)


def strided_placeholder(
    shape: Sequence[int], strides: Sequence[int], dtype: np.dtype, region: int = ARENA
) -> Any:
    array: Any = as_strided(_ANCHOR.view(dtype), shape, strides).view(Placeholder)
    array.buffer = Buffer(array.nbytes, region)
    return array


def placeholder(shape: Sequence[Any], dtype: np.dtype = FLOAT32, region: int = ARENA) -> Any:
    """An array in C order, in a new buffer."""
    return strided_placeholder([math.prod(shape)], [dtype.itemsize], dtype, region).reshape(shape)


def channels_last(shape: Sequence[Any], dtype: np.dtype = FLOAT32) -> Any:
    """Like `placeholder`, for a (batch, channels, ...) array whose channels lie side by side."""
    if len(shape) < 3:
        return placeholder(shape, dtype)
    return np.moveaxis(placeholder((shape[0], *shape[2:], shape[1]), dtype), -1, 1)


def placeholder_like(array: np.ndarray, shape: Sequence[Any]) -> Any:
    """Like `placeholder`, with its axes in the order that they have in an array's memory.

    An axis along which the array has one value stays where channels-last would put it.
    """
    order = [*range(len(shape))]
    order = [0, *order[2:], 1] if len(shape) > 3 else order
    known = [axis for axis in order if array.shape[axis] > 1 and array.strides[axis]]
    by_stride = iter(sorted(known, key=lambda axis: -abs(array.strides[axis])))
    order = [next(by_stride) if axis in known else axis for axis in order]
    return placeholder([shape[axis] for axis in order]).transpose(np.argsort(order))


class MovableProgram(Program):
    """Jobs on placeholders, whose buffers have their regions and offsets."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(jobs)
        moves = [
            (position, array.buffer.region, array.buffer.offset + array._start)
            for position, address in self.addresses()
            if isinstance(array := address.array, Placeholder)
        ]
        self._positions, self._regions, self._starts = np.array(moves, np.int64).T.copy()

    def moved(self, regions: Sequence[np.ndarray]) -> Address:
        """What to call this program with, so that it works on these arrays."""
        words, bases = self.words.copy(), np.array(list(map(storage.address, regions)))
        words[self._positions] = bases[self._regions] + self._starts
        return Address.of(words)

    def run_along(self, regions: Sequence[np.ndarray]) -> None:
        """Once for each position along the regions' first axis."""
        words, strides = self.moved(regions), np.array([region.strides[0] for region in regions])
        advance = np.zeros_like(self.words)
        advance[self._positions] = strides[self._regions]
        for _ in range(len(regions[0])):
            self(words)
            words.array += advance  # type: ignore[operator]
