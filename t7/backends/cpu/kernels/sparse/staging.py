"""Staging a block of the input so that each lane holds the plane that its output channel reads.

An output has a slot for each plane that it reads. For one vector of outputs, the staged block is
(slots, rows, columns, lanes), and all that is left to do is a depthwise convolution of each slot.
"""

import math
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    all_equal,
    call_address,
    fma,
    gather_at,
    if_less,
    load,
    load_before,
    permute,
    prefetch,
    read_int,
    read_record,
    store,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES
from t7.backends.cpu.kernels.images import Block, Lookup, Source, Taps, source_pixel, taps_of
from t7.runtime.connections import UNUSED, Connections
from t7.runtime.window import Window

FAMILY = "sparse convolution"
VECTOR = LANES * FLOAT
SUMS = 8  # kept in registers: enough to hide a multiply-add's latency
_SCATTERED = -1  # in place of a slot's first plane
_STAGED_BYTES = 20_000  # stay in a core's L1 cache
_FEWEST_PIXELS = 128  # in a block, or its margins would be staged too often
_WIDEST_DILATION = 4  # beyond it, most of a block would be margin


def by_lane(connections: Connections) -> np.ndarray:
    """The connections' numbers as (vectors, slots, lanes)."""
    numbers = connections.by_target()
    filled = np.pad(numbers, [(0, -len(numbers) % LANES), (0, 0)], constant_values=UNUSED)
    return np.ascontiguousarray(filled.reshape(-1, LANES, numbers.shape[1]).swapaxes(1, 2))


class Wiring(NamedTuple):
    """Tables of (vectors, slots), and for the last two, lanes."""

    slots: int
    firsts: Address  # the first of a register's worth of planes that holds all the slot's
    lanes: Address  # floats: each plane's place in that register, or UNUSED
    offsets: Address  # each plane's, in bytes


def _wiring(connections: Connections) -> Wiring:
    numbers = by_lane(connections)
    used, planes = numbers != UNUSED, connections.sources[numbers]
    first = planes.min(2, keepdims=True, where=used, initial=connections.inputs - 1)
    first = first.clip(max=max(connections.inputs - LANES, 0))  # a whole register can be read
    planes = np.where(used, planes, first)
    firsts = np.where(planes.max(2, keepdims=True) < first + LANES, first, _SCATTERED)
    lanes = np.where(used, planes - first, UNUSED).astype(np.float32)
    return Wiring(numbers.shape[1], *map(Address.of, (firsts, lanes, planes * FLOAT)))


class Staging(NamedTuple):
    stager: int
    multiplier: int
    source: Source
    taps: Taps
    wiring: Wiring
    height: int  # of the output
    width: int
    rows: int  # of the output, in a block
    columns: int
    pitch: int  # staged pixels from one row to the next
    slot_stride: int
    terms: Address  # the offset of each slot's each tap among the staged bytes
    term_count: int
    # Offsets in scratch:
    origins: int  # the address of each pixel to stage
    windows: int  # the offset of each output's window among the staged bytes
    staged: int


def staging_for(
    x: np.ndarray,
    lookup: Lookup,
    window: Window,
    connections: Connections,
    sizes: tuple[int, ...],
    scratch: Scratch,
) -> Staging:
    """`sizes` are the output's height and width."""
    for index, axis in enumerate(window.axes()):
        if axis.dilation > _WIDEST_DILATION or axis.stride > axis.size > 0:
            lookup, window = lookup.tap_by_tap(window, index, sizes[index])
    wiring, (down, across) = _wiring(connections), window.axes()
    pixels = _STAGED_BYTES // (wiring.slots * VECTOR * down.stride * across.stride)
    pixels = max(pixels, _FEWEST_PIXELS)
    columns = even_share(sizes[1], max(2 * math.isqrt(pixels), pixels // sizes[0]))
    rows = even_share(sizes[0], pixels // columns)
    pitch = max((columns - 1) * across.stride + across.extent, 1)
    staged = pitch * max((rows - 1) * down.stride + down.extent, 1)
    slot, y, tap = np.indices((wiring.slots, *window.size)).reshape(3, -1)
    terms = (slot * staged + y * down.dilation * pitch + tap * across.dilation) * VECTOR
    return Staging(
        _stage.address,
        _multiply_lanes.address,
        lookup.under(window, sizes).source(x),
        taps_of(window),
        wiring,
        sizes[0],
        sizes[1],
        rows,
        columns,
        pitch,
        staged * VECTOR,
        Address.of(np.pad(terms, (0, SUMS))),
        len(terms),
        origins=scratch.reserve(staged * INT),
        windows=scratch.reserve(round_up(rows * columns, SUMS) * INT),
        staged=scratch.reserve(wiring.slots * staged * VECTOR),
    )


@inlined
def block_count(job: Staging) -> int:
    blocks = ceil_div(job.height, job.rows) * ceil_div(job.width, job.columns)
    return job.source.image.batch * blocks


@inlined
def list_block(job: Staging, scratch: int, index: int) -> tuple[Block, int]:
    """Fill the tables for a block of the output. Also gives the number of pixels to stage."""
    line, column = divmod(index, ceil_div(job.width, job.columns))
    sample, row = divmod(line, ceil_div(job.height, job.rows))
    taps, top, left = job.taps, row * job.rows, column * job.columns
    rows, columns = min(job.rows, job.height - top), min(job.columns, job.width - left)
    height = (rows - 1) * taps.stride_y + (taps.height - 1) * taps.dilation_y + 1
    last = (columns - 1) * taps.stride_x + (taps.width - 1) * taps.dilation_x
    height = height if job.term_count else 0
    for y in range(height):
        for x in range(job.pitch):
            at = top * taps.stride_y + y, left * taps.stride_x + min(x, last)
            origin = source_pixel(job.source, sample, at[0], at[1])
            write_int(scratch + job.origins, y * job.pitch + x, origin)
    for y in range(rows):
        for x in range(columns):
            offset = (y * taps.stride_y * job.pitch + x * taps.stride_x) * VECTOR
            write_int(scratch + job.windows, y * columns + x, offset)
    for spare in range(rows * columns, ceil_div(rows * columns, SUMS) * SUMS):
        write_int(scratch + job.windows, spare, 0)
    return Block(sample, top, left, rows, columns), height * job.pitch


@inlined
def is_finite(job: Staging, scratch: int, pixels: int) -> bool:
    """Whether all the planes of the listed pixels are."""
    planes, total = job.source.image.channels, zeros(LANES)
    for index in range(pixels):
        for plane in range(0, planes, LANES):
            value = load_before(read_int(scratch + job.origins, index), plane, planes)
            total = total + (value - value)
    return all_equal(total, zeros(LANES))


@kernel_in(FAMILY)
def _stage(record: int, scratch: int, vector: int, pixels: int) -> None:
    """An unused slot is staged as zeros, whatever the input holds."""
    job = read_record(Staging, record)
    wiring, origins, planes = job.wiring, scratch + job.origins, job.source.image.channels
    last, held = scratch + job.staged + (wiring.slots - 1) * job.slot_stride, _SCATTERED
    for slot in range(wiring.slots):
        entry, staged = vector * wiring.slots + slot, scratch + job.staged + slot * job.slot_stride
        first, lanes = read_int(wiring.firsts, entry), load(wiring.lanes, entry * LANES)
        if first == _SCATTERED:
            for index in range(pixels):
                value = gather_at(read_int(origins, index), wiring.offsets + entry * LANES * INT)
                store(staged, index * LANES, if_less(lanes, 0.0, 0.0, value))
            continue
        if first != held:  # slots often share their planes, and the input's pixels lie far apart
            for index in range(pixels):
                origin = read_int(origins, index)
                prefetch(origin + first * FLOAT + CACHE_LINE)
                store(last, index * LANES, load_before(origin, first, planes))
            held = first
        for index in range(pixels):
            value = permute(load(last, index * LANES), lanes)
            store(staged, index * LANES, if_less(lanes, 0.0, 0.0, value))


@inlined
def stage(record: int, scratch: int, vector: int, pixels: int) -> None:
    """Stage the listed pixels for one vector of outputs. The record starts with a Staging."""
    call_address(read_record(Staging, record).stager, (record, scratch, vector, pixels))


@kernel_in(FAMILY)
def _multiply_lanes(
    staged: int, starts: int, count: int, steps: int, factors: int, terms: int, sums: int, adds: int
) -> None:
    """For each start, the sum over the terms of the vector at start + step times a factor.

    A kernel of its own, as it needs all the registers.
    """
    for done in range(0, count, SUMS):
        p0, p1 = read_int(starts, done), read_int(starts, done + 1)
        p2, p3 = read_int(starts, done + 2), read_int(starts, done + 3)
        p4, p5 = read_int(starts, done + 4), read_int(starts, done + 5)
        p6, p7 = read_int(starts, done + 6), read_int(starts, done + 7)
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros(LANES)
        for term in range(terms):
            step, factor = staged + read_int(steps, term), load(factors, term * LANES)
            s0, s1 = fma(load(p0 + step, 0), factor, s0), fma(load(p1 + step, 0), factor, s1)
            s2, s3 = fma(load(p2 + step, 0), factor, s2), fma(load(p3 + step, 0), factor, s3)
            s4, s5 = fma(load(p4 + step, 0), factor, s4), fma(load(p5 + step, 0), factor, s5)
            s6, s7 = fma(load(p6 + step, 0), factor, s6), fma(load(p7 + step, 0), factor, s7)
        _put(sums, (s0, s1), adds)
        _put(sums + 2 * VECTOR, (s2, s3), adds)
        _put(sums + 4 * VECTOR, (s4, s5), adds)
        _put(sums + 6 * VECTOR, (s6, s7), adds)
        sums += SUMS * VECTOR


@inlined
def _put(sums: int, pair: tuple[Vector, Vector], adds: int) -> None:
    store(sums, 0, pair[0] + load(sums, 0) if adds else pair[0])
    store(sums, LANES, pair[1] + load(sums, LANES) if adds else pair[1])


@inlined
def sum_windows(job: Staging, scratch: int, count: int, weights: int, sums: int) -> None:
    """For each of so many listed outputs, the sum over its terms."""
    staged, windows = scratch + job.staged, scratch + job.windows
    arguments = staged, windows, count, job.terms, weights, job.term_count, sums, 0
    call_address(job.multiplier, arguments)


@inlined
def sum_pixels(job: Staging, scratch: int, count: int, grads: int, sums: int, adds: int) -> None:
    """For each term, the sum over so many listed outputs."""
    staged, windows = scratch + job.staged, scratch + job.windows
    arguments = staged, job.terms, job.term_count, windows, grads, count, sums, adds
    call_address(job.multiplier, arguments)
