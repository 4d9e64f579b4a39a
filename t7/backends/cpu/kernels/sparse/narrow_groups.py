"""Convolution whose groups each lie within a register: of 4, 8 or 16 planes.

Such groups need no staging. Turn j of a group joins each input to the output j places on. That is
a depthwise convolution, whose sums are moved to their lanes only once, at the end.
"""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Address,
    Allocator,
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
    load,
    permute,
    read_int,
    read_record,
    store,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.gemm.patches import (
    Listing,
    list_pixels,
    listing_of,
    single_taps,
    targets_of,
)
from t7.backends.cpu.kernels.images import Lookup
from t7.backends.cpu.kernels.sparse.forward import pack_lanes
from t7.backends.cpu.kernels.sparse.staging import FAMILY, VECTOR
from t7.runtime.window import Window

_TURNS = 4  # that are summed together, for each of two pixels
_PIXELS_PER_PASS = 8
_MOST_LISTED = 1024  # addresses, in a task

Four = tuple[Vector, Vector, Vector, Vector]


class _Convolution(NamedTuple):
    listing: Listing
    finish: Finish
    weights: Address  # (vectors, turns, taps, lanes)
    group: int  # planes
    returns: Address  # (turns, lanes): the lane that holds each output's sum
    pixels_per_task: int
    result_stride: int
    results: int  # offset in scratch


@inlined
def _add_products(origin: int, weights: Four, sums: Four) -> Four:
    x = load(origin, 0)
    return (
        fma(x, weights[0], sums[0]),
        fma(x, weights[1], sums[1]),
        fma(x, weights[2], sums[2]),
        fma(x, weights[3], sums[3]),
    )


@inlined
def _sum_taps(listing: Listing, table: int, channel: int, weights: int) -> tuple[Four, Four]:
    """Four turns, for each of two pixels."""
    taps, offset = listing.patches.runs, channel * FLOAT
    a = b = (zeros(LANES), zeros(LANES), zeros(LANES), zeros(LANES))
    for _ in range(taps):
        four = (
            load(weights, 0),
            load(weights, taps * LANES),
            load(weights, 2 * taps * LANES),
            load(weights, 3 * taps * LANES),
        )
        first, second = read_int(table, 0) + offset, read_int(table, 1) + offset
        a, b = _add_products(first, four, a), _add_products(second, four, b)
        table, weights = table + listing.line, weights + VECTOR
    return a, b


@inlined
def _turned_back(sums: Four, returns: int) -> Vector:
    a, b = permute(sums[0], load(returns, 0)), permute(sums[1], load(returns, LANES))
    c, d = permute(sums[2], load(returns, 2 * LANES)), permute(sums[3], load(returns, 3 * LANES))
    return (a + b) + (c + d)


@inlined
def _convolve_pair(job: _Convolution, table: int, channel: int, weights: int, place: int) -> None:
    first = second = zeros(LANES)
    for turn in range(0, job.group, _TURNS):
        turned, returns = (
            weights + turn * job.listing.patches.runs * VECTOR,
            job.returns + turn * VECTOR,
        )
        a, b = _sum_taps(job.listing, table, channel, turned)
        first, second = first + _turned_back(a, returns), second + _turned_back(b, returns)
    store(place, 0, first)
    store(place + job.result_stride, 0, second)


@kernel_in(FAMILY)
def _convolve_groups(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, first, results = job.listing.target, task * job.pixels_per_task, scratch + job.results
    count = min(job.pixels_per_task, target.batch * target.height * target.width - first)
    list_pixels(address, scratch, first, count, 0)
    targets, residuals = targets_of(job.listing, scratch)
    for start in range(0, count, _PIXELS_PER_PASS):
        pixels = min(_PIXELS_PER_PASS, count - start)
        for done in range(0, target.channels, LANES):
            weights = job.weights + done * job.group * job.listing.patches.runs * FLOAT
            channel = min(done, target.channels - LANES)  # the last vector overlaps the one before
            for index in range(0, pixels, 2):
                table = scratch + job.listing.table + (start + index) * INT
                place = results + index * job.result_stride + channel * FLOAT
                _convolve_pair(job, table, channel, weights, place)
        places = Places(targets + start * INT, residuals + start * INT)
        finish_pixels(job.finish, results, job.result_stride, places, pixels, 0, target.channels)


def suits(groups: int, outputs: int, inputs: int) -> bool:
    fits = inputs % _TURNS == 0 and LANES % inputs == 0
    return groups > 1 and outputs == inputs and fits and groups * inputs >= LANES


def _turned(planes: np.ndarray, turns: np.ndarray, group: int) -> np.ndarray:
    return planes - planes % group + (planes + turns) % group


def pack(filters: np.ndarray, allocate: Allocator) -> tuple[np.ndarray, Job]:
    group, planes = filters.shape[1], len(filters) * filters.shape[1]
    starts = np.arange(0, planes, LANES).clip(max=planes - LANES)
    inputs = starts[:, None, None] + np.arange(LANES)
    outputs = _turned(inputs, np.arange(group)[:, None], group)
    return pack_lanes(filters, allocate, outputs * group + inputs % group)


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    group: int,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
) -> Job:
    pixels, taps, channels = target[..., 0].size, math.prod(window.size), target.shape[3]
    most = min(items_per_task(pixels, taps * channels), _MOST_LISTED // taps)
    per_task, scratch = even_share(pixels, most, _PIXELS_PER_PASS), Scratch()
    patches = single_taps(lookup.under(window, target.shape[1:3]).source(x), window)
    returns = _turned(np.arange(LANES), -np.arange(group)[:, None], group).astype(np.float32)
    stride = odd_lines(channels * FLOAT)
    record = _Convolution(
        listing_of(patches, target, finish.residual, per_task, scratch),
        finish,
        Address.of(packed),
        group,
        Address.of(returns),
        per_task,
        stride,
        results=scratch.reserve(_PIXELS_PER_PASS * stride),
    )
    return Job(_convolve_groups, record, ceil_div(pixels, per_task), scratch.size)
