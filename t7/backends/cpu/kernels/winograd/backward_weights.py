"""A 3x3 convolution's weight gradient as F(3x3, 4x4): each tile of gradOutput is the filter."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.executor.thread_count import get_num_threads
from t7.backends.cpu.jit.intrinsics import (
    fma,
    lane_sum,
    load,
    load_before,
    read,
    read_record,
    splat,
    store,
    zeros,
)
from t7.backends.cpu.jit.object_cache import gradient_kernel, inlined
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    ROWS,
    Product,
    list_rows,
    microkernel,
    multiply,
    panel_width,
)
from t7.backends.cpu.kernels.images import Source, lookup_for, source_pixel
from t7.backends.cpu.kernels.winograd.guards import MOST_ENERGY, NO_ENERGY, add_energy
from t7.backends.cpu.kernels.winograd.tiles import (
    Block,
    Scheme,
    Tiles,
    block_of,
    odd_lines,
    scheme_of,
    tile_count,
    tiles_in,
    transform_input,
)
from t7.backends.cpu.kernels.winograd.transforms import filter_line, output_line
from t7.runtime.window import Window

_POINTS, _TILE, _TAPS = 6, 4, 3  # along each axis
_VECTOR = LANES * FLOAT
_TILES_PER_PASS, _MOST_INPUTS, _MOST_OUTPUTS = 48, 128, 128
# The energy of a channel's sums at all the points, over that of one tap. It is about 1000 on even
# data. Far more means that the taps are what is left when huge values cancel.
_MOST_CANCELLATION = 2.0**19


class _Gradient(NamedTuple):
    microkernel: int
    source: Source
    grad: Source
    totals: Address  # (splits, 3, 3, inputs, outputs)
    tap_stride: int
    scheme: Scheme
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
    (sample, top, left, _, _), row = block, scratch + job.work
    halfway, end = row + _TILE * _VECTOR, part.first_output + part.outputs
    for output in range(0, part.outputs, WIDE):
        width = panel_width(part.outputs - output)
        for lane in range(0, width, LANES):
            for y in range(_TILE):
                for x in range(_TILE):
                    origin = source_pixel(job.grad, sample, top + y, left + x)
                    store(
                        row, x * LANES, load_before(origin, part.first_output + output + lane, end)
                    )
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
    job: _Gradient, part: _Part, scratch: int, point: int, count: int, adds: int
) -> None:
    tiles, line = job.tiles, job.outputs_per_task * FLOAT
    inputs = scratch + tiles.start + point * tiles.point_stride
    for output in range(0, part.outputs, WIDE):
        panel = scratch + job.panels + point * job.panels_stride + output * _TILES_PER_PASS * FLOAT
        width = panel_width(part.outputs - output)
        product = Product(panel, width, 1, count, 0, tiles.tile_stride, inputs, line, adds, 0)
        sums = scratch + job.sums + point * job.sums_stride + output * FLOAT
        multiply(job.microkernel, product, part.inputs, scratch + job.rows, sums, panel)


@inlined
def _transform_taps(job: _Gradient, part: _Part, work: int, sums: int, taps: int) -> bool:
    """Write one input channel's taps, and tell whether they can be trusted."""
    line, energy = job.outputs_per_task * FLOAT, splat(NO_ENERGY)
    for x in range(_POINTS):
        column, target = sums + x * _POINTS * job.sums_stride, work + x * line
        output_line(_POINTS, _TAPS, column, job.sums_stride, target, _POINTS * line, part.outputs)
        for y in range(_POINTS):
            origin = column + y * job.sums_stride
            energy = energy + add_energy(splat(NO_ENERGY), origin, part.outputs)
    for y in range(_TAPS):
        row, target = work + y * _POINTS * line, taps + y * _TAPS * job.tap_stride
        output_line(_POINTS, _TAPS, row, line, target, job.tap_stride, part.outputs)
    total = lane_sum(energy)
    is_sound = total < MOST_ENERGY  # and is not NaN
    for tap in range(_TAPS**2):
        kept = add_energy(splat(NO_ENERGY), taps + tap * job.tap_stride, part.outputs)
        is_sound &= total <= lane_sum(kept) * _MOST_CANCELLATION
    return is_sound


@inlined
def _correlate_directly(
    job: _Gradient, part: _Part, work: int, channel: int, start: int, end: int, taps: int
) -> None:
    """Sum one input channel's taps over a range of tiles, product by product."""
    grad, line = job.grad.image, job.outputs_per_task * FLOAT
    for tap in range(_TAPS**2):
        for output in range(0, part.outputs, LANES):
            store(taps + tap * job.tap_stride, output, zeros(LANES))
            store(work + tap * line, output, zeros(LANES))
    for tile in range(start, end):
        sample, top, left, rows, columns = block_of(grad.height, grad.width, _TILE, tile)
        for tap in range(_TAPS**2):
            partial, total = work + tap * line, taps + tap * job.tap_stride
            for y in range(top, top + rows):
                for x in range(left, left + columns):
                    seen = source_pixel(job.source, sample, y + tap // _TAPS, x + tap % _TAPS)
                    grads = source_pixel(job.grad, sample, y, x) + part.first_output * FLOAT
                    value = read(seen, channel)
                    for output in range(0, part.outputs, LANES):
                        store(
                            partial, output, fma(load(grads, output), value, load(partial, output))
                        )
            for output in range(0, part.outputs, LANES):  # a sum for each tile loses fewer digits
                store(total, output, load(total, output) + load(partial, output))
                store(partial, output, zeros(LANES))


@gradient_kernel
def _correlate(address: int, task: int, scratch: int) -> None:
    job = read_record(_Gradient, address)
    grad, inputs, tiles = job.grad.image, job.source.image.channels, job.tiles
    task, input_block = divmod(task, ceil_div(inputs, job.inputs_per_task))
    split, output_block = divmod(task, ceil_div(grad.channels, job.outputs_per_task))
    input, output = input_block * job.inputs_per_task, output_block * job.outputs_per_task
    part = _Part(
        input,
        min(job.inputs_per_task, inputs - input),
        output,
        min(job.outputs_per_task, grad.channels - output),
    )
    total = grad.batch * ceil_div(grad.height, _TILE) * ceil_div(grad.width, _TILE)
    start = split * job.tiles_per_split
    end = min(start + job.tiles_per_split, total)
    list_rows(scratch + job.rows, part.inputs, FLOAT)
    for first in range(start, end, _TILES_PER_PASS):
        count = min(_TILES_PER_PASS, end - first)
        for tile in range(count):
            block = block_of(grad.height, grad.width, _TILE, first + tile)
            place = scratch + tiles.start + tile * tiles.tile_stride
            transform_input(
                job.source, job.scheme, block, input, part.inputs, tiles, scratch, place
            )
            _transform_grad(job, part, scratch, block, tile)
        for point in range(_POINTS**2):
            _accumulate(job, part, scratch, point, count, first - start)
    totals, work = job.totals + split * _TAPS**2 * job.tap_stride, scratch + job.work
    for channel in range(input, input + part.inputs):
        sums = scratch + job.sums + (channel - input) * job.outputs_per_task * FLOAT
        taps = totals + (channel * grad.channels + output) * FLOAT
        if not _transform_taps(job, part, work, sums, taps):
            _correlate_directly(job, part, work, channel, start, end, taps)


def suits(window: Window, inputs: int, outputs: int) -> bool:
    is_plain_3x3 = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    return is_plain_3x3 and inputs % 16 == outputs % 16 == 0


def gradient_job(x: np.ndarray, grad: np.ndarray, window: Window) -> tuple[np.ndarray, Job]:
    """Partial sums, (splits, 1, terms, outputs), and the job that fills them."""
    inputs, outputs, points = x.shape[3], grad.shape[3], _POINTS**2
    inputs_per_task = even_share(inputs, _MOST_INPUTS, 16)
    outputs_per_task = even_share(outputs, _MOST_OUTPUTS, WIDE)
    blocks = ceil_div(inputs, inputs_per_task) * ceil_div(outputs, outputs_per_task)
    tiles = tile_count(grad.shape, _TILE)
    per_split = ceil_div(tiles, ceil_div(4 * get_num_threads(), blocks))
    per_split = max(per_split, 2 * _TILES_PER_PASS)
    totals = placeholder((ceil_div(tiles, per_split), 1, _TAPS**2 * inputs, outputs))
    covered = [round_up(length, _TILE) for length in grad.shape[1:3]]
    line, scratch = outputs_per_task * FLOAT, Scratch()
    panels_stride = odd_lines(_TILES_PER_PASS * line)
    sums_stride = odd_lines((inputs_per_task + ROWS) * line)
    record = _Gradient(
        microkernel.address,
        lookup_for(x).under(window, covered).source(x),
        lookup_for(grad).spanning((0, 0), covered).source(grad),
        Address.of(totals),
        inputs * outputs * FLOAT,
        scheme_of(_POINTS, _TILE),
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
