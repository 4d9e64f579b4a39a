"""Direct convolution on the microkernel: any window, stride, dilation and number of groups."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.jit.intrinsics import prefetch, read_int, read_record
from t7.backends.cpu.jit.object_cache import Kernel, inlined, kernel
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, WIDE
from t7.backends.cpu.kernels.epilogue import Finish, Places, finish_pixels
from t7.backends.cpu.kernels.gemm.microkernel import (
    FEWER_ROWS,
    ROWS,
    Product,
    microkernel,
    multiply,
    panel_width,
    prefetch_step,
)
from t7.backends.cpu.kernels.gemm.patches import (
    MOST_CHANNELS_TO_MERGE,
    Listing,
    Patches,
    list_pixels,
    listing_of,
    targets_of,
)
from t7.backends.cpu.kernels.gemm.skipping import (
    NO_SKIPPING,
    SPAN,
    Skipping,
    mark_nonzeros,
    skipping_for,
    suits_skipping,
    sum_nonzeros,
)
from t7.thread_count import get_num_threads

_CACHED_BYTES = 160_000  # of weights, and as much again of inputs, that stay in a core's L2
_FEWEST_PIXELS, _MOST_PIXELS = 48, 240  # in a task
_TASK_WORK = 200_000  # products, beside which the setting up of a task is slight
_LEAST_WORK = 40_000  # products that are worth another thread
_FINISHED_TOGETHER = 8  # pixels


class _Convolution(NamedTuple):
    listing: Listing
    microkernel: int
    skipping: Skipping
    finish: Finish
    weights: Address
    group_size: int  # floats of packed weights
    outputs: int  # in a group
    pixels_per_task: int
    outputs_per_task: int
    splits_pixels: int  # whether threads, which take neighbouring tasks, should share weights
    runs_per_pass: int  # a long sum is split, so that its part of a panel stays in cache
    sums: int  # offset in scratch


@inlined
def _fetch_places(
    job: _Convolution, scratch: int, start: int, stop: int, first: int, end: int
) -> None:
    """The targets and residuals of the pixels start..stop, for the channels first..end."""
    targets, residuals = targets_of(job.listing, scratch)
    for line in range(first * FLOAT, end * FLOAT, CACHE_LINE):
        for index in range(start, stop):
            prefetch(read_int(targets, index) + line)
            if job.listing.residual.address:
                prefetch(read_int(residuals, index) + line)


@inlined
def _apply_panel(
    job: _Convolution, scratch: int, count: int, panel: int, first: int, end: int
) -> None:
    """Compute the channels first..end of all the task's pixels."""
    listing, width = job.listing, panel_width(end - first)
    runs, length = listing.patches.runs, listing.patches.run_length
    targets, residuals = targets_of(listing, scratch)
    step, run = prefetch_step(width, count), 0
    most = 2 * ROWS if width == WIDE else 4 * ROWS  # one tile is too little work for a call
    while True:
        part = min(job.runs_per_pass, runs - run)
        product = Product(
            panel, width, part, length, listing.line, FLOAT, 0, WIDE * FLOAT, run, step
        )
        panel += part * length * width * FLOAT
        ahead, table, done = panel, scratch + listing.table + run * listing.line, 0
        run += part
        while done < count:
            rows = count - done if count - done < most + FEWER_ROWS else most
            stop = min(done + rows, count) if run == runs else done
            _fetch_places(job, scratch, done, stop, first, end)
            sums = scratch + job.sums + (done * WIDE * FLOAT if part < runs else 0)
            multiply(job.microkernel, product, rows, table + done * INT, sums, ahead)
            ahead += step * part * length * ceil_div(rows, ROWS)
            places = Places(targets + done * INT, residuals + done * INT)
            finish_pixels(job.finish, sums, WIDE * FLOAT, places, stop - done, first, end)
            done += rows
        if run == runs:
            return


@inlined
def _apply_span(job: _Convolution, scratch: int, count: int, panel: int, first: int) -> bool:
    """Compute SPAN channels from the inputs that are not zero, unless that would be wrong."""
    (targets, residuals), sums = targets_of(job.listing, scratch), scratch + job.sums
    if not sum_nonzeros(job.skipping, job.listing, scratch, count, panel, job.runs_per_pass, sums):
        return False
    for done in range(0, count, _FINISHED_TOGETHER):
        places = Places(targets + done * INT, residuals + done * INT)
        rows, values = min(_FINISHED_TOGETHER, count - done), sums + done * SPAN * FLOAT
        _fetch_places(job, scratch, done + rows, min(done + 2 * rows, count), first, first + SPAN)
        finish_pixels(job.finish, values, SPAN * FLOAT, places, rows, first, first + SPAN)
    return True


@kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, patches = job.listing.target, job.listing.patches
    pixels = target.batch * target.height * target.width
    blocks = ceil_div(pixels, job.pixels_per_task)
    ranges = ceil_div(job.outputs, job.outputs_per_task)
    group, task = divmod(task, blocks * ranges)
    block, part = (
        (task // ranges, task % ranges) if job.splits_pixels else (task % blocks, task // blocks)
    )
    first_pixel, start = block * job.pixels_per_task, part * job.outputs_per_task
    count = min(job.pixels_per_task, pixels - first_pixel)
    list_pixels(address, scratch, first_pixel, count, group)
    terms, base = patches.runs * patches.run_length, group * job.outputs
    first, stop = start, min(start + job.outputs_per_task, job.outputs)
    skips = first + SPAN <= stop and mark_nonzeros(job.skipping, job.listing, scratch, count)
    while first < stop:
        panel = job.weights + (group * job.group_size + first * terms) * FLOAT
        skips = skips and first + SPAN <= stop
        skips = skips and _apply_span(job, scratch, count, panel, base + first)
        if not skips:
            _apply_panel(job, scratch, count, panel, base + first, base + min(first + WIDE, stop))
        first += SPAN if skips else WIDE


def convolution_job(
    patches: Patches,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
    multiplier: Kernel = microkernel,
) -> Job:
    groups, group_size = packed.shape
    pixels, outputs = target[..., 0].size, target.shape[3] // groups
    most = min(max(_TASK_WORK // max(group_size, 1), _FEWEST_PIXELS), _MOST_PIXELS)
    if group_size * FLOAT > _CACHED_BYTES:  # each task fetches them anew, so share them widely
        most = min(max(_CACHED_BYTES // (patches.channels * FLOAT), 2 * most), _MOST_PIXELS)
    threads = get_num_threads() if group_size * pixels > 2 * _LEAST_WORK else 1
    blocks = ceil_div(pixels, most)
    if blocks > 1 or outputs <= WIDE:
        blocks = round_up(blocks, threads)
    per_task = round_up(ceil_div(pixels, blocks), ROWS if pixels > blocks * _FEWEST_PIXELS else 2)
    blocks = groups * ceil_div(pixels, per_task)
    wanted = 1 if threads == 1 else 12 * threads
    outputs_per_task = max(outputs // ceil_div(wanted, blocks) // WIDE, 1) * WIDE
    skips = multiplier is microkernel and suits_skipping(patches, per_task, outputs)
    if skips and blocks * (outputs // SPAN) >= 2 * threads:
        outputs_per_task = round_up(outputs_per_task, SPAN)
    most_runs = _CACHED_BYTES // (patches.run_length * WIDE * FLOAT)
    if patches.channels <= MOST_CHANNELS_TO_MERGE:  # whether taps merge must not change the sum
        most_runs = patches.runs
    scratch = Scratch()
    record = _Convolution(
        listing_of(patches, target, finish.residual, per_task, scratch),
        multiplier.address,
        skipping_for(patches, per_task, scratch) if skips else NO_SKIPPING,
        finish,
        Address.of(packed),
        group_size,
        outputs,
        per_task,
        outputs_per_task,
        pixels * (patches.channels + outputs) > group_size,
        even_share(max(patches.runs, 1), most_runs),
        sums=scratch.reserve((per_task + ROWS) * SPAN * FLOAT),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
