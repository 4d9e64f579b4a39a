"""A cheap check, before each run of a plan, that no weights were changed in place."""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from t7.backends.cpu.executor.jobs import INT, encode
from t7.backends.cpu.jit.intrinsics import read_bits, read_record, write_int
from t7.backends.cpu.jit.object_cache import plan_kernel
from t7.backends.cpu.jit.target import FLOAT

_MOST_READ_WHOLE = 1 << 15  # floats; of a larger array, one value from each filter or row


class _Block(NamedTuple):
    address: int
    rows: int
    row_length: int
    read_per_row: int


_BLOCK_SIZE = INT * len(_Block._fields)


@plan_kernel
def _sum_blocks(blocks: int, count: int, result: int) -> None:
    total = 0
    for position in range(count):
        block = read_record(_Block, blocks + position * _BLOCK_SIZE)
        column, part = 0, 0
        if block.read_per_row == 1:
            for row in range(block.rows):  # along a diagonal, as one column may never be trained
                part += read_bits(block.address, row * block.row_length + column) * (2 * row + 1)
                column = column + 1 if column + 1 < block.row_length else 0
        else:
            for index in range(block.read_per_row):
                part += read_bits(block.address, index) * (2 * index + 1)
        total = total * 1_000_003 + part
    write_int(result, 0, total)


def _block(array: np.ndarray) -> _Block:
    start, end = byte_bounds(array)
    words = (end - start) // FLOAT
    if words <= _MOST_READ_WHOLE or array.ndim < 2:
        return _Block(start, 1, words, words)
    rows = min(len(array), words)
    return _Block(start, rows, words // rows, 1)


class Checksums:
    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = [array for array in arrays if array.size]  # held, so their memory stays
        self._blocks = np.frombuffer(b"".join(map(encode, map(_block, self._arrays))), np.int64)
        self._latest = ctypes.c_int64()
        arguments = self._blocks.ctypes.data, len(self._arrays), ctypes.addressof(self._latest)
        self._measure = partial(_sum_blocks.callable(), *map(ctypes.c_int64, arguments))
        self._measure()
        self._expected = self._latest.value

    def differ(self) -> bool:
        self._measure()
        return self._latest.value != self._expected
