"""Finding the input that each output pixel of a convolution reads, without copying it."""

from typing import NamedTuple

import numpy as np

from t7.runtime.kernels.compiling import inlined
from t7.runtime.kernels.images import Image, Lookup, Source, Taps, pixel, source_pixel, taps_of
from t7.runtime.kernels.intrinsics import load_before, read_int, store, write_int
from t7.runtime.kernels.target import FLOAT, LANES
from t7.runtime.kernels.window import Window

_MOST_CHANNELS_TO_MERGE = 32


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
    # Short runs are slow, so with few channels it pays to copy those that cross the border.
    adjacent = x.strides[2] == channels * FLOAT and taps.dilation_x == 1
    span = taps.width if adjacent and taps.width > 0 and channels <= _MOST_CHANNELS_TO_MERGE else 1
    source = lookup.under(window, counts).source(x)
    return Patches(source, taps, channels, span, taps.height * taps.width // span, span * channels)


def spare_size(patches: Patches) -> int:
    """The bytes that one pixel's copied runs may take."""
    return (patches.runs * patches.run_length + LANES) * FLOAT if patches.span > 1 else 0


@inlined
def find_run(patches: Patches, sample: int, y: int, x: int, spare: int) -> int:
    """The address of the run that starts at (y, x) of the source. It is `spare`, if copied."""
    source, span = patches.source, patches.span
    row, column = read_int(source.rows, y), read_int(source.columns, x)
    if (row | column) >= 0 and read_int(source.columns, x + span - 1) == column + span - 1:
        return pixel(source.image, sample, row, column)
    if span == 1:
        return source.outside
    for tap in range(span):
        origin = source_pixel(source, sample, y, x + tap)
        for channel in range(0, patches.channels, LANES):
            value = load_before(origin, channel, patches.channels)
            store(spare, tap * patches.channels + channel, value)
    return spare


@inlined
def list_runs(
    patches: Patches, sample: int, y: int, x: int, group: int, table: int, stride: int, spare: int
) -> int:
    """Put the addresses of an output pixel's runs in every `stride`th entry of a table.

    Gives what is left of the spare memory.
    """
    taps, entry = patches.taps, 0
    for tap_y in range(taps.height):
        row, tap_x = y * taps.stride_y + tap_y * taps.dilation_y, 0
        while tap_x < taps.width:
            run = find_run(patches, sample, row, x * taps.stride_x + tap_x * taps.dilation_x, spare)
            write_int(table, entry, run + group * patches.channels * FLOAT)
            spare += patches.run_length * FLOAT if run == spare else 0
            entry += stride
            tap_x += patches.span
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
