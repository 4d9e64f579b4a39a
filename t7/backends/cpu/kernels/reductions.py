"""Sums, maxima and softmax along any axis.

A block is copied into scratch memory so that each lane has a line of its own, however few the
channels are. Long lines that lie side by side in memory are instead spread over the lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Job, Scratch, ceil_div, round_up, size_of
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    lane_sum,
    load,
    read,
    read_record,
    splat,
    store,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.copying import block_copier, copy_block
from t7.backends.cpu.kernels.elementary import decay, larger, log
from t7.backends.cpu.kernels.walks import (
    Matrix,
    Walk,
    block_in,
    blocks_of,
    cursor_size,
    seek,
    walk_along,
    with_addresses,
)

SUM, MEAN, MAXIMUM, SOFTMAX, LOG_SOFTMAX = range(5)
LONGEST_SUM = 1 << 16  # terms; more would lose digits in float32
_RUN = 32  # terms that are summed before they join the total
_BLOCK = 2048  # floats


class _Reducing(NamedTuple):
    walk: Walk
    copier: int
    kind: int
    is_spread: int
    values: int  # offsets in the scratch memory
    lanes: int


_ADDRESSES = size_of(_Reducing)


class _Lines(NamedTuple):
    """The registers at range(0, end, step) hold a line in each lane, or one line that is spread."""

    address: int
    end: int
    step: int


@inlined
def _maximum(job: _Reducing, lines: _Lines, lanes: int) -> Vector:
    top = load(lines.address, 0)
    for i in range(lines.step, lines.end, lines.step):
        top = larger(top, load(lines.address, i))
    if job.is_spread:
        store(lanes, 0, top)
        for lane in range(LANES):
            top = larger(top, splat(read(lanes, lane)))
    return top


@inlined
def _total(job: _Reducing, lines: _Lines, top: Vector) -> Vector:
    """For a softmax it sums the exponentials, and leaves what is still to be normalised."""
    total = zeros(LANES)
    for start in range(0, lines.end, _RUN * lines.step):
        run = zeros(LANES)
        for i in range(start, min(start + _RUN * lines.step, lines.end), lines.step):
            term = load(lines.address, i)
            if job.kind >= SOFTMAX:
                shifted = term - top
                term = decay(shifted)
                store(lines.address, i, term if job.kind == SOFTMAX else shifted)
            run = run + term
        total = total + run
    return splat(lane_sum(total)) if job.is_spread else total


@inlined
def _reduce_lines(job: _Reducing, lines: _Lines, lanes: int) -> None:
    top = _maximum(job, lines, lanes) if job.kind >= MAXIMUM else zeros(LANES)
    total = top if job.kind == MAXIMUM else _total(job, lines, top)
    if job.kind < SOFTMAX:
        store(lines.address, 0, total / (job.walk.rows if job.kind == MEAN else 1))
        return
    share, logarithm = 1.0 / total, log(total)
    for i in range(0, lines.end, lines.step):
        value = load(lines.address, i)
        store(lines.address, i, value * share if job.kind == SOFTMAX else value - logarithm)


@kernel_in("reduction")
def _reduce(address: int, task: int, scratch: int) -> None:
    job = read_record(_Reducing, address)
    values, length = scratch + job.values, job.walk.rows
    for block in blocks_of(job.walk, task):
        _, columns = seek(job.walk, address + _ADDRESSES, block, scratch)
        if job.is_spread:
            end, step, parts = ceil_div(length, LANES) * LANES, LANES, columns
            held, between = Matrix(values, FLOAT, end * FLOAT), end
            for part in range(1, parts + 1):
                store(values, part * end - LANES, splat(0.0 if job.kind < MAXIMUM else -math.inf))
        else:
            parts = ceil_div(columns, LANES)
            end, step = length * parts * LANES, parts * LANES
            held, between = Matrix(values, step * FLOAT, FLOAT), LANES
        copy_block(job.copier, block_in(job.walk, scratch, 0), held, length, columns)
        for part in range(parts):
            lines = _Lines(values + part * between * FLOAT, end, step)
            _reduce_lines(job, lines, scratch + job.lanes)
        rows = length if job.kind >= SOFTMAX else 1
        copy_block(job.copier, held, block_in(job.walk, scratch, 1), rows, columns)


def reducing_job(x: np.ndarray, target: np.ndarray, axis: int, kind: int) -> Job:
    """Unless it takes a softmax, the target has size 1 along the axis."""
    arrays, length = [x, np.broadcast_to(target, x.shape, subok=True)], x.shape[axis]
    are_runs = length >= 4 * LANES and all(a.strides[axis] in (0, FLOAT) for a in arrays)
    is_spread = are_runs or x.size < length * LANES // 2
    effort = 4 if kind >= SOFTMAX else 1
    walk = walk_along(arrays, axis, _BLOCK, 1 if is_spread else LANES, effort)
    floats = (
        round_up(length, LANES) * walk.block_columns
        if is_spread
        else length * round_up(walk.block_columns, LANES)
    )
    scratch = Scratch()
    _, *offsets = map(scratch.reserve, (cursor_size(walk), floats * FLOAT, LANES * FLOAT))
    record = _Reducing(walk, block_copier.address, kind, is_spread, *offsets)
    return Job(_reduce, with_addresses(record, arrays), walk.tasks, scratch.size)
