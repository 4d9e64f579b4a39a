"""Winograd convolution (Lavin and Gray, 2016): F(4x4, 3x3) needs a quarter of the products.

A tile of the input and each filter are transformed into values at a grid of points. One GEMM for
each point sums their products over the channels, and the output transform gives a tile of the
result. A strided convolution is a smaller one of stride 1, with a set of input channels for each
offset within a stride. The tiles that `guards` rejects are convolved directly.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Job,
    Scratch,
    ceil_div,
    round_up,
)
from t7.backends.cpu.jit.intrinsics import (
    call_address,
    load,
    read_int,
    read_record,
    store,
    write_int,
)
from t7.backends.cpu.jit.object_cache import inlined, plan_kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.elementary import larger
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.gemm.microkernel import (
    FEWER_ROWS,
    ROWS,
    Product,
    list_rows,
    microkernel,
    multiply,
    packed_width,
    panel_width,
    prefetch_step,
)
from t7.backends.cpu.kernels.images import Block, Image, Lookup, Source, image_of, pixel
from t7.backends.cpu.kernels.winograd.fallback import Fallback, convolve_directly, fallback_for
from t7.backends.cpu.kernels.winograd.filters import Weights, has_outliers, weights_of
from t7.backends.cpu.kernels.winograd.guards import Guard, guard_for, needs_direct, tile_energy
from t7.backends.cpu.kernels.winograd.tiles import (
    Scheme,
    Tiles,
    block_of,
    tile_count,
    tiles_in,
    transform_input,
)
from t7.backends.cpu.kernels.winograd.transforms import output_line
from t7.runtime.window import Window
from t7.thread_count import get_num_threads

_DIRECT = -1  # in place of a tile's row in the GEMMs


class _Listed(NamedTuple):
    tile: Block
    row: int


_LISTED_SIZE = (len(Block._fields) + 1) * INT


class _Convolution(NamedTuple):
    microkernel: int
    transform_inputs: int
    source: Source
    target: Image
    finish: Finish
    weights: Weights
    guard: Guard
    fallback: Fallback
    scheme: Scheme
    pool: int  # 2 to keep only the largest of each 2x2 outputs, or else 1
    tiles: Tiles  # with one point to spare, as each point's products replace the last's inputs
    tile_count: int
    tiles_per_task: int
    outputs_per_task: int
    # Offsets in scratch:
    listed: int
    row_count: int
    rows: int
    pixels: int  # of one tile
    places: int


@inlined
def _multiply_point(
    job: _Convolution, scratch: int, point: int, count: int, start: int, end: int
) -> None:
    inputs, tiles = job.source.image.channels * job.scheme.stride**2, job.tiles
    results = scratch + tiles.start + point * tiles.point_stride
    origin = results + tiles.point_stride
    weights = job.weights.panels + point * job.weights.point_stride
    for first in range(start, end, WIDE):
        width, panel = panel_width(end - first), weights + first * inputs * FLOAT
        step = prefetch_step(width, count)
        product = Product(panel, width, 1, inputs, 0, FLOAT, origin, tiles.tile_stride, 0, step)
        ahead = panel + width * inputs * FLOAT
        if first + WIDE >= end:
            ahead = weights + job.weights.point_stride + start * inputs * FLOAT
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
    job: _Convolution, side: int, size: int, scratch: int, origin: int, row_stride: int, width: int
) -> None:
    """Write a tile's sums for `width` channels to the scratch's pixels."""
    halfway, line, step = scratch + job.tiles.halfway, job.tiles.tile_stride, job.tiles.point_stride
    for x in range(side):
        column = origin + x * side * step
        output_line(side, size, column, step, halfway + x * line, side * line, width)
    for y in range(size):  # a row overwrites what lies past the image in the one before
        row = scratch + job.pixels + y * row_stride
        output_line(side, size, halfway + y * side * line, line, row, line, width)


@inlined
def _store_tile(job: _Convolution, scratch: int, tile: Block, start: int, end: int) -> None:
    """Pool the tile's sums if asked to, and write them out through the epilogue."""
    size, line, halvings = job.scheme.size, job.tiles.tile_stride, job.pool - 1
    pixels, image, residuals = scratch + job.pixels, job.target, job.finish.residual
    sample, top, left = tile.sample, tile.top >> halvings, tile.left >> halvings
    rows, columns = tile.rows >> halvings, tile.columns >> halvings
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
def _transform_inputs(address: int, scratch: int, first: int, count: int) -> None:
    """List so many tiles, and make a row of the GEMMs from each sound one.

    A kernel of its own, which compiles sooner than one large one.
    """
    job = read_record(_Convolution, address)
    source, scheme, tiles, guard = job.source, job.scheme, job.tiles, job.guard
    inputs, is_usable, rows = source.image.channels, not has_outliers(job.weights), 0
    for index in range(count):
        tile, row = block_of(guard.height, guard.width, scheme.size, first + index), _DIRECT
        if is_usable:
            place = scratch + tiles.start + tiles.point_stride + rows * tiles.tile_stride
            transform_input(source, scheme, tile, inputs, tiles, scratch, place)
            channels = inputs * scheme.stride * scheme.stride
            energy = tile_energy(scheme.points, place, tiles.point_stride, channels)
            if not needs_direct(source, guard, tile, energy):
                row, rows = rows, rows + 1
        for field, number in enumerate((*tile[:], row)):
            write_int(scratch + job.listed + index * _LISTED_SIZE, field, number)
    write_int(scratch + job.row_count, 0, rows)


@plan_kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    tiles, line, side, size = job.tiles, job.tiles.tile_stride, job.scheme.points, job.scheme.size
    outputs, block = divmod(task, ceil_div(job.tile_count, job.tiles_per_task))
    first, start = block * job.tiles_per_task, outputs * job.outputs_per_task
    count = min(job.tiles_per_task, job.tile_count - first)
    end = min(start + job.outputs_per_task, job.target.channels)
    call_address(job.transform_inputs, (address, scratch, first, count))
    rows = read_int(scratch + job.row_count, 0)
    if rows:
        list_rows(scratch + job.rows, rows, line)
        for point in range(side * side):
            _multiply_point(job, scratch, point, rows, start, end)
    for index in range(count):
        tile, row = read_record(_Listed, scratch + job.listed + index * _LISTED_SIZE)
        row_stride = (size if job.pool == 2 else tile.columns) * line
        origin = scratch + tiles.start + row * line
        if row == _DIRECT:
            pixels, strides = scratch + job.pixels, (row_stride, line)
            convolve_directly(
                job.fallback, job.source, tile, (start, end), scratch, pixels, strides
            )
        elif side == 6 and size == 4:  # the commonest case gets loops of its own
            _transform_output(job, 6, 4, scratch, origin, row_stride, end - start)
        else:
            _transform_output(job, side, size, scratch, origin, row_stride, end - start)
        _store_tile(job, scratch, tile, start, end)


def convolution_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    scheme: Scheme,
    filters: np.ndarray,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
    pool: int,
    keeps_ties: bool,
) -> Job:
    size, stride = scheme.size, scheme.stride
    inputs, outputs, threads = x.shape[3] * stride**2, target.shape[3], get_num_threads()
    tiles = tile_count(target.shape, size // pool)
    # Few tiles keep the points in cache; many share the cost of fetching weights that outgrow L2.
    # Each count is a multiple of the microkernel's rows.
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
        _transform_inputs.address,
        lookup.under(whole, covered).source(x),
        image_of(target),
        finish,
        weights_of(filters, packed, scheme),
        guard_for(window, target.shape[1] * pool, target.shape[2] * pool, keeps_ties),
        fallback_for(microkernel.address, filters, scheme, scratch),
        scheme,
        pool,
        points,
        tiles,
        per_task,
        outputs_per_task,
        listed=scratch.reserve(per_task * _LISTED_SIZE),
        row_count=scratch.reserve(INT),
        rows=scratch.reserve((per_task + ROWS) * INT),
        pixels=scratch.reserve(size * size * points.tile_stride),
        places=scratch.reserve(2 * size * size * INT),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
