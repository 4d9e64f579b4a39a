"""left.T @ right for tall matrices: the gradient of a weight, summed over all steps and samples.

Both are copied into panels, a few rows at a time. The left one's columns are the tile's rows.
"""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.jit.intrinsics import (
    load,
    load_before,
    read_record,
    store,
    store_before,
    write_int,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    ROWS,
    SURPLUS,
    Product,
    microkernel,
    multiply,
)
from t7.backends.cpu.kernels.images import has_adjacent_channels
from t7.thread_count import get_num_threads

_LINE = WIDE * FLOAT
_MOST_ROWS = min(16384 // _LINE, 128)  # in a pass, so that a panel of each matrix stays in L1
_MOST_LEFT, _MOST_RIGHT = 264, 256  # columns in a task, whose sums stay in L2
_PANEL = (_MOST_ROWS + 1) * _LINE


class _Matrix(NamedTuple):
    address: Address
    stride: int
    columns: int
    columns_per_task: int
    panels: int  # offset in scratch, which starts with the table of the left one's columns


class _OuterProducts(NamedTuple):
    microkernel: int
    left: _Matrix
    right: _Matrix
    target: Address
    rows: int
    rows_per_pass: int
    sums: int  # offset in scratch


@inlined
def _copy_panels(
    matrix: _Matrix, scratch: int, row: int, rows: int, first: int, count: int
) -> None:
    for index in range(rows):
        origin = matrix.address + (row + index) * matrix.stride + first * FLOAT
        place = scratch + matrix.panels + index * _LINE
        for column in range(0, count, WIDE):
            for lane in range(0, WIDE, LANES):
                store(place, lane, load_before(origin, column + lane, count))
            place += _PANEL


@kernel_in("recurrent gradient")
def _sum_outer_products(address: int, task: int, scratch: int) -> None:
    job = read_record(_OuterProducts, address)
    left, right = job.left, job.right
    across, down = divmod(task, ceil_div(left.columns, left.columns_per_task))
    top, start = down * left.columns_per_task, across * right.columns_per_task
    height = min(left.columns_per_task, left.columns - top)
    width = min(right.columns_per_task, right.columns - start)
    for index in range(height + SURPLUS):
        panel, lane = divmod(min(index, height - 1), WIDE)
        write_int(scratch, index, panel * _PANEL + lane * FLOAT)
    for row in range(0, job.rows, job.rows_per_pass):
        rows = min(job.rows_per_pass, job.rows - row)
        _copy_panels(left, scratch, row, rows, top, height)
        _copy_panels(right, scratch, row, rows, start, width)
        for column in range(0, width, WIDE):
            panel = scratch + right.panels + column // WIDE * _PANEL
            product = Product(panel, WIDE, 1, rows, 0, _LINE, scratch + left.panels, _LINE, row, 0)
            sums = scratch + job.sums + column * (height + ROWS) * FLOAT
            multiply(job.microkernel, product, height, scratch, sums, panel)
    for index in range(height):
        place = job.target + ((top + index) * right.columns + start) * FLOAT
        for column in range(0, width, LANES):
            panel, lane = divmod(column, WIDE)
            total = load(scratch + job.sums, (panel * (height + ROWS) + index) * WIDE + lane)
            store_before(place, column, width, total)


def outer_products_job(left: np.ndarray, right: np.ndarray, target: np.ndarray) -> Job:
    assert has_adjacent_channels(left) and has_adjacent_channels(right)
    assert target.flags.c_contiguous
    height = even_share(len(target), _MOST_LEFT, ROWS)
    down, threads = ceil_div(len(target), height), get_num_threads()
    tasks = round_up(down * ceil_div(target.shape[1], _MOST_RIGHT), threads)
    width = round_up(ceil_div(target.shape[1], ceil_div(tasks, down)), WIDE)
    scratch = Scratch()
    scratch.reserve((height + SURPLUS) * INT)

    def matrix(array: np.ndarray, per_task: int) -> _Matrix:
        panels = scratch.reserve(ceil_div(per_task, WIDE) * _PANEL)
        return _Matrix(Address.of(array), array.strides[0], array.shape[1], per_task, panels)

    record = _OuterProducts(
        microkernel.address,
        matrix(left, height),
        matrix(right, width),
        Address.of(target),
        len(left),
        even_share(len(left), _MOST_ROWS),
        sums=scratch.reserve((height + ROWS) * width * FLOAT),
    )
    tasks = down * ceil_div(target.shape[1], width)
    return Job(_sum_outer_products, record, tasks, scratch.size)
