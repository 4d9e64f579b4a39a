"""Tiles and their input transform, which the convolution and its weight gradient share."""

from typing import NamedTuple

from t7.backends.cpu.executor.jobs import INT, Scratch, ceil_div, round_up
from t7.backends.cpu.jit.intrinsics import write_int
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT
from t7.backends.cpu.kernels.images import Source, pixel, source_pixel, straight_run
from t7.backends.cpu.kernels.winograd.transforms import input_line

MOST_POINTS = 6


class Scheme(NamedTuple):
    """F(size, taps), along each axis of a tile."""

    points: int
    taps: int
    stride: int
    size: int  # of the output

    def __str__(self) -> str:
        return f"winograd F({self.size}x{self.size}, {self.taps}x{self.taps})"


def scheme_of(points: int, taps: int, stride: int = 1) -> Scheme:
    return Scheme(points, taps, stride, points - taps + 1)


class Tiles(NamedTuple):
    """Transformed tiles in scratch memory: (points, tiles, channels)."""

    tile_stride: int
    point_stride: int
    # Offsets in scratch:
    table: int
    halfway: int  # a tile that has been transformed along one axis
    start: int


def odd_lines(size: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def tiles_in(scratch: Scratch, points: int, count: int, channels: int) -> Tiles:
    tile_stride = odd_lines(channels * FLOAT)
    point_stride = odd_lines(count * tile_stride)
    table, halfway = scratch.reserve(MOST_POINTS * INT), scratch.reserve(points * tile_stride)
    return Tiles(tile_stride, point_stride, table, halfway, scratch.reserve(points * point_stride))


def tile_count(shape: tuple[int, ...], size: int) -> int:
    return shape[0] * ceil_div(shape[1], size) * ceil_div(shape[2], size)


class Block(NamedTuple):
    """A rectangle of one sample's pixels."""

    sample: int
    top: int
    left: int
    rows: int
    columns: int


@inlined
def block_of(height: int, width: int, size: int, tile: int) -> Block:
    """The part of a tile that lies in images of this size, counting through the whole batch."""
    line, column = divmod(tile, ceil_div(width, size))
    sample, row = divmod(line, ceil_div(height, size))
    top, left = row * size, column * size
    return Block(sample, top, left, min(size, height - top), min(size, width - left))


@inlined
def transform_input(
    source: Source,
    scheme: Scheme,
    tile: Block,
    first_channel: int,
    channels: int,
    tiles: Tiles,
    scratch: int,
    target: int,
) -> None:
    side, stride, (sample, top, left, _, _) = scheme.points, scheme.stride, tile
    table, halfway, line = scratch + tiles.table, scratch + tiles.halfway, tiles.tile_stride
    first_column = straight_run(source.columns, left * stride, side * stride - 1)
    shift, step = first_channel * FLOAT, stride * source.image.pixel_stride
    for down in range(stride):
        for across in range(stride):
            part = halfway + (down * stride + across) * channels * FLOAT
            for y in range(side):
                row = (top + y) * stride + down
                found = straight_run(source.rows, row, 0)
                if (found | first_column) >= 0:
                    start = pixel(source.image, sample, found, first_column + across) + shift
                    for x in range(MOST_POINTS):
                        write_int(table, x, start + x * step)
                else:
                    for x in range(side):
                        column = (left + x) * stride + across
                        write_int(table, x, source_pixel(source, sample, row, column) + shift)
                input_line(side, table, part + y * line, side * line, channels)
    for x in range(side):
        for y in range(MOST_POINTS):
            write_int(table, y, halfway + (x * side + y) * line)
        place = target + x * side * tiles.point_stride
        input_line(side, table, place, tiles.point_stride, channels * stride * stride)
