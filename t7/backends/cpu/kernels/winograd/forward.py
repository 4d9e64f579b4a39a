"""Winograd's convolution: F(4x4, 3x3) needs a quarter of the products, and its kin a third or so.

A tile of the input and each filter are turned into values at a grid of points, multiplied point by
point on the microkernel, and turned back into a tile of the output. A strided convolution is a
smaller one of stride 1, with a set of input channels for each offset within a stride.
"""

import dataclasses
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
    round_up,
)
from t7.backends.cpu.executor.thread_count import get_num_threads
from t7.backends.cpu.jit.intrinsics import load, read_record, store, write_int, zeros
from t7.backends.cpu.jit.object_cache import inlined, plan_kernel
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels, larger
from t7.backends.cpu.kernels.gemm.microkernel import (
    FEWER_ROWS,
    ROWS,
    Filters,
    Product,
    filters_of,
    list_rows,
    microkernel,
    multiply,
    output_lanes,
    packed_width,
    panel_width,
    prefetch_step,
)
from t7.backends.cpu.kernels.images import Image, Lookup, Source, image_of, pixel
from t7.backends.cpu.kernels.winograd.tiles import (
    MOST_POINTS,
    Scheme,
    Tiles,
    corner_of,
    scheme_of,
    tile_count,
    tiles_in,
    transform_input,
)
from t7.backends.cpu.kernels.winograd.transforms import filter_line, output_line
from t7.runtime.window import Window

_VECTOR = LANES * FLOAT
_CACHED_WEIGHTS = 40_000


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
    floats = packed_width(filters.outputs) * inputs + CACHE_LINE // FLOAT  # see odd_lines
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
    pool: int  # 2 to keep only the largest of each 2x2 outputs, or else 1
    tiles: Tiles  # with one point to spare, as each point's products replace the last's inputs
    tiles_per_task: int
    outputs_per_task: int
    # Offsets in scratch:
    rows: int
    pixels: int  # of one tile
    places: int


@inlined
def _multiply_point(
    job: _Convolution, scratch: int, point: int, count: int, start: int, end: int
) -> None:
    inputs, tiles = job.source.image.channels * job.scheme.stride**2, job.tiles
    results = scratch + tiles.start + point * tiles.point_stride
    origin, weights = results + tiles.point_stride, job.weights + point * job.weights_stride
    for first in range(start, end, WIDE):
        width, panel = panel_width(end - first), weights + first * inputs * FLOAT
        step = prefetch_step(width, count)
        product = Product(panel, width, 1, inputs, 0, FLOAT, origin, tiles.tile_stride, 0, step)
        ahead = panel + width * inputs * FLOAT
        if first + WIDE >= end:
            ahead = weights + job.weights_stride + start * inputs * FLOAT
        sums = results + (first - start) * FLOAT
        multiply(job.microkernel, product, count, scratch + job.rows, sums, ahead)


@inlined
def _pool_tile(pixels: int, size: int, line: int, rows: int, columns: int, channels: int) -> None:
    """Replace a tile's pixels by the largest of each 2x2, for so many rows and columns."""
    for y in range(rows):
        for x in range(columns):
            upper = pixels + 2 * (y * size + x) * line
            lower, pooled = upper + size * line, pixels + (y * columns + x) * line
            for c in range(0, channels, LANES):
                left = larger(load(upper, c), load(lower, c))
                right = larger(load(upper + line, c), load(lower + line, c))
                store(pooled, c, larger(left, right))


@inlined
def _transform_output(
    job: _Convolution, scratch: int, tile: int, origin: int, start: int, end: int
) -> None:
    size, side, step = job.scheme.size, job.scheme.points, job.tiles.point_stride
    halfway, line = scratch + job.tiles.halfway, job.tiles.tile_stride
    pixels, image, residuals = scratch + job.pixels, job.target, job.finish.residual
    for x in range(side):
        column = origin + x * side * step
        output_line(side, size, column, step, halfway + x * line, side * line, end - start)
    kept = size // job.pool
    sample, top, left = corner_of(image, kept, tile)
    rows, columns = min(kept, image.height - top), min(kept, image.width - left)
    for y in range(rows * job.pool):  # a row overwrites what lies past the image in the one before
        row = pixels + y * (size if job.pool == 2 else columns) * line
        output_line(side, size, halfway + y * side * line, line, row, line, end - start)
    if job.pool == 2:
        _pool_tile(pixels, size, line, rows, columns, end - start)
    places = Places(scratch + job.places, scratch + job.places + size * size * INT)
    for y in range(rows):
        target, residual = (
            pixel(image, sample, top + y, left),
            pixel(residuals, sample, top + y, left),
        )
        for x in range(columns):
            write_int(places.targets, y * columns + x, target + x * image.pixel_stride)
            write_int(places.residuals, y * columns + x, residual + x * residuals.pixel_stride)
    for channel in range(start, end, LANES):
        values = pixels + (channel - start) * FLOAT
        finish_pixels(job.finish, values, line, places, rows * columns, channel, end)


@plan_kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, size, tiles = job.target, job.scheme.size // job.pool, job.tiles
    total = target.batch * ceil_div(target.height, size) * ceil_div(target.width, size)
    outputs, block = divmod(task, ceil_div(total, job.tiles_per_task))
    first, start = block * job.tiles_per_task, outputs * job.outputs_per_task
    count, end = (
        min(job.tiles_per_task, total - first),
        min(start + job.outputs_per_task, target.channels),
    )
    points, inputs = scratch + tiles.start, job.source.image.channels
    for tile in range(count):
        sample, top, left = corner_of(target, size, first + tile)
        corner = sample, top * job.pool, left * job.pool
        place = points + tiles.point_stride + tile * tiles.tile_stride
        transform_input(job.source, job.scheme, corner, 0, inputs, tiles, scratch, place)
    list_rows(scratch + job.rows, count, tiles.tile_stride)
    for point in range(job.scheme.points**2):
        _multiply_point(job, scratch, point, count, start, end)
    for tile in range(count):
        _transform_output(job, scratch, first + tile, points + tile * tiles.tile_stride, start, end)


def best_scheme(
    window: Window, inputs: int, target: tuple[int, ...], weight_cost: float
) -> Scheme | None:
    """The quickest for an output of this shape, or None for direct convolution.

    Each packed weight counts as `weight_cost` products more.
    """
    outputs, stride = target[3], window.stride[0]
    taps = ceil_div(max(window.size), stride)
    if window.stride != (stride, stride) or window.dilation != (1, 1) or min(inputs, outputs) < 16:
        return None

    def cost(scheme: Scheme | None) -> float:
        """In products of one weight with one tile."""
        weights, rows = window.size[0] * window.size[1], float(tile_count(target, 1))
        if scheme:
            weights = (scheme.points * stride) ** 2
            transforms = 12 * (1 / inputs / stride**2 + 1 / outputs)
            rows = tile_count(target, scheme.size) * (1 + transforms)
        fetching = 16 if weights * inputs * outputs > _CACHED_WEIGHTS else FEWER_ROWS
        return weights * (max(rows, fetching) + weight_cost) * (1.15 if scheme else 1)

    schemes = [scheme_of(points, taps, stride) for points in (4, MOST_POINTS) if 1 < taps < points]
    return min([None, *schemes], key=cost)


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    scheme: Scheme,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
    pool: int = 1,
) -> Job:
    size, stride = scheme.size, scheme.stride
    inputs, outputs, threads = x.shape[3] * stride**2, target.shape[3], get_num_threads()
    tiles = tile_count(target.shape, size // pool)
    # Few tiles keep the points in cache; many share the cost of fetching large weights.
    most = 18 if packed.nbytes < 1 << 20 else 24 if packed.nbytes < 4 << 20 else 66
    blocks = ceil_div(tiles, most)
    if blocks >= threads or outputs < threads * WIDE:
        blocks = round_up(blocks, threads)
    per_task = max(round_up(ceil_div(tiles, blocks), 2), FEWER_ROWS)
    blocks = ceil_div(tiles, per_task)
    outputs_per_task = round_up(ceil_div(outputs, ceil_div(threads, blocks)), WIDE)
    channels = max(inputs, min(outputs_per_task, packed_width(outputs)))
    covered = [round_up(length * pool, size) for length in target.shape[1:3]]
    whole = dataclasses.replace(window, size=(scheme.taps * stride,) * 2)
    scratch = Scratch()
    points = tiles_in(scratch, len(packed) + 1, per_task + ROWS, channels)
    record = _Convolution(
        microkernel.address,
        lookup.under(whole, covered).source(x),
        image_of(target),
        finish,
        Address.of(packed),
        packed.strides[0],
        scheme,
        pool,
        points,
        per_task,
        outputs_per_task,
        rows=scratch.reserve((per_task + ROWS) * INT),
        pixels=scratch.reserve(size * size * points.tile_stride),
        places=scratch.reserve(2 * size * size * INT),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
