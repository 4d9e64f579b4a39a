"""Winograd's convolution: F(4x4, 3x3) needs a quarter of the products, and its kin a third or so.

A tile of the input and each filter are turned into values at a grid of points, multiplied point by
point on the microkernel, and turned back into a tile of the output. A strided convolution is a
smaller one of stride 1, with a set of input channels for each offset within a stride.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from t7.runtime.kernels.compiling import inlined, plan_kernel
from t7.runtime.kernels.finishing import Finish, finish_vector
from t7.runtime.kernels.images import Image, Lookup, Source, image_of, pixel, source_pixel
from t7.runtime.kernels.intrinsics import (
    load,
    read_record,
    store,
    write_int,
    zeros,
)
from t7.runtime.kernels.jobs import (
    INT,
    Address,
    Allocator,
    Job,
    Scratch,
    ceil_div,
    even_share,
    round_up,
)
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
from t7.runtime.kernels.winograd_transforms import filter_line, input_line, output_line

_VECTOR = LANES * FLOAT
_MOST_POINTS = 6


class Scheme(NamedTuple):
    """Along each axis of a tile."""

    points: int
    taps: int
    stride: int

    @property
    def size(self) -> int:
        return self.points - self.taps + 1

    def __str__(self) -> str:
        return f"winograd F({self.size}x{self.size}, {self.taps}x{self.taps})"


class _Packing(NamedTuple):
    filters: Filters
    packed: Address
    point_stride: int
    scheme: Scheme
    inputs_per_task: int


@inlined
def _load_filters(job: _Packing, channel: int, output: int, taps: int) -> None:
    """Copy a vector of filters' taps for one of the input channels, which count the offsets too."""
    filters, side, stride = job.filters, job.scheme.taps, job.scheme.stride
    offset, channel = divmod(channel, filters.inputs)
    plane = filters.address + channel * filters.input_stride
    for y in range(side):
        for x in range(side):
            row, column = y * stride + offset // stride, x * stride + offset % stride
            value = zeros(LANES)
            if row < filters.height and column < filters.width:
                tap = plane + row * filters.row_stride + column * filters.column_stride
                value = output_lanes(filters, tap, output)
            store(taps, (y * side + x) * LANES, value)


@plan_kernel
def _pack(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    points, taps = job.scheme.points, job.scheme.taps
    inputs, halfway = job.filters.inputs * job.scheme.stride**2, scratch + taps * taps * _VECTOR
    panel, chunk = divmod(task, ceil_div(inputs, job.inputs_per_task))
    first, start = panel * WIDE, chunk * job.inputs_per_task
    width = panel_width(job.filters.outputs - first)
    for channel in range(start, min(start + job.inputs_per_task, inputs)):
        for lane in range(0, width, LANES):
            _load_filters(job, channel, first + lane, scratch)
            for y in range(taps):
                row = scratch + y * taps * _VECTOR
                filter_line(points, taps, row, _VECTOR, halfway + y * _VECTOR, taps * _VECTOR)
            place = job.packed + (first * inputs + channel * width + lane) * FLOAT
            for x in range(points):
                column, target = halfway + x * taps * _VECTOR, place + x * points * job.point_stride
                filter_line(points, taps, column, _VECTOR, target, job.point_stride)


def pack(array: np.ndarray, allocate: Allocator, scheme: Scheme) -> tuple[np.ndarray, Job]:
    """One set of panels for each point, and the job that fills them."""
    filters, inputs = filters_of(array), array.shape[2] * scheme.stride**2
    floats = packed_width(filters.outputs) * inputs + CACHE_LINE // FLOAT  # see _odd_lines
    packed, chunk = allocate((scheme.points**2, floats)), even_share(inputs, 32)
    record = _Packing(filters, Address.of(packed), packed.strides[0], scheme, chunk)
    tasks = ceil_div(filters.outputs, WIDE) * ceil_div(inputs, chunk)
    return packed, Job(_pack, record, tasks, (scheme.taps + scheme.points) * scheme.taps * _VECTOR)


class _Convolution(NamedTuple):
    microkernel: int
    source: Source
    target: Image
    finish: Finish
    weights: Address
    weights_stride: int  # between points
    scheme: Scheme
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
    side, stride, channels = job.scheme.points, job.scheme.stride, job.source.image.channels
    table, halfway, line = scratch + job.table, scratch + job.halfway, job.tile_stride
    sample, top, left = _corner(job, tile)
    for down in range(stride):
        for across in range(stride):
            part = halfway + (down * stride + across) * channels * FLOAT
            for y in range(side):
                for x in range(side):
                    row, column = (top + y) * stride + down, (left + x) * stride + across
                    write_int(table, x, source_pixel(job.source, sample, row, column))
                input_line(side, table, part + y * line, side * line, channels)
    for x in range(side):
        for y in range(side):
            write_int(table, y, halfway + (x * side + y) * line)
        place = target + x * side * job.point_stride
        input_line(side, table, place, job.point_stride, channels * stride * stride)


@inlined
def _multiply_point(
    job: _Convolution, scratch: int, point: int, count: int, start: int, end: int
) -> None:
    inputs, table = job.source.image.channels * job.scheme.stride**2, scratch + job.table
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
    size, side, halfway, line = job.size, job.scheme.points, scratch + job.halfway, job.tile_stride
    finished = halfway + size * side * line
    sample, top, left = _corner(job, tile)
    for x in range(side):
        column = origin + x * side * job.point_stride
        output_line(
            side, size, column, job.point_stride, halfway + x * line, side * line, end - start
        )
    for y in range(top, min(top + size, job.target.height)):
        output_line(
            side, size, halfway + (y - top) * side * line, line, finished, line, end - start
        )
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
    for point in range(job.scheme.points**2):
        _multiply_point(job, scratch, point, count, start, end)
    for tile in range(count):
        _transform_output(job, scratch, first + tile, points + tile * job.tile_stride, start, end)


def _odd_lines(size: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def _tile_count(shape: tuple[int, ...], size: int) -> int:
    return shape[0] * ceil_div(shape[1], size) * ceil_div(shape[2], size)


def best_scheme(
    window: Window, inputs: int, target: tuple[int, ...], packed_once: bool
) -> Scheme | None:
    """The quickest for an output of this shape, or None for direct convolution."""
    outputs, stride = target[3], window.stride[0]
    taps = ceil_div(max(window.size), stride)
    if window.stride != (stride, stride) or window.dilation != (1, 1) or min(inputs, outputs) < 16:
        return None

    def cost(scheme: Scheme | None) -> float:
        """In products of one weight with one tile."""
        weights, rows = window.size[0] * window.size[1], float(_tile_count(target, 1))
        if scheme:
            weights = (scheme.points * stride) ** 2
            transforms = 16 * (1 / inputs / stride**2 + 1 / outputs)
            rows = _tile_count(target, scheme.size) * (1 + transforms)
        fetching, packing = 16, 0 if packed_once else 24
        return weights * (max(rows, fetching) + packing) * (1.2 if scheme else 1)

    schemes = [Scheme(points, taps, stride) for points in (4, _MOST_POINTS) if 1 < taps < points]
    return min([None, *schemes], key=cost)


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    scheme: Scheme,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
) -> Job:
    size, stride = scheme.size, scheme.stride
    inputs, outputs, threads = x.shape[3] * stride**2, target.shape[3], get_num_threads()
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
    whole = dataclasses.replace(window, size=(scheme.taps * stride,) * 2)
    scratch = Scratch()
    record = _Convolution(
        microkernel.address,
        lookup.under(whole, covered).source(x),
        image_of(target),
        finish,
        Address.of(packed),
        packed.strides[0],
        scheme,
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
