"""Tiles and their input transform, which the convolution and its weight gradient share."""

from typing import NamedTuple

from t7.backends.cpu.executor.jobs import Scratch, ceil_div, round_up
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT
from t7.backends.cpu.kernels.images import Block, Source, source_pixel
from t7.backends.cpu.kernels.winograd.transforms import Pixels, input_line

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
    halfway: int  # a tile that has been transformed along one axis
    start: int


def odd_lines(size: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def tiles_in(scratch: Scratch, points: int, count: int, channels: int) -> Tiles:
    tile_stride = odd_lines(channels * FLOAT)
    point_stride = odd_lines(count * tile_stride)
    halfway = scratch.reserve(points * tile_stride)
    return Tiles(tile_stride, point_stride, halfway, scratch.reserve(points * point_stride))


def tile_count(shape: tuple[int, ...], size: int) -> int:
    return shape[0] * ceil_div(shape[1], size) * ceil_div(shape[2], size)


@inlined
def block_of(height: int, width: int, size: int, tile: int) -> Block:
    """The part of a tile that lies in images of this size, counting through the whole batch."""
    line, column = divmod(tile, ceil_div(width, size))
    sample, row = divmod(line, ceil_div(height, size))
    top, left = row * size, column * size
    return Block(sample, top, left, min(size, height - top), min(size, width - left))


@inlined
def _evenly(start: int, step: int) -> Pixels:
    return (
        start,
        start + step,
        start + 2 * step,
        start + 3 * step,
        start + 4 * step,
        start + 5 * step,
    )


@inlined
def pixels_of_row(source: Source, sample: int, y: int, x: int, side: int, stride: int) -> Pixels:
    return (
        source_pixel(source, sample, y, x),
        source_pixel(source, sample, y, x + stride),
        source_pixel(source, sample, y, x + 2 * stride),
        source_pixel(source, sample, y, x + 3 * stride),
        source_pixel(source, sample, y, x + (side - 2) * stride),
        source_pixel(source, sample, y, x + (side - 1) * stride),
    )


@inlined
def _transform_input(
    source: Source,
    side: int,
    stride: int,
    tile: Block,
    channels: int,
    tiles: Tiles,
    scratch: int,
    target: int,
) -> None:
    halfway, line = scratch + tiles.halfway, tiles.tile_stride
    for down in range(stride):
        for across in range(stride):
            part = halfway + (down * stride + across) * channels * FLOAT
            for y in range(side):
                row, column = (tile.top + y) * stride + down, tile.left * stride + across
                pixels = pixels_of_row(source, tile.sample, row, column, side, stride)
                input_line(side, pixels, part + y * line, side * line, channels)
    for x in range(side):
        pixels = _evenly(halfway + x * side * line, line)
        place = target + x * side * tiles.point_stride
        input_line(side, pixels, place, tiles.point_stride, channels * stride * stride)


@inlined
def transform_input(
    source: Source,
    scheme: Scheme,
    tile: Block,
    channels: int,
    tiles: Tiles,
    scratch: int,
    target: int,
) -> None:
    """Write the first channels of a tile's input, at every point, from `target` on."""
    if scheme.points == 6 and scheme.stride == 1:  # the commonest case gets loops of its own
        _transform_input(source, 6, 1, tile, channels, tiles, scratch, target)
    else:
        _transform_input(
            source, scheme.points, scheme.stride, tile, channels, tiles, scratch, target
        )
