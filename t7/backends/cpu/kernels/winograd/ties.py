"""Finding the tiles in which a window equals a neighbour. See `guards` for why, and for pivots."""

from t7.backends.cpu.jit.intrinsics import Vector, all_equal, if_equal, load, splat, zeros
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Block, Source, Taps, source_pixel
from t7.backends.cpu.kernels.winograd.guards import Guard, is_common, pivot_of
from t7.backends.cpu.kernels.winograd.tiles import columns_from, pixels_of_row
from t7.backends.cpu.kernels.winograd.transforms import Pixels

# Ties are kept between outputs up to so far apart: those in one 3x3 pool, or 3x3x3.
_TIE_REACH = 2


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
def _has_unique_pivots(source: Source, tile: Block) -> bool:
    """The quick test for a common tile. Its own 6x6 are just the pixels in reach of its pivots."""
    sample, top, columns = tile.sample, tile.top, columns_from(source, tile.left, 6, 1)
    upper = pixels_of_row(source, sample, top + 2, columns)
    lower = pixels_of_row(source, sample, top + 3, columns)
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
def has_ties(source: Source, guard: Guard, tile: Block) -> bool:
    """The source must have at least a vector of channels."""
    if is_common(source, guard, tile) and not guard.frame_rows and _has_unique_pivots(source, tile):
        return False
    for y in range(tile.top, tile.top + tile.rows, guard.rows_per_pivot):
        for x in range(tile.left, tile.left + tile.columns, guard.columns_per_pivot):
            block, pivot = pivot_of(guard, tile, y, x)
            if _has_tied_window(source, guard, block, pivot):
                return True
    return False
