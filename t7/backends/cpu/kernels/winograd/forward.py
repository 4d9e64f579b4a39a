"""Winograd convolution (Lavin and Gray, 2016): F(4x4, 3x3) needs a quarter of the products.

A tile of the input and each filter are transformed into values at a grid of points. One GEMM for
each point sums their products over the channels, and the output transform gives a tile of the
result. The tiles that `guards` rejects are convolved directly.
"""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Job,
    Scratch,
    ceil_div,
    even_share,
    round_up,
    size_of,
)
from t7.backends.cpu.jit.intrinsics import (
    call_address,
    load,
    read_int,
    read_record,
    store,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in, plan_kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.elementary import larger
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.filtering import Filtering
from t7.backends.cpu.kernels.gemm.microkernel import (
    FEWER_ROWS,
    NO_OUTLET,
    ROWS,
    Product,
    Span,
    list_rows,
    microkernel,
    multiply_into,
    packed_width,
    panel_width,
    prefetch_step,
    stream_of,
)
from t7.backends.cpu.kernels.images import Block, Image, image_of, pixel
from t7.backends.cpu.kernels.volumes import stacked
from t7.backends.cpu.kernels.winograd.fallback import Fallback, convolve_directly, fallback_for
from t7.backends.cpu.kernels.winograd.fetching import span_for
from t7.backends.cpu.kernels.winograd.filters import Weights, has_outliers, interleaved, weights_of
from t7.backends.cpu.kernels.winograd.grid import Grid, grid_for, tile_at, tile_count
from t7.backends.cpu.kernels.winograd.guards import (
    REJECTED,
    Guard,
    guard_for,
    is_blank,
    screen,
    tile_energy,
)
from t7.backends.cpu.kernels.winograd.schemes import (
    COMMONEST,
    Scheme,
    part_count,
    point_count,
    tiled_window,
)
from t7.backends.cpu.kernels.winograd.ties import has_ties
from t7.backends.cpu.kernels.winograd.tiles import Tiles, tiles_in, transform_input
from t7.backends.cpu.kernels.winograd.transforms import output_line
from t7.thread_count import get_num_threads

_CACHED_BYTES = 3_000_000  # of input and output, with which fetching ahead gains nothing
_MOST_TERMS = 32768 // (WIDE * FLOAT)  # in a pass, so that their weights stay in L1


class _Listed(NamedTuple):
    tile: Block
    top: int  # in the target
    left: int
    row: int  # in the GEMMs
    blanks: int  # as `screen` gives them


_LISTED_SIZE = size_of(_Listed)


class _Convolution(NamedTuple):
    microkernel: int
    transform_inputs: int
    find_ties: int  # or 0, if they need not be kept
    grid: Grid
    target: Image
    finish: Finish
    weights: Weights
    guard: Guard
    fallback: Fallback
    scheme: Scheme
    pool: int  # 2 to keep only the largest of each 2x2 outputs, or else 1
    tiles: Tiles  # with one point to spare, as each point's products replace the last's inputs
    tiles_per_task: int
    outputs_per_task: int
    terms_per_pass: int
    fetches: int
    # Offsets in scratch:
    listed: int
    row_count: int
    verdict: int
    rows: int
    pixels: int  # of one tile
    places: int


@inlined
def _multiply_point(
    job: _Convolution, scratch: int, point: int, count: int, start: int, end: int, span: Span
) -> None:
    inputs, tiles = job.grid.source.image.channels * part_count(job.scheme), job.tiles
    results = scratch + tiles.start + point * tiles.point_stride
    origin = results + tiles.point_stride
    weights = job.weights.panels + point * job.weights.point_stride
    stream = stream_of(span, count, inputs, end - start)
    for first in range(start, end, WIDE):
        width, panel = panel_width(end - first), weights + first * inputs * FLOAT
        step, line = prefetch_step(width, count), tiles.tile_stride
        places = count, scratch + job.rows, results + (first - start) * FLOAT
        for term in range(0, inputs, job.terms_per_pass):
            terms, at = min(job.terms_per_pass, inputs - term), origin + term * FLOAT
            product = Product(panel, width, 1, terms, 0, FLOAT, at, line, term, step)
            panel += terms * width * FLOAT
            is_last = first + WIDE >= end and term + terms == inputs
            ahead = (
                weights + job.weights.point_stride + start * inputs * FLOAT if is_last else panel
            )
            stream = multiply_into(job.microkernel, product, NO_OUTLET, places, ahead, stream)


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
    job: _Convolution, scheme: Scheme, scratch: int, origin: int, row_stride: int, width: int
) -> None:
    """Write a tile's sums for `width` channels to the scratch's pixels."""
    halfway, line, step = scratch + job.tiles.halfway, job.tiles.tile_stride, job.tiles.point_stride
    down, across = scheme
    if down.points == 1:
        halfway, pitch = origin, step
    else:
        pitch = line
        for x in range(across.points):
            column, place = origin + x * down.points * step, halfway + x * line
            output_line(down.points, down.size, column, step, place, across.points * line, width)
    for y in range(down.size):  # a row overwrites what lies past the image in the one before
        row, place = halfway + y * across.points * line, scratch + job.pixels + y * row_stride
        output_line(across.points, across.size, row, pitch, place, line, width)


@inlined
def _clear_blanks(listed: _Listed, pixels: int, row_stride: int, line: int, width: int) -> None:
    for index in range(listed.tile.rows * listed.tile.columns):
        y, x = divmod(index, listed.tile.columns)
        for channel in range(0, width if listed.blanks >> index & 1 else 0, LANES):
            store(pixels + y * row_stride + x * line, channel, zeros(LANES))


@inlined
def _store_tile(job: _Convolution, scratch: int, listed: _Listed, start: int, end: int) -> None:
    """Pool the tile's sums if asked to, and write them out through the epilogue."""
    (down, across), line, halvings = job.scheme, job.tiles.tile_stride, job.pool - 1
    pixels, image, residuals = scratch + job.pixels, job.target, job.finish.residual
    sample, top, left = listed.tile.sample, listed.top >> halvings, listed.left >> halvings
    rows, columns = listed.tile.rows >> halvings, listed.tile.columns >> halvings
    if job.pool == 2:
        _pool_tile(pixels, across.size, line, rows, columns, end - start)
    places = Places(scratch + job.places, scratch + job.places + down.size * across.size * INT)
    for y in range(rows):
        for x in range(columns):
            row, column = top + y * job.grid.down.step, left + x * job.grid.across.step
            write_int(places.targets, y * columns + x, pixel(image, sample, row, column))
            write_int(places.residuals, y * columns + x, pixel(residuals, sample, row, column))
    finish_pixels(job.finish, pixels, line, places, rows * columns, start, end)


@kernel_in("tie-keeping")
def _find_ties(
    address: int, verdict: int, sample: int, top: int, left: int, rows: int, columns: int
) -> None:
    job, tile = read_record(_Convolution, address), Block(sample, top, left, rows, columns)
    write_int(verdict, 0, has_ties(job.grid.source, job.guard, tile))


@inlined
def _screen(job: _Convolution, address: int, scratch: int, tile: Block, energy: float) -> int:
    """`screen`, which also rejects a tile with ties if those must be kept."""
    blanks = screen(job.grid.source, job.guard, tile, energy)
    if blanks == REJECTED or not job.find_ties:
        return blanks
    call_address(job.find_ties, (address, scratch + job.verdict, *tile[:]))
    return REJECTED if read_int(scratch + job.verdict, 0) else blanks


@plan_kernel
def _transform_inputs(address: int, scratch: int, first: int, count: int) -> None:
    """List so many tiles, and make a row of the GEMMs from each sound one.

    A kernel of its own, which compiles sooner than one large one.
    """
    job = read_record(_Convolution, address)
    source, (down, across), tiles = job.grid.source, job.scheme, job.tiles
    channels = max(source.image.channels * part_count(job.scheme), LANES)
    is_usable, rows = not has_outliers(job.weights), 0
    for index in range(count):
        (tile, top, left), blanks = tile_at(job.grid, first + index), REJECTED
        if is_usable:
            place = scratch + tiles.start + tiles.point_stride + rows * tiles.tile_stride
            transform_input(source, job.scheme, tile, tiles, scratch, place)
            energy = tile_energy(down.points, across.points, place, tiles.point_stride, channels)
            blanks = 0 if is_blank(energy) else _screen(job, address, scratch, tile, energy)
        for field, number in enumerate((*tile[:], top, left, rows, blanks)):
            write_int(scratch + job.listed + index * _LISTED_SIZE, field, number)
        rows += blanks != REJECTED
    write_int(scratch + job.row_count, 0, rows)


@plan_kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    tiles, line, (down, across) = job.tiles, job.tiles.tile_stride, job.scheme
    outputs, block = divmod(task, ceil_div(tile_count(job.grid), job.tiles_per_task))
    first, start = block * job.tiles_per_task, outputs * job.outputs_per_task
    count = min(job.tiles_per_task, tile_count(job.grid) - first)
    end = min(start + job.outputs_per_task, job.target.channels)
    call_address(job.transform_inputs, (address, scratch, first, count))
    rows = read_int(scratch + job.row_count, 0)
    if rows:
        list_rows(scratch + job.rows, rows, line)
        for point in range(point_count(job.scheme)):
            span, coming = Span(scratch, 0), (first, first + count, count)
            if job.fetches:
                span = span_for(point, job.grid, job.scheme, job.target, job.pool - 1, coming)
            _multiply_point(job, scratch, point, rows, start, end, span)
    for index in range(count):
        listed = read_record(_Listed, scratch + job.listed + index * _LISTED_SIZE)
        row_stride = (across.size if job.pool == 2 else listed.tile.columns) * line
        origin = scratch + tiles.start + listed.row * line
        if listed.blanks == REJECTED:
            source, pixels, strides = job.grid.source, scratch + job.pixels, (row_stride, line)
            convolve_directly(
                job.fallback, source, listed.tile, (start, end), scratch, pixels, strides
            )
        elif down.size == across.size == 4:  # the commonest case gets loops of its own
            _transform_output(job, COMMONEST, scratch, origin, row_stride, end - start)
        else:
            _transform_output(job, job.scheme, scratch, origin, row_stride, end - start)
        if listed.blanks > 0:
            _clear_blanks(listed, scratch + job.pixels, row_stride, line, end - start)
        _store_tile(job, scratch, listed, start, end)


def _divide(tiles: int, outputs: int, weight_bytes: int) -> tuple[int, int]:
    """The tiles and the output channels of a task."""
    # Few tiles keep the points in cache; many share the cost of fetching weights that outgrow L2.
    # Each count is a multiple of the microkernel's rows.
    most = 24 if weight_bytes < 1 << 20 else 36 if weight_bytes < 4 << 20 else 66
    blocks, threads = ceil_div(tiles, most), get_num_threads()
    if blocks >= threads or outputs < threads * WIDE:
        blocks = round_up(blocks, threads)
    per_task = max(round_up(ceil_div(tiles, blocks), 2), FEWER_ROWS)
    return per_task, round_up(ceil_div(outputs, ceil_div(threads, ceil_div(tiles, per_task))), WIDE)


def convolution_job(
    filtering: Filtering, scheme: Scheme, packed: np.ndarray, pool: int, keeps_ties: bool
) -> Job:
    (x, lookup, target, epilogue, residual), filters, window = filtering
    *frames, height, width = target.shape[1:-1]
    grid = grid_for(x, lookup, window, scheme, [*frames, height * pool, width * pool])
    target, residual = stacked(target), None if residual is None else stacked(residual)
    outputs, pixels = target.shape[3], scheme.down.size * scheme.across.size
    per_task, outputs_per_task = _divide(tile_count(grid), outputs, packed.nbytes)
    inputs = x.shape[-1] * (part_count(scheme) - 1) + max(x.shape[-1], LANES)
    channels, scratch = max(inputs, min(outputs_per_task, packed_width(outputs))), Scratch()
    points, window = (
        tiles_in(scratch, len(packed) + 1, per_task + ROWS, channels),
        tiled_window(window),
    )
    record = _Convolution(
        microkernel.address,
        _transform_inputs.address,
        _find_ties.address if keeps_ties else 0,
        grid,
        image_of(target),
        epilogue.finish(target, residual),
        weights_of(filters, packed, scheme),
        guard_for(window, grid),
        fallback_for(microkernel.address, interleaved(filters), window, pixels, scratch),
        scheme,
        pool,
        points,
        per_task,
        outputs_per_task,
        even_share(x.shape[-1] * part_count(scheme), _MOST_TERMS),
        x.nbytes + target.nbytes > _CACHED_BYTES,
        listed=scratch.reserve(per_task * _LISTED_SIZE),
        row_count=scratch.reserve(INT),
        verdict=scratch.reserve(INT),
        rows=scratch.reserve((per_task + ROWS) * INT),
        pixels=scratch.reserve(pixels * points.tile_stride),
        places=scratch.reserve(2 * pixels * INT),
    )
    tasks = ceil_div(tile_count(grid), per_task) * ceil_div(outputs, outputs_per_task)
    return Job(_convolve, record, tasks, scratch.size)
