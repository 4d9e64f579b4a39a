"""The product that passes over inputs that are zero, as half or more are after a ReLU.

The microkernel shares each weight between pixels, whose zeros lie in different channels. Here one
pixel meets SPAN outputs, and a block of their weights stays in the first-level cache meanwhile.
It reads the same panels and adds in the same order, so either gives the same bits, and each task
chooses by the inputs that it finds.
"""

from typing import NamedTuple

from t7.backends.cpu.executor.jobs import INT, Scratch, ceil_div
from t7.backends.cpu.jit.intrinsics import (
    all_equal,
    bit_count,
    call_address,
    fma,
    load,
    load_before,
    load_like,
    lowest_bit,
    nonzero_lanes,
    prefetch,
    read,
    read_int,
    store,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, FORM, LANES, WIDE
from t7.backends.cpu.kernels.gemm.patches import Listing, Patches

SPAN = 8 * LANES  # enough sums to hide a multiply-add's latency
_QUARTER = SPAN // 4
_BLOCK = 48 if FORM == "avx512" else 64  # terms: one mask's bits, and at most 24 kB of weights
_TERM = WIDE * FLOAT  # bytes from one term to the next in a panel
# The share of nonzeros up to which it is the quicker. Each product needs a load, and Arm's larger
# cores multiply faster than they load.
_MOST_DENSITY = {"avx2": 0.7, "neon": 0.4}.get(FORM, 0.6)
_SAMPLED_PIXELS = 4
_FEWEST_PIXELS, _FEWEST_TERMS = 12, 32  # in a task, and in a run


class Skipping(NamedTuple):
    marker: int  # or 0, if no zeros are skipped
    multiplier: int
    runs_per_pass: int  # as the microkernel's sum is split
    # Offsets in scratch:
    masks: int  # (runs, blocks, pixels): a bit for each term that is to be multiplied
    partial: int  # (pixels, SPAN): the sums of one pass


NO_SKIPPING = Skipping(0, 0, 0, 0, 0)


def suits_skipping(patches: Patches, pixels: int) -> bool:
    """For tasks of so many pixels."""
    return patches.runs > 0 and patches.run_length >= _FEWEST_TERMS and pixels >= _FEWEST_PIXELS


def skipping_for(patches: Patches, pixels: int, runs_per_pass: int, scratch: Scratch) -> Skipping:
    masks = scratch.reserve(patches.runs * ceil_div(patches.run_length, _BLOCK) * pixels * INT)
    partial = scratch.reserve(pixels * SPAN * FLOAT)
    return Skipping(_mark.address, _multiply.address, runs_per_pass, masks, partial)


@inlined
def _mask(row: int, start: int, length: int) -> int:
    if start + _BLOCK <= length:
        return nonzero_lanes(load_like(zeros(_BLOCK), row, start))
    mask = 0
    for term in range(start, length, LANES):
        mask |= nonzero_lanes(load_before(row, term, length)) << (term - start)
    return mask


@kernel_in("zero-skipping")
def _mark(
    table: int, line: int, runs: int, length: int, origin: int, count: int, step: int, masks: int
) -> None:
    """Write the masks of every `step`th pixel. Their count of bits replaces the first pixel's."""
    total, blocks = 0, ceil_div(length, _BLOCK)
    for run in range(runs):
        for index in range(step >> 1, count, step):
            row = read_int(table + run * line, index) + origin
            for block in range(blocks):
                mask = _mask(row, block * _BLOCK, length)
                write_int(masks, (run * blocks + block) * count + index, mask)
                total += bit_count(mask)
    write_int(masks, 0, total)


@inlined
def mark_nonzeros(job: Skipping, listing: Listing, scratch: int, count: int, origin: int) -> bool:
    """Mark those of the listed pixels, if a sample shows that they are few enough."""
    if not job.marker:
        return False
    runs, length, masks = listing.patches.runs, listing.patches.run_length, scratch + job.masks
    table, step = scratch + listing.table, ceil_div(count, _SAMPLED_PIXELS)
    call_address(job.marker, (table, listing.line, runs, length, origin, count, step, masks))
    if read_int(masks, 0) > _MOST_DENSITY * ceil_div(count - (step >> 1), step) * runs * length:
        return False
    call_address(job.marker, (table, listing.line, runs, length, origin, count, 1, masks))
    return True


@inlined
def _quarter(panel: int, panel_stride: int, index: int) -> int:
    across, within = divmod(index * _QUARTER, WIDE)
    return panel + across * panel_stride + within * FLOAT


@kernel_in("zero-skipping")
def _multiply(
    table: int,
    masks: int,
    count: int,
    origin: int,
    terms: int,
    panel: int,
    panel_stride: int,
    sums: int,
    resumes: int,
    ahead: int,
) -> None:
    """Add so many terms, which start `origin` bytes into each run. The first pixel skips none."""
    zero, share = zeros(_QUARTER), ceil_div(_BLOCK * _TERM // CACHE_LINE, count) * CACHE_LINE
    first, second = _quarter(panel, panel_stride, 0), _quarter(panel, panel_stride, 1)
    third, fourth = _quarter(panel, panel_stride, 2), _quarter(panel, panel_stride, 3)
    for index in range(count):
        row = read_int(table, index) + origin
        mask = read_int(masks, index) if index else ~(-2 << (terms - 1))
        for line in range(index * share, min((index + 1) * share, _BLOCK * _TERM), CACHE_LINE):
            for across in range(SPAN // WIDE):
                prefetch(ahead + across * panel_stride + line)
        a = b = c = d = zero
        if resumes:
            a, b = load_like(zero, sums, 0), load_like(zero, sums, _QUARTER)
            c, d = load_like(zero, sums, 2 * _QUARTER), load_like(zero, sums, 3 * _QUARTER)
        while mask:
            term, mask = lowest_bit(mask), mask & (mask - 1)
            x, at = read(row, term), term * WIDE
            a, b = fma(x, load_like(zero, first, at), a), fma(x, load_like(zero, second, at), b)
            c, d = fma(x, load_like(zero, third, at), c), fma(x, load_like(zero, fourth, at), d)
        store(sums, 0, a)
        store(sums, _QUARTER, b)
        store(sums, 2 * _QUARTER, c)
        store(sums, 3 * _QUARTER, d)
        sums += SPAN * FLOAT


@inlined
def sum_nonzeros(
    job: Skipping,
    listing: Listing,
    scratch: int,
    count: int,
    origin: int,
    panel: int,
    sums: int,
) -> bool:
    """Write (pixels, SPAN) sums, and say whether they hold.

    Zero times an infinite weight is NaN. The first pixel meets every weight, and so reveals one.
    """
    runs, length, masks = listing.patches.runs, listing.patches.run_length, scratch + job.masks
    panel_stride = runs * length * _TERM
    following = panel + SPAN // WIDE * panel_stride
    for first in range(0, runs, job.runs_per_pass):
        partial = scratch + job.partial if first else sums
        for run in range(first, min(first + job.runs_per_pass, runs)):
            table = scratch + listing.table + run * listing.line
            for start in range(0, length, _BLOCK):
                terms, resumes = min(_BLOCK, length - start), run - first + start
                is_last = run + 1 == runs and start + terms == length
                ahead = following if is_last else panel + terms * _TERM
                block = origin + start * FLOAT, terms, panel, panel_stride
                call_address(job.multiplier, (table, masks, count, *block, partial, resumes, ahead))
                panel, masks = panel + terms * _TERM, masks + count * INT
        for index in range(0, count * SPAN if first else 0, LANES):
            store(sums, index, load(partial, index) + load(sums, index))
    probe = load_like(zeros(SPAN), sums, 0)
    return all_equal(probe, probe * 0.0 + probe)
