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

from t7.backends.cpu.jit.intrinsics import Vector, all_equal, fma, lane_sum, load, splat
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Source, Taps, pixel, source_pixel, straight_run, taps_of
from t7.backends.cpu.kernels.winograd.tiles import Block
from t7.runtime.window import Window

# An energy is a sum of squares. Starting it here keeps it from being subnormal, which is slow.
NO_ENERGY = 2e-38
MOST_ENERGY = 1e30  # a larger tile is near to overflowing
# A tile's energy over a window's. The transform's own gain makes it about 30 on even data; at this
# limit an output's error is still under 1e-4 of what its window holds.
_MOST_CONTRAST = 2.0**15
# Ties are kept between outputs up to so far apart: those in one 3x3 pool.
_TIE_REACH = 2


class Guard(NamedTuple):
    taps: Taps
    height: int  # of the output
    width: int
    rows_per_pivot: int  # so many neighbouring windows overlap
    columns_per_pivot: int
    keeps_ties: int


def guard_for(window: Window, height: int, width: int, keeps_ties: bool) -> Guard:
    down, across = ((axis.size - 1) // axis.stride + 1 for axis in window.axes())
    return Guard(taps_of(window), height, width, down, across, keeps_ties)


@inlined
def add_energy(total: Vector, address: int, channels: int) -> Vector:
    """The last vector overlaps the one before."""
    for start in range(0, channels, LANES):
        value = load(address, min(start, channels - LANES))
        total = fma(value, value, total)
    return total


@inlined
def tile_energy(points: int, origin: int, stride: int, channels: int) -> float:
    """A measure of a transformed tile, in which every pixel counts."""
    total = splat(NO_ENERGY)
    if points == 4:  # here the corners are plain differences, in which an edge cancels
        for point in range(16):
            total = add_energy(total, origin + point * stride, channels)
        return lane_sum(total)
    other = total
    for start in range(0, channels, LANES):  # between them, the corners weigh all the pixels
        c = min(start, channels - LANES)
        a, b = load(origin, c), load(origin + 5 * stride, c)
        total = fma(a, a, fma(b, b, total))
        a, b = load(origin + 30 * stride, c), load(origin + 35 * stride, c)
        other = fma(a, a, fma(b, b, other))
    return lane_sum(total + other)


@inlined
def _has_faint_window(source: Source, taps: Taps, block: Block, least: float) -> bool:
    for y in range(block.top, block.top + block.rows):
        for x in range(block.left, block.left + block.columns):
            total = splat(NO_ENERGY)
            for row in range(y * taps.stride_y, y * taps.stride_y + taps.height):
                for column in range(x * taps.stride_x, x * taps.stride_x + taps.width):
                    address = source_pixel(source, block.sample, row, column)
                    total = add_energy(total, address, source.image.channels)
            if lane_sum(total) < least:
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
    for down in range(-_TIE_REACH, _TIE_REACH + 1):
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
def _is_surely_unique(source: Source, guard: Guard, pivot: Block) -> bool:
    """A quick test, for a pivot whose neighbours all lie inside the image."""
    taps, image = guard.taps, source.image
    high, wide = _TIE_REACH * taps.stride_y, _TIE_REACH * taps.stride_x
    if not (
        high <= pivot.top < (guard.height - 1) * taps.stride_y + taps.height - high
        and wide <= pivot.left < (guard.width - 1) * taps.stride_x + taps.width - wide
    ):
        return False
    top = straight_run(source.rows, pivot.top - high, 2 * high)
    left = straight_run(source.columns, pivot.left - wide, 2 * wide)
    if (top | left) < 0:
        return False
    own, matches = load(pixel(image, pivot.sample, top + high, left + wide), 0), 0
    for y in range(2 * _TIE_REACH + 1):
        row = pixel(image, pivot.sample, top + y * taps.stride_y, left)
        for x in range(2 * _TIE_REACH + 1):
            matches += all_equal(own, load(row + x * taps.stride_x * image.pixel_stride, 0))
    return matches == 1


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
    y, bottom, right = tile.top, tile.top + tile.rows, tile.left + tile.columns
    while y < bottom:
        x, rows = tile.left, min(guard.rows_per_pivot, bottom - y)
        row = _pivot_along(tile.top, tile.rows, y, rows, taps.height, taps.stride_y)
        while x < right:
            columns = min(guard.columns_per_pivot, right - x)
            column = _pivot_along(tile.left, tile.columns, x, columns, taps.width, taps.stride_x)
            block = Block(tile.sample, y, x, rows, columns)
            address = source_pixel(source, tile.sample, row, column)
            is_faint = (
                lane_sum(add_energy(splat(NO_ENERGY), address, source.image.channels)) < least
            )
            if is_faint and _has_faint_window(source, taps, block, least):
                return True
            pivot = Block(tile.sample, row, column, 1, 1)
            may_tie = guard.keeps_ties != 0 and not _is_surely_unique(source, guard, pivot)
            if may_tie and _has_tied_window(source, guard, block, pivot):
                return True
            x += columns
        y += rows
    return False
