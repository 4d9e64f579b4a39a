"""Kernels that read images between their pixels: at fixed taps, or at computed points."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Address, Job
from t7.backends.cpu.jit.intrinsics import (
    fma,
    load,
    load_before,
    read,
    read_int,
    read_record,
    store,
    store_before,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.images import Image, Rows, divide, image_of, pixel, rows_of
from t7.runtime.ops.resampling import ABSENT, Taps


@inlined
def _writable(target: Image, x: int) -> int:
    """The floats that may be written from a pixel on. The row's later pixels will mend theirs."""
    is_dense = target.pixel_stride == target.channels * FLOAT
    return target.channels * (target.width - x if is_dense else 1)


class _Filter(NamedTuple):
    """For each position of the result, so many offsets in bytes and as many weights."""

    offsets: Address
    weights: Address
    taps: int


class _Resizing(NamedTuple):
    source: Image
    rows: Rows
    down: _Filter
    across: _Filter


@inlined
def _blend_rows(job: _Resizing, sample: int, y: int, blended: int) -> None:
    source, down = job.source, job.down
    runs, length = source.width, source.channels
    if source.pixel_stride == length * FLOAT:
        runs, length = 1, runs * length
    for tap in range(y * down.taps, (y + 1) * down.taps):
        offset, weight = read_int(down.offsets, tap), read(down.weights, tap)
        is_first, end = tap == y * down.taps, length if offset >= 0 else 0
        for run in range(runs if is_first or end else 0):
            origin, place = pixel(source, sample, 0, run) + offset, blended + run * length * FLOAT
            for i in range(0, length, LANES):
                value = load_before(origin, i, end)
                if is_first:
                    store(place, i, value * weight)
                else:
                    store_before(place, i, end, fma(value, weight, load(place, i)))


@kernel_in("resampling")
def _resize(address: int, task: int, blended: int) -> None:
    job = read_record(_Resizing, address)
    target, across, channels = job.rows.target, job.across, job.source.channels
    for line in rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        _blend_rows(job, sample, y, blended)
        for c in range(0, channels + LANES, LANES):  # the pixel that absent taps read
            store(blended, job.source.width * channels + c, zeros(LANES))
        for x in range(target.width):
            place, end, first = pixel(target, sample, y, x), _writable(target, x), x * across.taps
            left = blended + read_int(across.offsets, first)
            right = blended + read_int(across.offsets, first + 1)
            to_left, to_right = read(across.weights, first), read(across.weights, first + 1)
            for c in range(0, channels, LANES):
                total = fma(load(right, c), to_right, load(left, c) * to_left)
                for tap in range(first + 2, first + across.taps):
                    value = load(blended + read_int(across.offsets, tap), c)
                    total = fma(value, read(across.weights, tap), total)
                store_before(place, c, end, total)


def _filter(taps: Taps, stride: int, absent: int, least: int = 1) -> _Filter:
    more = (0, 0), (0, max(least - taps.indices.shape[1], 0))
    indices = np.pad(taps.indices, more, constant_values=ABSENT)
    offsets = np.where(indices == ABSENT, absent, indices * stride).astype(np.int64, "C")
    weights = np.pad(taps.weights, more).astype(np.float32, "C")
    return _Filter(Address.of(offsets), Address.of(weights), indices.shape[1])


def resizing_job(x: np.ndarray, target: np.ndarray, down: Taps, across: Taps) -> Job:
    """The rows of x must follow one another upwards in memory."""
    _, height, width, channels = x.shape
    assert height == 1 or x.strides[1] >= 0
    size = channels * FLOAT
    filters = _filter(down, x.strides[1], -1), _filter(across, size, width * size, least=2)
    rows, tasks = divide(target)
    scratch = (width + 1) * size + 2 * LANES * FLOAT
    return Job(_resize, _Resizing(image_of(x), rows, *filters), tasks, scratch)


class _Sampling(NamedTuple):
    source: Image
    rows: Rows
    grid: Image
    coordinate_stride: int
    outside: Address  # a pixel of zeros


@inlined
def _between(coordinate: float, size: int) -> tuple[int, float]:
    """The position before a point, or -2 if both sides lie outside, and how far it is past that."""
    exact = (coordinate + np.float32(1)) * np.float32((size - 1) / 2)
    before = np.floor(exact)
    return int(before) if -1 <= before < size else -2, exact - before


@inlined
def _neighbour(job: _Sampling, sample: int, y: int, x: int) -> int:
    is_inside = (y >= 0) & (y < job.source.height) & (x >= 0) & (x < job.source.width)
    return pixel(job.source, sample, y, x) if is_inside else job.outside


@kernel_in("sampling")
def _sample(address: int, task: int, scratch: int) -> None:
    job = read_record(_Sampling, address)
    target, channels, one = job.rows.target, job.source.channels, np.float32(1)
    for line in rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            point = pixel(job.grid, sample, y, x)
            row, down = _between(read(point, 0), job.source.height)
            column, right = _between(read(point + job.coordinate_stride, 0), job.source.width)
            up, left = one - down, one - right
            a, b = _neighbour(job, sample, row, column), _neighbour(job, sample, row, column + 1)
            c = _neighbour(job, sample, row + 1, column)
            d = _neighbour(job, sample, row + 1, column + 1)
            place, end = pixel(target, sample, y, x), _writable(target, x)
            for i in range(0, channels, LANES):
                total = load_before(a, i, channels) * (up * left)
                total = fma(load_before(b, i, channels), up * right, total)
                total = fma(load_before(c, i, channels), down * left, total)
                store_before(place, i, end, fma(load_before(d, i, channels), down * right, total))


def sampling_job(x: np.ndarray, grid: np.ndarray, target: np.ndarray) -> Job:
    """The grid is (batch, height, width, 2), with any strides."""
    rows, tasks = divide(target, effort=4)
    outside = Address.of(buffers.filled(0.0, x.shape[3]))
    record = _Sampling(image_of(x), rows, image_of(grid[..., :1]), grid.strides[3], outside)
    return Job(_sample, record, tasks)
