"""Kernels that visit each pixel once: arithmetic, copies, and functions across the channels."""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Address, Job, ceil_div, items_per_task
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_at_most,
    if_less,
    load,
    load_before,
    low_bits_as_exponent,
    power,
    read,
    read_record,
    splat,
    square_root,
    store,
    store_before,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import gradient_kernel, inlined, kernel
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import Epilogue, Finish, activate
from t7.backends.cpu.kernels.images import (
    Image,
    Lookup,
    Source,
    has_adjacent_channels,
    image_of,
    pixel,
    source_pixel,
)

FUNCTIONS = ("", "tanh", "sigmoid", "sqrt", "square")
_TANH, _SIGMOID, _SQRT, _SQUARE = range(1, len(FUNCTIONS))


class _Rows(NamedTuple):
    """Divides the rows of a whole batch between tasks."""

    target: Image
    per_task: int


@inlined
def _rows_of(rows: _Rows, task: int) -> range:
    start = task * rows.per_task
    return range(start, min(start + rows.per_task, rows.target.batch * rows.target.height))


def _divide(target: np.ndarray, effort: int = 1) -> tuple[_Rows, int]:
    batch, height, width, channels = target.shape
    per_task = items_per_task(batch * height, width * max(channels, LANES) * effort)
    return _Rows(image_of(target), per_task), ceil_div(batch * height, per_task)


@inlined
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small fraction, such that exp(x) = power * (1 + fraction)."""
    x = if_less(x, -87.0, -87.0, if_less(88.0, x, 88.0, x))
    # Adding 1.5 * 2**23 leaves a whole number in the lowest bits; 127 is the exponent's bias.
    rounder = 1.5 * 2**23 + 127
    rounded = fma(x, 1 / math.log(2), rounder)
    whole = rounded - rounder
    rest = fma(whole, 0.693359375 - math.log(2), fma(whole, -0.693359375, x))  # log 2, in two parts
    series = splat(1 / 5040)
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0):
        series = fma(series, rest, coefficient)
    return low_bits_as_exponent(rounded), series * rest


@inlined
def _function(function: int, x: Vector) -> Vector:
    if function == _SQRT:
        return square_root(x)
    if function == _SQUARE:
        return x * x
    scale, fraction = _exp_parts(x * (2.0 if function == _TANH else -1.0))
    growth = fma(scale, fraction, scale - 1.0)  # exp - 1, exact also near 0
    return (growth if function == _TANH else splat(1.0)) / (growth + 2.0)


class _Mapping(NamedTuple):
    """function(activation((x - centre) * scale + bias + residual * residual_scale))"""

    source: Source
    rows: _Rows
    finish: Finish
    centre: Address
    residual_scale: Address
    sample_step: int  # floats from one sample's centre and scales to the next one's
    bias_step: int
    function: int


@kernel
def _map(address: int, task: int, scratch: int) -> None:
    job = read_record(_Mapping, address)
    target, finish, end = job.rows.target, job.finish, job.rows.target.channels
    for line in _rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        offset, bias = (
            sample * job.sample_step * FLOAT,
            finish.bias + sample * job.bias_step * FLOAT,
        )
        for x in range(target.width):
            origin, place = source_pixel(job.source, sample, y, x), pixel(target, sample, y, x)
            residual = pixel(finish.residual, sample, y, x)
            for c in range(0, end, LANES):
                value = load_before(origin, c, end) - load(job.centre + offset, c)
                value = fma(value, load(finish.scale + offset, c), load(bias, c))
                if residual:  # not fused: a normalisation's gradient has terms that must cancel
                    added = load_before(residual, c, end) * load(job.residual_scale + offset, c)
                    value = value + added
                value = activate(finish, value, c)
                store_before(
                    place, c, end, _function(job.function, value) if job.function else value
                )


class Norm(NamedTuple):
    """Parts of a `statistics_table`, which take the place of the Finish's scale and bias."""

    centre: np.ndarray
    scale: np.ndarray
    bias: np.ndarray | None = None
    residual_scale: np.ndarray | None = None


def statistics_table(rows: int, samples: int, channels: int) -> np.ndarray:
    """Room for (rows, samples, channels) that may be read a register past its end."""
    size = rows * samples * channels
    return buffers.zeros(size + LANES)[:size].reshape(rows, samples, channels)


def table_placeholder(rows: int, samples: int, channels: int) -> np.ndarray:
    """A `statistics_table` that an earlier step fills."""
    size = rows * samples * channels
    return placeholder([size + LANES])[:size].reshape(rows, samples, channels)


def mapping_job(
    source: Source, target: np.ndarray, finish: Finish, norm: Norm | None = None, function: str = ""
) -> Job:
    channels = target.shape[3]
    step = channels if norm and len(norm.centre) > 1 else 0
    centre = norm.centre if norm else buffers.filled(0.0, channels + LANES)
    residual_scale = buffers.filled(1.0, step * len(target) + channels + LANES)
    bias_step = 0
    if norm:
        finish = finish._replace(scale=Address.of(norm.scale))
        if norm.bias is not None:
            finish, bias_step = finish._replace(bias=Address.of(norm.bias)), step
        if norm.residual_scale is not None:
            residual_scale = norm.residual_scale
    rows, tasks = _divide(target)
    vectors = Address.of(centre), Address.of(residual_scale)
    record = _Mapping(source, rows, finish, *vectors, step, bias_step, FUNCTIONS.index(function))
    return Job(_map, record, tasks)


class _Copying(NamedTuple):
    source: Image
    channel_stride: int
    rows: _Rows


_COPY_BLOCK = 8  # channels: no more streams than the cache has ways


@kernel
def _copy(address: int, task: int, scratch: int) -> None:
    job = read_record(_Copying, address)
    target = job.rows.target
    for line in _rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for start in range(0, target.channels, _COPY_BLOCK):
            for x in range(target.width):
                origin, place = pixel(job.source, sample, y, x), pixel(target, sample, y, x)
                for c in range(start, min(start + _COPY_BLOCK, target.channels)):
                    write(place, c, read(origin + c * job.channel_stride, 0))


def copying_job(x: np.ndarray, target: np.ndarray) -> Job:
    """Changes the layout: x may have any strides."""
    assert x.shape == target.shape and x.dtype == np.float32
    rows, tasks = _divide(target)
    source = Image(Address.of(x), *x.shape, *x.strides[:3])
    return Job(_copy, _Copying(source, x.strides[3], rows), tasks)


def moving_job(images: np.ndarray, lookup: Lookup, target: np.ndarray) -> Job:
    """A copy between images of any strides. Only those with adjacent channels take a lookup."""
    if not has_adjacent_channels(target):
        return copying_job(images.swapaxes(2, 3), target.swapaxes(2, 3))
    if not has_adjacent_channels(images):
        return copying_job(images, target)
    return mapping_job(lookup.source(images), target, Epilogue().finish(target))


class _Response(NamedTuple):
    source: Image
    rows: _Rows
    before: int
    after: int
    alpha: float
    beta: float
    k: float


@kernel
def _respond(address: int, task: int, squares: int) -> None:
    job = read_record(_Response, address)
    target, end = job.rows.target, job.rows.target.channels
    for c in range(0, job.before + end + job.after + LANES, LANES):
        store(squares, c, zeros(LANES))
    for line in _rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            origin, place = pixel(job.source, sample, y, x), pixel(target, sample, y, x)
            for c in range(0, end, LANES):
                value = load_before(origin, c, end)
                store(squares, job.before + c, value * value)
            for c in range(0, end, LANES):
                total = zeros(LANES)
                for neighbour in range(job.before + job.after + 1):
                    total = total + load(squares, c + neighbour)
                base = fma(total, job.alpha, job.k)
                root = square_root(base)
                divisor = root * square_root(root) if job.beta == 0.75 else power(base, job.beta)
                store_before(place, c, end, load_before(origin, c, end) / divisor)


def response_job(
    x: np.ndarray, target: np.ndarray, before: int, after: int, *constants: float
) -> Job:
    channels = x.shape[3]
    rows, tasks = _divide(target, effort=4)
    record = _Response(image_of(x), rows, min(before, channels), min(after, channels), *constants)
    return Job(_respond, record, tasks, (3 * channels + 2 * LANES) * FLOAT)


class _Softmax(NamedTuple):
    source: Image
    rows: _Rows
    log: int


@kernel
def _softmax(address: int, task: int, powers: int) -> None:
    job = read_record(_Softmax, address)
    target, end = job.rows.target, job.rows.target.channels
    for line in _rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            origin, place = pixel(job.source, sample, y, x), pixel(target, sample, y, x)
            top, total = read(origin, 0), 0.0
            for c in range(end):
                top = max(top, read(origin, c))
            for c in range(0, end, LANES):
                shifted = load_before(origin, c, end) - top
                scale, fraction = _exp_parts(shifted)
                store(powers, c, if_less(shifted, -87.0, 0.0, fma(scale, fraction, scale)))
            for c in range(end):
                total += read(powers, c)
            logarithm = math.log(total) if job.log else 0.0
            for c in range(0, end, LANES):
                logs = load_before(origin, c, end) - top - logarithm
                store_before(place, c, end, logs if job.log else load(powers, c) / total)


def softmax_job(x: np.ndarray, target: np.ndarray, log: bool) -> Job:
    rows, tasks = _divide(target, effort=8)
    return Job(_softmax, _Softmax(image_of(x), rows, log), tasks, (x.shape[3] + LANES) * FLOAT)


class _Masking(NamedTuple):
    values: Image
    grad: Image
    rows: _Rows
    low: float
    high: float


@gradient_kernel
def _mask(address: int, task: int, scratch: int) -> None:
    job = read_record(_Masking, address)
    target, end = job.rows.target, job.rows.target.channels
    for line in _rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            values, grad = pixel(job.values, sample, y, x), pixel(job.grad, sample, y, x)
            place = pixel(target, sample, y, x)
            for c in range(0, end, LANES):
                value = load_before(values, c, end)
                passed = if_at_most(job.high, value, 0.0, load_before(grad, c, end))
                store_before(place, c, end, if_at_most(value, job.low, 0.0, passed))


def masking_job(
    values: np.ndarray, grad: np.ndarray, target: np.ndarray, low: float, high: float
) -> Job:
    """Passes the gradient where the values lie strictly between low and high."""
    rows, tasks = _divide(target)
    return Job(_mask, _Masking(image_of(values), image_of(grad), rows, low, high), tasks)
