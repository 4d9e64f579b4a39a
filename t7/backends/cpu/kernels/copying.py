"""Copies between arrays of any rank and strides, which is how a layout changes."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Job, size_of
from t7.backends.cpu.jit.intrinsics import (
    call_address,
    gather,
    load,
    read,
    read_record,
    splat,
    store,
    transpose_square,
    write,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, SQUARE
from t7.backends.cpu.kernels.walks import (
    Matrix,
    Walk,
    block_in,
    blocks_of,
    cursor_size,
    seek,
    walk_of,
    with_addresses,
)

_BLOCK = 2048  # floats


@kernel
def block_copier(
    source: int,
    source_row: int,
    source_column: int,
    target: int,
    target_row: int,
    target_column: int,
    rows: int,
    columns: int,
) -> None:
    """The last register of a row overlaps the one before, which is quicker than a mask."""
    if target_column == source_row == FLOAT:
        # A picture's few planes, to or from its pixels. A square overhangs into the next pixels.
        while 1 < columns < SQUARE <= rows // 2 and target_row == columns * FLOAT:
            transpose_square((source, source_column, columns), (target, target_row, SQUARE))
            source, target = source + SQUARE * FLOAT, target + SQUARE * target_row
            rows -= SQUARE
        while 1 < rows < SQUARE <= columns // 2 and source_column == rows * FLOAT:
            transpose_square((source, source_column, SQUARE), (target, target_row, rows))
            source, target = source + SQUARE * source_column, target + SQUARE * FLOAT
            columns -= SQUARE
    if (target_column != FLOAT or columns < SQUARE) and (target_row == FLOAT or rows > columns):
        source_row, source_column = source_column, source_row
        target_row, target_column = target_column, target_row
        rows, columns = columns, rows
    has_runs, last = target_column == FLOAT and columns >= LANES, columns - LANES
    if target_column == source_row == FLOAT != source_column and min(rows, columns) >= SQUARE:
        # The array whose lines lie further apart is followed along them, or they evict each other.
        goes_down = abs(source_column) > abs(target_row)
        for outer in range(0, columns if goes_down else rows, SQUARE):
            for inner in range(0, rows if goes_down else columns, SQUARE):
                y = min(inner if goes_down else outer, rows - SQUARE)
                x = min(outer if goes_down else inner, columns - SQUARE)
                origin = source + x * source_column + y * FLOAT, source_column, SQUARE
                transpose_square(origin, (target + y * target_row + x * FLOAT, target_row, SQUARE))
        return
    for _ in range(rows):
        if has_runs and source_column == FLOAT:
            for x in range(0, last, LANES):
                store(target, x, load(source, x))
            store(target, last, load(source, last))
        elif has_runs and source_column == 0:
            repeated = splat(read(source, 0))
            for x in range(0, last, LANES):
                store(target, x, repeated)
            store(target, last, repeated)
        elif has_runs:
            for x in range(0, columns, LANES):
                start = min(x, last)
                store(target, start, gather(source + start * source_column, source_column, LANES))
        else:
            for x in range(columns):
                write(target + x * target_column, 0, read(source + x * source_column, 0))
        source, target = source + source_row, target + target_row


@inlined
def copy_block(copier: int, source: Matrix, target: Matrix, rows: int, columns: int) -> None:
    """Through `block_copier`'s address, so that it is compiled only once."""
    origin, place = (source[0], source[1], source[2]), (target[0], target[1], target[2])
    call_address(copier, origin + place + (rows, columns))


class _Copying(NamedTuple):
    walk: Walk
    copier: int


_ADDRESSES = size_of(_Copying)


@kernel
def _copy(address: int, task: int, cursor: int) -> None:
    walk, copier = read_record(_Copying, address)
    for block in blocks_of(walk, task):
        rows, columns = seek(walk, address + _ADDRESSES, block, cursor)
        copy_block(copier, block_in(walk, cursor, 1), block_in(walk, cursor, 0), rows, columns)


def copying_job(x: np.ndarray, target: np.ndarray) -> Job:
    assert x.shape == target.shape and x.dtype == target.dtype == np.float32
    if not x.size:  # a transposed convolution may have phases without taps
        x = target = np.zeros(1, np.float32)
    walk = walk_of([target, x], _BLOCK)
    record = with_addresses(_Copying(walk, block_copier.address), [target, x])
    return Job(_copy, record, walk.tasks, cursor_size(walk))
