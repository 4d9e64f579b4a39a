"""Finding the tiles on which Winograd's rounding would change the answer.

Direct convolution has two properties that the transforms lack, as they mix a whole tile:

- An output depends on its own window alone. In a tile, one NaN or outlier spoils every output, and
  a window of zeros beside data no longer sums to zero.
- Equal windows give equal outputs. In a tile they differ in the last bit, which changes the winner
  of a max pool, and so where unpooling and the pool's gradient put a value.

To keep the tests cheap, they start from a few pivots: pixels chosen so that each window holds one.
Windows are examined only where their pivot is suspect.
"""

from typing import NamedTuple

from t7.backends.cpu.jit.intrinsics import (
    Vector,
    all_equal,
    fma,
    if_equal,
    lane_sum,
    load,
    load_before,
    splat,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Block, Source, Taps, source_pixel, taps_of
from t7.backends.cpu.kernels.winograd.grid import Grid
from t7.backends.cpu.kernels.winograd.tiles import columns_from, pixels_of_row
from t7.backends.cpu.kernels.winograd.transforms import Pixels
from t7.runtime.window import Window

# An energy is a sum of squares. Starting it here keeps it from being subnormal, which is slow.
NO_ENERGY = 2e-38
MOST_ENERGY = 1e30  # a larger tile is near to overflowing
# A tile's energy over a window's. The transform's own gain makes it about 30 on even data; at this
# limit an output's error is about 1e-5 of what its window holds.
_MOST_CONTRAST = 2.0**13
# Ties are kept between outputs up to so far apart: those in one 3x3 pool.
_TIE_REACH = 2


class Guard(NamedTuple):
    taps: Taps
    height: int  # of the output
    width: int
    frame_rows: int  # as in a Grid
    rows_per_pivot: int  # so many neighbouring windows overlap
    columns_per_pivot: int
    keeps_ties: int


def guard_for(window: Window, grid: Grid, keeps_ties: bool) -> Guard:
    down, across = ((axis.size - 1) // axis.stride + 1 for axis in window.axes())
    sizes = grid.down.length, grid.across.length
    return Guard(taps_of(window), *sizes, grid.frame_rows, down, across, keeps_ties)


@inlined
def energy_of(address: int, channels: int) -> Vector:
    """Lane by lane. The last vector overlaps the one before."""
    last = load(address, channels - LANES)
    total = fma(last, last, NO_ENERGY)
    for channel in range(0, channels - LANES, LANES):
        value = load(address, channel)
        total = fma(value, value, total)
    return total


@inlined
def tile_energy(rows: int, columns: int, origin: int, stride: int, channels: int) -> float:
    """A measure of a tile that is transformed at so many points, in which every pixel counts.

    Of 6x6 points, the corners suffice. Those of 4x4 are plain differences, in which edges cancel.
    """
    a = b = splat(NO_ENERGY)
    step = 5 if columns == 6 else 1
    across = step * rows * stride
    for y in range(0, rows, step):
        for x in range(0, columns, 2 * step):
            point = origin + (x * rows + y) * stride
            a, b = a + energy_of(point, channels), b + energy_of(point + across, channels)
    return lane_sum(a + b)


@inlined
def _pixel_energy(source: Source, sample: int, y: int, x: int) -> Vector:
    address, channels = source_pixel(source, sample, y, x), source.image.channels
    if channels >= LANES:
        return energy_of(address, channels)
    value = load_before(address, 0, channels)
    return fma(value, value, NO_ENERGY)


@inlined
def _is_faint(source: Source, sample: int, top: int, left: int, taps: Taps, least: float) -> bool:
    total = splat(NO_ENERGY)
    for y in range(top, top + taps.height):
        for x in range(left, left + taps.width):
            total = total + _pixel_energy(source, sample, y, x)
        if lane_sum(total) >= least:
            return False
    return True


@inlined
def _has_faint_window(source: Source, taps: Taps, block: Block, least: float) -> bool:
    for y in range(block.top, block.top + block.rows):
        for x in range(block.left, block.left + block.columns):
            if _is_faint(source, block.sample, y * taps.stride_y, x * taps.stride_x, taps, least):
                return True
    return False


@inlined
def _repeats(source: Source, taps: Taps, pixels: Block, down: int, across: int) -> bool:
    """Whether a block of the source equals the one that lies so many outputs away."""
    channels, sample = source.image.channels, pixels.sample
    down, across = down * taps.stride_y, across * taps.stride_x
    for start in range(0, channels, LANES):  # outermost, since the first vector usually settles it
        c = min(start, channels - LANES)
        for y in range(pixels.top, pixels.top + pixels.rows):
            for x in range(pixels.left, pixels.left + pixels.columns):
                here = source_pixel(source, sample, y, x)
                there = source_pixel(source, sample, y + down, x + across)
                if not all_equal(load(here, c), load(there, c)):
                    return False
    return True


@inlined
def _has_tied_window(source: Source, guard: Guard, block: Block, pivot: Block) -> bool:
    taps, bottom, right = guard.taps, block.top + block.rows, block.left + block.columns
    side, frames = 2 * _TIE_REACH + 1, _TIE_REACH if guard.frame_rows else 0
    for index in range(-frames * side, (frames + 1) * side):
        down = index // side * guard.frame_rows + index % side - _TIE_REACH
        first_y, end_y = max(block.top, -down), min(bottom, guard.height - down)
        for across in range(-_TIE_REACH, _TIE_REACH + 1):
            first_x, end_x = max(block.left, -across), min(right, guard.width - across)
            is_pair = (down != 0 or across != 0) and first_y < end_y and first_x < end_x
            if not (is_pair and _repeats(source, taps, pivot, down, across)):
                continue
            for y in range(first_y, end_y):
                for x in range(first_x, end_x):
                    top, left = y * taps.stride_y, x * taps.stride_x
                    window = Block(block.sample, top, left, taps.height, taps.width)
                    if _repeats(source, taps, window, down, across):
                        return True
    return False


@inlined
def _meets(value: Vector, pixels: Pixels, first: int, skipped: int, met: Vector) -> Vector:
    """Mark the lanes in which one of five pixels from `first` on has this value."""
    for x in range(first, first + 5):
        if x != skipped:
            met = if_equal(value, load(pixels[x], 0), 1.0, met)
    return met


@inlined
def _is_plainly_sound(source: Source, tile: Block, least: float, keeps_ties: int) -> bool:
    """The quick test for a whole tile of F(4x4, 3x3), whose pivots are its four middle pixels.

    The pixels within _TIE_REACH of those are just the tile's own 6x6.
    """
    sample, top, left, channels = tile.sample, tile.top, tile.left, source.image.channels
    columns = columns_from(source, left, 6, 1)
    upper = pixels_of_row(source, sample, top + 2, columns)
    lower = pixels_of_row(source, sample, top + 3, columns)
    a = b = c = d = splat(NO_ENERGY)
    for start in range(0, channels, LANES):
        at = min(start, channels - LANES)
        p, q, r, s = load(upper[2], at), load(upper[3], at), load(lower[2], at), load(lower[3], at)
        a, b, c, d = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, d)
        if start == LANES and min(lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)) >= least:
            break  # the first channels usually suffice
    else:
        if min(lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)) < least:
            return False
    if not keeps_ties:
        return True
    p, q, r, s = load(upper[2], 0), load(upper[3], 0), load(lower[2], 0), load(lower[3], 0)
    none = zeros(LANES)
    a, b = _meets(p, upper, 0, 2, none), _meets(q, upper, 1, 3, none)
    c, d = _meets(r, upper, 0, -1, none), _meets(s, upper, 1, -1, none)
    a, b = _meets(p, lower, 0, -1, a), _meets(q, lower, 1, -1, b)
    c, d = _meets(r, lower, 0, 2, c), _meets(s, lower, 1, 3, d)
    for y in (0, 1, 4, 5):
        row = pixels_of_row(source, sample, top + y, columns)
        a, b = _meets(p, row, 0, -1, a), _meets(q, row, 1, -1, b)
        c, d = _meets(r, row, 0, -1, c), _meets(s, row, 1, -1, d)
    full = splat(1.0)  # a pivot has no twin if any one of its lanes met nothing
    return not (all_equal(a, full) | all_equal(b, full) | all_equal(c, full) | all_equal(d, full))


@inlined
def _pivot_along(start: int, count: int, first: int, shared: int, size: int, stride: int) -> int:
    """Of the positions in `shared` windows from `first` on, the nearest to the tile's middle."""
    middle = start * stride + (((count - 1) * stride + size - 1) >> 1)
    return min(max(middle, (first + shared - 1) * stride), first * stride + size - 1)


@inlined
def needs_direct(source: Source, guard: Guard, tile: Block, energy: float) -> bool:
    """Whether a tile of the output, whose input has this `tile_energy`, must avoid Winograd."""
    if not energy < MOST_ENERGY:  # or is NaN
        return True
    taps, least = guard.taps, energy * (1 / _MOST_CONTRAST)
    if least < NO_ENERGY:  # zeros are transformed exactly
        return False
    is_3x3 = taps.height == taps.width == 3 and taps.stride_y == taps.stride_x == 1
    is_plain = source.image.channels >= LANES and not (guard.keeps_ties and guard.frame_rows)
    is_common = is_3x3 and is_plain and tile.rows == tile.columns == 4
    if is_common and _is_plainly_sound(source, tile, least, guard.keeps_ties):
        return False
    y, bottom, right = tile.top, tile.top + tile.rows, tile.left + tile.columns
    while y < bottom:
        x, rows = tile.left, min(guard.rows_per_pivot, bottom - y)
        row = _pivot_along(tile.top, tile.rows, y, rows, taps.height, taps.stride_y)
        while x < right:
            columns = min(guard.columns_per_pivot, right - x)
            column = _pivot_along(tile.left, tile.columns, x, columns, taps.width, taps.stride_x)
            block = Block(tile.sample, y, x, rows, columns)
            is_faint = lane_sum(_pixel_energy(source, tile.sample, row, column)) < least
            if is_faint and _has_faint_window(source, taps, block, least):
                return True
            pivot = Block(tile.sample, row, column, 1, 1)
            if guard.keeps_ties and _has_tied_window(source, guard, block, pivot):
                return True
            x += columns
        y += rows
    return False
