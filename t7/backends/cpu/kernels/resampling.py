"""Resizing by tables of taps: first between rows, and then along the row that results."""

from typing import NamedTuple

import numpy as np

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
from t7.backends.cpu.kernels.images import Image, Rows, divide, image_of, pixel, rows_of, writable
from t7.runtime.ops.resampling import ABSENT, Taps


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
            place, end, first = pixel(target, sample, y, x), writable(target, x), x * across.taps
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
