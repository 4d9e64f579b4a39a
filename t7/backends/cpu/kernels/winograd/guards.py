"""Finding the tiles on which Winograd's rounding would change the answer.

Direct convolution has two properties that the transforms lack, as they mix a whole tile:

- An output depends on its own window alone. In a tile, one NaN or outlier spoils every output, and
  a window of zeros beside data no longer sums to zero.
- Equal windows give equal outputs. In a tile they differ in the last bit, which changes the winner
  of a max pool, and so where unpooling and the pool's gradient put a value. See `ties`.

To keep the tests cheap, they start from a few pivots: pixels chosen so that each window holds one.
Windows are examined only where their pivot is suspect.
"""

from typing import NamedTuple

from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    lane_sum,
    load,
    load_before,
    nonzero_lanes,
    splat,
)
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Block, Source, Taps, source_pixel, taps_of
from t7.backends.cpu.kernels.winograd.grid import Grid
from t7.backends.cpu.kernels.winograd.tiles import columns_from, pixels_of_row
from t7.runtime.window import Window

# An energy is a sum of squares. Starting it here keeps it from being subnormal, which is slow.
NO_ENERGY = 2e-38
MOST_ENERGY = 1e30  # a larger tile is near to overflowing
# A tile's energy over a window's. The transform's own gain makes it about 30 on even data; at this
# limit an output's error is about 1e-5 of what its window holds.
_MOST_CONTRAST = 2.0**13
REJECTED = -1


class Guard(NamedTuple):
    taps: Taps
    height: int  # of the output
    width: int
    frame_rows: int  # as in a Grid
    rows_per_pivot: int  # so many neighbouring windows overlap
    columns_per_pivot: int


def guard_for(window: Window, grid: Grid) -> Guard:
    down, across = ((axis.size - 1) // axis.stride + 1 for axis in window.axes())
    sizes = grid.down.length, grid.across.length
    return Guard(taps_of(window), *sizes, grid.frame_rows, down, across)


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
def _is_zero(source: Source, sample: int, top: int, left: int, taps: Taps) -> bool:
    channels = source.image.channels
    for y in range(top, top + taps.height):
        for x in range(left, left + taps.width):
            address = source_pixel(source, sample, y, x)
            for channel in range(0, channels, LANES):
                if nonzero_lanes(load_before(address, channel, channels)):
                    return False
    return True


@inlined
def _faint_windows(source: Source, taps: Taps, tile: Block, block: Block, least: float) -> int:
    """`screen` for a block of the tile."""
    blanks = 0
    for y in range(block.top, block.top + block.rows):
        for x in range(block.left, block.left + block.columns):
            top, left = y * taps.stride_y, x * taps.stride_x
            if _is_faint(source, tile.sample, top, left, taps, least):
                if not _is_zero(source, tile.sample, top, left, taps):
                    return REJECTED
                blanks |= 1 << ((y - tile.top) * tile.columns + x - tile.left)
    return blanks


@inlined
def is_common(source: Source, guard: Guard, tile: Block) -> bool:
    """Whether it is a whole tile of F(4x4, 3x3), whose pivots are its four middle pixels."""
    taps = guard.taps
    is_3x3 = taps.height == taps.width == 3 and taps.stride_y == taps.stride_x == 1
    return is_3x3 and tile.rows == tile.columns == 4 and source.image.channels >= LANES


@inlined
def _has_bright_pivots(source: Source, tile: Block, least: float) -> bool:
    """The quick test for a common tile."""
    columns, channels = columns_from(source, tile.left, 6, 1), source.image.channels
    upper = pixels_of_row(source, tile.sample, tile.top + 2, columns)
    lower = pixels_of_row(source, tile.sample, tile.top + 3, columns)
    a = b = c = d = splat(NO_ENERGY)
    for start in range(0, channels, LANES):
        at = min(start, channels - LANES)
        p, q, r, s = load(upper[2], at), load(upper[3], at), load(lower[2], at), load(lower[3], at)
        a, b, c, d = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, d)
        is_due = start == LANES or start + LANES >= channels  # the first channels usually suffice
        if is_due and min(lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)) >= least:
            return True
    return False


@inlined
def _pivot_along(start: int, count: int, first: int, shared: int, size: int, stride: int) -> int:
    """Of the positions in `shared` windows from `first` on, the nearest to the tile's middle."""
    middle = start * stride + (((count - 1) * stride + size - 1) >> 1)
    return min(max(middle, (first + shared - 1) * stride), first * stride + size - 1)


@inlined
def pivot_of(guard: Guard, tile: Block, y: int, x: int) -> tuple[Block, Block]:
    """The outputs from (y, x) on whose windows share a pivot, and that pivot."""
    taps = guard.taps
    rows = min(guard.rows_per_pivot, tile.top + tile.rows - y)
    columns = min(guard.columns_per_pivot, tile.left + tile.columns - x)
    row = _pivot_along(tile.top, tile.rows, y, rows, taps.height, taps.stride_y)
    column = _pivot_along(tile.left, tile.columns, x, columns, taps.width, taps.stride_x)
    return Block(tile.sample, y, x, rows, columns), Block(tile.sample, row, column, 1, 1)


@inlined
def is_blank(energy: float) -> bool:
    """Zeros are transformed exactly."""
    return energy * (1 / _MOST_CONTRAST) < NO_ENERGY


@inlined
def screen(source: Source, guard: Guard, tile: Block, energy: float) -> int:
    """REJECTED if a tile of the output, whose input has this `tile_energy`, would spoil a window.

    Otherwise a bit for each of its pixels, row by row, whose sums must be set to zero.
    """
    if not energy < MOST_ENERGY:  # or is NaN
        return REJECTED
    least, blanks = energy * (1 / _MOST_CONTRAST), 0
    if is_common(source, guard, tile) and _has_bright_pivots(source, tile, least):
        return 0
    for y in range(tile.top, tile.top + tile.rows, guard.rows_per_pivot):
        for x in range(tile.left, tile.left + tile.columns, guard.columns_per_pivot):
            block, pivot = pivot_of(guard, tile, y, x)
            if lane_sum(_pixel_energy(source, tile.sample, pivot.top, pivot.left)) < least:
                blanks |= _faint_windows(source, guard.taps, tile, block, least)
                if blanks == REJECTED:
                    return REJECTED
    return blanks
