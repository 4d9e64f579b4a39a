"""The register-blocked product that convolution, Linear and their gradients all run on.

Weights are packed into panels of WIDE output channels, and a narrower last one:
`panel[term, channel]`. Inputs are not packed. A table gives, for each run of adjacent terms,
the address of that run in each of the tile's ROWS rows.
"""

from collections.abc import Callable
from typing import NamedTuple

from t7.backends.cpu.executor.jobs import INT, ceil_div
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    call_address,
    dot_pairs,
    fma,
    load_like,
    prefetch,
    read,
    read_int,
    read_record,
    store,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel, kernel_in
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.epilogue import Finish, Places, store_clamped

ROWS, FEWER_ROWS = 6, 4
SURPLUS = ROWS - 1  # rows past the last that may be read from a table and written to the result
HALF = WIDE // 2

Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


class Product(NamedTuple):
    """What stays the same for all the rows that meet one panel."""

    panel: int
    width: int  # of the panel
    runs: int
    run_length: int
    run_stride: int  # bytes between the runs in the table
    term_stride: int  # bytes between the terms of an input's run
    origin: int  # added to the table's entries
    sums_stride: int  # bytes between the rows of the result
    accumulate: int  # add to the result, rather than overwrite it
    prefetch_step: int  # bytes of the next panel to fetch with each term


class Span(NamedTuple):
    """Memory that will be needed soon."""

    address: int
    size: int  # bytes


class Stream(NamedTuple):
    """Fetches a Span while the CPU multiplies, a little with each term. A burst would stall it."""

    address: int
    step: int  # bytes


Streams = tuple[Stream, Stream]  # of the next panel, and of anything else


class Outlet(NamedTuple):
    """Where a panel's sums go through an epilogue that clamps, straight from the registers."""

    finish: int  # the address of a Finish, or 0 to leave the sums as they are
    targets: int  # these two are tables, with an address for each row
    residuals: int
    channel: int


NO_OUTLET = Outlet(0, 0, 0, 0)


@inlined
def panel_width(channels_left: int) -> int:
    return WIDE if channels_left > HALF else HALF if channels_left > LANES else LANES


def packed_width(channels: int) -> int:
    whole = (channels - 1) // WIDE * WIDE
    return whole + panel_width(channels - whole)


@inlined
def tile_rows(rows_left: int) -> int:
    """Ending on two tiles of four wastes less than a six and an almost empty one."""
    return ROWS if rows_left > 2 * FEWER_ROWS or FEWER_ROWS < rows_left <= ROWS else FEWER_ROWS


@inlined
def _put(product: Product, outlet: Outlet, tile: Tile, size: int, rows: int, sums: int) -> None:
    """Store a tile of `size` rows, of which only `rows` may be the result's own."""
    if product.accumulate:
        step, like = product.sums_stride, tile[0]
        tile = (
            tile[0] + load_like(like, sums, 0),
            tile[1] + load_like(like, sums + step, 0),
            tile[2] + load_like(like, sums + 2 * step, 0),
            tile[3] + load_like(like, sums + 3 * step, 0),
            tile[4] + load_like(like, sums + 4 * step, 0) if size == ROWS else like,
            tile[5] + load_like(like, sums + 5 * step, 0) if size == ROWS else like,
        )
    if not outlet.finish:
        for row in range(size):
            store(sums + row * product.sums_stride, 0, tile[row])
        return
    finish, places = read_record(Finish, outlet.finish), Places(outlet.targets, outlet.residuals)
    scale = load_like(tile[0], finish.scale, outlet.channel)
    bias = load_like(tile[0], finish.bias, outlet.channel)
    for row in range(size):
        if row < rows:
            store_clamped(finish, fma(tile[row], scale, bias), places, row, outlet.channel)


@inlined
def _add(x: float, weights: Vector, total: Vector, is_narrow: bool) -> Vector:
    return dot_pairs(x, weights, total) if is_narrow else fma(x, weights, total)


@inlined
def _multiply(
    product: Product, is_narrow: bool, zero: Vector, rows: int, table: int, streams: Streams
) -> Tile:
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
    panel, ((ahead, ahead_step), (streamed, step)) = product.panel, streams
    for _ in range(product.runs):
        row0, row1, row2 = read_int(table, 0), read_int(table, 1), read_int(table, 2)
        row3, row4, row5 = read_int(table, 3), read_int(table, 4), read_int(table, 5)
        table += product.run_stride
        term = product.origin
        for _ in range(product.run_length):
            weights = load_like(zero, panel, 0)
            sum0 = _add(read(row0 + term, 0), weights, sum0, is_narrow)
            sum1 = _add(read(row1 + term, 0), weights, sum1, is_narrow)
            sum2 = _add(read(row2 + term, 0), weights, sum2, is_narrow)
            sum3 = _add(read(row3 + term, 0), weights, sum3, is_narrow)
            if rows == ROWS:
                sum4 = _add(read(row4 + term, 0), weights, sum4, is_narrow)
                sum5 = _add(read(row5 + term, 0), weights, sum5, is_narrow)
            prefetch(ahead)
            prefetch(streamed)
            ahead, streamed = ahead + ahead_step, streamed + step
            panel += product.width * FLOAT
            term += product.term_stride
    return sum0, sum1, sum2, sum3, sum4, sum5


@inlined
def _tile(
    product: Product,
    outlet: Outlet,
    is_narrow: bool,
    zero: Vector,
    size: int,
    given: tuple[int, int, int, Streams],
) -> None:
    rows, table, sums, streams = given
    if outlet.finish:
        for row in range(size):
            for line in range(0, product.width * FLOAT, CACHE_LINE):
                prefetch(read_int(outlet.targets, row) + outlet.channel * FLOAT + line)
                prefetch(read_int(outlet.residuals, row) + outlet.channel * FLOAT + line)
    tile = _multiply(product, is_narrow, zero, size, table, streams)
    _put(product, outlet, tile, size, rows, sums)


def _microkernel(name: str, is_narrow: bool) -> Callable[..., None]:
    """A narrow one reads each float as a pair of bfloat16 numbers."""

    def multiply_tiles(
        rows: int,
        table: int,
        sums: int,
        ahead: int,
        panel: int,
        width: int,
        runs: int,
        run_length: int,
        run_stride: int,
        term_stride: int,
        origin: int,
        sums_stride: int,
        accumulate: int,
        prefetch_step: int,
        finish: int,
        targets: int,
        residuals: int,
        channel: int,
        streamed: int,
        step: int,
    ) -> None:
        product = Product(
            panel,
            width,
            runs,
            run_length,
            run_stride,
            term_stride,
            origin,
            sums_stride,
            accumulate,
            prefetch_step,
        )
        while rows > 0:
            size = tile_rows(rows) if width > LANES else ROWS
            outlet = Outlet(finish, targets, residuals, channel)
            given = rows, table, sums, (Stream(ahead, prefetch_step), Stream(streamed, step))
            if width == WIDE and size == ROWS:
                _tile(product, outlet, is_narrow, zeros(WIDE), ROWS, given)
            elif width == WIDE:
                _tile(product, outlet, is_narrow, zeros(WIDE), FEWER_ROWS, given)
            elif HALF > LANES and width == HALF and size == ROWS:
                _tile(product, outlet, is_narrow, zeros(HALF), ROWS, given)
            elif HALF > LANES and width == HALF:
                _tile(product, outlet, is_narrow, zeros(HALF), FEWER_ROWS, given)
            else:
                _tile(product, outlet, is_narrow, zeros(LANES), ROWS, given)
            rows, table, sums = rows - size, table + size * INT, sums + size * sums_stride
            targets, residuals = targets + size * INT, residuals + size * INT
            ahead += prefetch_step * runs * run_length
            streamed += step * runs * run_length

    multiply_tiles.__name__ = multiply_tiles.__qualname__ = name
    return multiply_tiles


# Kernels of their own, so that they are compiled once. The others are given an address.
microkernel = kernel(_microkernel("microkernel", False))
bfloat16_microkernel = kernel_in("bfloat16")(_microkernel("bfloat16_microkernel", True))


@inlined
def multiply(function: int, product: Product, rows: int, table: int, sums: int, ahead: int) -> None:
    """Write so many rows of the result, while prefetching from `ahead` on."""
    multiply_into(function, product, NO_OUTLET, (rows, table, sums), ahead, Stream(ahead, 0))


@inlined
def multiply_into(
    function: int,
    product: Product,
    outlet: Outlet,
    places: tuple[int, int, int],
    ahead: int,
    stream: Stream,
) -> Stream:
    """The places are the rows, the table and the sums. Gives what is left of the stream."""
    is_hurried = product.prefetch_step > CACHE_LINE  # with few tiles, the next panel needs both
    second = Stream(ahead + CACHE_LINE, product.prefetch_step) if is_hurried else stream
    call_address(function, (*places, ahead, *product[:], *outlet[:], *second[:]))
    terms = ceil_div(places[0], ROWS) * product.runs * product.run_length
    return Stream(stream.address + terms * stream.step, stream.step)


@inlined
def stream_of(span: Span, rows: int, terms: int, outputs: int) -> Stream:
    """Paced for a product of these sizes."""
    if not span.size:
        return Stream(span.address, 0)
    steps = ceil_div(rows, ROWS) * terms * ceil_div(outputs, WIDE)
    return Stream(span.address, min(ceil_div(span.size, max(steps, 1)), CACHE_LINE))


@inlined
def list_rows(table: int, rows: int, stride: int) -> None:
    """A table for rows that lie evenly after a Product's origin."""
    for row in range(rows + SURPLUS):
        write_int(table, row, min(row, rows - 1) * stride)


@inlined
def prefetch_step(width: int, rows: int) -> int:
    """Spreads the fetching of the next panel over the tiles that meet this one."""
    return ceil_div(width * FLOAT, ceil_div(rows, ROWS))
