"""The ways to compute a convolution in Winograd's tiles.

The algorithm itself knows only small windows of stride 1. Any other window is split into such
parts, and each part reads the input as a further set of channels: one for each offset within a
stride, for each piece of a long window, and for each frame of a volume.
"""

import itertools
from typing import NamedTuple

from t7.backends.cpu.executor.jobs import ceil_div
from t7.backends.cpu.jit.object_cache import inlined
from t7.runtime.window import Axis, Window


class Line(NamedTuple):
    """F(size, taps) along one axis. With one point, the axis is not transformed."""

    points: int
    taps: int  # of a part
    size: int  # of the output
    stride: int
    parts: int


class Scheme(NamedTuple):
    down: Line
    across: Line

    def __str__(self) -> str:
        down, across = self
        return f"winograd F({down.size}x{across.size}, {down.taps}x{across.taps})"


@inlined
def point_count(scheme: Scheme) -> int:
    return scheme.down.points * scheme.across.points


@inlined
def part_count(scheme: Scheme) -> int:
    return scheme.down.parts * scheme.across.parts


@inlined
def part_start(line: Line, part: int) -> int:
    """A part's first tap in the window. Its others follow a stride apart."""
    if part < line.stride:
        return part
    piece, offset = divmod(part, line.stride)
    return piece * line.taps * line.stride + offset


def line_of(points: int, taps: int, axis: Axis) -> Line:
    pieces, rest = divmod(axis.size, taps * axis.stride)
    parts = pieces * axis.stride + min(rest, axis.stride)
    return Line(points, taps, points - taps + 1, axis.stride, parts)


def tiled_window(window: Window) -> Window:
    """The window on the tables of a `Grid`, which interleave a volume's frames row by row."""
    *deep, down, across = window.axes()
    frames = deep[0].size if deep else 1
    rows = Axis(down.size * frames, down.stride * frames)
    return Window.along(rows, Axis(across.size, across.stride))


def _lines(points: int, axis: Axis) -> list[Line]:
    most = min(max(ceil_div(axis.size, axis.stride), 2), points - 1)
    return [line_of(points, taps, axis) for taps in range(2, most + 1)]


def schemes_for(window: Window) -> list[Scheme]:
    if not all(window.size) or any(a.dilation > 1 < a.stride for a in window.axes()[-2:]):
        return []
    down, across = tiled_window(window).axes()
    planar = (itertools.product(_lines(points, down), _lines(points, across)) for points in (4, 6))
    along_rows = itertools.product([line_of(1, 1, down)], _lines(6, across))
    return list(itertools.starmap(Scheme, itertools.chain(*planar, along_rows)))


COMMONEST = Scheme(line_of(6, 3, Axis(3)), line_of(6, 3, Axis(3)))
