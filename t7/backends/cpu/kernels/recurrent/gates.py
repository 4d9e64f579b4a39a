"""From a panel's sums to a cell's outputs, for one register of units in all of a task's samples.

Each waits on long chains of instructions. Short loops let the CPU overlap many samples.
"""

from typing import NamedTuple

from t7.backends.cpu.jit.intrinsics import Vector, fma, if_less
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.kernels.elementary import sigmoid, tanh
from t7.backends.cpu.kernels.recurrent.stepping import (
    GRU,
    PEEPHOLE_LSTM,
    SIGMOID,
    TANH,
    Share,
    Steps,
    column_of,
    get,
    put,
    sum_of,
)


class Gating(NamedTuple):
    cell: int
    keeps: int  # whether a gradient will read the activations. Otherwise they have one step
    bias: Steps
    activations: Steps
    outputs: Steps
    first_hidden: Steps
    first_cell: Steps


@inlined
def _bias(bias: Steps, share: Share, block: int, unit: int) -> Vector:
    return get(column_of(bias, share, 0, block, unit), 0)


@inlined
def lstm(job: Gating, share: Share, time: int, unit: int) -> None:
    peeps, kept = job.cell == PEEPHOLE_LSTM, job.activations
    biases = (
        _bias(job.bias, share, 0, unit),
        _bias(job.bias, share, 1, unit),
        _bias(job.bias, share, 2, unit),
        _bias(job.bias, share, 3, unit),
    )
    cells, outputs = (
        column_of(kept, share, time, 4, unit),
        column_of(job.outputs, share, time, 0, unit),
    )
    old_cells = column_of(kept if time else job.first_cell, share, time - 1, 4 if time else 0, unit)
    for sample in range(share.samples):
        old_cell = get(old_cells, sample)
        admit = sum_of(share, 0, sample, unit) + biases[0]
        retain = sum_of(share, 1, sample, unit) + biases[1]
        if peeps:
            admit = fma(_bias(job.bias, share, 4, unit), old_cell, admit)
            retain = fma(_bias(job.bias, share, 5, unit), old_cell, retain)
        admit, retain = sigmoid(admit), sigmoid(retain)
        candidate = tanh(sum_of(share, 3, sample, unit) + biases[3])
        put(cells, sample, fma(retain, old_cell, admit * candidate))
        if job.keeps:
            put(column_of(kept, share, time, 0, unit), sample, admit)
            put(column_of(kept, share, time, 1, unit), sample, retain)
            put(column_of(kept, share, time, 3, unit), sample, candidate)
    for sample in range(share.samples):
        cell, emit = get(cells, sample), sum_of(share, 2, sample, unit) + biases[2]
        emit = sigmoid(fma(_bias(job.bias, share, 6, unit), cell, emit) if peeps else emit)
        put(outputs, sample, emit * tanh(cell))
        if job.keeps:
            put(column_of(kept, share, time, 2, unit), sample, emit)


@inlined
def gru_gates(job: Gating, share: Share, time: int, unit: int) -> None:
    biases = _bias(job.bias, share, 0, unit), _bias(job.bias, share, 1, unit)
    kept = job.activations
    hidden = column_of(job.outputs if time else job.first_hidden, share, time - 1, 0, unit)
    for sample in range(share.samples):
        reset = sigmoid(sum_of(share, 0, sample, unit) + biases[0])
        update = sigmoid(sum_of(share, 1, sample, unit) + biases[1])
        if job.cell == GRU:
            recalled = reset * get(hidden, sample)
        else:
            recalled = sum_of(share, 3, sample, unit) + _bias(job.bias, share, 3, unit)
        put(column_of(kept, share, time, 0, unit), sample, reset)
        put(column_of(kept, share, time, 1, unit), sample, update)
        put(column_of(kept, share, time, 3, unit), sample, recalled)


@inlined
def gru_output(job: Gating, share: Share, time: int, unit: int) -> None:
    bias, kept = _bias(job.bias, share, 2, unit), job.activations
    hidden = column_of(job.outputs if time else job.first_hidden, share, time - 1, 0, unit)
    for sample in range(share.samples):
        total = sum_of(share, 2, sample, unit) + bias
        if job.cell != GRU:
            reset = get(column_of(kept, share, time, 0, unit), sample)
            total = fma(reset, get(column_of(kept, share, time, 3, unit), sample), total)
        candidate, update = tanh(total), get(column_of(kept, share, time, 1, unit), sample)
        output = fma(update, get(hidden, sample) - candidate, candidate)
        put(column_of(job.outputs, share, time, 0, unit), sample, output)
        if job.keeps:
            put(column_of(kept, share, time, 2, unit), sample, candidate)


@inlined
def plain(job: Gating, share: Share, time: int, unit: int) -> None:
    bias = _bias(job.bias, share, 0, unit)
    for sample in range(share.samples):
        total = sum_of(share, 0, sample, unit) + bias
        if job.cell == TANH:
            output = tanh(total)
        else:
            output = sigmoid(total) if job.cell == SIGMOID else if_less(total, 0.0, 0.0, total)
        put(column_of(job.outputs, share, time, 0, unit), sample, output)
        if job.keeps:
            put(column_of(job.activations, share, time, 0, unit), sample, output)
