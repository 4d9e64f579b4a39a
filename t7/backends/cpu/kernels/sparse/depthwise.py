"""Depthwise convolution: each plane has a filter of its own."""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Address,
    Job,
    Scratch,
    ceil_div,
    even_share,
    items_per_task,
    odd_lines,
)
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    load_like,
    read_int,
    read_record,
    store,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import CLAMP, Finish, Places, finish_pixels, store_clamped
from t7.backends.cpu.kernels.gemm.patches import (
    Listing,
    list_pixels,
    listing_of,
    single_taps,
    targets_of,
)
from t7.backends.cpu.kernels.images import Lookup
from t7.runtime.window import Window

_PLANES, _PIXELS = 2 * LANES, 4  # that are summed together
_MOST_LISTED = 1024  # addresses, in a task

Four = tuple[Vector, Vector, Vector, Vector]


class _Convolution(NamedTuple):
    listing: Listing
    finish: Finish
    weights: Address  # (taps, planes)
    slides: int  # whether a window is three wide, and its neighbour's starts a column on
    pixels_per_task: int
    result_stride: int
    results: int  # offset in scratch


@inlined
def _at(address: int, channel: int) -> Vector:
    return load_like(zeros(_PLANES), address, channel)


@inlined
def _sum_taps(job: _Convolution, table: int, channel: int) -> Four:
    a = b = c = d = zeros(_PLANES)
    for tap in range(job.listing.patches.runs):
        weights = _at(job.weights, tap * job.listing.target.channels + channel)
        a = fma(_at(read_int(table, 0), channel), weights, a)
        b = fma(_at(read_int(table, 1), channel), weights, b)
        c = fma(_at(read_int(table, 2), channel), weights, c)
        d = fma(_at(read_int(table, 3), channel), weights, d)
        table += job.listing.line
    return a, b, c, d


@inlined
def _sum_sliding(job: _Convolution, table: int, channel: int) -> Four:
    """`_sum_taps` for neighbours in a row, with half the loads."""
    planes, line, weights = job.listing.target.channels, job.listing.line, job.weights + 0
    a = b = c = d = zeros(_PLANES)
    for _ in range(job.listing.patches.taps.height):
        left, middle = _at(weights, channel), _at(weights, planes + channel)
        right, ends = _at(weights, 2 * planes + channel), table + 2 * line
        a = fma(_at(read_int(table, 0), channel), left, a)
        x = _at(read_int(table + line, 0), channel)
        a, b = fma(x, middle, a), fma(x, left, b)
        x = _at(read_int(ends, 0), channel)
        a, b, c = fma(x, right, a), fma(x, middle, b), fma(x, left, c)
        x = _at(read_int(ends, 1), channel)
        b, c, d = fma(x, right, b), fma(x, middle, c), fma(x, left, d)
        x = _at(read_int(ends, 2), channel)
        c, d = fma(x, right, c), fma(x, middle, d)
        d = fma(_at(read_int(ends, 3), channel), right, d)
        table, weights = table + 3 * line, weights + 3 * planes * FLOAT
    return a, b, c, d


@inlined
def _convolve_four(job: _Convolution, table: int, results: int, places: Places, count: int) -> None:
    """Writes the first `count` to their places, unless it is given results to fill."""
    planes, finish = job.listing.target.channels, job.finish
    for start in range(0, planes, _PLANES):
        channel = min(start, planes - _PLANES)  # the last block overlaps the one before
        sums = _sum_sliding(job, table, channel) if job.slides else _sum_taps(job, table, channel)
        scale, bias = _at(finish.scale, channel), _at(finish.bias, channel)
        for index in range(_PIXELS):
            if results:
                store(results + index * job.result_stride, channel, sums[index])
            elif index < count:
                store_clamped(finish, fma(sums[index], scale, bias), places, index, channel)


@kernel_in("depthwise")
def _convolve_depthwise(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, first = job.listing.target, task * job.pixels_per_task
    only_clamps = job.finish.activation == CLAMP and not job.finish.residual.address
    results, planes = 0 if only_clamps else scratch + job.results, target.channels
    count = min(job.pixels_per_task, target.batch * target.height * target.width - first)
    list_pixels(address, scratch, first, count, 0)
    (targets, residuals), done = targets_of(job.listing, scratch), 0
    while done < count:
        pixels = min(_PIXELS, count - done)
        if job.slides:
            pixels = min(pixels, target.width - (first + done) % target.width)
        places = Places(targets + done * INT, residuals + done * INT)
        _convolve_four(job, scratch + job.listing.table + done * INT, results, places, pixels)
        if results:
            finish_pixels(job.finish, results, job.result_stride, places, pixels, 0, planes)
        done += pixels


def suits(groups: int, outputs: int, inputs: int) -> bool:
    return outputs == inputs == 1 and groups >= _PLANES


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    weights: np.ndarray,
    target: np.ndarray,
    finish: Finish,
) -> Job:
    """The weights are (*window, planes), in C order."""
    pixels, taps, (width, planes) = target[..., 0].size, math.prod(window.size), target.shape[2:]
    across, scratch = window.axes()[1], Scratch()
    slides = across.size == 3 and across.stride == across.dilation == 1 and width >= _PIXELS
    most = min(items_per_task(pixels, taps * planes // _PIXELS + 1), _MOST_LISTED // taps)
    per_task = even_share(pixels, most, width if slides and width <= most else _PIXELS)
    patches = single_taps(lookup.under(window, target.shape[1:3]).source(x), window)
    stride = odd_lines(planes * FLOAT)
    record = _Convolution(
        listing_of(patches, target, finish.residual, per_task, scratch),
        finish,
        Address.of(weights),
        slides,
        per_task,
        stride,
        results=scratch.reserve(_PIXELS * stride),
    )
    return Job(_convolve_depthwise, record, ceil_div(pixels, per_task), scratch.size)
