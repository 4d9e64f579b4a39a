"""Sums over pixels for each channel, as normalisation and its gradient need them.

Each task sums a few hundred pixels in float32, measured from a value near them, so that a large
mean costs no digits. The tasks' sums are combined in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job, ceil_div, even_share, round_up
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    fma,
    load,
    load_before,
    read,
    read_record,
    store,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import kernel
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import PerChannel, channel_vector
from t7.backends.cpu.kernels.images import Image, image_of, pixel

_PIXELS_PER_TASK = 512
_CHANNELS_PER_TASK = 16
SUM, PRODUCT, PIVOT = range(3)  # the rows of a task's partial result


class _Summing(NamedTuple):
    """Sums `other` and `other * (x - pivot)`. Without another image, other is x - pivot."""

    x: Image
    other: Image
    pivots: Address  # (samples, channels), or none: each task takes its first pixel
    pivot_step: int
    partials: Address  # (tasks, 3, width)
    width: int
    rows_per_task: int


@kernel
def _sum(address: int, task: int, scratch: int) -> None:
    job = read_record(_Summing, address)
    end, bands = job.x.channels, ceil_div(job.x.height, job.rows_per_task)
    sample, top = task // bands, task % bands * job.rows_per_task
    partial = job.partials + task * 3 * job.width * FLOAT
    sums, products = partial + SUM * job.width * FLOAT, partial + PRODUCT * job.width * FLOAT
    pivots = partial + PIVOT * job.width * FLOAT
    given = (
        job.pivots + sample * job.pivot_step * FLOAT if job.pivots else pixel(job.x, sample, top, 0)
    )
    for c in range(0, end, LANES):
        store(sums, c, zeros(LANES))
        store(products, c, zeros(LANES))
        store(pivots, c, load_before(given, c, end))
    for y in range(top, min(top + job.rows_per_task, job.x.height)):
        for c in range(0, end, LANES):
            pivot, total, product = load(pivots, c), zeros(LANES), zeros(LANES)
            for x in range(job.x.width):
                centred = other = load_before(pixel(job.x, sample, y, x), c, end) - pivot
                if job.other.address:
                    other = load_before(pixel(job.other, sample, y, x), c, end)
                total, product = total + other, fma(other, centred, product)
            store(sums, c, load(sums, c) + total)
            store(products, c, load(products, c) + product)


def summing_job(
    x: np.ndarray,
    other: np.ndarray | None = None,
    pivots: np.ndarray | None = None,
) -> tuple[np.ndarray, Job]:
    """The partial results, (batch, bands, 3, channels and more), and the job that fills them."""
    batch, height, width, channels = x.shape
    rows = even_share(height, _PIXELS_PER_TASK // width)
    partials = placeholder((batch, ceil_div(height, rows), 3, round_up(channels, 16)))
    step = channels if pivots is not None and len(pivots) > 1 else 0
    record = _Summing(
        image_of(x),
        image_of(other),
        Address.of(pivots),
        step,
        Address.of(partials),
        partials.shape[3],
        rows,
    )
    return partials, Job(_sum, record, batch * partials.shape[1])


class _Combining(NamedTuple):
    summing: _Summing
    samples: int  # that are kept apart
    weight: Address
    eps: float
    mean: Address
    variance: Address
    scale: Address


@kernel
def _combine(address: int, task: int, scratch: int) -> None:
    job = read_record(_Combining, address)
    image, width, rows = job.summing.x, job.summing.width, job.summing.rows_per_task
    bands, chunks = ceil_div(image.height, rows), ceil_div(image.channels, _CHANNELS_PER_TASK)
    sample, start = task // chunks, task % chunks * _CHANNELS_PER_TASK
    images = image.batch // job.samples
    count = images * image.height * image.width
    for c in range(start, min(start + _CHANNELS_PER_TASK, image.channels)):
        partial = job.summing.partials + sample * images * bands * 3 * width * FLOAT
        origin, total, squares = np.float64(read(partial, PIVOT * width + c)), 0.0, 0.0
        for _ in range(images):
            for band in range(bands):
                pixels = min(rows, image.height - band * rows) * image.width
                gap, part = (
                    read(partial, PIVOT * width + c) - origin,
                    read(partial, SUM * width + c),
                )
                total += part + pixels * gap
                squares += read(partial, PRODUCT * width + c) + gap * (2 * part + pixels * gap)
                partial += 3 * width * FLOAT
        variance = squares / count - (total / count) ** 2
        variance = 0.0 if variance < 0 else variance
        deviation, index = math.sqrt(variance + job.eps), sample * image.channels + c
        write(job.mean, index, origin + total / count)
        write(job.variance, index, variance)
        write(job.scale, index, read(job.weight, c) / deviation if deviation else 0.0)


def moments_jobs(
    x: np.ndarray,
    table: np.ndarray,
    weight: PerChannel = 1.0,
    eps: float = 0,
) -> list[Job]:
    """Fill (3, batch or 1, channels) with mean, variance and weight / sqrt(variance + eps)."""
    _, samples, channels = table.shape
    assert samples in (1, len(x)) and channels == x.shape[3] and table.flags.c_contiguous
    _, summing = summing_job(x)
    record = _Combining(
        summing.record, samples, channel_vector(weight, channels), eps, *map(Address.of, table)
    )
    return [summing, Job(_combine, record, samples * ceil_div(channels, _CHANNELS_PER_TASK))]
