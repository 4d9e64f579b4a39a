"""A convolution's weight gradient: a filter's terms are the rows, and the sum runs over pixels."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    load,
    load_before,
    read_int,
    read_record,
    store,
    store_before,
)
from t7.backends.cpu.jit.object_cache import gradient_kernel, inlined
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    NO_OUTLET,
    ROWS,
    Product,
    Span,
    list_rows,
    microkernel,
    multiply_into,
    panel_width,
    stream_of,
)
from t7.backends.cpu.kernels.gemm.patches import (
    Listing,
    Patches,
    inputs_of,
    list_pixels,
    listing_of,
    position_of,
    targets_of,
)
from t7.backends.cpu.kernels.images import image_of, pixel
from t7.thread_count import get_num_threads

_PIXELS_PER_PASS = 128
_MOST_TERMS, _MOST_OUTPUTS = 192, 128  # in a task
_PANEL = _PIXELS_PER_PASS * WIDE * FLOAT


class _Gradient(NamedTuple):
    listing: Listing  # whose target is the gradient
    microkernel: int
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


class _Part(NamedTuple):
    """The block of the gradient that a task computes."""

    group: int
    first_term: int
    terms: int
    first_output: int
    outputs: int


@inlined
def _copy_terms(job: _Gradient, part: _Part, scratch: int, count: int) -> None:
    """Lay the task's terms of the listed pixels side by side, one run after another."""
    listing, length, done = job.listing, job.listing.patches.run_length, 0
    while done < part.terms:
        run, start = divmod(part.first_term + done, length)
        end = min(length, start + part.terms - done)
        for index in range(count):
            origin = read_int(scratch + listing.table + run * listing.line, index)
            place = scratch + job.inputs + index * job.input_stride
            for term in range(start, end, LANES):
                store(place, done + term - start, load_before(origin, term, end))
        done += end - start


@inlined
def _copy_panels(job: _Gradient, part: _Part, scratch: int, count: int) -> None:
    grads, first = targets_of(job.listing, scratch)[0], part.group * job.outputs + part.first_output
    for index in range(count):
        origin = read_int(grads, index) + first * FLOAT
        for output in range(0, part.outputs, WIDE):
            width, panel = (
                panel_width(part.outputs - output),
                scratch + job.panels + output // WIDE * _PANEL,
            )
            for lane in range(0, width, LANES):
                store(panel, index * width + lane, load_before(origin, output + lane, part.outputs))


@inlined
def _accumulate(
    job: _Gradient, part: _Part, scratch: int, count: int, started: int, following: int
) -> None:
    """Meanwhile it fetches for as many pixels from `following` on."""
    grad, inputs, line = job.listing.target, scratch + job.inputs, WIDE * FLOAT
    sizes = part.terms, count, part.outputs
    first_grad = pixel(grad, *position_of(grad, following))
    stream = stream_of(inputs_of(job.listing.patches, grad, following, count), *sizes)
    ahead, step = stream_of(Span(first_grad, count * grad.pixel_stride), *sizes)
    for output in range(0, part.outputs, WIDE):
        panel = scratch + job.panels + output // WIDE * _PANEL
        width = panel_width(part.outputs - output)
        product = Product(panel, width, 1, count, 0, job.input_stride, inputs, line, started, step)
        sums = scratch + job.sums + output * (job.terms_per_task + ROWS) * FLOAT
        places = part.terms, scratch + job.table, sums
        stream = multiply_into(job.microkernel, product, NO_OUTLET, places, ahead, stream)
        ahead += step * count * ceil_div(part.terms, ROWS)


@gradient_kernel
def _correlate(address: int, task: int, scratch: int) -> None:
    job = read_record(_Gradient, address)
    grad, terms = job.listing.target, job.listing.patches.runs * job.listing.patches.run_length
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
    end = min(start + job.pixels_per_split, grad.batch * grad.height * grad.width)
    list_rows(scratch + job.table, part.terms, FLOAT)
    for first in range(start, end, _PIXELS_PER_PASS):
        count = min(_PIXELS_PER_PASS, end - first)
        list_pixels(address, scratch, first, count, group)
        _copy_terms(job, part, scratch, count)
        _copy_panels(job, part, scratch, count)
        _accumulate(job, part, scratch, count, first - start, min(first + count, end - 1))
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
        listing_of(patches, grad, image_of(None), _PIXELS_PER_PASS, scratch),
        microkernel.address,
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
    )
    return totals, Job(_correlate, record, len(totals) * blocks, scratch.size)
