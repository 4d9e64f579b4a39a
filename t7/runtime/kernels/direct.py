"""Direct convolution on the microkernel: any window, stride, dilation and number of groups."""

from typing import NamedTuple

import numpy as np

from t7.runtime.kernels.compiling import inlined, kernel
from t7.runtime.kernels.finishing import Finish, finish_vector
from t7.runtime.kernels.images import Image, image_of, pixel
from t7.runtime.kernels.intrinsics import load, prefetch, read_int, read_record, write_int
from t7.runtime.kernels.jobs import INT, Address, Job, Scratch, ceil_div, even_share
from t7.runtime.kernels.microkernel import (
    FEWER_ROWS,
    ROWS,
    Product,
    microkernel,
    multiply_tile,
    panel_width,
    prefetch_step,
    tile_rows,
)
from t7.runtime.kernels.patches import Patches, list_runs, next_position, position_of, spare_size
from t7.runtime.kernels.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.runtime.kernels.thread_count import get_num_threads

_CACHED_BYTES = 160_000  # of weights, and as much again of inputs, that stay in a core's L2
_FEWEST_PIXELS, _MOST_PIXELS = 48, 240  # in a task


class _Convolution(NamedTuple):
    microkernel: int
    patches: Patches
    target: Image
    finish: Finish
    weights: Address
    group_size: int  # floats of packed weights
    outputs: int  # in a group
    pixels_per_task: int
    outputs_per_task: int
    runs_per_pass: int  # a long sum is split, so that its part of a panel stays in cache
    # Offsets in scratch:
    tables: int
    targets: int
    residuals: int
    sums: int
    spare: int


@inlined
def _list_tiles(job: _Convolution, scratch: int, first: int, count: int, group: int) -> None:
    """Fill in where each pixel's runs, target and residual are."""
    table, spare, done = scratch + job.tables, scratch + job.spare, 0
    sample, y, x = position_of(job.target, first)
    while done < count:
        rows = min(tile_rows(count - done), count - done)
        for row in range(rows):
            spare = list_runs(job.patches, sample, y, x, group, table + row * INT, ROWS, spare)
            write_int(scratch + job.targets, done + row, pixel(job.target, sample, y, x))
            write_int(scratch + job.residuals, done + row, pixel(job.finish.residual, sample, y, x))
            sample, y, x = next_position(job.target, sample, y, x)
        for row in range(rows, ROWS):  # unused rows repeat the first, so the product needs no mask
            for run in range(job.patches.runs):
                write_int(table, run * ROWS + row, read_int(table, run * ROWS))
        table += job.patches.runs * ROWS * INT
        done += rows


@inlined
def _apply_panel(
    job: _Convolution, scratch: int, count: int, panel: int, first: int, end: int
) -> None:
    """Compute the channels first..end of all the task's pixels."""
    runs, length, width = job.patches.runs, job.patches.run_length, panel_width(end - first)
    step, run = prefetch_step(width, count), 0
    while True:
        part = min(job.runs_per_pass, runs - run)
        product = Product(panel, width, part, length, FLOAT, WIDE * FLOAT, run, step)
        panel += part * length * width * FLOAT
        ahead, table, done = panel, scratch + job.tables + run * ROWS * INT, 0
        run += part
        while done < count:
            rows = tile_rows(count - done)
            stop = min(done + rows, count) if run == runs else done
            for index in range(done, stop):
                for line in range(first * FLOAT, end * FLOAT, CACHE_LINE):
                    prefetch(read_int(scratch + job.targets, index) + line)
                    if job.finish.residual.address:
                        prefetch(read_int(scratch + job.residuals, index) + line)
            # A narrow panel writes ROWS rows, so each tile's sums lie apart.
            sums = scratch + job.sums + (2 * done * WIDE * FLOAT if part < runs else 0)
            ahead = multiply_tile(job.microkernel, product, rows, table, sums, ahead)
            for channel in range(first, end, LANES):
                for index in range(done, stop):
                    value = load(sums, (index - done) * WIDE + channel - first)
                    target = read_int(scratch + job.targets, index)
                    residual = read_int(scratch + job.residuals, index)
                    finish_vector(job.finish, value, target, residual, channel, end)
            table += runs * ROWS * INT
            done += rows
        if run == runs:
            return


@kernel
def _convolve(address: int, task: int, scratch: int) -> None:
    job = read_record(_Convolution, address)
    pixels = job.target.batch * job.target.height * job.target.width
    blocks, ranges = (
        ceil_div(pixels, job.pixels_per_task),
        ceil_div(job.outputs, job.outputs_per_task),
    )
    first_pixel = task % blocks * job.pixels_per_task
    group, start = task // blocks // ranges, task // blocks % ranges * job.outputs_per_task
    count = min(job.pixels_per_task, pixels - first_pixel)
    _list_tiles(job, scratch, first_pixel, count, group)
    terms, base = job.patches.runs * job.patches.run_length, group * job.outputs
    for first in range(start, min(start + job.outputs_per_task, job.outputs), WIDE):
        panel = job.weights + (group * job.group_size + first * terms) * FLOAT
        end = min(first + WIDE, job.outputs)
        _apply_panel(job, scratch, count, panel, base + first, base + end)


def convolution_job(
    patches: Patches, packed: np.ndarray, target: np.ndarray, finish: Finish
) -> Job:
    groups, group_size = packed.shape
    pixels, outputs = target[..., 0].size, target.shape[3] // groups
    most = _FEWEST_PIXELS
    if (
        group_size * FLOAT > _CACHED_BYTES
    ):  # each task fetches the weights anew, so share them widely
        most = min(max(_CACHED_BYTES // (patches.channels * FLOAT), 2 * most), _MOST_PIXELS)
    per_task = even_share(pixels, most, ROWS)
    blocks = groups * ceil_div(pixels, per_task)
    wanted = (
        1 if get_num_threads() == 1 or group_size * pixels < 1 << 19 else 12 * get_num_threads()
    )
    outputs_per_task = max(outputs // ceil_div(wanted, blocks) // WIDE, 1) * WIDE
    most_runs = _CACHED_BYTES // (patches.run_length * WIDE * FLOAT)
    scratch = Scratch()
    record = _Convolution(
        microkernel.address,
        patches,
        image_of(target),
        finish,
        Address.of(packed),
        group_size,
        outputs,
        per_task,
        outputs_per_task,
        even_share(max(patches.runs, 1), most_runs),
        tables=scratch.reserve(ceil_div(per_task, FEWER_ROWS) * patches.runs * ROWS * INT),
        targets=scratch.reserve(per_task * INT),
        residuals=scratch.reserve(per_task * INT),
        sums=scratch.reserve((2 * per_task + ROWS) * WIDE * FLOAT),
        spare=scratch.reserve(per_task * spare_size(patches)),
    )
    return Job(_convolve, record, blocks * ceil_div(outputs, outputs_per_task), scratch.size)
