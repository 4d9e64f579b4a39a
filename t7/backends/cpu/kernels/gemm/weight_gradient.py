"""A convolution's weight gradient: a filter's terms are the rows, and the sum runs over pixels."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import load, load_before, read_record, store, store_before
from t7.backends.cpu.jit.object_cache import gradient_kernel, inlined
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    ROWS,
    Product,
    list_rows,
    microkernel,
    multiply,
    panel_width,
)
from t7.backends.cpu.kernels.gemm.patches import (
    Patches,
    find_run,
    next_position,
    position_of,
    spare_size,
)
from t7.backends.cpu.kernels.images import Image, image_of, pixel
from t7.thread_count import get_num_threads

_PIXELS_PER_PASS = 128
_MOST_TERMS, _MOST_OUTPUTS = 192, 128  # in a task
_PANEL = _PIXELS_PER_PASS * WIDE * FLOAT


class _Gradient(NamedTuple):
    microkernel: int
    patches: Patches
    grad: Image
    totals: Address  # (splits, groups, terms, outputs)
    groups: int
    outputs: int  # in a group
    pixels_per_split: int
    terms_per_task: int
    outputs_per_task: int
    input_stride: int  # between pixels, in scratch
    # Offsets in scratch:
    table: int
    inputs: int
    panels: int
    sums: int
    spare: int


class _Part(NamedTuple):
    """The block of the gradient that a task computes."""

    group: int
    first_term: int
    terms: int
    first_output: int
    outputs: int


@inlined
def _copy_terms(job: _Gradient, part: _Part, scratch: int, first: int, count: int) -> None:
    """Lay the task's terms of so many pixels side by side, one run after another."""
    patches, taps, length = job.patches, job.patches.taps, job.patches.run_length
    done = 0
    while done < part.terms:
        run, start = divmod(part.first_term + done, length)
        end = min(length, start + part.terms - done)
        tap_y, tap_x = divmod(run * patches.span, taps.width)
        sample, y, x = position_of(job.grad, first)
        for index in range(count):
            row = y * taps.stride_y + tap_y * taps.dilation_y
            column = x * taps.stride_x + tap_x * taps.dilation_x
            origin = find_run(patches, sample, row, column, scratch + job.spare)
            origin += part.group * patches.channels * FLOAT
            place = scratch + job.inputs + index * job.input_stride
            for term in range(start, end, LANES):
                store(place, done + term - start, load_before(origin, term, end))
            sample, y, x = next_position(job.grad, sample, y, x)
        done += end - start


@inlined
def _copy_panels(job: _Gradient, part: _Part, scratch: int, first: int, count: int) -> None:
    sample, y, x = position_of(job.grad, first)
    for index in range(count):
        origin = (
            pixel(job.grad, sample, y, x) + (part.group * job.outputs + part.first_output) * FLOAT
        )
        for output in range(0, part.outputs, WIDE):
            width, panel = (
                panel_width(part.outputs - output),
                scratch + job.panels + output // WIDE * _PANEL,
            )
            for lane in range(0, width, LANES):
                store(panel, index * width + lane, load_before(origin, output + lane, part.outputs))
        sample, y, x = next_position(job.grad, sample, y, x)


@inlined
def _accumulate(job: _Gradient, part: _Part, scratch: int, count: int, started: int) -> None:
    for output in range(0, part.outputs, WIDE):
        width, panel = (
            panel_width(part.outputs - output),
            scratch + job.panels + output // WIDE * _PANEL,
        )
        inputs, line = scratch + job.inputs, WIDE * FLOAT
        product = Product(panel, width, 1, count, 0, job.input_stride, inputs, line, started, 0)
        sums = scratch + job.sums + output * (job.terms_per_task + ROWS) * FLOAT
        multiply(job.microkernel, product, part.terms, scratch + job.table, sums, panel)


@gradient_kernel
def _correlate(address: int, task: int, scratch: int) -> None:
    job = read_record(_Gradient, address)
    terms = job.patches.runs * job.patches.run_length
    task, term_block = divmod(task, ceil_div(terms, job.terms_per_task))
    task, output_block = divmod(task, ceil_div(job.outputs, job.outputs_per_task))
    split, group = divmod(task, job.groups)
    term, output = term_block * job.terms_per_task, output_block * job.outputs_per_task
    part = _Part(
        group,
        term,
        min(job.terms_per_task, terms - term),
        output,
        min(job.outputs_per_task, job.outputs - output),
    )
    start = split * job.pixels_per_split
    end = min(start + job.pixels_per_split, job.grad.batch * job.grad.height * job.grad.width)
    list_rows(scratch + job.table, part.terms, FLOAT)
    for first in range(start, end, _PIXELS_PER_PASS):
        count = min(_PIXELS_PER_PASS, end - first)
        _copy_terms(job, part, scratch, first, count)
        _copy_panels(job, part, scratch, first, count)
        _accumulate(job, part, scratch, count, first - start)
    for row in range(part.terms):
        place = job.totals + ((task * terms + term + row) * job.outputs + output) * FLOAT
        for channel in range(0, part.outputs, LANES):
            panel, lane = divmod(channel, WIDE)
            value = load(
                scratch + job.sums, (panel * (job.terms_per_task + ROWS) + row) * WIDE + lane
            )
            store_before(place, channel, part.outputs, value)


def weight_gradient_job(patches: Patches, grad: np.ndarray, groups: int) -> tuple[np.ndarray, Job]:
    """Partial sums, (splits, groups, terms, outputs), and the job that fills them."""
    pixels, outputs = grad[..., 0].size, grad.shape[3] // groups
    terms = patches.runs * patches.run_length
    terms_per_task = even_share(terms, _MOST_TERMS, ROWS)
    outputs_per_task = even_share(outputs, _MOST_OUTPUTS, WIDE)
    blocks = groups * ceil_div(terms, terms_per_task) * ceil_div(outputs, outputs_per_task)
    splits = ceil_div(12 * get_num_threads(), blocks)
    per_split = round_up(ceil_div(pixels, splits), _PIXELS_PER_PASS)
    totals = placeholder((ceil_div(pixels, per_split), groups, terms, outputs))
    input_stride = round_up((terms_per_task + LANES) * FLOAT, CACHE_LINE) | CACHE_LINE
    scratch = Scratch()
    record = _Gradient(
        microkernel.address,
        patches,
        image_of(grad),
        Address.of(totals),
        groups,
        outputs,
        per_split,
        terms_per_task,
        outputs_per_task,
        input_stride,
        table=scratch.reserve((terms_per_task + ROWS) * INT),
        inputs=scratch.reserve(_PIXELS_PER_PASS * input_stride),
        panels=scratch.reserve(outputs_per_task // WIDE * _PANEL),
        sums=scratch.reserve((terms_per_task + ROWS) * outputs_per_task * FLOAT),
        spare=scratch.reserve(spare_size(patches)),
    )
    return totals, Job(_correlate, record, len(totals) * blocks, scratch.size)
