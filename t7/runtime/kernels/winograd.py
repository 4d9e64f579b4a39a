"""Winograd's F(4x4, 3x3) and F(2x2, 3x3): 3x3 convolutions with a quarter or 4/9 of the products.

A tile of the input and each filter are turned into values at a grid of points, multiplied point by
point on the microkernel, and turned back into a tile of the output.
"""

from typing import NamedTuple

import numpy as np

from t7.runtime.kernels import buffers
from t7.runtime.kernels.compiling import inlined, plan_kernel
from t7.runtime.kernels.finishing import Finish, finish_vector
from t7.runtime.kernels.images import Image, Lookup, Source, image_of, pixel, source_pixel
from t7.runtime.kernels.intrinsics import Vector, fma, load, read_int, read_record, store, write_int
from t7.runtime.kernels.jobs import INT, Address, Job, Scratch, ceil_div, round_up
from t7.runtime.kernels.microkernel import (
    ROWS,
    Filters,
    Product,
    filters_of,
    microkernel,
    multiply_tile,
    output_lanes,
    packed_width,
    panel_width,
    prefetch_step,
    tile_rows,
)
from t7.runtime.kernels.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.runtime.kernels.thread_count import get_num_threads
from t7.runtime.kernels.window import Window

# F4's points are 0, ±P, ±Q and infinity. The textbook 1 and 2 give three to five times the error.
P, Q = 0.625, 1.5
P2, Q2 = P * P, Q * Q
_VECTOR = LANES * FLOAT


@inlined
def _put_pair(
    target: int, stride: int, index: int, even: Vector, odd: Vector, point: float
) -> None:
    """The values at +point and -point, in neighbouring lines."""
    store(target, index, fma(odd, point, even))
    store(target + stride, index, fma(odd, -point, even))


@inlined
def _filter_line(size: int, g0: Vector, g1: Vector, g2: Vector, target: int, stride: int) -> None:
    if size == 2:
        store(target, 0, g0 * -1.0)
        _put_pair(target + stride, stride, 0, (g0 + g2) * 0.5, g1, 0.5)
    else:
        at_p, at_q = 1 / (2 * P2 * (P2 - Q2)), 1 / (2 * Q2 * (Q2 - P2))
        store(target, 0, g0 * (1 / (P2 * Q2)))
        _put_pair(target + stride, stride, 0, fma(g2, P2, g0) * at_p, g1, P * at_p)
        _put_pair(target + 3 * stride, stride, 0, fma(g2, Q2, g0) * at_q, g1, Q * at_q)
    store(target + (size + 1) * stride, 0, g2)


@inlined
def _input_line(size: int, table: int, target: int, stride: int, channels: int) -> None:
    """Transform the pixels that a table lists. The last vector overlaps the one before."""
    p0, p1, p2, p3 = read_int(table, 0), read_int(table, 1), read_int(table, 2), read_int(table, 3)
    p4, p5 = read_int(table, size), read_int(table, size + 1)
    for start in range(0, channels, LANES):
        c = min(start, channels - LANES)
        d0, d1, d2, d3 = load(p0, c), load(p1, c), load(p2, c), load(p3, c)
        if size == 2:
            store(target, c, d2 - d0)
            _put_pair(target + stride, stride, c, d2, d1, 1.0)
            store(target + 3 * stride, c, d3 - d1)
        else:
            d4, d5 = load(p4, c), load(p5, c)
            store(target, c, fma(d0, P2 * Q2, fma(d2, -P2 - Q2, d4)))
            _put_pair(target + stride, stride, c, fma(d2, -Q2, d4), fma(d1, -Q2, d3), P)
            _put_pair(target + 3 * stride, stride, c, fma(d2, -P2, d4), fma(d1, -P2, d3), Q)
            store(target + 5 * stride, c, fma(d1, P2 * Q2, fma(d3, -P2 - Q2, d5)))


@inlined
def _output_line(
    size: int, origin: int, step: int, target: int, stride: int, channels: int
) -> None:
    for c in range(0, channels, LANES):
        m0, m1, m2 = load(origin, c), load(origin + step, c), load(origin + 2 * step, c)
        last, sum_p, gap_p = load(origin + (size + 1) * step, c), m1 + m2, m1 - m2
        if size == 2:
            store(target, c, m0 + sum_p)
            store(target + stride, c, gap_p + last)
        else:
            m3, m4 = load(origin + 3 * step, c), load(origin + 4 * step, c)
            sum_q, gap_q = m3 + m4, m3 - m4
            store(target, c, m0 + sum_p + sum_q)
            store(target + stride, c, fma(gap_p, P, gap_q * Q))
            store(target + 2 * stride, c, fma(sum_p, P2, sum_q * Q2))
            store(target + 3 * stride, c, fma(gap_p, P * P2, fma(gap_q, Q * Q2, last)))


class _Packing(NamedTuple):
    filters: Filters
    packed: Address
    point_stride: int
    size: int


@plan_kernel
def _pack(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    filters, side, first = job.filters, job.size + 2, task * WIDE
    width = panel_width(filters.outputs - first)
    for channel in range(filters.inputs):
        for lane in range(0, width, LANES):
            for y in range(3):
                row = filters.address + channel * filters.input_stride + y * filters.row_stride
                g0 = output_lanes(filters, row, first + lane)
                g1 = output_lanes(filters, row + filters.column_stride, first + lane)
                g2 = output_lanes(filters, row + 2 * filters.column_stride, first + lane)
                _filter_line(job.size, g0, g1, g2, scratch + y * _VECTOR, 3 * _VECTOR)
            place = job.packed + (first * filters.inputs + channel * width + lane) * FLOAT
            for x in range(side):
                column = scratch + x * 3 * _VECTOR
                g0, g1, g2 = load(column, 0), load(column, LANES), load(column, 2 * LANES)
                target = place + x * side * job.point_stride
                _filter_line(job.size, g0, g1, g2, target, job.point_stride)


def pack(array: np.ndarray, size: int) -> tuple[np.ndarray, Job]:
    """One set of panels for each point, and the job that fills them."""
    filters, side = filters_of(array), size + 2
    floats = packed_width(filters.outputs) * filters.inputs + CACHE_LINE // FLOAT  # see _odd_lines
    packed = buffers.empty((side * side, floats))
    record = _Packing(filters, Address.of(packed), packed.strides[0], size)
    return packed, Job(_pack, record, ceil_div(filters.outputs, WIDE), 3 * side * _VECTOR)


class _Convolution(NamedTuple):
    microkernel: int
    source: Source
    target: Image
    finish: Finish
    weights: Address
    weights_stride: int  # between points
    size: int  # of an output tile
    tiles_per_task: int
    outputs_per_task: int
    tile_stride: int  # in scratch, like the next
    point_stride: int
    # Offsets in scratch:
    table: int
    halfway: int  # a tile that has been transformed along one axis
    points: int  # one more than a tile has, as each point's products replace the last's inputs


@inlined
def _corner(job: _Convolution, tile: int) -> tuple[int, int, int]:
    across, down = ceil_div(job.target.width, job.size), ceil_div(job.target.height, job.size)
    return tile // across // down, tile // across % down * job.size, tile % across * job.size


@inlined
def _transform_input(job: _Convolution, scratch: int, tile: int, target: int) -> None:
    side, channels = job.size + 2, job.source.image.channels
    table, halfway, line = scratch + job.table, scratch + job.halfway, job.tile_stride
    sample, top, left = _corner(job, tile)
    for y in range(side):
        for x in range(side):
            write_int(table, x, source_pixel(job.source, sample, top + y, left + x))
        _input_line(job.size, table, halfway + y * line, side * line, channels)
    for x in range(side):
        for y in range(side):
            write_int(table, y, halfway + (x * side + y) * line)
        _input_line(
            job.size, table, target + x * side * job.point_stride, job.point_stride, channels
        )


@inlined
def _multiply_point(
    job: _Convolution, scratch: int, point: int, count: int, start: int, end: int
) -> None:
    inputs, table = job.source.image.channels, scratch + job.table
    results = scratch + job.points + point * job.point_stride
    weights = job.weights + point * job.weights_stride
    for first in range(start, end, WIDE):
        width, panel = panel_width(end - first), weights + first * inputs * FLOAT
        product = Product(
            panel, width, 1, inputs, 0, FLOAT, job.tile_stride, 0, prefetch_step(width, count)
        )
        ahead, done = panel + width * inputs * FLOAT, 0
        if first + WIDE >= end:
            ahead = weights + job.weights_stride + start * inputs * FLOAT
        while done < count:
            rows = tile_rows(count - done)
            for row in range(ROWS):
                tile = min(done + row, count - 1)
                write_int(table, row, results + job.point_stride + tile * job.tile_stride)
            sums = results + done * job.tile_stride + (first - start) * FLOAT
            ahead = multiply_tile(job.microkernel, product, rows, table, sums, ahead)
            done += rows


@inlined
def _transform_output(
    job: _Convolution, scratch: int, tile: int, origin: int, start: int, end: int
) -> None:
    size, side, halfway, line = job.size, job.size + 2, scratch + job.halfway, job.tile_stride
    finished = halfway + size * side * line
    sample, top, left = _corner(job, tile)
    for x in range(side):
        column = origin + x * side * job.point_stride
        _output_line(size, column, job.point_stride, halfway + x * line, side * line, end - start)
    for y in range(top, min(top + size, job.target.height)):
        _output_line(size, halfway + (y - top) * side * line, line, finished, line, end - start)
        for x in range(left, min(left + size, job.target.width)):
            target, residual = (
                pixel(job.target, sample, y, x),
                pixel(job.finish.residual, sample, y, x),
            )
            for channel in range(start, end, LANES):
                value = load(finished + (x - left) * line, channel - start)
                finish_vector(job.finish, value, target, residual, channel, end)


@plan_kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, points = job.target, scratch + job.points
    tiles = target.batch * ceil_div(target.height, job.size) * ceil_div(target.width, job.size)
    blocks = ceil_div(tiles, job.tiles_per_task)
    first, start = task % blocks * job.tiles_per_task, task // blocks * job.outputs_per_task
    count = min(job.tiles_per_task, tiles - first)
    end = min(start + job.outputs_per_task, target.channels)
    for tile in range(count):
        _transform_input(
            job, scratch, first + tile, points + job.point_stride + tile * job.tile_stride
        )
    for point in range((job.size + 2) ** 2):
        _multiply_point(job, scratch, point, count, start, end)
    for tile in range(count):
        _transform_output(job, scratch, first + tile, points + tile * job.tile_stride, start, end)


def _odd_lines(size: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def _tile_count(shape: tuple[int, ...], size: int) -> int:
    return shape[0] * ceil_div(shape[1], size) * ceil_div(shape[2], size)


def best_size(window: Window, inputs: int, target: tuple[int, ...], packed_once: bool) -> int:
    """The tile size that is quickest for an output of this shape, or 0 for direct convolution."""
    outputs = target[3]
    if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
        return 0
    if min(inputs, outputs) < 16:
        return 0

    def cost(size: int) -> float:
        """In products of one weight with one tile."""
        points, rows = (
            ((size + 2) ** 2, _tile_count(target, size)) if size else (9, _tile_count(target, 1))
        )
        transforms = 16 * (1 / inputs + 1 / outputs) if size else 0
        fetching, packing = 16, 0 if packed_once else 24
        return points * (max(rows * (1 + transforms), fetching) + packing)

    return min((0, 2, 4), key=cost)


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
) -> Job:
    size = round(len(packed) ** 0.5) - 2
    inputs, outputs, threads = x.shape[3], target.shape[3], get_num_threads()
    tiles = _tile_count(target.shape, size)
    # Few tiles keep the points in cache; many share the cost of fetching large weights.
    most = 18 if packed.nbytes < 1 << 20 else 24 if packed.nbytes < 4 << 20 else 66
    blocks = ceil_div(tiles, most)
    if blocks >= threads:
        blocks = round_up(blocks, threads)
    per_task = round_up(ceil_div(tiles, blocks), 2)
    blocks = ceil_div(tiles, per_task)
    outputs_per_task = round_up(ceil_div(outputs, ceil_div(threads, blocks)), WIDE)
    tile_stride = _odd_lines(max(inputs, min(outputs_per_task, packed_width(outputs))) * FLOAT)
    point_stride = _odd_lines((per_task + ROWS) * tile_stride)
    covered = [round_up(length, size) for length in target.shape[1:3]]
    scratch = Scratch()
    record = _Convolution(
        microkernel.address,
        lookup.under(window, covered).source(x),
        image_of(target),
        finish,
        Address.of(packed),
        packed.strides[0],
        size,
        per_task,
        outputs_per_task,
        tile_stride,
        point_stride,
        table=scratch.reserve(ROWS * INT),
        halfway=scratch.reserve(len(packed) * tile_stride),
        points=scratch.reserve((len(packed) + 1) * point_stride),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
