"""Kernels that visit each pixel once: normalisation by a table, and across the channels."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Address, Job
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    load,
    load_before,
    load_like,
    power,
    read_record,
    square_root,
    store,
    store_before,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.epilogue import Finish, activate
from t7.backends.cpu.kernels.images import (
    Image,
    Rows,
    Source,
    divide,
    image_of,
    pixel,
    rows_of,
    source_pixel,
)

_PAIR = 2 * LANES


class _Mapping(NamedTuple):
    """activation((x - centre) * scale + bias + residual * residual_scale)"""

    source: Source
    rows: Rows
    finish: Finish
    centre: Address
    residual_scale: Address
    sample_step: int  # floats from one sample's centre and scales to the next one's
    bias_step: int


@inlined
def _mapped(job: _Mapping, x: Vector, added: Vector, sample: int, channel: int) -> Vector:
    at, finish = sample * job.sample_step + channel, job.finish
    bias = load_like(x, finish.bias, sample * job.bias_step + channel)
    value = fma(x - load_like(x, job.centre, at), load_like(x, finish.scale, at), bias)
    if finish.residual.address:  # not fused: a normalisation's gradient has terms that must cancel
        value = value + added * load_like(x, job.residual_scale, at)
    return activate(finish, value, channel)


@kernel
def _map(address: int, task: int, scratch: int) -> None:
    job = read_record(_Mapping, address)
    target, end, pair = job.rows.target, job.rows.target.channels, zeros(_PAIR)
    whole, has_residual = end - end % _PAIR, job.finish.residual.address
    for line in rows_of(job.rows, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            origin, place = source_pixel(job.source, sample, y, x), pixel(target, sample, y, x)
            residual = pixel(job.finish.residual, sample, y, x) if has_residual else origin
            for c in range(0, whole, _PAIR):
                values, more = load_like(pair, origin, c), load_like(pair, residual, c)
                store(place, c, _mapped(job, values, more, sample, c))
            for c in range(whole, end, LANES):
                value, added = load_before(origin, c, end), load_before(residual, c, end)
                store_before(place, c, end, _mapped(job, value, added, sample, c))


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
    source: Source, target: np.ndarray, finish: Finish, norm: Norm | None = None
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
    rows, tasks = divide(target)
    vectors = Address.of(centre), Address.of(residual_scale)
    record = _Mapping(source, rows, finish, *vectors, step, bias_step)
    return Job(_map, record, tasks)


class _Response(NamedTuple):
    source: Image
    rows: Rows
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
    for line in rows_of(job.rows, task):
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
    rows, tasks = divide(target, effort=4)
    record = _Response(image_of(x), rows, min(before, channels), min(after, channels), *constants)
    return Job(_respond, record, tasks, (3 * channels + 2 * LANES) * FLOAT)
