"""Direct convolution of one tile, for those that `guards` keeps from Winograd's algorithm.

It is a GEMM with the usual roles swapped: the tile's im2col matrix is the packed panel, and the
filters are the rows. So it reads the layer's own weights, and no second packed copy is needed.
"""

from typing import NamedTuple

from t7.backends.cpu.executor.jobs import INT, Scratch
from t7.backends.cpu.jit.intrinsics import read, write, write_int
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import FLOAT, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import ROWS, SURPLUS, Product, multiply, panel_width
from t7.backends.cpu.kernels.gemm.packing import Filters, row_offset
from t7.backends.cpu.kernels.images import Block, Source, Taps, source_pixel, taps_of
from t7.runtime.window import Window

_FILTERS_PER_PASS = 8 * ROWS
_TABLE_LINE = (_FILTERS_PER_PASS + SURPLUS) * INT


class Fallback(NamedTuple):
    microkernel: int
    filters: Filters
    taps: Taps
    # Offsets in scratch:
    panel: int  # (taps, inputs, pixels)
    table: int  # (taps, filters)
    sums: int  # (filters, pixels)


def fallback_for(
    microkernel: int, filters: Filters, window: Window, pixels: int, scratch: Scratch
) -> Fallback:
    """For tiles of so many pixels."""
    line = panel_width(pixels) * FLOAT
    taps = filters.height * filters.width
    return Fallback(
        microkernel,
        filters,
        taps_of(window),
        panel=scratch.reserve(taps * filters.inputs * line),
        table=scratch.reserve(taps * _TABLE_LINE),
        sums=scratch.reserve((_FILTERS_PER_PASS + SURPLUS) * line),
    )


@inlined
def _im2col(job: Fallback, source: Source, tile: Block, first: int, width: int, panel: int) -> None:
    """The windows of `width` pixels from `first` on. Lanes past the last pixel repeat it."""
    filters = job.filters
    for lane in range(width):
        y, x = divmod(min(first + lane, tile.rows * tile.columns - 1), tile.columns)
        top, left = (tile.top + y) * job.taps.stride_y, (tile.left + x) * job.taps.stride_x
        place = lane
        for row in range(top, top + filters.height):
            for column in range(left, left + filters.width):
                origin = source_pixel(source, tile.sample, row, column)
                for channel in range(filters.inputs):
                    write(panel, place, read(origin, channel))
                    place += width


@inlined
def _list_filters(filters: Filters, first: int, count: int, table: int) -> None:
    for y in range(filters.height):
        for x in range(filters.width):
            tap = filters.address + row_offset(filters, y) + x * filters.column_stride
            for row in range(count + SURPLUS):
                write_int(table, row, tap + (first + min(row, count - 1)) * filters.output_stride)
            table += _TABLE_LINE


@inlined
def convolve_directly(
    job: Fallback,
    source: Source,
    tile: Block,
    outputs: tuple[int, int],
    scratch: int,
    target: int,
    strides: tuple[int, int],
) -> None:
    """Write a range of output channels to pixels whose rows and columns have these strides."""
    filters, (start, end), pixels = job.filters, outputs, tile.rows * tile.columns
    panel, table, sums = scratch + job.panel, scratch + job.table, scratch + job.sums
    taps, inputs, step = filters.height * filters.width, filters.inputs, filters.input_stride
    for first in range(0, pixels, WIDE):
        width = panel_width(pixels - first)
        _im2col(job, source, tile, first, width, panel)
        product = Product(panel, width, taps, inputs, _TABLE_LINE, step, 0, width * FLOAT, 0, 0)
        for output in range(start, end, _FILTERS_PER_PASS):
            count = min(_FILTERS_PER_PASS, end - output)
            _list_filters(filters, output, count, table)
            multiply(job.microkernel, product, count, table, sums, panel)
            for lane in range(min(width, pixels - first)):
                y, x = divmod(first + lane, tile.columns)
                place = target + y * strides[0] + x * strides[1]
                for row in range(count):
                    write(place, output - start + row, read(sums, row * width + lane))
