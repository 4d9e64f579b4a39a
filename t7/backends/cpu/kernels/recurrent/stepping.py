"""What both directions share: the product at each step, and how threads divide it.

Threads take samples of their own where the weights fit one core's cache, and never wait. Otherwise
each takes some units, whose weights stay in its cache, and all meet after each round of a step.
"""

from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share, round_up
from t7.backends.cpu.jit.intrinsics import Vector, fma, load_like, prefetch, read, store, zeros
from t7.backends.cpu.jit.object_cache import Kernel, inlined
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    FEWER_ROWS,
    ROWS,
    SURPLUS,
    Product,
    list_rows,
    microkernel,
    multiply,
    panel_width,
    prefetch_step,
)
from t7.backends.cpu.kernels.images import has_adjacent_channels
from t7.thread_count import get_num_threads

CELLS = ("lstm", "gru", "gru_reset_after", "tanh", "sigmoid", "relu")
LSTM, GRU, GRU_RESET_AFTER, TANH, SIGMOID, RELU = range(len(CELLS))

_CACHED_BYTES = 400_000  # of weights that stay in a core's L2
_MANY_SAMPLES = 48  # that share a panel so well that it may come from further away
_WORTH_MEETING = 16_000  # products in a round, for each thread
_MOST_SINGLE_ROWS = 2  # more are quicker as a tile, even if that is not full


class Steps(NamedTuple):
    """A (steps, samples, units) array. A state has one step."""

    address: Address
    step_stride: int
    sample_stride: int


def steps_of(array: np.ndarray | None) -> Steps:
    if array is None:
        return Steps(Address.of(None), 0, 0)
    assert array.dtype == np.float32 and has_adjacent_channels(array)
    return Steps(Address.of(array), *(0, *array.strides[:-1])[-2:])


@inlined
def row_of(steps: Steps, time: int, sample: int) -> int:
    return steps.address + time * steps.step_stride + sample * steps.sample_stride


class Layout(NamedTuple):
    microkernel: int
    panels: Address  # a group for each gate
    group_size: int  # floats
    terms: int
    samples: int
    units: int
    rounds_per_task: int
    samples_per_task: int
    units_per_task: int
    sums: int  # offset in scratch, which starts with the table of rows
    gate_size: int  # bytes of one gate's sums


class Share(NamedTuple):
    first_round: int
    first_sample: int
    samples: int
    first_unit: int
    panels: int


@inlined
def share_of(layout: Layout, task: int) -> Share:
    task, across = divmod(task, ceil_div(layout.units, layout.units_per_task))
    turn, down = divmod(task, ceil_div(layout.samples, layout.samples_per_task))
    sample, unit = down * layout.samples_per_task, across * layout.units_per_task
    samples = min(layout.samples_per_task, layout.samples - sample)
    panels = ceil_div(min(layout.units_per_task, layout.units - unit), WIDE)
    return Share(turn * layout.rounds_per_task, sample, samples, unit, panels)


@inlined
def first_unit(share: Share, time: int, panel: int) -> int:
    """Steps go to and fro, so that each starts on the weights that are still in cache."""
    return share.first_unit + (share.panels - 1 - panel if time & 1 else panel) * WIDE


@inlined
def panel_of(layout: Layout, gate: int, unit: int) -> int:
    return layout.panels + (gate * layout.group_size + unit * layout.terms) * FLOAT


@inlined
def sums_of(layout: Layout, scratch: int, gate: int, sample: int) -> int:
    return scratch + layout.sums + gate * layout.gate_size + sample * WIDE * FLOAT


@inlined
def fetch(steps: Steps, share: Share, time: int, column: int) -> None:
    """A panel's width of each sample. The CPU does not foresee such strides."""
    for sample in range(share.first_sample, share.first_sample + share.samples):
        for line in range(0, WIDE * FLOAT, CACHE_LINE):
            prefetch(row_of(steps, time, sample) + column * FLOAT + line)


@inlined
def _multiply_row(zero: Vector, row: int, terms: int, panel: int, width: int, sums: int) -> None:
    """Four sums, so that none waits for another."""
    a = b = c = d = zero
    for term in range(0, terms - 3, 4):
        a = fma(read(row, term), load_like(zero, panel, term * width), a)
        b = fma(read(row, term + 1), load_like(zero, panel, (term + 1) * width), b)
        c = fma(read(row, term + 2), load_like(zero, panel, (term + 2) * width), c)
        d = fma(read(row, term + 3), load_like(zero, panel, (term + 3) * width), d)
    for term in range(terms - terms % 4, terms):
        a = fma(read(row, term), load_like(zero, panel, term * width), a)
    store(sums, 0, (a + b) + (c + d))


@inlined
def multiply_panel(
    layout: Layout, scratch: int, rows: tuple[int, int, int], gate: int, unit: int, ahead: int
) -> None:
    """The sums of a gate's units from `unit` on. `rows` is their address, stride and number."""
    (origin, stride, count), width = rows, panel_width(layout.units - unit)
    panel, sums = panel_of(layout, gate, unit), sums_of(layout, scratch, gate, 0)
    if count > _MOST_SINGLE_ROWS:
        list_rows(scratch, count, stride)
        step = prefetch_step(width, count)
        product = Product(panel, width, 1, layout.terms, 0, FLOAT, origin, WIDE * FLOAT, 0, step)
        multiply(layout.microkernel, product, count, scratch, sums, ahead)
        return
    for sample in range(count):
        row, place = origin + sample * stride, sums + sample * WIDE * FLOAT
        if width == WIDE:
            _multiply_row(zeros(WIDE), row, layout.terms, panel, WIDE, place)
            continue
        for lane in range(0, width * FLOAT, LANES * FLOAT):
            _multiply_row(zeros(LANES), row, layout.terms, panel + lane, width, place + lane)


def stepping_job(
    kernel: Kernel, record: Any, panels: np.ndarray, shape: tuple[int, int, int, int]
) -> Job:
    """`record` makes the kernel's from a Layout. The shape is rounds, samples, units and terms."""
    (rounds, samples, units, terms), threads, scratch = shape, get_num_threads(), Scratch()
    least_samples = FEWER_ROWS if panels.nbytes <= _CACHED_BYTES else _MANY_SAMPLES
    meeting = min(threads, panels.size * samples // _WORTH_MEETING, ceil_div(units, WIDE))
    if meeting > 1 and samples < least_samples * threads:
        shares = 1, samples, round_up(ceil_div(units, meeting), WIDE)
    else:
        most = min(max(ceil_div(samples, threads), FEWER_ROWS), _MANY_SAMPLES)
        shares = rounds, even_share(samples, most), units
    scratch.reserve((shares[1] + SURPLUS) * INT)
    gate_size = (shares[1] + ROWS) * WIDE * FLOAT
    sums = scratch.reserve(len(panels) * gate_size)
    weights = microkernel.address, Address.of(panels), panels.shape[1]
    layout = Layout(*weights, terms, samples, units, *shares, sums, gate_size)
    tasks = ceil_div(samples, shares[1]) * ceil_div(units, shares[2])
    return Job(kernel, record(layout), tasks, scratch.size, rounds // shares[0])
