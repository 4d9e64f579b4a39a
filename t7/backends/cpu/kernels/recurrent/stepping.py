"""What both directions share: the products at each step, and how threads divide them.

Threads take samples of their own where they have enough to share each weight, and never wait.
Otherwise each takes some units, whose weights stay in its cache, and all meet after each round.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, Scratch, ceil_div, even_share
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    load,
    load_before,
    load_like,
    prefetch,
    read,
    read_int,
    store,
    store_before,
    zeros,
)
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
    packed_width,
    panel_width,
    prefetch_step,
)
from t7.backends.cpu.kernels.images import has_adjacent_channels
from t7.thread_count import get_num_threads

CELLS = ("lstm", "peephole_lstm", "gru", "gru_reset_after", "tanh", "sigmoid", "relu")
LSTM, PEEPHOLE_LSTM, GRU, GRU_RESET_AFTER, TANH, SIGMOID, RELU = range(len(CELLS))
LINE = WIDE * FLOAT  # bytes of one sample's sums for a panel

_SLOTS = 4  # panels of sums in scratch
_CACHED_BYTES = 400_000  # of weights that stay in a core's L2
_MANY_SAMPLES = 48  # that share a panel so well that it may come from further away
_MOST_SAMPLES = 48  # in a task
_WORTH_MEETING = 16_000  # products in a round, for each thread
_NARROWNESS = 0.6  # what a panel of one register costs more, as its sums wait for each other
_MOST_SINGLE_ROWS = 2  # more are quicker as a tile, even if that is not full


class Steps(NamedTuple):
    """A (steps, samples, blocks * units) array. A state has one step, and a bias one sample."""

    address: Address
    step_stride: int
    sample_stride: int


def steps_of(array: np.ndarray | None) -> Steps:
    if array is None:
        return Steps(Address.of(None), 0, 0)
    assert array.dtype == np.float32 and has_adjacent_channels(array)
    return Steps(Address.of(array), *(0, 0, *array.strides[:-1])[-2:])


@inlined
def row_of(steps: Steps, time: int, sample: int) -> int:
    return steps.address + time * steps.step_stride + sample * steps.sample_stride


class Panels(NamedTuple):
    """Packed weights, with a group for each gate."""

    address: Address
    group_size: int  # floats
    terms: int


def panels_of(packed: np.ndarray | None, terms: int) -> Panels:
    return Panels(Address.of(packed), 0 if packed is None else packed.shape[1], terms)


@inlined
def panel_of(panels: Panels, gate: int, unit: int) -> int:
    return panels.address + (gate * panels.group_size + unit * panels.terms) * FLOAT


class Layout(NamedTuple):
    microkernel: int
    samples: int
    units: int
    rounds_per_task: int
    samples_per_task: int
    parts: int  # into which the units are divided
    cuts: Address  # where each part starts, and the last ends: a panel and a sample in that
    sums: int  # offset in scratch, which starts with the table of rows
    slot_size: int  # bytes of one panel's sums


class Task(NamedTuple):
    first_round: int
    first_sample: int
    samples: int
    first_panel: int
    panels: int
    skipped: int  # samples, in its first panel
    taken: int  # the end of the samples in its last panel


@inlined
def task_of(layout: Layout, number: int) -> Task:
    number, part = divmod(number, layout.parts)
    turn, block = divmod(number, ceil_div(layout.samples, layout.samples_per_task))
    sample, cut = block * layout.samples_per_task, layout.cuts + 2 * part * INT
    samples, taken = min(layout.samples_per_task, layout.samples - sample), read_int(cut, 3)
    first, end = read_int(cut, 0), read_int(cut, 2) + (taken > 0)
    rounds = turn * layout.rounds_per_task
    return Task(rounds, sample, samples, first, end - first, read_int(cut, 1), taken or samples)


class Share(NamedTuple):
    """A task's samples in one panel."""

    microkernel: int
    table: int
    sums: int
    slot_size: int
    units: int  # of all panels
    first_sample: int
    samples: int
    first_unit: int
    next_unit: int  # the first of the panel that follows


@inlined
def share_of(layout: Layout, task: Task, scratch: int, time: int, index: int) -> Share:
    """Steps go to and fro, so that each starts on the weights that are still in cache."""
    panel, direction = (task.panels - 1 - index, -1) if time & 1 else (index, 1)
    start = 0 if panel else task.skipped
    end = task.taken if panel == task.panels - 1 else task.samples
    return Share(
        layout.microkernel,
        scratch,
        scratch + layout.sums,
        layout.slot_size,
        layout.units,
        task.first_sample + start,
        end - start,
        (task.first_panel + panel) * WIDE,
        (task.first_panel + panel + direction) * WIDE,
    )


class Column(NamedTuple):
    """The same units of each of a task's samples."""

    address: int
    stride: int
    units: int  # from the first of these to the end of their block


@inlined
def column_of(steps: Steps, share: Share, time: int, block: int, unit: int) -> Column:
    address = row_of(steps, time, share.first_sample) + (block * share.units + unit) * FLOAT
    return Column(address, steps.sample_stride, share.units - unit)


@inlined
def get(column: Column, sample: int) -> Vector:
    return load_before(column.address + sample * column.stride, 0, column.units)


@inlined
def put(column: Column, sample: int, value: Vector) -> None:
    store_before(column.address + sample * column.stride, 0, column.units, value)


@inlined
def fetch(column: Column, samples: int) -> None:
    """A panel's width of each sample. The CPU does not foresee such strides."""
    for sample in range(samples):
        for line in range(0, LINE, CACHE_LINE):
            prefetch(column.address + sample * column.stride + line)


@inlined
def sum_of(share: Share, slot: int, sample: int, unit: int) -> Vector:
    return load(share.sums + slot * share.slot_size + sample * LINE, unit & (WIDE - 1))


@inlined
def _multiply_row(
    zero: Vector, row: int, terms: int, panel: int, width: int, sums: int, adds: int
) -> None:
    """Four sums, so that none waits for another."""
    a = b = c = d = zero
    for term in range(0, terms - 3, 4):
        a = fma(read(row, term), load_like(zero, panel, term * width), a)
        b = fma(read(row, term + 1), load_like(zero, panel, (term + 1) * width), b)
        c = fma(read(row, term + 2), load_like(zero, panel, (term + 2) * width), c)
        d = fma(read(row, term + 3), load_like(zero, panel, (term + 3) * width), d)
    for term in range(terms - terms % 4, terms):
        a = fma(read(row, term), load_like(zero, panel, term * width), a)
    total = (a + b) + (c + d)
    store(sums, 0, total + load_like(zero, sums, 0) if adds else total)


@inlined
def multiply_panel(
    share: Share, rows: Column, terms: int, panel: int, unit: int, slot: int, adds: int, ahead: int
) -> None:
    """Write the rows' product with the panel for `unit` to a slot, or add it to what is there."""
    count, width = share.samples, panel_width(share.units - unit)
    sums, step = share.sums + slot * share.slot_size, prefetch_step(width, count)
    if count > _MOST_SINGLE_ROWS:
        list_rows(share.table, count, rows.stride)
        product = Product(panel, width, 1, terms, 0, FLOAT, rows.address, LINE, adds, step)
        multiply(share.microkernel, product, count, share.table, sums, ahead)
        return
    for sample in range(count):
        row, place = rows.address + sample * rows.stride, sums + sample * LINE
        if width == WIDE:
            _multiply_row(zeros(WIDE), row, terms, panel, WIDE, place, adds)
            continue
        for lane in range(0, width * FLOAT, LANES * FLOAT):
            _multiply_row(zeros(LANES), row, terms, panel + lane, width, place + lane, adds)


def _cuts(units: int, samples: int, parts: int) -> np.ndarray:
    """Parts of equal work. Two may share a panel, if each has a tile of its samples."""
    cuts = {(0, 0), (ceil_div(units, WIDE), 0)}
    allowed = np.r_[0, FEWER_ROWS : samples - FEWER_ROWS + 1 : 2, samples]
    work: float = packed_width(units)
    work += _NARROWNESS * LANES * (work % WIDE == LANES)
    for part in range(1, parts):
        panel, fraction = divmod(part / parts * work / WIDE, 1)
        sample = allowed[abs(allowed - fraction * samples).argmin()]
        cuts.add(divmod(int(panel) * samples + sample, samples))
    return np.array(sorted(cuts), np.int64)


def stepping_job(
    kernel: Kernel,
    record: Callable[[Layout], Any],
    weights: int,
    shape: tuple[int, int, int],
) -> Job:
    """For so many weights in a step. The shape is rounds, samples and units."""
    (rounds, samples, units), threads, scratch = shape, get_num_threads(), Scratch()
    least_samples = FEWER_ROWS if weights * FLOAT <= _CACHED_BYTES else _MANY_SAMPLES
    parts = min(threads, weights * samples // _WORTH_MEETING)
    cuts = _cuts(units, samples, parts if samples < least_samples * threads else 1)
    most = min(max(ceil_div(samples, threads), FEWER_ROWS), _MOST_SAMPLES)
    per_task = (1, samples) if len(cuts) > 2 else (rounds, even_share(samples, most))
    scratch.reserve((per_task[1] + SURPLUS) * INT)
    slot_size = (per_task[1] + ROWS) * LINE
    sums, division = scratch.reserve(_SLOTS * slot_size), (len(cuts) - 1, Address.of(cuts))
    layout = Layout(microkernel.address, samples, units, *per_task, *division, sums, slot_size)
    tasks = ceil_div(samples, per_task[1]) * layout.parts
    return Job(kernel, record(layout), tasks, scratch.size, rounds // per_task[0])
