"""How kernels see a batch of images: (batch, height, width, channels), channels side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import INT, Address, ceil_div, items_per_task
from t7.backends.cpu.jit.intrinsics import read_int, write_int
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.limits import limits, require_memory
from t7.runtime.window import Axis, Window

OUTSIDE = -1  # in place of a row's or a column's number


class Image(NamedTuple):
    address: Address
    batch: int
    height: int
    width: int
    channels: int
    batch_stride: int  # bytes, like the next two
    row_stride: int
    pixel_stride: int


NO_IMAGE = Image(Address.of(None), 0, 0, 0, 0, 0, 0, 0)


def as_images(x: np.ndarray) -> np.ndarray:
    """A (batch, height, width, channels) view. A volume's frames lie one under another."""
    if x.ndim == 5:
        return np.reshape(np.moveaxis(x, 1, -1), (len(x), -1, x.shape[4], x.shape[1]), copy=False)
    return x[(slice(None), slice(None)) + (None,) * (4 - x.ndim)].transpose(0, 2, 3, 1)


def can_stack(x: np.ndarray, depth: int = 1) -> bool:
    """Whether an array, if it holds volumes with their depth on this axis, is images too."""
    if x.ndim != 5 or 1 in x.shape[depth : depth + 2]:
        return True
    return x.strides[depth] == x.shape[depth + 1] * x.strides[depth + 1]


def has_adjacent_channels(array: np.ndarray) -> bool:
    return array.strides[-1] == FLOAT or array.shape[-1] == 1


def image_of(array: np.ndarray | None) -> Image:
    if array is None:
        return NO_IMAGE
    assert array.dtype == np.float32 and has_adjacent_channels(array)
    return Image(Address.of(array), *array.shape, *array.strides[:3])


@inlined
def pixel(image: Image, sample: int, y: int, x: int) -> int:
    offset = sample * image.batch_stride + y * image.row_stride + x * image.pixel_stride
    return image.address + offset


class Block(NamedTuple):
    """A rectangle of one sample's pixels."""

    sample: int
    top: int
    left: int
    rows: int
    columns: int


@inlined
def list_addresses(image: Image, block: Block, table: int) -> None:
    for y in range(block.rows):
        first = pixel(image, block.sample, block.top + y, block.left)
        for x in range(block.columns):
            write_int(table, y * block.columns + x, first + x * image.pixel_stride)


@inlined
def writable(target: Image, x: int) -> int:
    """The floats that may be written from a pixel on. The row's later pixels will mend theirs."""
    is_dense = target.pixel_stride == target.channels * FLOAT
    return target.channels * (target.width - x if is_dense else 1)


class Rows(NamedTuple):
    """Divides the rows of a whole batch between tasks."""

    target: Image
    per_task: int


@inlined
def rows_of(rows: Rows, task: int) -> range:
    start = task * rows.per_task
    return range(start, min(start + rows.per_task, rows.target.batch * rows.target.height))


def divide(target: np.ndarray, effort: int = 1) -> tuple[Rows, int]:
    """Also gives the number of tasks."""
    batch, height, width, channels = target.shape
    per_task = items_per_task(batch * height, width * max(channels, LANES) * effort)
    return Rows(image_of(target), per_task), ceil_div(batch * height, per_task)


class Source(NamedTuple):
    """An image read through tables of rows and columns: padded, cropped or enlarged for free."""

    image: Image
    rows: Address
    columns: Address
    outside: Address  # the pixel that stands wherever a table says OUTSIDE


@inlined
def source_pixel(source: Source, sample: int, y: int, x: int) -> int:
    row, column = read_int(source.rows, y), read_int(source.columns, x)
    return source.outside if (row | column) < 0 else pixel(source.image, sample, row, column)


@inlined
def straight_run(table: int, start: int, steps: int) -> int:
    """A table's entry, if so many that follow count up from it, or else OUTSIDE."""
    first = read_int(table, start)
    return first if read_int(table, start + steps) == first + steps else OUTSIDE


class Taps(NamedTuple):
    """A window on a Source, whose tables already hold the padding."""

    height: int
    width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int


def taps_of(window: Window) -> Taps:
    return Taps(*window.size, *window.stride, *window.dilation)


def _table(positions: np.ndarray | None, length: int) -> np.ndarray:
    return _span(length, 0, length) if positions is None else positions


@lru_cache(512)
def _span(length: int, start: int, stop: int) -> np.ndarray:
    """The positions start..stop, of which only 0..length exist."""
    limits.check("tensor_bytes", (stop - start) * INT, "the padding's size in bytes")
    require_memory(4 * (stop - start) * INT, "the padding")  # with numpy's temporaries
    positions = np.arange(start, stop, dtype=np.int64)
    return np.where((positions >= 0) & (positions < length), positions, OUTSIDE)


def tap_positions(axis: Axis, length: int, count: int) -> np.ndarray:
    """Where each tap of so many windows lies on a length: (count, taps)."""
    windows, taps = _span(count, 0, count), _span(axis.size, 0, axis.size)
    limits.check("tensor_bytes", count * axis.size * INT, "the windows' table in bytes")
    positions = windows[:, None] * axis.stride + (taps * axis.dilation - axis.padding)
    return np.where((positions >= 0) & (positions < length), positions, OUTSIDE)


@dataclass(frozen=True)
class Lookup:
    """The tables of a Source, for an image of this height and width. None changes nothing."""

    sizes: tuple[int, ...]
    tables: tuple[np.ndarray | None, ...] = (None, None)
    fill: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = zip(self.tables, self.sizes, strict=True)
        return tuple(size if table is None else len(table) for table, size in pairs)

    @property
    def is_plain(self) -> bool:
        return all(table is None for table in self.tables)

    def changed(self, change: Callable[[np.ndarray, Any], np.ndarray], per_axis: Any) -> Self:
        tables = map(change, map(_table, self.tables, self.sizes), per_axis)
        return replace(self, tables=tuple(map(np.ascontiguousarray, tables)))

    def repeated(self, factors: Any) -> Self:
        return self.changed(np.repeat, factors)

    def padded(self, widths: Any, mode: Any, value: float) -> Self:
        options: Any = {"constant_values": OUTSIDE} if mode == "constant" else {}
        padded = self.changed(lambda table, pair: np.pad(table, pair, mode, **options), widths)
        return replace(padded, fill=value) if mode == "constant" else padded

    def spanning(self, starts: Any, stops: Any) -> Self:
        """Cropped to these bounds, or filled out to them."""
        tables = []
        for table, length, start, stop in zip(self.tables, self.shape, starts, stops, strict=True):
            span = _span(length, start, stop)
            tables.append(span if table is None else np.where(span < 0, OUTSIDE, table[span]))
        return type(self)(self.sizes, tuple(tables), self.fill)

    def under(self, window: Window, counts: Any) -> Self:
        """All that a window reads in so many positions along each axis."""
        axes = zip(window.axes(), counts, strict=True)
        stops = [(count - 1) * axis.stride + axis.extent - axis.padding for axis, count in axes]
        return self.spanning([-padding for padding in window.padding], stops)

    def at(self, index: int, positions: np.ndarray) -> Self:
        """With these of its positions, or OUTSIDE, along one axis."""
        tables, table = list(self.tables), _table(self.tables[index], self.sizes[index])
        tables[index] = np.where(positions < 0, OUTSIDE, table[positions])
        return replace(self, tables=tuple(tables))

    def tap_by_tap(self, window: Window, index: int, count: int) -> tuple[Self, Window]:
        """The same windows, of which those along one axis now lie side by side."""
        axes = window.axes()
        read = tap_positions(axes[index], self.shape[index], count).ravel()
        axes[index] = Axis(axes[index].size, axes[index].size)
        return self.at(index, read), Window.along(*axes)

    def source(self, array: np.ndarray, fill: float | None = None, span: int = 1) -> Source:
        """`span` pixels in a row can be read at the one that stands outside."""
        assert array.shape[1:3] == self.sizes
        rows, columns = map(_table, self.tables, self.sizes)
        outside = buffers.filled(self.fill if fill is None else fill, span * array.shape[3])
        return Source(image_of(array), Address.of(rows), Address.of(columns), Address.of(outside))


def lookup_for(array: np.ndarray) -> Lookup:
    return Lookup(array.shape[1:3])
