"""Where the tiles lie.

Tiles see the input through tables that hold its padding. In those, each frame of a volume is a
strip of its own, and so is each set of rows or columns that a dilated window ties together. The
strips lie side by side, so that the kernels meet only one plain image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, ceil_div
from t7.backends.cpu.jit.intrinsics import read_record
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.kernels.images import Block, Lookup, Source, tap_positions
from t7.backends.cpu.kernels.volumes import stacked, stacked_rows
from t7.backends.cpu.kernels.winograd.schemes import Line, Scheme, part_start
from t7.runtime.window import Axis, Window


class _Span(NamedTuple):
    """A tile along one axis."""

    start: int  # among the outputs of the plain image
    length: int
    target: int  # where its first output belongs


_SPAN_SIZE = len(_Span._fields) * INT


class Ruler(NamedTuple):
    """The tiles along one axis."""

    spans: Address
    tiles: int
    step: int  # between the targets of a tile's outputs
    length: int  # of the plain image's output


class Grid(NamedTuple):
    source: Source
    down: Ruler
    across: Ruler
    frame_rows: int  # of the plain image's output, from one frame to the next; 0 if there is one


@inlined
def tile_count(grid: Grid) -> int:
    return grid.source.image.batch * grid.down.tiles * grid.across.tiles


@inlined
def tile_at(grid: Grid, index: int) -> tuple[Block, int, int]:
    """A tile, counting through the whole batch, and its first row and column in the target."""
    line, column = divmod(index, grid.across.tiles)
    sample, row = divmod(line, grid.down.tiles)
    down = read_record(_Span, grid.down.spans + row * _SPAN_SIZE)
    across = read_record(_Span, grid.across.spans + column * _SPAN_SIZE)
    tile = Block(sample, down.start, across.start, down.length, across.length)
    return tile, down.target, across.target


def tiles_along(axis: Axis, line: Line, count: int) -> int:
    """For so many outputs."""
    short, longer = divmod(count, axis.dilation)
    shorter = axis.dilation - longer
    return longer * ceil_div(short + 1, line.size) + shorter * ceil_div(short, line.size)


def _strips(axis: Axis, line: Line, length: int, count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The input's positions, the tiles' spans, and the outputs that the strips take together."""
    strips = np.arange(min(axis.dilation, count))[:, None]
    lengths = (count - strips + axis.dilation - 1) // axis.dilation
    starts = np.arange(0, lengths.max(), line.size)
    pitch = int(starts[-1]) + part_start(line, line.parts - 1) // line.stride + line.points
    whole = Axis(pitch * axis.stride, 1, axis.padding, axis.dilation)
    fields = (
        strips * pitch + starts,
        (lengths - starts).clip(max=line.size),
        strips + starts * axis.dilation,
    )
    spans = np.stack(fields, -1).swapaxes(0, 1)[(lengths > starts).T]  # in the order of memory
    return tap_positions(whole, length, len(strips)).ravel(), spans, len(strips) * pitch


def _ruler(spans: np.ndarray, axis: Axis) -> Ruler:
    length = int(spans[:, :2].sum(1).max())
    return Ruler(Address.of(spans), len(spans), axis.dilation, length)


def grid_for(
    x: np.ndarray, lookup: Lookup, window: Window, scheme: Scheme, counts: Sequence[int]
) -> Grid:
    """`counts` are the output's sizes. The lookup of a volume is plain."""
    *deep, down, across = window.axes()
    height, width = x.shape[2:4] if deep else lookup.shape
    rows, row_spans, pitch = _strips(down, scheme.down, height, counts[-2])
    columns, column_spans, _ = _strips(across, scheme.across, width, counts[-1])
    if deep:
        frames = tap_positions(deep[0], x.shape[1], counts[0])
        rows = stacked_rows(frames[:, None], rows[:, None], height).ravel()
        shifts = np.outer(range(counts[0]), _Span(pitch, 0, counts[1]))
        row_spans = (shifts[:, None] + row_spans).reshape(-1, len(_Span._fields))
    source = lookup.at(0, rows).at(1, columns).source(stacked(x))
    frame_rows = pitch if deep and counts[0] > 1 else 0
    return Grid(source, _ruler(row_spans, down), _ruler(column_spans, across), frame_rows)
