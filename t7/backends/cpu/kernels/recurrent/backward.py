"""Back through a cell's steps, to the gradients of its sums. One more round ends at the state."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.jit.intrinsics import Vector, fma, if_less, read_record, zeros
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import LANES, WIDE
from t7.backends.cpu.kernels.elementary import tanh
from t7.backends.cpu.kernels.recurrent.stepping import (
    CELLS,
    GRU,
    GRU_RESET_AFTER,
    PEEPHOLE_LSTM,
    SIGMOID,
    TANH,
    Layout,
    Panels,
    Share,
    Steps,
    column_of,
    fetch,
    get,
    multiply_panel,
    panel_of,
    panels_of,
    put,
    share_of,
    stepping_job,
    steps_of,
    sum_of,
    task_of,
)


class _Arrays(NamedTuple):
    activations: Steps
    earlier: Steps  # the output before each step
    bias: Steps
    grad: Steps  # of the outputs
    deltas: Steps  # the gradient of the gates' sums
    to_hidden: Steps  # of the first state. Until then, what a GRU passes back beside its products
    to_cell: Steps  # after the step that is under way, and in the end before the first
    to_last_cell: Steps
    first_cell: Steps


class _Returning(NamedTuple):
    layout: Layout
    cell: int
    gates: int
    steps: int
    feedback: Panels
    arrays: _Arrays


class _Place(NamedTuple):
    """One register of a sample's units."""

    share: Share
    time: int
    sample: int
    unit: int


@inlined
def _get(steps: Steps, at: _Place, block: int) -> Vector:
    return get(column_of(steps, at.share, at.time, block, at.unit), at.sample)


@inlined
def _put(steps: Steps, at: _Place, block: int, value: Vector) -> None:
    put(column_of(steps, at.share, at.time, block, at.unit), at.sample, value)


@inlined
def _lstm(arrays: _Arrays, at: _Place, to_output: Vector, peeps: bool, is_last: bool) -> None:
    kept, deltas = arrays.activations, arrays.deltas
    admit, retain, emit = _get(kept, at, 0), _get(kept, at, 1), _get(kept, at, 2)
    candidate, squashed = _get(kept, at, 3), tanh(_get(kept, at, 4))
    before = _Place(at.share, at.time - 1, at.sample, at.unit)
    old_cell = _get(kept, before, 4) if at.time else _get(arrays.first_cell, at, 0)
    later = _get(arrays.to_last_cell if is_last else arrays.to_cell, at, 0)
    to_emit = to_output * (emit * (1.0 - emit)) * squashed
    to_cell = fma(to_output * emit, 1.0 - squashed * squashed, later)
    if peeps:
        to_cell = fma(to_emit, _get(arrays.bias, at, 6), to_cell)
    to_admit = to_cell * (candidate * admit * (1.0 - admit))
    to_retain = to_cell * (old_cell * retain * (1.0 - retain))
    to_old_cell = to_cell * retain
    if peeps:
        to_old_cell = fma(to_admit, _get(arrays.bias, at, 4), to_old_cell)
        to_old_cell = fma(to_retain, _get(arrays.bias, at, 5), to_old_cell)
    _put(arrays.to_cell, at, 0, to_old_cell)
    _put(deltas, at, 0, to_admit)
    _put(deltas, at, 1, to_retain)
    _put(deltas, at, 2, to_emit)
    _put(deltas, at, 3, to_cell * (admit * (1.0 - candidate * candidate)))


@inlined
def _gru_output(arrays: _Arrays, at: _Place, to_output: Vector, resets_after: bool) -> None:
    kept, deltas = arrays.activations, arrays.deltas
    update, candidate = _get(kept, at, 1), _get(kept, at, 2)
    to_new = to_output * (1.0 - update)
    to_candidate = to_new * (1.0 - candidate * candidate)
    _put(deltas, at, 1, to_new * (_get(arrays.earlier, at, 0) - candidate) * update)
    _put(deltas, at, 2, to_candidate)
    _put(arrays.to_hidden, at, 0, to_output * update)
    if resets_after:
        reset = _get(kept, at, 0)
        _put(deltas, at, 0, to_candidate * _get(kept, at, 3) * reset * (1.0 - reset))
        _put(deltas, at, 3, to_candidate * reset)


@inlined
def _gru_reset(arrays: _Arrays, at: _Place, to_recalled: Vector) -> None:
    reset, hidden = _get(arrays.activations, at, 0), _get(arrays.earlier, at, 0)
    _put(arrays.deltas, at, 0, to_recalled * hidden * reset * (1.0 - reset))
    _put(arrays.to_hidden, at, 0, fma(to_recalled, reset, _get(arrays.to_hidden, at, 0)))


@inlined
def _slope(cell: int, output: Vector) -> Vector:
    if cell == TANH:
        return 1.0 - output * output
    return output * (1.0 - output) if cell == SIGMOID else if_less(0.0, output, 1.0, 0.0)


@kernel_in("recurrent gradient")
def _go_back(address: int, number: int, scratch: int) -> None:
    job = read_record(_Returning, address)
    cell, arrays, task = job.cell, job.arrays, task_of(job.layout, number)
    for turn in range(task.first_round, task.first_round + job.layout.rounds_per_task):
        # A GRU's reset gates need the candidates of all units, and so have a round of their own.
        back, phase = (turn >> 1, turn & 1) if cell == GRU else (turn, 0)
        time = job.steps - 1 - back
        first_gate, end_gate = 2 * phase, 2 + phase if cell == GRU else job.gates
        for panel in range(task.panels):
            share = share_of(job.layout, task, scratch, back, panel)
            start, following = share.first_unit, share.next_unit
            fetch(column_of(arrays.grad, share, time, 0, start), share.samples)
            fetch(column_of(arrays.activations, share, time - 1, job.gates, start), share.samples)
            for gate in range(first_gate, end_gate if turn else 0):
                fetch(column_of(arrays.activations, share, time, gate, start), share.samples)
                fetch(column_of(arrays.deltas, share, time, gate, start), share.samples)
                block = 3 if cell == GRU_RESET_AFTER and gate == 2 else gate
                rows = column_of(arrays.deltas, share, time + 1 - phase, block, 0)
                next_gate, unit = (
                    (gate + 1, start) if gate + 1 < end_gate else (first_gate, following)
                )
                weights = panel_of(job.feedback, gate, start)
                ahead = panel_of(job.feedback, next_gate, unit)
                multiply_panel(
                    share, rows, share.units, weights, start, 0, gate - first_gate, ahead
                )
            for unit in range(start, min(start + WIDE, share.units), LANES):
                for sample in range(share.samples):
                    at = _Place(share, time, sample, unit)
                    returned = sum_of(share, 0, sample, unit) if turn else zeros(LANES)
                    if phase:
                        _gru_reset(arrays, at, returned)
                        continue
                    if turn and job.gates == 3:
                        returned = returned + _get(arrays.to_hidden, at, 0)
                    if time < 0:
                        _put(arrays.to_hidden, at, 0, returned)
                        continue
                    to_output = returned + _get(arrays.grad, at, 0)
                    if job.gates == 4:
                        _lstm(arrays, at, to_output, cell == PEEPHOLE_LSTM, turn == 0)
                    elif job.gates == 3:
                        _gru_output(arrays, at, to_output, cell == GRU_RESET_AFTER)
                    else:
                        slope = _slope(cell, _get(arrays.activations, at, 0))
                        _put(arrays.deltas, at, 0, to_output * slope)


def gradient_job(cell: str, feedback: np.ndarray, *arrays: np.ndarray) -> Job:
    """The panels hold each gate's recurrent weights, transposed. The arrays are the record's."""
    steps, samples, units = arrays[1].shape
    places = _Arrays(*[*map(steps_of, (*arrays, None, None, None))][: len(_Arrays._fields)])
    weights = panels_of(feedback, units)

    def record(layout: Layout) -> _Returning:
        return _Returning(layout, CELLS.index(cell), len(feedback), steps, weights, places)

    rounds = steps * (2 if cell == "gru" else 1) + 1
    return stepping_job(_go_back, record, feedback.size, (rounds, samples, units))
