"""Visiting arrays of one shape and any strides together, a small block of rows at a time."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, ceil_div, even_share, items_per_task
from t7.backends.cpu.jit.intrinsics import read_int, write_int
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import FLOAT, LANES

_WORTH_A_BLOCK = 128  # floats
_MULTIPLE = 2 * LANES  # whole pairs of registers then fill most blocks
_TRANSPOSED_RUN = 16  # floats: a cache line


class Walk(NamedTuple):
    arrays: int
    loops: int
    table: Address  # for each loop: its steps in rows, in columns and in each array, then its count
    strides: Address  # for each array: between rows, and between columns
    rows: int
    columns: int
    block_rows: int
    block_columns: int
    blocks: int
    per_task: int

    @property
    def tasks(self) -> int:
        return ceil_div(self.blocks, self.per_task)


class Matrix(NamedTuple):
    """One array's part of a block. The strides count bytes."""

    address: int
    row_stride: int
    column_stride: int


def cursor_size(walk: Walk) -> int:
    """The bytes of scratch memory in which `seek` notes where a block starts."""
    return (walk.arrays + 2) * INT


@inlined
def blocks_of(walk: Walk, task: int) -> range:
    return range(task * walk.per_task, min((task + 1) * walk.per_task, walk.blocks))


@inlined
def seek(walk: Walk, addresses: int, block: int, cursor: int) -> tuple[int, int]:
    """Move the cursor to a block, and give its rows and columns."""
    entries = walk.arrays + 2
    for entry in range(entries):
        write_int(cursor, entry, read_int(addresses, entry - 2) if entry >= 2 else 0)
    for loop in range(walk.loops):
        steps = walk.table + loop * (entries + 1) * INT
        count = read_int(steps, entries)
        block, position = block // count, block % count
        for entry in range(entries):
            write_int(cursor, entry, read_int(cursor, entry) + position * read_int(steps, entry))
    rows, columns = walk.rows - read_int(cursor, 0), walk.columns - read_int(cursor, 1)
    return min(rows, walk.block_rows), min(columns, walk.block_columns)


@inlined
def block_in(walk: Walk, cursor: int, array: int) -> Matrix:
    strides = walk.strides + 2 * array * INT
    return Matrix(read_int(cursor, array + 2), read_int(strides, 0), read_int(strides, 1))


@cache
def _record_class(count: int, fixed: type) -> Any:
    addresses = [(f"array_{index}", Address) for index in range(count)]
    return NamedTuple("Walking", [("fixed", fixed), *addresses])


def with_addresses(record: Any, arrays: Sequence[np.ndarray]) -> Any:
    """A record that is followed by any number of addresses, from its `size_of` on."""
    return _record_class(len(arrays), record.__class__)(record, *map(Address.of, arrays))


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in each array


def _axes(arrays: Sequence[np.ndarray], without: int | None = None) -> list[_Axis]:
    """From the first array's fastest to its slowest, and merged wherever all arrays allow it."""
    given = map(_Axis, arrays[0].shape, zip(*(array.strides for array in arrays), strict=True))
    kept = [axis for index, axis in enumerate(given) if axis.size > 1 and index != without]
    axes: list[_Axis] = []
    for axis in sorted(kept, key=lambda axis: abs(axis.strides[0])):
        if axes and axis.strides == tuple(axes[-1].size * step for step in axes[-1].strides):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * axis.size)
        else:
            axes.append(axis)
    return axes + [_Axis(1, (FLOAT,) * len(arrays)) for _ in range(2 - len(axes))]


def _first_of(axes: Sequence[_Axis], least: float) -> _Axis:
    """The first that is so long, or else the longest."""
    return max(axes, key=lambda axis: min(axis.size, least))


def _walk(
    axes: list[_Axis], rows: _Axis, columns: _Axis, block: Sequence[int], effort: int
) -> Walk:
    loops = []
    for axis in axes:
        moves = block[0] * (axis is rows), block[1] * (axis is columns)
        step = max(*moves, 1)
        if step < axis.size:
            loops.append([*moves, *(step * s for s in axis.strides), ceil_div(axis.size, step)])
    blocks = math.prod(loop[-1] for loop in loops)
    strides = list(zip(rows.strides, columns.strides, strict=True))
    tables = Address.of(np.array(loops, np.int64)), Address.of(np.array(strides, np.int64))
    sizes = rows.size, columns.size, block[0], block[1]
    per_task = items_per_task(blocks, math.prod(block) * effort)
    return Walk(len(strides), len(loops), *tables, *sizes, blocks, per_task)


def walk_of(arrays: Sequence[np.ndarray], floats: int, effort: int = 1) -> Walk:
    """In blocks of about so many floats, whose columns follow the first array's memory."""
    columns, *others = axes = _axes(arrays)
    strided = [index for index, step in enumerate(columns.strides) if step not in (0, FLOAT)]
    crossing = [axis for axis in others if any(axis.strides[index] == FLOAT for index in strided)]
    rows = _first_of(crossing + others, _WORTH_A_BLOCK / columns.size)
    least_rows = min(rows.size, _TRANSPOSED_RUN) if rows in crossing else 1
    width = min(columns.size, even_share(columns.size, floats // least_rows, _MULTIPLE))
    height = floats // width
    if height >= _MULTIPLE:
        height -= height % _MULTIPLE
    if rows in crossing and rows.size < columns.size:
        axes.sort(key=lambda axis: axis is not rows)
    return _walk(axes, rows, columns, (min(rows.size, max(height, least_rows)), width), effort)


def walk_along(
    arrays: Sequence[np.ndarray], axis: int, floats: int, multiple: int, effort: int
) -> Walk:
    """Like `walk_of`, but a block's rows are the whole of one axis, and its columns a multiple."""
    rows = _Axis(arrays[0].shape[axis], tuple(array.strides[axis] for array in arrays))
    axes = _axes(arrays, without=axis)
    columns = _first_of(axes, LANES)
    width = min(columns.size, even_share(columns.size, floats // rows.size, multiple))
    return _walk(axes, rows, columns, (rows.size, width), effort)
