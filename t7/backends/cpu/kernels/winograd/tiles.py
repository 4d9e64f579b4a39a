"""The input transform of a tile, which the convolution and its weight gradient share."""

from typing import NamedTuple

from t7.backends.cpu.executor.jobs import Scratch, odd_lines
from t7.backends.cpu.jit.intrinsics import read_int
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.images import Block, Source, pixel
from t7.backends.cpu.kernels.winograd.schemes import Scheme, part_count, part_start
from t7.backends.cpu.kernels.winograd.transforms import Pixels, input_line


class Tiles(NamedTuple):
    """Transformed tiles in scratch memory: (points, tiles, channels)."""

    tile_stride: int
    point_stride: int
    # Offsets in scratch:
    halfway: int  # a tile that has been transformed along one axis
    start: int


def tiles_in(scratch: Scratch, points: int, count: int, channels: int) -> Tiles:
    tile_stride = odd_lines(channels * FLOAT)
    point_stride = odd_lines(count * tile_stride)
    halfway = scratch.reserve(points * tile_stride)
    return Tiles(tile_stride, point_stride, halfway, scratch.reserve(points * point_stride))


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
def columns_from(source: Source, x: int, points: int, stride: int) -> Pixels:
    """The entries of a line of a tile in the source's table. Of four, the last two repeat."""
    table = source.columns
    return (
        read_int(table, x),
        read_int(table, x + stride),
        read_int(table, x + 2 * stride),
        read_int(table, x + 3 * stride),
        read_int(table, x + (points - 2) * stride),
        read_int(table, x + (points - 1) * stride),
    )


@inlined
def pixels_of_row(source: Source, sample: int, y: int, columns: Pixels) -> Pixels:
    row, outside, step = read_int(source.rows, y), source.outside, source.image.pixel_stride
    first = pixel(source.image, sample, row, 0)
    a, b, c, d, e, f = columns
    return (
        outside if (row | a) < 0 else first + a * step,
        outside if (row | b) < 0 else first + b * step,
        outside if (row | c) < 0 else first + c * step,
        outside if (row | d) < 0 else first + d * step,
        outside if (row | e) < 0 else first + e * step,
        outside if (row | f) < 0 else first + f * step,
    )


@inlined
def _transform_rows(
    source: Source,
    scheme: Scheme,
    points: tuple[int, int],
    tile: Block,
    channels: int,
    is_narrow: bool,
    target: int,
    line: int,
) -> None:
    """Write (columns, rows, parts, channels). A narrow part's spare lanes are overwritten."""
    (rows, columns), (down, across) = points, scheme
    for part_y in range(down.parts):
        top = tile.top * down.stride + part_start(down, part_y)
        for part_x in range(across.parts):
            left = tile.left * across.stride + part_start(across, part_x)
            entries = columns_from(source, left, columns, across.stride)
            for y in range(rows):
                pixels = pixels_of_row(source, tile.sample, top + y * down.stride, entries)
                input_line(columns, pixels, target + y * line, rows * line, channels, is_narrow)
            target += channels * FLOAT


@inlined
def _transform_columns(points: int, tiles: Tiles, halfway: int, target: int, channels: int) -> None:
    for x in range(points):
        pixels = _evenly(halfway + x * points * tiles.tile_stride, tiles.tile_stride)
        place = target + x * points * tiles.point_stride
        input_line(points, pixels, place, tiles.point_stride, channels, False)


@inlined
def transform_6x6(
    source: Source,
    scheme: Scheme,
    tile: Block,
    channels: int,
    tiles: Tiles,
    scratch: int,
    target: int,
) -> None:
    """`transform_input` for the commonest case, with at least a vector of channels."""
    halfway = scratch + tiles.halfway
    _transform_rows(source, scheme, (6, 6), tile, channels, False, halfway, tiles.tile_stride)
    _transform_columns(6, tiles, halfway, target, channels * part_count(scheme))


@inlined
def transform_input(
    source: Source, scheme: Scheme, tile: Block, tiles: Tiles, scratch: int, target: int
) -> None:
    """Write a tile's input, at every point, from `target` on."""
    channels, rows, columns = source.image.channels, scheme.down.points, scheme.across.points
    is_narrow, halfway = channels < LANES, scratch + tiles.halfway
    if rows == 6 and not is_narrow:
        transform_6x6(source, scheme, tile, channels, tiles, scratch, target)
        return
    place, line = (target, tiles.point_stride) if rows == 1 else (halfway, tiles.tile_stride)
    _transform_rows(source, scheme, (rows, columns), tile, channels, is_narrow, place, line)
    if rows > 1:
        _transform_columns(rows, tiles, halfway, target, max(channels * part_count(scheme), LANES))
