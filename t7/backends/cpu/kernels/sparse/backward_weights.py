"""A sparse convolution's weight gradient: the same products, but summed over the pixels."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job, Scratch, ceil_div, round_up
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import load_before, read_record, store
from t7.backends.cpu.jit.object_cache import kernel_in
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Image, Lookup, image_of, pixel
from t7.backends.cpu.kernels.sparse.staging import (
    FAMILY,
    SUMS,
    VECTOR,
    Staging,
    block_count,
    by_lane,
    list_block,
    stage,
    staging_for,
    sum_pixels,
)
from t7.runtime.connections import UNUSED, Connections
from t7.runtime.window import Window
from t7.thread_count import get_num_threads


class _Gradient(NamedTuple):
    staging: Staging
    grad: Image
    totals: Address  # (splits, vectors, terms, lanes)
    total_stride: int
    blocks_per_split: int
    grads: int  # offset in scratch


@kernel_in(FAMILY)
def _correlate_lanes(address: int, task: int, scratch: int) -> None:
    job = read_record(_Gradient, address)
    staging, end, grads = job.staging, job.grad.channels, scratch + job.grads
    split, vector = divmod(task, ceil_div(end, LANES))
    start, totals = split * job.blocks_per_split, job.totals + task * job.total_stride
    for index in range(start, min(start + job.blocks_per_split, block_count(staging))):
        block, pixels = list_block(staging, scratch, index)
        stage(address, scratch, vector, pixels)
        for y in range(block.rows):
            for x in range(block.columns):
                at = pixel(job.grad, block.sample, block.top + y, block.left + x)
                store(grads, (y * block.columns + x) * LANES, load_before(at, vector * LANES, end))
        sum_pixels(staging, scratch, block.rows * block.columns, grads, totals, index - start)


def gradient_job(
    x: np.ndarray, lookup: Lookup, grad: np.ndarray, window: Window, connections: Connections
) -> tuple[np.ndarray, np.ndarray, Job]:
    """Partial sums, the place in each of every connection's every tap, and the job."""
    scratch, vectors = Scratch(), ceil_div(grad.shape[3], LANES)
    staging = staging_for(x, lookup, window, connections, grad.shape[1:3], scratch)
    blocks, terms = block_count(staging), round_up(staging.term_count, SUMS)
    per_split = ceil_div(blocks, ceil_div(8 * get_num_threads(), vectors))
    totals = placeholder((ceil_div(blocks, per_split), vectors * terms * LANES))
    grads = scratch.reserve(staging.rows * staging.columns * VECTOR)
    record = _Gradient(
        staging, image_of(grad), Address.of(totals), terms * VECTOR, per_split, grads
    )
    numbers, taps = by_lane(connections), window.size[0] * window.size[1]
    vector, slot, lane = used = np.nonzero(numbers != UNUSED)
    firsts = ((vector * terms + slot * taps) * LANES + lane)[np.argsort(numbers[used])]
    places = firsts[:, None] + np.arange(taps) * LANES
    return totals, places, Job(_correlate_lanes, record, len(totals) * vectors, scratch.size)
