"""A cell's steps, a panel of units at a time: its products, and its gates while those are in L1."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.jit.intrinsics import load_before, read_record, store
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.recurrent.gates import Gating, gru_gates, gru_output, lstm, plain
from t7.backends.cpu.kernels.recurrent.stepping import (
    CELLS,
    GRU,
    GRU_RESET_AFTER,
    LINE,
    Layout,
    Panels,
    Share,
    Steps,
    column_of,
    fetch,
    multiply_panel,
    panel_of,
    panels_of,
    row_of,
    share_of,
    stepping_job,
    steps_of,
    task_of,
)


class Drive(NamedTuple):
    """Where the input's share of the gates' sums comes from."""

    x: np.ndarray  # that share itself, unless there is a weight
    weight: np.ndarray | None = None  # panels to multiply x by


class _Running(NamedTuple):
    layout: Layout
    gating: Gating
    gates: int
    x: Steps
    weight: Panels
    feedback: Panels
    first_terms: int  # of the first step's product with the feedback


@inlined
def _copy_sums(x: Steps, share: Share, time: int, gate: int, unit: int) -> None:
    for sample in range(share.samples):
        row = row_of(x, time, share.first_sample + sample) + (gate * share.units + unit) * FLOAT
        sums = share.sums + gate * share.slot_size + sample * LINE
        for lane in range(0, WIDE, LANES):
            store(sums, lane, load_before(row, lane, share.units - unit))


@kernel_in("recurrent")
def _run_cell(address: int, number: int, scratch: int) -> None:
    job = read_record(_Running, address)
    gating, task = job.gating, task_of(job.layout, number)
    cell, weight, feedback = gating.cell, job.weight, job.feedback
    for turn in range(task.first_round, task.first_round + job.layout.rounds_per_task):
        # A GRU's candidate needs the reset gates of all units, and so has a round of its own.
        time, phase = (turn >> 1, turn & 1) if cell == GRU else (turn, 0)
        first_gate, end_gate = 2 * phase, 2 + phase if cell == GRU else job.gates
        source = gating.activations if phase else gating.outputs if time else gating.first_hidden
        terms = feedback.terms if time else job.first_terms
        for panel in range(task.panels):
            share = share_of(job.layout, task, scratch, time, panel)
            start, following = share.first_unit, share.next_unit
            recalled = column_of(source, share, time - 1 + phase, 3 * phase, 0)
            x = column_of(job.x, share, time, 0, 0)
            fetch(column_of(gating.outputs, share, time, 0, start), share.samples)
            if gating.keeps and job.gates > 1:
                fetch(column_of(gating.activations, share, time, job.gates, start), share.samples)
            for gate in range(first_gate, end_gate):
                if gating.keeps:
                    fetch(column_of(gating.activations, share, time, gate, start), share.samples)
                recalling = panel_of(feedback, gate, start)
                if weight.address:
                    driving = panel_of(weight, gate, start)
                    multiply_panel(share, x, weight.terms, driving, start, gate, 0, recalling)
                else:
                    _copy_sums(job.x, share, time, gate, start)
                next_gate, unit = (
                    (gate + 1, start) if gate + 1 < end_gate else (first_gate, following)
                )
                ahead = panel_of(weight if weight.address else feedback, next_gate, unit)
                slot = 3 if cell == GRU_RESET_AFTER and gate == 2 else gate
                multiply_panel(
                    share, recalled, terms, recalling, start, slot, int(slot == gate), ahead
                )
            for unit in range(start, min(start + WIDE, share.units), LANES):
                if job.gates == 4:
                    lstm(gating, share, time, unit)
                elif job.gates == 1:
                    plain(gating, share, time, unit)
                if job.gates == 3 and not phase:
                    gru_gates(gating, share, time, unit)
                if phase or cell == GRU_RESET_AFTER:
                    gru_output(gating, share, time, unit)


def cell_job(
    cell: str,
    drive: Drive,
    feedback: np.ndarray,
    bias: np.ndarray,
    state: list[np.ndarray],
    results: tuple[np.ndarray, np.ndarray],
    recalls_nothing: bool,
) -> Job:
    """The results are the outputs and the activations, of which the last step's may be enough.

    `recalls_nothing` says that the first step's product with the feedback is known to be zero.
    """
    (outputs, activations), (steps, samples, units) = results, results[0].shape
    arrays = [*map(steps_of, (bias, activations, outputs, *state, None))][:5]
    gating = Gating(CELLS.index(cell), activations.ndim == 3, *arrays)
    driving = steps_of(drive.x), panels_of(drive.weight, drive.x.shape[2])
    recalling = panels_of(feedback, units), 0 if recalls_nothing else units

    def record(layout: Layout) -> _Running:
        return _Running(layout, gating, len(feedback), *driving, *recalling)

    weights = feedback.size + (0 if drive.weight is None else drive.weight.size)
    rounds = steps * (2 if cell == "gru" else 1)
    return stepping_job(_run_cell, record, weights, (rounds, samples, units))
