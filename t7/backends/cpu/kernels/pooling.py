"""Windows that treat each channel alone: pooling and its gradient."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Address,
    Job,
    Scratch,
    ceil_div,
    even_share,
    items_per_task,
    round_up,
)
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    if_equal,
    if_less,
    load_before,
    load_like,
    read,
    read_int,
    read_record,
    store,
    store_before,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.elementary import larger
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.gemm.patches import (
    Listing,
    list_pixels,
    listing_of,
    next_position,
    position_of,
    single_taps,
    targets_of,
)
from t7.backends.cpu.kernels.images import (
    Image,
    Lookup,
    Source,
    Taps,
    image_of,
    pixel,
    source_pixel,
    taps_of,
)
from t7.runtime.window import Window

_MOST_LISTED = 1024  # addresses, in a task
_SPAN = 4 * LANES
_PIXELS_PER_PASS = 6  # few enough that their lines fit one set of the cache


class _Windows(NamedTuple):
    """A maximum, unless there are shares (for a sum)."""

    source: Source
    taps: Taps
    row_shares: Address
    column_shares: Address


@inlined
def _list_taps(windows: _Windows, sample: int, y: int, x: int, table: int) -> None:
    taps = windows.taps
    for tap_y in range(taps.height):
        row = y * taps.stride_y + tap_y * taps.dilation_y
        for tap_x in range(taps.width):
            column = x * taps.stride_x + tap_x * taps.dilation_x
            write_int(
                table, tap_y * taps.width + tap_x, source_pixel(windows.source, sample, row, column)
            )


@inlined
def _maximum(table: int, line: int, taps: int, channel: int, end: int) -> Vector:
    best = load_before(read_int(table, 0), channel, end)
    for tap in range(1, taps):
        best = larger(best, load_before(read_int(table + tap * line, 0), channel, end))
    return best


class _Pooling(NamedTuple):
    listing: Listing
    windows: _Windows
    finish: Finish
    pixels_per_task: int
    results: int  # offset in scratch


@inlined
def _reduce_widely(job: _Pooling, table: int, share: float, channel: int) -> Vector:
    """Several vectors at once, which share the reading of the table and hide each other's waits."""
    taps, line = job.listing.patches.runs, job.listing.line
    value = zeros(_SPAN)
    if job.windows.row_shares:
        for tap in range(taps):
            value = value + load_like(value, read_int(table + tap * line, 0), channel)
        value = value * share
    else:
        value = load_like(value, read_int(table, 0), channel)
        for tap in range(1, taps):
            value = larger(value, load_like(value, read_int(table + tap * line, 0), channel))
    return value


@inlined
def _reduce(job: _Pooling, table: int, share: float, channel: int, end: int) -> Vector:
    taps, line, value = job.listing.patches.runs, job.listing.line, zeros(LANES)
    if job.windows.row_shares:
        for tap in range(taps):
            value = value + load_before(read_int(table + tap * line, 0), channel, end)
        return value * share
    return _maximum(table, line, taps, channel, end)


@kernel
def _pool(address: int, task: int, scratch: int) -> None:
    job = read_record(_Pooling, address)
    windows, target, first = job.windows, job.listing.target, task * job.pixels_per_task
    end, results = target.channels, scratch + job.results
    count = min(job.pixels_per_task, target.batch * target.height * target.width - first)
    list_pixels(address, scratch, first, count, 0)
    targets, residuals = targets_of(job.listing, scratch)
    (sample, y, x), stride = position_of(target, first), ceil_div(end, LANES) * LANES * FLOAT
    for start in range(0, count, _PIXELS_PER_PASS):
        pixels = min(_PIXELS_PER_PASS, count - start)
        for index in range(pixels):
            table, share = scratch + job.listing.table + (start + index) * INT, 1.0
            if windows.row_shares:
                share = read(windows.row_shares, y) * read(windows.column_shares, x)
                sample, y, x = next_position(target, sample, y, x)
            place, whole = results + index * stride, end - end % _SPAN
            for channel in range(0, whole, _SPAN):
                store(place, channel, _reduce_widely(job, table, share, channel))
            for channel in range(whole, end, LANES):
                store(place, channel, _reduce(job, table, share, channel, end))
        places = Places(targets + start * INT, residuals + start * INT)
        finish_pixels(job.finish, results, stride, places, pixels, 0, end)


def _windows(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    counts: Sequence[int],
    shares: Sequence[np.ndarray] | None,
) -> _Windows:
    fill = 0.0 if shares else -np.inf
    rows = columns = None
    if shares:  # those of all the axes but the last make the rows'
        rows = reduce(np.multiply.outer, shares[:-1], np.ones(1, np.float32)).ravel()
        columns = shares[-1]
    source = lookup.under(window, counts).source(x, fill)
    return _Windows(source, taps_of(window), *map(Address.of, (rows, columns)))


def pooling_job(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    target: np.ndarray,
    finish: Finish,
    shares: Sequence[np.ndarray] | None = None,
) -> Job:
    pixels, taps, channels = target[..., 0].size, math.prod(window.size), target.shape[3]
    per_task = items_per_task(pixels, taps * max(channels, LANES) * 2)
    per_task, scratch = even_share(pixels, min(per_task, _MOST_LISTED // taps)), Scratch()
    windows = _windows(x, lookup, window, target.shape[1:3], shares)
    patches = single_taps(windows.source, window)
    listing = listing_of(patches, target, finish.residual, per_task, scratch)
    results = scratch.reserve(_PIXELS_PER_PASS * round_up(channels, LANES) * FLOAT)
    record = _Pooling(listing, windows, finish, per_task, results)
    return Job(_pool, record, ceil_div(pixels, per_task), scratch.size)


class _Unpooling(NamedTuple):
    windows: _Windows  # on what was pooled
    values: Image
    target: Image
    rows_per_task: int


@inlined
def _spread_window(job: _Unpooling, sample: int, y: int, x: int, table: int, places: int) -> None:
    """Add a value to its window's first maximum, or to all its taps. A place of 0 is skipped."""
    windows, end = job.windows, job.target.channels
    taps, origin = windows.taps.height * windows.taps.width, pixel(job.values, sample, y, x)
    for channel in range(0, end, LANES):
        given = remaining = load_before(origin, channel, end)
        best = given
        if windows.row_shares:
            given = given * (read(windows.row_shares, y) * read(windows.column_shares, x))
        else:
            best = _maximum(table, INT, taps, channel, end)
        for tap in range(taps):
            if not windows.row_shares and read_int(table, tap) != windows.source.outside:
                value = load_before(read_int(table, tap), channel, end)
                value = if_equal(best, best, value, if_equal(value, value, -np.inf, np.inf))
                limit = if_equal(best, best, best, np.inf)
                given = if_less(value, limit, 0.0, remaining)
                remaining = if_less(value, limit, remaining, 0.0)
            place = read_int(places, tap)
            if place:
                store_before(place, channel, end, load_before(place, channel, end) + given)


@kernel_in("unpooling")
def _unpool(address: int, task: int, table: int) -> None:
    """Each task owns a band of the target's rows, so windows may overlap."""
    job = read_record(_Unpooling, address)
    source, taps, target = job.windows.source, job.windows.taps, job.target
    bands, places = (
        ceil_div(target.height, job.rows_per_task),
        table + taps.height * taps.width * INT,
    )
    sample, top = task // bands, task % bands * job.rows_per_task
    bottom, floats = min(top + job.rows_per_task, target.height), target.width * target.channels
    for row in range(top, bottom):
        for index in range(0, floats, LANES):
            store_before(pixel(target, sample, row, 0), index, floats, zeros(LANES))
    for y in range(job.values.height):
        touches = False
        for tap_y in range(taps.height):
            touches |= (
                top <= read_int(source.rows, y * taps.stride_y + tap_y * taps.dilation_y) < bottom
            )
        for x in range(job.values.width if touches else 0):
            _list_taps(job.windows, sample, y, x, table)
            for tap_y in range(taps.height):
                row = read_int(source.rows, y * taps.stride_y + tap_y * taps.dilation_y)
                for tap_x in range(taps.width):
                    column = read_int(source.columns, x * taps.stride_x + tap_x * taps.dilation_x)
                    ours = top <= row < bottom and column >= 0
                    place = pixel(target, sample, row, column) if ours else 0
                    write_int(places, tap_y * taps.width + tap_x, place)
            _spread_window(job, sample, y, x, table, places)


def unpooling_job(
    pooled: np.ndarray,
    lookup: Lookup,
    values: np.ndarray,
    window: Window,
    target: np.ndarray,
    shares: Sequence[np.ndarray] | None = None,
) -> Job:
    """The gradient of a pooling of `pooled`, which a sum (with shares) does not read."""
    assert target.flags.c_contiguous and target.shape == pooled.shape
    batch, height = target.shape[:2]
    rows = items_per_task(batch * height, target[0, 0].size)
    rows = ceil_div(max(rows, 4 * window.size[0]), window.stride[0]) * window.stride[0]
    windows = _windows(pooled, lookup, window, values.shape[1:3], shares)
    record = _Unpooling(windows, image_of(values), image_of(target), rows)
    scratch = 2 * window.size[0] * window.size[1] * INT
    return Job(_unpool, record, batch * ceil_div(height, rows), scratch)
