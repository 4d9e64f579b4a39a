"""A 3x3 convolution's weight gradient as F(3x3, 4x4): each tile of gradOutput is the filter."""

from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Address,
    Job,
    Scratch,
    ceil_div,
    even_share,
    odd_lines,
)
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    fma,
    lane_sum,
    load,
    load_before,
    read,
    read_record,
    store,
    zeros,
)
from t7.backends.cpu.jit.object_cache import gradient_kernel, inlined
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    NO_OUTLET,
    ROWS,
    Product,
    Span,
    list_rows,
    microkernel,
    multiply_into,
    panel_width,
    stream_of,
)
from t7.backends.cpu.kernels.images import (
    OUTSIDE,
    Block,
    Image,
    Source,
    image_of,
    lookup_for,
    pixel,
    source_pixel,
    tap_positions,
)
from t7.backends.cpu.kernels.volumes import stacked
from t7.backends.cpu.kernels.winograd.fetching import span_for
from t7.backends.cpu.kernels.winograd.grid import Grid, grid_for, tile_at, tile_count
from t7.backends.cpu.kernels.winograd.guards import MOST_ENERGY, energy_of
from t7.backends.cpu.kernels.winograd.schemes import COMMONEST
from t7.backends.cpu.kernels.winograd.tiles import Tiles, tiles_in, transform_6x6
from t7.backends.cpu.kernels.winograd.transforms import filter_line, output_line
from t7.runtime.window import Axis, Window
from t7.thread_count import get_num_threads

_POINTS, _TILE, _TAPS = 6, 4, 3  # along each axis
_VECTOR = LANES * FLOAT
_TILES_PER_PASS = 48  # the terms of each GEMM
_MOST_INPUTS, _MOST_OUTPUTS = 128, 64  # in a task, which keeps a sum for each pair at each point
# The energy of a channel's sums over that of one of its taps. It is about 40 on even data. Far more
# means that the tap is what is left when huge values cancel.
_MOST_CANCELLATION = 2.0**16


class _Gradient(NamedTuple):
    microkernel: int
    grid: Grid
    grad: Image
    totals: Address  # (splits, 3, 3, inputs, outputs)
    tap_stride: int
    tiles: Tiles
    tiles_per_split: int
    inputs_per_task: int
    outputs_per_task: int
    panels_stride: int  # between points, like the next
    sums_stride: int
    # Offsets in scratch:
    rows: int
    panels: int
    sums: int
    work: int


class _Part(NamedTuple):
    """The block of the gradient that a task computes."""

    first_input: int
    inputs: int
    first_output: int
    outputs: int


@inlined
def _transform_grad(job: _Gradient, part: _Part, scratch: int, block: Block, tile: int) -> None:
    """The block is of the gradient. What a tile has beyond it is zero."""
    (sample, top, left, rows, columns), row = block, scratch + job.work
    halfway, end = row + _TILE * _VECTOR, part.first_output + part.outputs
    for output in range(0, part.outputs, WIDE):
        width = panel_width(part.outputs - output)
        for lane in range(0, width, LANES):
            for y in range(_TILE):
                for x in range(_TILE):
                    origin, value = pixel(job.grad, sample, top + y, left + x), zeros(LANES)
                    if y < rows and x < columns:
                        value = load_before(origin, part.first_output + output + lane, end)
                    store(row, x * LANES, value)
                filter_line(_POINTS, _TILE, row, _VECTOR, halfway + y * _VECTOR, _TILE * _VECTOR)
            place = scratch + job.panels + (output * _TILES_PER_PASS + tile * width + lane) * FLOAT
            for x in range(_POINTS):
                column, target = (
                    halfway + x * _TILE * _VECTOR,
                    place + x * _POINTS * job.panels_stride,
                )
                filter_line(_POINTS, _TILE, column, _VECTOR, target, job.panels_stride)


@inlined
def _accumulate(
    job: _Gradient, part: _Part, scratch: int, point: int, count: int, adds: int, span: Span
) -> None:
    tiles, line = job.tiles, job.outputs_per_task * FLOAT
    inputs = scratch + tiles.start + point * tiles.point_stride
    stream = stream_of(span, part.inputs, count, part.outputs)
    for output in range(0, part.outputs, WIDE):
        panel = scratch + job.panels + point * job.panels_stride + output * _TILES_PER_PASS * FLOAT
        width = panel_width(part.outputs - output)
        product = Product(panel, width, 1, count, 0, tiles.tile_stride, inputs, line, adds, 0)
        sums = scratch + job.sums + point * job.sums_stride + output * FLOAT
        places = part.inputs, scratch + job.rows, sums
        stream = multiply_into(job.microkernel, product, NO_OUTLET, places, panel, stream)


@inlined
def _transform_taps(job: _Gradient, part: _Part, work: int, sums: int, taps: int) -> None:
    """The output transform, for one input channel."""
    line = job.outputs_per_task * FLOAT
    for x in range(_POINTS):
        column, target = sums + x * _POINTS * job.sums_stride, work + x * line
        output_line(_POINTS, _TAPS, column, job.sums_stride, target, _POINTS * line, part.outputs)
    for y in range(_TAPS):
        row, target = work + y * _POINTS * line, taps + y * _TAPS * job.tap_stride
        output_line(_POINTS, _TAPS, row, line, target, job.tap_stride, part.outputs)


@inlined
def _energy_of_sums(job: _Gradient, part: _Part, sums: int) -> float:
    """At the points 0, P and infinity along each axis, which between them weigh every product."""
    total = zeros(LANES)
    for x in (0, 1, _POINTS - 1):
        for y in (0, 1, _POINTS - 1):
            origin = sums + (x * _POINTS + y) * job.sums_stride
            total = total + energy_of(origin, part.outputs)
    return lane_sum(total)


@inlined
def _has_faint_tap(job: _Gradient, part: _Part, taps: int, least: float) -> bool:
    for tap in range(_TAPS**2):
        if lane_sum(energy_of(taps + tap * job.tap_stride, part.outputs)) < least:
            return True
    return False


@inlined
def _reads_only_zeros(source: Source, tile: Block, channel: int) -> bool:
    for y in range(tile.top, tile.top + _POINTS):
        for x in range(tile.left, tile.left + _POINTS):
            if read(source_pixel(source, tile.sample, y, x), channel) != 0:
                return False
    return True


@inlined
def _add_directly(job: _Gradient, part: _Part, index: int, channel: int, taps: int) -> None:
    """Add a tile's products to one input channel's taps."""
    (sample, first_y, first_x, rows, columns), top, left = tile_at(job.grid, index)
    for tap in range(_TAPS**2):
        (down, across), total = divmod(tap, _TAPS), taps + tap * job.tap_stride
        for output in range(0, part.outputs, LANES):
            partial = zeros(LANES)
            for y in range(rows):
                for x in range(columns):
                    row, column = first_y + y + down, first_x + x + across
                    seen = source_pixel(job.grid.source, sample, row, column)
                    grads = pixel(job.grad, sample, top + y, left + x) + part.first_output * FLOAT
                    partial = fma(load(grads, output), read(seen, channel), partial)
            store(total, output, load(total, output) + partial)


@inlined
def _write_taps(
    job: _Gradient, part: _Part, scratch: int, split: int, start: int, end: int
) -> None:
    """Where a NaN or an outlier has spoilt a channel, sum the tiles start..end again, directly."""
    grad, totals = job.grad, job.totals + split * _TAPS**2 * job.tap_stride
    for row in range(part.inputs):
        channel, sums = (
            part.first_input + row,
            scratch + job.sums + row * job.outputs_per_task * FLOAT,
        )
        taps = totals + (channel * grad.channels + part.first_output) * FLOAT
        _transform_taps(job, part, scratch + job.work, sums, taps)
        energy = _energy_of_sums(job, part, sums)
        is_finite = energy < MOST_ENERGY
        if is_finite and not _has_faint_tap(job, part, taps, energy / _MOST_CANCELLATION):
            continue
        for tap in range(_TAPS**2):
            for output in range(0, part.outputs, LANES):
                store(taps + tap * job.tap_stride, output, zeros(LANES))
        for index in range(start, end):
            tile = tile_at(job.grid, index)[0]
            if not (is_finite and _reads_only_zeros(job.grid.source, tile, channel)):  # 0 * NaN
                _add_directly(job, part, index, channel, taps)


@inlined
def _from_channel(source: Source, channel: int) -> Source:
    address: Any = source.image.address + channel * FLOAT  # in a kernel, an Address is an int
    image = Image(address, *source.image[1:])
    return Source(image, source.rows, source.columns, source.outside)


@gradient_kernel
def _correlate(address: int, task: int, scratch: int) -> None:
    job = read_record(_Gradient, address)
    grad, inputs, tiles = job.grad, job.grid.source.image.channels, job.tiles
    task, input_block = divmod(task, ceil_div(inputs, job.inputs_per_task))
    split, output_block = divmod(task, ceil_div(grad.channels, job.outputs_per_task))
    input, output = input_block * job.inputs_per_task, output_block * job.outputs_per_task
    part = _Part(
        input,
        min(job.inputs_per_task, inputs - input),
        output,
        min(job.outputs_per_task, grad.channels - output),
    )
    start = split * job.tiles_per_split
    end = min(start + job.tiles_per_split, tile_count(job.grid))
    source = _from_channel(job.grid.source, input)
    list_rows(scratch + job.rows, part.inputs, FLOAT)
    for first in range(start, end, _TILES_PER_PASS):
        count = min(_TILES_PER_PASS, end - first)
        for tile in range(count):
            block, top, left = tile_at(job.grid, first + tile)
            place = scratch + tiles.start + tile * tiles.tile_stride
            transform_6x6(source, COMMONEST, block, part.inputs, tiles, scratch, place)
            grads = Block(block.sample, top, left, block.rows, block.columns)
            _transform_grad(job, part, scratch, grads, tile)
        for point in range(_POINTS**2):
            coming = first + count, first + count, count
            span = span_for(point, job.grid, COMMONEST, grad, 0, coming)
            _accumulate(job, part, scratch, point, count, first - start, span)
    _write_taps(job, part, scratch, split, start, end)


def suits(window: Window, inputs: int, outputs: int) -> bool:
    is_plain_3x3 = all(axis._replace(padding=0) == Axis(3) for axis in window.axes()[-2:])
    return is_plain_3x3 and inputs % 16 == outputs % 16 == 0


def gradient_jobs(x: np.ndarray, grad: np.ndarray, window: Window) -> list[tuple[np.ndarray, Job]]:
    """For each frame of the window: partial sums, (splits, 1, terms, outputs), and their job."""
    if len(window.size) == 2:
        return [_gradient_job(x, grad, window)]
    (deep, *planar), jobs = window.axes(), []
    for tap, frames in enumerate(tap_positions(deep, x.shape[1], grad.shape[1]).T):
        inside = np.flatnonzero(frames != OUTSIDE).tolist() or [0]
        single = Axis(1, deep.stride, deep.padding - tap * deep.dilation).starting_at(inside[0])
        grads = grad[:, inside[0] : inside[-1] + 1]
        jobs.append(_gradient_job(x, grads, Window.along(single, *planar)))
    return jobs


def _gradient_job(x: np.ndarray, grad: np.ndarray, window: Window) -> tuple[np.ndarray, Job]:
    inputs, outputs, points = x.shape[-1], grad.shape[-1], _POINTS**2
    grid = grid_for(x, lookup_for(stacked(x)), window, COMMONEST, grad.shape[1:-1])
    inputs_per_task = even_share(inputs, _MOST_INPUTS, 16)
    outputs_per_task = even_share(outputs, _MOST_OUTPUTS, WIDE)
    blocks = ceil_div(inputs, inputs_per_task) * ceil_div(outputs, outputs_per_task)
    tiles = tile_count(grid)
    per_split = ceil_div(tiles, ceil_div(4 * get_num_threads(), blocks))
    per_split = max(per_split, 2 * _TILES_PER_PASS)
    totals = placeholder((ceil_div(tiles, per_split), 1, _TAPS**2 * inputs, outputs))
    line, scratch = outputs_per_task * FLOAT, Scratch()
    panels_stride = odd_lines(_TILES_PER_PASS * line)
    sums_stride = odd_lines((inputs_per_task + ROWS) * line)
    record = _Gradient(
        microkernel.address,
        grid,
        image_of(stacked(grad)),
        Address.of(totals),
        inputs * outputs * FLOAT,
        tiles_in(scratch, points, _TILES_PER_PASS, inputs_per_task),
        per_split,
        inputs_per_task,
        outputs_per_task,
        panels_stride,
        sums_stride,
        rows=scratch.reserve((inputs_per_task + ROWS) * INT),
        panels=scratch.reserve(points * panels_stride),
        sums=scratch.reserve(points * sums_stride),
        work=scratch.reserve(points * line),
    )
    return totals, Job(_correlate, record, len(totals) * blocks, scratch.size)
