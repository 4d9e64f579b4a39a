"""Direct convolution on the microkernel: any window, stride, dilation and number of groups."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.jit.intrinsics import prefetch, read_int, read_record
from t7.backends.cpu.jit.object_cache import inlined, kernel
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
from t7.thread_count import get_num_threads

_CACHED_BYTES = 160_000  # of weights, and as much again of inputs, that stay in a core's L2
_FEWEST_PIXELS, _MOST_PIXELS = 48, 240  # in a task
_TASK_WORK = 200_000  # products, beside which the setting up of a task is slight
_LEAST_WORK = 40_000  # products that are worth another thread


class _Convolution(NamedTuple):
    listing: Listing
    microkernel: int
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
            for line in range(first * FLOAT, end * FLOAT, CACHE_LINE):
                for index in range(done, stop):
                    prefetch(read_int(targets, index) + line)
                    if listing.residual.address:
                        prefetch(read_int(residuals, index) + line)
            sums = scratch + job.sums + (done * WIDE * FLOAT if part < runs else 0)
            multiply(job.microkernel, product, rows, table + done * INT, sums, ahead)
            ahead += step * part * length * ceil_div(rows, ROWS)
            places = Places(targets + done * INT, residuals + done * INT)
            finish_pixels(job.finish, sums, WIDE * FLOAT, places, stop - done, first, end)
            done += rows
        if run == runs:
            return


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
    for first in range(start, min(start + job.outputs_per_task, job.outputs), WIDE):
        panel = job.weights + (group * job.group_size + first * terms) * FLOAT
        end = min(first + WIDE, job.outputs)
        _apply_panel(job, scratch, count, panel, base + first, base + end)


def convolution_job(
    patches: Patches, packed: np.ndarray, target: np.ndarray, finish: Finish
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
    most_runs = _CACHED_BYTES // (patches.run_length * WIDE * FLOAT)
    if patches.channels <= MOST_CHANNELS_TO_MERGE:  # whether taps merge must not change the sum
        most_runs = patches.runs
    scratch = Scratch()
    record = _Convolution(
        listing_of(patches, target, finish.residual, per_task, scratch),
        microkernel.address,
        finish,
        Address.of(packed),
        group_size,
        outputs,
        per_task,
        outputs_per_task,
        pixels * (patches.channels + outputs) > group_size,
        even_share(max(patches.runs, 1), most_runs),
        sums=scratch.reserve((per_task + ROWS) * WIDE * FLOAT),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
