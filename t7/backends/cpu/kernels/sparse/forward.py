"""Sparse convolution, and the packing of its kernels as (vectors, slots, taps, lanes)."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Allocator, Job, Scratch, ceil_div, round_up
from t7.backends.cpu.jit.intrinsics import (
    gather_at,
    if_less,
    load,
    read_int,
    read_record,
    store,
)
from t7.backends.cpu.jit.object_cache import kernel_in
from t7.backends.cpu.jit.target import CACHE_LINE, LANES
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.images import Image, Lookup, image_of, list_addresses
from t7.backends.cpu.kernels.sparse.staging import (
    FAMILY,
    SUMS,
    VECTOR,
    Staging,
    block_count,
    by_lane,
    is_finite,
    list_block,
    stage,
    staging_for,
    sum_windows,
)
from t7.runtime.connections import Connections
from t7.runtime.window import Window
from t7.thread_count import get_num_threads

_LEAST_WORK = 4096  # multiply-adds of vectors, for a task to be worth its setting up


class _Packing(NamedTuple):
    filters: Address
    kernels: Address  # (vectors, slots, lanes): the offset of each kernel
    numbers: Address  # the same, as floats: each connection's number, or UNUSED
    slots: int
    taps: Address  # the offset of each tap within a kernel
    tap_count: int
    packed: Address


@kernel_in(FAMILY)
def _pack_lanes(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    for entry in range(task * job.slots, (task + 1) * job.slots):
        numbers, kernels = load(job.numbers, entry * LANES), job.kernels + entry * LANES * INT
        for tap in range(job.tap_count):
            value = if_less(
                numbers, 0.0, 0.0, gather_at(job.filters + read_int(job.taps, tap), kernels)
            )
            store(job.packed, (entry * job.tap_count + tap) * LANES, value)


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    return np.array(strides, np.int64) @ np.indices(shape).reshape(len(shape), -1)


def pack(
    filters: np.ndarray, allocate: Allocator, connections: Connections
) -> tuple[np.ndarray, Job]:
    """The first three axes of the filters count the connections, and the others the taps."""
    return pack_lanes(filters, allocate, by_lane(connections))


def pack_lanes(
    filters: np.ndarray, allocate: Allocator, numbers: np.ndarray
) -> tuple[np.ndarray, Job]:
    """The kernels with these numbers, (vectors, slots, lanes)."""
    kernels = _offsets(filters.shape[:3], filters.strides[:3])[numbers]
    taps = _offsets(filters.shape[3:], filters.strides[3:])
    packed = allocate((len(numbers), numbers.shape[1] * len(taps) * LANES))
    tables = Address.of(filters), Address.of(kernels), Address.of(numbers.astype(np.float32))
    record = _Packing(*tables, numbers.shape[1], Address.of(taps), len(taps), Address.of(packed))
    return packed, Job(_pack_lanes, record, len(numbers))


class _Convolution(NamedTuple):
    staging: Staging
    target: Image
    finish: Finish
    weights: Address
    vectors_per_task: int
    repairs: int
    # Offsets in scratch:
    places: Places
    sums: int


@kernel_in(FAMILY)
def _convolve_lanes(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    staging, end, terms = job.staging, job.target.channels, job.staging.term_count
    vectors = ceil_div(end, LANES)
    index, part = divmod(task, ceil_div(vectors, job.vectors_per_task))
    block, pixels = list_block(staging, scratch, index)
    if job.repairs and is_finite(staging, scratch, pixels):
        return
    places = Places(scratch + job.places.targets, scratch + job.places.residuals)
    list_addresses(job.target, block, places.targets)
    list_addresses(job.finish.residual, block, places.residuals)
    count, first, sums = block.rows * block.columns, part * job.vectors_per_task, scratch + job.sums
    for vector in range(first, min(first + job.vectors_per_task, vectors)):
        stage(address, scratch, vector, pixels)
        sum_windows(staging, scratch, count, job.weights + vector * terms * VECTOR, sums)
        channel = vector * LANES
        finish_pixels(job.finish, sums, VECTOR, places, count, channel, min(channel + LANES, end))


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    connections: Connections,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
    repairs: bool,
) -> Job:
    """If it `repairs`, it leaves alone the blocks whose input is finite."""
    scratch, vectors = Scratch(), len(packed)
    staging = staging_for(x, lookup, window, connections, target.shape[1:3], scratch)
    blocks, pixels = block_count(staging), round_up(staging.rows * staging.columns, SUMS)
    per_task = ceil_div(vectors, ceil_div(4 * get_num_threads(), blocks))
    per_task = max(per_task, _LEAST_WORK // (pixels * max(staging.term_count, 1)))
    per_task = round_up(per_task, CACHE_LINE // VECTOR)  # no two threads write to one line
    places = Places(scratch.reserve(pixels * INT), scratch.reserve(pixels * INT))
    sums = scratch.reserve(pixels * VECTOR)
    record = _Convolution(
        staging, image_of(target), finish, Address.of(packed), per_task, repairs, places, sums
    )
    return Job(_convolve_lanes, record, blocks * ceil_div(vectors, per_task), scratch.size)
