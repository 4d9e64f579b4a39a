"""A cell's steps: the last output's product and then the gates, a panel of units at a time."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_less,
    load,
    load_before,
    read_record,
    store_before,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.elementary import sigmoid, tanh
from t7.backends.cpu.kernels.recurrent.stepping import (
    CELLS,
    GRU,
    LSTM,
    SIGMOID,
    TANH,
    Layout,
    Share,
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


class _Running(NamedTuple):
    layout: Layout
    cell: int
    gates: int
    bias: Address
    activations: Steps  # the input's share of each gate's sum, until the gate takes its place
    outputs: Steps
    first_hidden: Steps
    first_cell: Steps


class _Lanes(NamedTuple):
    """One register of a sample's units, as addresses."""

    sums: int
    bias: int
    activations: int
    units: int  # from these on


@inlined
def _read(job: _Running, lanes: _Lanes, address: int, block: int) -> Vector:
    return load_before(address + block * job.layout.units * FLOAT, 0, lanes.units)


@inlined
def _kept(job: _Running, lanes: _Lanes, block: int) -> Vector:
    return _read(job, lanes, lanes.activations, block)


@inlined
def _keep(job: _Running, lanes: _Lanes, block: int, value: Vector) -> Vector:
    store_before(lanes.activations + block * job.layout.units * FLOAT, 0, lanes.units, value)
    return value


@inlined
def _driven(job: _Running, lanes: _Lanes, gate: int) -> Vector:
    return _kept(job, lanes, gate) + _read(job, lanes, lanes.bias, gate)


@inlined
def _recalled(job: _Running, lanes: _Lanes, gate: int) -> Vector:
    return load(lanes.sums + gate * job.layout.gate_size, 0)


@inlined
def _sum(job: _Running, lanes: _Lanes, gate: int) -> Vector:
    return _driven(job, lanes, gate) + _recalled(job, lanes, gate)


@inlined
def _lstm_gates(job: _Running, lanes: _Lanes) -> None:
    sums = _sum(job, lanes, 0), _sum(job, lanes, 1), _sum(job, lanes, 2), _sum(job, lanes, 3)
    gates = sigmoid(sums[0]), sigmoid(sums[1]), sigmoid(sums[2]), tanh(sums[3])
    _keep(job, lanes, 0, gates[0])
    _keep(job, lanes, 1, gates[1])
    _keep(job, lanes, 2, gates[2])
    _keep(job, lanes, 3, gates[3])


@inlined
def _lstm_output(job: _Running, lanes: _Lanes, old_cell: Vector) -> Vector:
    admitted = _kept(job, lanes, 0) * _kept(job, lanes, 3)
    cell = _keep(job, lanes, 4, fma(_kept(job, lanes, 1), old_cell, admitted))
    return _kept(job, lanes, 2) * tanh(cell)


@inlined
def _gru_gates(job: _Running, lanes: _Lanes, hidden: Vector) -> None:
    reset, update = sigmoid(_sum(job, lanes, 0)), sigmoid(_sum(job, lanes, 1))
    _keep(job, lanes, 0, reset)
    _keep(job, lanes, 1, update)
    if job.cell == GRU:
        _keep(job, lanes, 3, reset * hidden)
    else:
        _keep(job, lanes, 3, _recalled(job, lanes, 2) + _read(job, lanes, lanes.bias, 3))


@inlined
def _gru_output(job: _Running, lanes: _Lanes, hidden: Vector) -> Vector:
    if job.cell == GRU:
        recalled = _recalled(job, lanes, 2)
    else:
        recalled = _kept(job, lanes, 0) * _kept(job, lanes, 3)
    candidate = _keep(job, lanes, 2, tanh(_driven(job, lanes, 2) + recalled))
    return fma(_kept(job, lanes, 1), hidden - candidate, candidate)


@inlined
def _plain(job: _Running, lanes: _Lanes) -> Vector:
    total = _sum(job, lanes, 0)
    if job.cell == TANH:
        return _keep(job, lanes, 0, tanh(total))
    value = sigmoid(total) if job.cell == SIGMOID else if_less(total, 0.0, 0.0, total)
    return _keep(job, lanes, 0, value)


@inlined
def _lanes(job: _Running, sums: int, time: int, sample: int, unit: int) -> _Lanes:
    at = unit * FLOAT
    activations = row_of(job.activations, time, sample) + at
    return _Lanes(sums + unit % WIDE * FLOAT, job.bias + at, activations, job.layout.units - unit)


@inlined
def _hidden_before(job: _Running, time: int, sample: int, unit: int) -> Vector:
    row = row_of(job.outputs if time else job.first_hidden, time - 1, sample)
    return load_before(row, unit, job.layout.units)


@inlined
def _output(job: _Running, lanes: _Lanes, time: int, sample: int, unit: int) -> Vector:
    if job.gates == 1:
        return _plain(job, lanes)
    if job.cell != LSTM:
        return _gru_output(job, lanes, _hidden_before(job, time, sample, unit))
    kept = row_of(job.activations, time - 1, sample) + 4 * job.layout.units * FLOAT
    cell = kept if time else row_of(job.first_cell, 0, sample)
    return _lstm_output(job, lanes, load_before(cell, unit, job.layout.units))


@inlined
def _finish(job: _Running, scratch: int, share: Share, time: int, phase: int, start: int) -> None:
    """From a panel's sums to its gates, and on to its outputs. Two short loops overlap best."""
    stop = min(start + WIDE, job.layout.units)
    for index in range(share.samples if job.gates > 1 and phase == 0 else 0):
        sums, sample = sums_of(job.layout, scratch, 0, index), share.first_sample + index
        for unit in range(start, stop, LANES):
            lanes = _lanes(job, sums, time, sample, unit)
            if job.cell == LSTM:
                _lstm_gates(job, lanes)
            else:
                _gru_gates(job, lanes, _hidden_before(job, time, sample, unit))
    for index in range(share.samples if phase or job.cell != GRU else 0):
        sums, sample = sums_of(job.layout, scratch, 0, index), share.first_sample + index
        for unit in range(start, stop, LANES):
            output = _output(job, _lanes(job, sums, time, sample, unit), time, sample, unit)
            store_before(row_of(job.outputs, time, sample), unit, stop, output)


@kernel_in("recurrent")
def _run_cell(address: int, task: int, scratch: int) -> None:
    job = read_record(_Running, address)
    layout, share = job.layout, share_of(job.layout, task)
    for turn in range(share.first_round, share.first_round + layout.rounds_per_task):
        # A GRU's candidate needs the reset gates of all units, and so has a round of its own.
        time, phase = (turn >> 1, turn & 1) if job.cell == GRU else (turn, 0)
        first_gate, end_gate = 2 * phase, 2 + phase if job.cell == GRU else job.gates
        source = job.activations if phase else job.outputs if time else job.first_hidden
        origin = row_of(source, time - 1 + phase, share.first_sample)
        rows = origin + phase * 3 * layout.units * FLOAT, source.sample_stride, share.samples
        for panel in range(share.panels):
            unit = first_unit(share, time, panel)
            following = panel_of(layout, first_gate, first_unit(share, time, panel + 1))
            fetch(job.outputs, share, time, unit)
            fetch(job.activations, share, time, job.gates * layout.units + unit)
            for gate in range(first_gate, end_gate):
                fetch(job.activations, share, time, gate * layout.units + unit)
                ahead = panel_of(layout, gate + 1, unit) if gate + 1 < end_gate else following
                multiply_panel(layout, scratch, rows, gate, unit, ahead)
            _finish(job, scratch, share, time, phase, unit)


def cell_job(
    cell: str,
    panels: np.ndarray,
    bias: np.ndarray,
    activations: np.ndarray,
    outputs: np.ndarray,
    state: list[np.ndarray],
) -> Job:
    """The panels hold the recurrent weights, with a group for each gate."""
    steps, samples, units = outputs.shape
    arrays = [*map(steps_of, (activations, outputs, *state, None))][:4]

    def record(layout: Layout) -> _Running:
        return _Running(layout, CELLS.index(cell), len(panels), Address.of(bias), *arrays)

    rounds = steps * (2 if cell == "gru" else 1)
    return stepping_job(_run_cell, record, panels, (rounds, samples, units, units))
