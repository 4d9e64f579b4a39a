"""Direct convolution on the microkernel: any window, stride, dilation and number of groups."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    INT,
    Address,
    Job,
    Scratch,
    ceil_div,
    even_share,
    round_up,
    size_of,
)
from t7.backends.cpu.jit.intrinsics import prefetch, read_int, read_record
from t7.backends.cpu.jit.object_cache import Kernel, inlined, kernel
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, WIDE
from t7.backends.cpu.kernels.epilogue import CLAMP, Finish, Places, finish_pixels
from t7.backends.cpu.kernels.gemm.microkernel import (
    ROWS,
    Outlet,
    Product,
    Span,
    microkernel,
    multiply_into,
    panel_width,
    prefetch_step,
    stream_of,
)
from t7.backends.cpu.kernels.gemm.patches import (
    MOST_CHANNELS_TO_MERGE,
    Listing,
    Patches,
    inputs_of,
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
_TASKS_PER_THREAD = 12  # that keep the threads level
_FINISHED_TOGETHER = 8  # pixels


class _Convolution(NamedTuple):
    listing: Listing
    finish: Finish
    microkernel: int
    skipping: Skipping
    weights: Address
    group_size: int  # floats of packed weights
    groups: int
    outputs: int  # in a group
    groups_per_task: int
    pixels_per_task: int
    outputs_per_task: int
    splits_pixels: int  # whether threads, which take neighbouring tasks, should share weights
    runs_per_pass: int  # a long sum is split, so that its part of a panel stays in cache
    sums: int  # offset in scratch


class _Task(NamedTuple):
    record: int
    scratch: int
    pixels: int
    origin: int  # of the group's channels in a pixel


_FINISH = size_of(Listing)  # its offset in the record


@inlined
def _finish(job: _Convolution, task: _Task, sums: int, width: int, first: int, end: int) -> None:
    """Write out the channels first..end of all the task's pixels, from (pixels, width) sums."""
    targets, residuals = targets_of(job.listing, task.scratch)
    for done in range(0, task.pixels, _FINISHED_TOGETHER):
        stop = min(done + _FINISHED_TOGETHER, task.pixels)
        for index in range(stop, min(stop + _FINISHED_TOGETHER, task.pixels)):
            for line in range(first * FLOAT, end * FLOAT, CACHE_LINE):
                prefetch(read_int(targets, index) + line)
                if job.listing.residual.address:
                    prefetch(read_int(residuals, index) + line)
        places, stride = Places(targets + done * INT, residuals + done * INT), width * FLOAT
        finish_pixels(job.finish, sums + done * stride, stride, places, stop - done, first, end)


@inlined
def _apply_panel(
    job: _Convolution, task: _Task, panel: int, first: int, end: int, span: Span
) -> bool:
    """Sum the channels first..end of all the task's pixels. Says if that has finished them too."""
    listing, width, sums = job.listing, panel_width(end - first), task.scratch + job.sums
    runs, length = listing.patches.runs, listing.patches.run_length
    targets, residuals = targets_of(listing, task.scratch)
    finishes = job.finish.activation == CLAMP and end - first == width
    step, stride = prefetch_step(width, task.pixels), WIDE * FLOAT
    stream = stream_of(span, task.pixels, runs * length, WIDE)
    for run in range(0, max(runs, 1), job.runs_per_pass):
        part, table = min(job.runs_per_pass, runs - run), listing.table + run * listing.line
        product = Product(
            panel, width, part, length, listing.line, FLOAT, task.origin, stride, run, step
        )
        finish = task.record + _FINISH if finishes and run + part == runs else 0
        outlet = Outlet(finish, targets, residuals if listing.residual.address else targets, first)
        panel += part * length * width * FLOAT
        places = task.pixels, task.scratch + table, sums
        stream = multiply_into(job.microkernel, product, outlet, places, panel, stream)
    return finishes


@inlined
def _apply_group(job: _Convolution, task: _Task, group: int, first: int, coming: Span) -> None:
    """Compute a task's share of a group's outputs, from `first` on."""
    listing, (_, scratch, pixels, origin) = job.listing, task
    base, stop = group * job.outputs, min(first + job.outputs_per_task, job.outputs)
    terms, sums = listing.patches.runs * listing.patches.run_length, scratch + job.sums
    skips = first + SPAN <= stop and mark_nonzeros(job.skipping, listing, scratch, pixels, origin)
    start, share = first, ceil_div(coming.size, ceil_div(stop - first, WIDE))
    while first < stop:
        panel = job.weights + (group * job.group_size + first * terms) * FLOAT
        skips = skips and first + SPAN <= stop
        skips = skips and sum_nonzeros(job.skipping, listing, scratch, pixels, origin, panel, sums)
        width = SPAN if skips else WIDE
        end = min(first + width, stop)
        span = Span(coming.address + (first - start) // WIDE * share, share)
        if skips or not _apply_panel(job, task, panel, base + first, base + end, span):
            _finish(job, task, sums, width, base + first, base + end)
        first = end


@kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    target, ranges = job.listing.target, ceil_div(job.outputs, job.outputs_per_task)
    pixels = target.batch * target.height * target.width
    blocks = ceil_div(pixels, job.pixels_per_task)
    parts = ceil_div(job.groups, job.groups_per_task) * ranges
    block, part = (
        (task // parts, task % parts) if job.splits_pixels else (task % blocks, task // blocks)
    )
    first_pixel, first_group = block * job.pixels_per_task, part // ranges * job.groups_per_task
    count = min(job.pixels_per_task, pixels - first_pixel)
    list_pixels(address, scratch, first_pixel, count, 0)
    coming = inputs_of(job.listing.patches, target, min(first_pixel + count, pixels - 1), count)
    for group in range(first_group, min(first_group + job.groups_per_task, job.groups)):
        share = _Task(address, scratch, count, group * job.listing.patches.channels * FLOAT)
        _apply_group(job, share, group, part % ranges * job.outputs_per_task, coming)


def _pixels_per_task(patches: Patches, weights: int, pixels: int, panels: int, threads: int) -> int:
    most = min(max(_TASK_WORK // max(weights, 1), _FEWEST_PIXELS), _MOST_PIXELS)
    if weights * FLOAT > _CACHED_BYTES:  # each task fetches them anew, so share them widely
        most = min(max(_CACHED_BYTES // (patches.channels * FLOAT), 2 * most), _MOST_PIXELS)
    blocks = ceil_div(pixels, most)
    if blocks > 1 or panels == 1:
        blocks = round_up(blocks, threads)
    return round_up(ceil_div(pixels, blocks), ROWS if pixels > blocks * _FEWEST_PIXELS else 2)


def _runs_per_pass(patches: Patches) -> int:
    if patches.channels <= MOST_CHANNELS_TO_MERGE:  # whether taps merge must not change the sum
        return max(patches.runs, 1)
    return even_share(max(patches.runs, 1), _CACHED_BYTES // (patches.run_length * WIDE * FLOAT))


def convolution_job(
    patches: Patches,
    packed: np.ndarray,
    target: np.ndarray,
    finish: Finish,
    multiplier: Kernel = microkernel,
) -> Job:
    groups, group_size = packed.shape
    pixels, outputs = target[..., 0].size, target.shape[3] // groups
    threads = get_num_threads() if packed.size * pixels > 2 * _LEAST_WORK else 1
    panels = groups * ceil_div(outputs, WIDE)
    per_task, scratch = _pixels_per_task(patches, packed.size, pixels, panels, threads), Scratch()
    blocks = ceil_div(pixels, per_task)
    parts = 1 if threads == 1 else ceil_div(_TASKS_PER_THREAD * threads, blocks)
    groups_per_task = max(groups // parts, 1)
    outputs_per_task = ceil_div(outputs, WIDE) // ceil_div(parts, groups) * WIDE or WIDE
    runs_per_pass, skipping = _runs_per_pass(patches), NO_SKIPPING
    has_spans_for_all = blocks * groups * (outputs // SPAN) >= 2 * threads
    if multiplier is microkernel and has_spans_for_all and suits_skipping(patches, per_task):
        outputs_per_task = round_up(outputs_per_task, SPAN)
        skipping = skipping_for(patches, per_task, runs_per_pass, scratch)
    record = _Convolution(
        listing_of(patches, target, finish.residual, per_task, scratch),
        finish,
        multiplier.address,
        skipping,
        Address.of(packed),
        group_size,
        groups,
        outputs,
        groups_per_task,
        per_task,
        outputs_per_task,
        pixels * groups * (patches.channels + outputs) > packed.size,
        runs_per_pass,
        sums=scratch.reserve((per_task + ROWS) * SPAN * FLOAT),
    )
    tasks = blocks * ceil_div(groups, groups_per_task) * ceil_div(outputs, outputs_per_task)
    return Job(_convolve, record, tasks, scratch.size)
