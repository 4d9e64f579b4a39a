"""Products with the sum across the lanes, where panels of outputs would stand mostly empty."""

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
    round_up,
)
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    lane_sum,
    load,
    load_before,
    prefetch,
    read_int,
    read_record,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import Finish, finish_vector
from t7.backends.cpu.kernels.gemm.patches import (
    Listing,
    Patches,
    inputs_of,
    list_pixels,
    listing_of,
    targets_of,
)
from t7.backends.cpu.kernels.images import Image, has_adjacent_channels, image_of, pixel

_STREAMS = 4  # pixels, or rows of a Linear's weight, that are read together
FILTERS = 3  # that they meet together
_THIN_PIXELS = 96  # in a task

Three = tuple[Vector, Vector, Vector]


class _ThinConvolution(NamedTuple):
    listing: Listing
    finish: Finish
    weights: Address  # (outputs, terms)
    pixels_per_task: int
    sums: int  # offset in scratch


@inlined
def _add_products(x: Vector, weights: Three, sums: Three) -> Three:
    return fma(x, weights[0], sums[0]), fma(x, weights[1], sums[1]), fma(x, weights[2], sums[2])


@inlined
def _write_sums(address: int, sums: Three) -> None:
    write(address, 0, lane_sum(sums[0]))
    write(address, 1, lane_sum(sums[1]))
    write(address, 2, lane_sum(sums[2]))


@inlined
def _dot_tile(job: _ThinConvolution, table: int, output: int, sums: int) -> None:
    patches, last = job.listing.patches, job.listing.target.channels - 1
    length = patches.run_length
    filter_size = patches.runs * length * FLOAT
    first = job.weights + output * filter_size
    second = job.weights + min(output + 1, last) * filter_size
    third = job.weights + min(output + 2, last) * filter_size
    whole = length - length % LANES
    a = b = c = d = (zeros(LANES), zeros(LANES), zeros(LANES))
    for run in range(patches.runs):
        row0, row1 = read_int(table, 0), read_int(table, 1)
        row2, row3 = read_int(table, 2), read_int(table, 3)
        table += job.listing.line
        for term in range(0, whole, LANES):
            at = run * length + term
            weights = load(first, at), load(second, at), load(third, at)
            a = _add_products(load(row0, term), weights, a)
            b = _add_products(load(row1, term), weights, b)
            c = _add_products(load(row2, term), weights, c)
            d = _add_products(load(row3, term), weights, d)
        if whole < length:
            at, end = run * length + whole, (run + 1) * length
            weights = (
                load_before(first, at, end),
                load_before(second, at, end),
                load_before(third, at, end),
            )
            a = _add_products(load_before(row0, whole, length), weights, a)
            b = _add_products(load_before(row1, whole, length), weights, b)
            c = _add_products(load_before(row2, whole, length), weights, c)
            d = _add_products(load_before(row3, whole, length), weights, d)
    _write_sums(sums, a)
    _write_sums(sums + LANES * FLOAT, b)
    _write_sums(sums + 2 * LANES * FLOAT, c)
    _write_sums(sums + 3 * LANES * FLOAT, d)


@kernel
def _convolve_thin(address: int, task: int, scratch: int) -> None:
    job = read_record(_ThinConvolution, address)
    target, sums = job.listing.target, scratch + job.sums
    table, (targets, residuals) = scratch + job.listing.table, targets_of(job.listing, scratch)
    first = task * job.pixels_per_task
    count = min(job.pixels_per_task, target.batch * target.height * target.width - first)
    list_pixels(address, scratch, first, count, 0)
    following = min(first + count, target.batch * target.height * target.width - 1)
    ahead, step = inputs_of(job.listing.patches, target, following, _STREAMS)
    for start in range(0, count, _STREAMS):
        for line in range(0, step, CACHE_LINE):
            prefetch(ahead + line)
        ahead += step
        for output in range(0, target.channels, FILTERS):
            _dot_tile(job, table + start * INT, output, sums)
            stop = min(output + FILTERS, target.channels)
            for index in range(start, min(start + _STREAMS, count)):
                value = load(sums, (index - start) * LANES)
                place, residual = read_int(targets, index), read_int(residuals, index)
                finish_vector(job.finish, value, place, residual, output, stop)


def suits_thin(outputs: int, run_length: int) -> bool:
    sums = round_up(outputs, FILTERS)
    is_quicker = sums * ceil_div(run_length, LANES) < run_length
    return is_quicker and sums < max(LANES * 3 // 4, FILTERS + 1)


def thin_job(patches: Patches, weights: np.ndarray, target: np.ndarray, finish: Finish) -> Job:
    """The weights are (outputs, height, width, inputs), in C order."""
    assert weights.flags.c_contiguous
    pixels, scratch = target[..., 0].size, Scratch()
    per_task = even_share(pixels, _THIN_PIXELS, _STREAMS)
    listing = listing_of(patches, target, finish.residual, per_task, scratch)
    sums = scratch.reserve(_STREAMS * LANES * FLOAT)
    record = _ThinConvolution(listing, finish, Address.of(weights), per_task, sums)
    return Job(_convolve_thin, record, ceil_div(pixels, per_task), scratch.size)


class _Rows(NamedTuple):
    source: Image  # (batch, 1, 1, inputs)
    target: Image
    finish: Finish
    weights: Address  # (outputs, inputs), as the layer holds them
    weight_stride: int
    outputs_per_task: int


@kernel
def _multiply_rows(address: int, task: int, scratch: int) -> None:
    job = read_record(_Rows, address)
    inputs, start = job.source.channels, task * job.outputs_per_task
    end = min(start + job.outputs_per_task, job.target.channels)
    for output in range(start, end, _STREAMS):
        row0 = job.weights + output * job.weight_stride
        row1 = job.weights + min(output + 1, end - 1) * job.weight_stride
        row2 = job.weights + min(output + 2, end - 1) * job.weight_stride
        row3 = job.weights + min(output + 3, end - 1) * job.weight_stride
        for sample in range(job.source.batch):
            origin = pixel(job.source, sample, 0, 0)
            a = b = c = d = zeros(LANES)
            for term in range(0, inputs, LANES):
                x = load_before(origin, term, inputs)
                a = fma(x, load_before(row0, term, inputs), a)
                b = fma(x, load_before(row1, term, inputs), b)
                c = fma(x, load_before(row2, term, inputs), c)
                d = fma(x, load_before(row3, term, inputs), d)
            _write_sums(scratch, (a, b, c))
            write(scratch, 3, lane_sum(d))
            place, residual = (
                pixel(job.target, sample, 0, 0),
                pixel(job.finish.residual, sample, 0, 0),
            )
            stop = min(output + _STREAMS, end)
            finish_vector(job.finish, load(scratch, 0), place, residual, output, stop)


def rows_job(x: np.ndarray, weights: np.ndarray, target: np.ndarray, finish: Finish) -> Job:
    """A Linear on a few samples, which is quickest straight from its unpacked weights."""
    outputs, inputs = weights.shape
    assert x.shape[1:] == (1, 1, inputs) and has_adjacent_channels(weights)
    per_task = round_up(items_per_task(outputs, ceil_div(inputs, 4)), 16)
    record = _Rows(
        image_of(x), image_of(target), finish, Address.of(weights), weights.strides[0], per_task
    )
    return Job(_multiply_rows, record, ceil_div(outputs, per_task), LANES * FLOAT)
