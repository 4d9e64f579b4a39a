"""Finding the input that each output pixel of a convolution reads, without copying it."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Scratch
from t7.backends.cpu.jit.intrinsics import (
    call_address,
    load_before,
    read_int,
    read_record,
    store,
    write_int,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.gemm.microkernel import SURPLUS, Span
from t7.backends.cpu.kernels.images import (
    Block,
    Image,
    Lookup,
    Source,
    Taps,
    image_of,
    pixel,
    source_pixel,
    straight_run,
    taps_of,
)
from t7.runtime.window import Window

MOST_CHANNELS_TO_MERGE = 32


class Patches(NamedTuple):
    """A patch is a few runs of adjacent floats: one for each tap, or for each row of taps."""

    source: Source
    taps: Taps
    channels: int  # in a group
    span: int  # taps in a run
    runs: int
    run_length: int


def patches_of(
    x: np.ndarray, lookup: Lookup, window: Window, counts: tuple[int, ...], groups: int
) -> Patches:
    taps, channels = taps_of(window), x.shape[3] // groups
    # Other groups lie between a group's pixels, whatever the stride of a one-pixel row may say.
    adjacent = groups == 1 and x.strides[2] == channels * FLOAT and taps.dilation_x == 1
    # Short runs are slow, so with few channels it pays to copy those that cross the border.
    span = taps.width if adjacent and taps.width > 0 and channels <= MOST_CHANNELS_TO_MERGE else 1
    source = lookup.under(window, counts).source(x, span=span)
    return Patches(source, taps, channels, span, taps.height * taps.width // span, span * channels)


def single_taps(source: Source, window: Window) -> Patches:
    """With a run for each tap, which holds all the channels."""
    channels = source.image.channels
    return Patches(source, taps_of(window), channels, 1, window.size[0] * window.size[1], channels)


def spare_size(patches: Patches) -> int:
    """The bytes that one pixel's copied runs may take."""
    return (patches.runs * patches.run_length + LANES) * FLOAT if patches.span > 1 else 0


@inlined
def _find_run(patches: Patches, sample: int, y: int, x: int, spare: int) -> int:
    """The address of the run that starts at (y, x) of the source. It is `spare`, if copied."""
    source, span = patches.source, patches.span
    row, column = read_int(source.rows, y), straight_run(source.columns, x, span - 1)
    if (row | column) >= 0:
        return pixel(source.image, sample, row, column)
    if span == 1 or row < 0:
        return source.outside
    for tap in range(span):
        origin = source_pixel(source, sample, y, x + tap)
        for channel in range(0, patches.channels, LANES):
            value = load_before(origin, channel, patches.channels)
            store(spare, tap * patches.channels + channel, value)
    return spare


@inlined
def position_of(image: Image, index: int) -> tuple[int, int, int]:
    """The sample, row and column of a pixel, counting through the whole batch."""
    line = index // image.width
    return line // image.height, line % image.height, index % image.width


@inlined
def next_position(image: Image, sample: int, y: int, x: int) -> tuple[int, int, int]:
    if x + 1 < image.width:
        return sample, y, x + 1
    if y + 1 < image.height:
        return sample, y + 1, 0
    return sample + 1, 0, 0


class Listing(NamedTuple):
    """A table of addresses in scratch memory, with a column for each of some output pixels.

    It has a line for each run of their patches, then one of targets and one of residuals.
    """

    lister: int
    patches: Patches
    target: Image
    residual: Image
    line: int  # bytes from one line to the next
    # Offsets in scratch:
    table: int
    spare: int


def listing_of(
    patches: Patches, target: np.ndarray, residual: Image, pixels: int, scratch: Scratch
) -> Listing:
    line = (pixels + SURPLUS) * INT
    table = scratch.reserve((patches.runs + 2) * line)
    spare = scratch.reserve(pixels * spare_size(patches))
    return Listing(_list.address, patches, image_of(target), residual, line, table, spare)


@inlined
def targets_of(listing: Listing, scratch: int) -> tuple[int, int]:
    """The lines of targets and of residuals."""
    targets = scratch + listing.table + listing.patches.runs * listing.line
    return targets, targets + listing.line


@inlined
def inputs_of(patches: Patches, target: Image, first: int, count: int) -> Span:
    """Roughly what the patches of so many pixels read, beyond those of the row above."""
    if not patches.runs:
        return Span(target.address + 0, 0)
    (sample, y, x), taps = position_of(target, first), patches.taps
    row = y * taps.stride_y + (taps.height - 1) * taps.dilation_y
    size = count * min(taps.stride_x, taps.width) * patches.source.image.channels * FLOAT
    return Span(source_pixel(patches.source, sample, row, x * taps.stride_x), size)


@inlined
def _count_up(entries: int, count: int, first: int, step: int) -> None:
    for entry in range(count):
        write_int(entries, entry, first)
        first += step


@inlined
def _count_straight(patches: Patches, x: int, end: int) -> int:
    """How many pixels from x on read nothing but neighbouring columns of the image."""
    taps, columns = patches.taps, patches.source.columns
    left, reach, count = x * taps.stride_x, (taps.width - 1) * taps.dilation_x, 0
    leap = end - x if straight_run(columns, left, reach) >= 0 else 0
    while leap:
        steps = (count + leap - 1) * taps.stride_x + reach
        if x + count + leap <= end and straight_run(columns, left, steps) >= 0:
            count += leap
        else:
            leap //= 2
    return count


@inlined
def _list_row(
    listing: Listing, table: int, spare: int, pixels: Block, group: int, follows: bool
) -> int:
    """List the runs of some pixels of a row, which may follow the whole of the row above.

    Gives what is left of the spare memory.
    """
    patches, taps, source = listing.patches, listing.patches.taps, listing.patches.source
    (sample, y, x, _, length), shift = pixels, group * patches.channels * FLOAT
    end = x + length
    shared = taps.height - taps.stride_y if follows and taps.dilation_y == 1 else 0  # rows of taps
    runs_down = taps.stride_y * (1 if patches.span > 1 else taps.width)
    above = runs_down * listing.line - listing.target.width * INT
    while x < end:
        left, count = x * taps.stride_x, _count_straight(patches, x, end)
        if count:  # so many patches lie whole between the image's sides
            entries, across = table, taps.dilation_x * source.image.pixel_stride
            for tap_y in range(taps.height):
                row = read_int(source.rows, y * taps.stride_y + tap_y * taps.dilation_y)
                first = pixel(source.image, sample, row, read_int(source.columns, left))
                step, tap_x = taps.stride_x * source.image.pixel_stride, 0
                while tap_x < taps.width:
                    start = source.outside if row < 0 else first + tap_x * across
                    _count_up(entries, count, start + shift, 0 if row < 0 else step)
                    entries, tap_x = entries + listing.line, tap_x + patches.span
        else:
            count, entry = 1, table
            for tap_y in range(taps.height):
                row, tap_x = y * taps.stride_y + tap_y * taps.dilation_y, 0
                while tap_x < taps.width:
                    if tap_y < shared:  # the pixel above has copied this run
                        write_int(entry, 0, read_int(entry + above, 0))
                    else:
                        column = left + tap_x * taps.dilation_x
                        found = _find_run(patches, sample, row, column, spare)
                        write_int(entry, 0, found + shift)
                        spare += patches.run_length * FLOAT if found == spare else 0
                    entry, tap_x = entry + listing.line, tap_x + patches.span
        table, x = table + count * INT, x + count
    return spare


@inlined
def list_pixels(record: int, scratch: int, first: int, count: int, group: int) -> None:
    """Fill the table for so many pixels of the whole batch. The record starts with a Listing."""
    call_address(read_record(Listing, record).lister, (record, scratch, first, count, group))


@kernel
def _list(record: int, scratch: int, first: int, count: int, group: int) -> None:
    """A kernel of its own, so that it is compiled once."""
    listing = read_record(Listing, record)
    target, residual = listing.target, listing.residual
    table, spare, done = scratch + listing.table, scratch + listing.spare, 0
    targets, residuals = targets_of(listing, scratch)
    sample, y, x = position_of(target, first)
    while done < count:
        length, at = min(count - done, target.width - x), done * INT
        if listing.patches.runs:
            pixels, follows = Block(sample, y, x, 1, length), y > 0 and done >= target.width
            spare = _list_row(listing, table + at, spare, pixels, group, follows)
        _count_up(targets + at, length, pixel(target, sample, y, x), target.pixel_stride)
        _count_up(residuals + at, length, pixel(residual, sample, y, x), residual.pixel_stride)
        sample, y, x = next_position(target, sample, y, x + length - 1)
        done += length
    for run in range(listing.patches.runs):
        entries = table + run * listing.line + count * INT
        _count_up(entries, SURPLUS, read_int(entries, -1), 0)
