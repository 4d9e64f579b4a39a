"""Products with the sum across the lanes, where panels of outputs would stand mostly empty."""

from typing import NamedTuple

import numpy as np

from t7.runtime.kernels.compiling import inlined, kernel
from t7.runtime.kernels.finishing import Finish, finish_vector
from t7.runtime.kernels.images import Image, has_adjacent_channels, image_of, pixel
from t7.runtime.kernels.intrinsics import (
    Vector,
    fma,
    lane_sum,
    load,
    load_before,
    read_int,
    read_record,
    write,
    write_int,
    zeros,
)
from t7.runtime.kernels.jobs import INT, Address, Job, Scratch, ceil_div, items_per_task, round_up
from t7.runtime.kernels.patches import Patches, list_runs, next_position, position_of, spare_size
from t7.runtime.kernels.target import FLOAT, LANES

_STREAMS = 4  # pixels, or rows of a Linear's weight, that are read together
FILTERS = 3  # that they meet together

Three = tuple[Vector, Vector, Vector]


class _ThinConvolution(NamedTuple):
    patches: Patches
    target: Image
    finish: Finish
    weights: Address  # (outputs, terms)
    pixels_per_task: int
    # Offsets in scratch:
    table: int
    sums: int
    spare: int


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
    length, last = job.patches.run_length, job.target.channels - 1
    filter_size = job.patches.runs * length * FLOAT
    first = job.weights + output * filter_size
    second = job.weights + min(output + 1, last) * filter_size
    third = job.weights + min(output + 2, last) * filter_size
    a = b = c = d = (zeros(LANES), zeros(LANES), zeros(LANES))
    for run in range(job.patches.runs):
        row0, row1 = read_int(table, run * _STREAMS), read_int(table, run * _STREAMS + 1)
        row2, row3 = read_int(table, run * _STREAMS + 2), read_int(table, run * _STREAMS + 3)
        for term in range(0, length, LANES):
            at = run * length + term
            weights = load(first, at), load(second, at), load(third, at)
            a = _add_products(load(row0, term), weights, a)
            b = _add_products(load(row1, term), weights, b)
            c = _add_products(load(row2, term), weights, c)
            d = _add_products(load(row3, term), weights, d)
    _write_sums(sums, a)
    _write_sums(sums + LANES * FLOAT, b)
    _write_sums(sums + 2 * LANES * FLOAT, c)
    _write_sums(sums + 3 * LANES * FLOAT, d)


@kernel
def _convolve_thin(address: int, task: int, scratch: int) -> None:
    job = read_record(_ThinConvolution, address)
    target, table, sums = job.target, scratch + job.table, scratch + job.sums
    first = task * job.pixels_per_task
    end = min(first + job.pixels_per_task, target.batch * target.height * target.width)
    places = table + job.patches.runs * _STREAMS * INT  # each pixel's target, then its residual
    sample, y, x = position_of(target, first)
    for start in range(first, end, _STREAMS):
        spare = scratch + job.spare
        for stream in range(_STREAMS):
            spare = list_runs(job.patches, sample, y, x, 0, table + stream * INT, _STREAMS, spare)
            write_int(places, stream, pixel(target, sample, y, x))
            write_int(places, _STREAMS + stream, pixel(job.finish.residual, sample, y, x))
            if start + stream + 1 < end:  # past the end, the last pixel repeats
                sample, y, x = next_position(target, sample, y, x)
        for output in range(0, target.channels, FILTERS):
            _dot_tile(job, table, output, sums)
            stop = min(output + FILTERS, target.channels)
            for stream in range(min(_STREAMS, end - start)):
                place, residual = read_int(places, stream), read_int(places, _STREAMS + stream)
                finish_vector(job.finish, load(sums, stream * LANES), place, residual, output, stop)


def suits_thin(outputs: int, inputs: int) -> bool:
    return round_up(outputs, FILTERS) < max(LANES * 3 // 4, FILTERS + 1) and inputs % LANES == 0


def thin_job(patches: Patches, weights: np.ndarray, target: np.ndarray, finish: Finish) -> Job:
    """The weights are (outputs, height, width, inputs), in C order."""
    assert weights.flags.c_contiguous and patches.run_length % LANES == 0
    pixels, scratch = target[..., 0].size, Scratch()
    per_task = round_up(items_per_task(pixels, weights.size // LANES + 1), _STREAMS)
    record = _ThinConvolution(
        patches,
        image_of(target),
        finish,
        Address.of(weights),
        per_task,
        table=scratch.reserve((patches.runs + 2) * _STREAMS * INT),
        sums=scratch.reserve(_STREAMS * LANES * FLOAT),
        spare=scratch.reserve(_STREAMS * spare_size(patches)),
    )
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
