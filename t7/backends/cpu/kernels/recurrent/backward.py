"""Back through the steps of an LSTM or a plain cell. A last round reaches the first state."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_less,
    load,
    load_before,
    read_record,
    store_before,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.elementary import tanh
from t7.backends.cpu.kernels.recurrent.stepping import (
    CELLS,
    LSTM,
    SIGMOID,
    TANH,
    Layout,
    Steps,
    fetch,
    first_unit,
    multiply_panel,
    panel_of,
    row_of,
    share_of,
    stepping_job,
    steps_of,
    sums_of,
)


class _Returning(NamedTuple):
    layout: Layout
    cell: int
    steps: int
    activations: Steps
    grad: Steps  # of the outputs
    deltas: Steps  # the gradient of the gates' sums
    to_hidden: Steps  # of the first state
    to_cell: Steps  # after the step that is under way, and in the end before the first
    to_last_cell: Steps
    first_cell: Steps


@inlined
def _lstm(job: _Returning, time: int, sample: int, unit: int, to_output: Vector) -> None:
    units, kept = job.layout.units, row_of(job.activations, time, sample)
    block, carried = units * FLOAT, row_of(job.to_cell, 0, sample)
    admit, retain = load_before(kept, unit, units), load_before(kept + block, unit, units)
    emit = load_before(kept + 2 * block, unit, units)
    candidate = load_before(kept + 3 * block, unit, units)
    squashed = tanh(load_before(kept + 4 * block, unit, units))
    before = kept + 4 * block - job.activations.step_stride
    old_cell = load_before(before if time else row_of(job.first_cell, 0, sample), unit, units)
    later = carried if time + 1 < job.steps else row_of(job.to_last_cell, 0, sample)
    to_cell = fma(to_output * emit, 1.0 - squashed * squashed, load_before(later, unit, units))
    store_before(carried, unit, units, to_cell * retain)
    deltas = (
        to_cell * candidate * admit * (1.0 - admit),
        to_cell * old_cell * retain * (1.0 - retain),
        to_output * squashed * emit * (1.0 - emit),
        to_cell * admit * (1.0 - candidate * candidate),
    )
    for gate, delta in enumerate(deltas):
        store_before(row_of(job.deltas, time, sample) + gate * block, unit, units, delta)


@inlined
def _slope(cell: int, output: Vector) -> Vector:
    if cell == TANH:
        return 1.0 - output * output
    return output * (1.0 - output) if cell == SIGMOID else if_less(0.0, output, 1.0, 0.0)


@inlined
def _finish(job: _Returning, time: int, sample: int, unit: int, returned: Vector) -> None:
    units = job.layout.units
    if time < 0:
        store_before(row_of(job.to_hidden, 0, sample), unit, units, returned)
        return
    to_output = returned + load_before(row_of(job.grad, time, sample), unit, units)
    if job.cell == LSTM:
        _lstm(job, time, sample, unit, to_output)
        return
    slope = _slope(job.cell, load_before(row_of(job.activations, time, sample), unit, units))
    store_before(row_of(job.deltas, time, sample), unit, units, to_output * slope)


@kernel_in("recurrent gradient")
def _go_back(address: int, task: int, scratch: int) -> None:
    job = read_record(_Returning, address)
    layout, share = job.layout, share_of(job.layout, task)
    for turn in range(share.first_round, share.first_round + layout.rounds_per_task):
        time = job.steps - 1 - turn
        origin = row_of(job.deltas, time + 1, share.first_sample)
        for panel in range(share.panels):
            start = first_unit(share, turn, panel)
            fetch(job.grad, share, time, start)
            fetch(job.activations, share, time - 1, layout.terms + start)
            for column in range(start, layout.terms, layout.units):
                fetch(job.activations, share, time, column)
                fetch(job.deltas, share, time, column)
            if turn:
                ahead = panel_of(layout, 0, first_unit(share, turn, panel + 1))
                rows = origin, job.deltas.sample_stride, share.samples
                multiply_panel(layout, scratch, rows, 0, start, ahead)
            for index in range(share.samples):
                sums = sums_of(layout, scratch, 0, index)
                for unit in range(start, min(start + WIDE, layout.units), LANES):
                    returned = load(sums, unit - start) if turn else zeros(LANES)
                    _finish(job, time, share.first_sample + index, unit, returned)


def gradient_job(cell: str, panels: np.ndarray, *arrays: np.ndarray) -> Job:
    """The panels hold the recurrent weights' transpose. The arrays are those of the record."""
    (steps, samples, units), terms = arrays[1].shape, arrays[2].shape[2]
    places = [*map(steps_of, (*arrays, None, None, None))][:7]

    def record(layout: Layout) -> _Returning:
        return _Returning(layout, CELLS.index(cell), steps, *places)

    return stepping_job(_go_back, record, panels, (steps + 1, samples, units, terms))
