"""The ops along a sequence."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.kernels.convolution import POINT, Convolver
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.filtering import Filtering, Operands
from t7.backends.cpu.kernels.images import has_adjacent_channels, lookup_for
from t7.backends.cpu.kernels.recurrent.backward import gradient_job
from t7.backends.cpu.kernels.recurrent.forward import cell_job
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import PackingStep
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import base, recurrent
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value

_WORTH_PACKING = 8  # steps times samples


@base.op
class _PlannedScan(recurrent.Scan):
    """The step's plan writes each state where the next step reads it."""

    types: tuple[np.dtype, ...]  # of the results

    def evaluate(self, *inputs: Array) -> list[Array]:
        state, sequences, fixed = self.parted([np.require(x, None, ("C", "A")) for x in inputs])
        length = len(sequences[0])
        shapes = [(length + 1, *part.shape) for part in state]
        shapes += [(length, *shape) for shape in self.output_shapes]
        results = list(map(buffers.empty, shapes, self.types))
        histories, outputs = results[: self.states], results[self.states :]
        for history, part in zip(histories, state, strict=True):
            history[0] = part
        repeated = [np.broadcast_to(x, (length, *x.shape)) for x in fixed]
        before, after = ([history[part] for history in histories] for part in np.s_[:-1, 1:])
        self.step.run_along(before + sequences + repeated, after + outputs)
        return [history[-1, ...] for history in histories] + outputs


@rule(recurrent.Scan)
class Scan(Rule):
    """The step has a plan of its own."""

    eagerly = Eagerly.NEVER

    def serves(self, value: Value) -> bool:
        return True

    def lower(self, chain: Chain, op: recurrent.Scan, builder: Builder) -> None:
        node, varying = chain.nodes[0], op.states + op.sequences
        pairs = list(zip(op.step.inputs, node.inputs, strict=True))
        constants = {
            own: builder.constants[v] for own, v in pairs[varying:] if v in builder.constants
        }
        taken: Any = {own: value for own, value in pairs if own not in constants}
        plan = builder.plan(dataclasses.replace(op.step, inputs=list(taken), constants=constants))
        types = tuple(value.dtype for value in node.results)
        looping = _PlannedScan(plan, op.states, op.sequences, op.output_shapes, types)
        builder.evaluate(node._replace(op=looping, inputs=list(taken.values())), "loop")


@rule(recurrent.RNN)
class RNN(Rule):
    ranks = (2, 3)

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        is_brief = math.prod(node.inputs[0].shape[:2]) < _WORTH_PACKING
        return None if is_brief and node.inputs[2] not in constants else Fusable.NOTHING

    def lower(self, chain: Chain, op: recurrent.RNN, builder: Builder) -> None:
        node = chain.nodes[0]
        x, bias, *state = (_rows(v, builder) for v in (node.inputs[0], *node.inputs[3:]))
        outputs, activations = (placeholder(value.shape) for value in node.results[:2])
        steps, samples, units = outputs.shape
        if abs(x.strides[0]) < abs(x.strides[1]):  # the next layer likely wants the samples first
            outputs = outputs.reshape(samples, steps, units).swapaxes(0, 1)
        with _packing(node.inputs[1], builder) as (convolver, weight):
            sums = activations[None, ..., : len(weight)]
            operands = Operands(x[None], lookup_for(x[None]), sums, Epilogue())
            jobs = convolver.convolve(Filtering(operands, weight[None, ..., None, None], POINT))
        with _packing(node.inputs[2], builder) as (convolver, feedback):
            panels = convolver.panels(feedback.reshape(op.gates, units, units))
        jobs.append(cell_job(op.cell, panels, bias, activations, outputs, state))
        builder.add(chain, op.cell, *jobs)
        last_cell = activations[-1, :, 4 * units :]
        builder.places.update(zip(node.results, (outputs, activations, last_cell), strict=False))


@rule(recurrent.RNNGradient)
class RNNGradient(RNN):
    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        return None if "gru" in node.op.cell else super().accepts(node, constants)

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        node = chain.nodes[0]
        activations, grad, *cells = (_rows(v, builder) for v in (node.inputs[0], *node.inputs[3:]))
        with _packing(node.inputs[2], builder) as (convolver, feedback):
            panels = convolver.panels(feedback.T[None])
        results = [placeholder(value.shape) for value in node.results]
        builder.add(
            chain, op.cell, gradient_job(op.cell, panels, activations, grad, *results, *cells)
        )
        builder.places.update(zip(node.results, results, strict=True))


def _rows(value: Value, builder: Builder) -> Any:
    """A value whose last axis lies side by side."""
    place = builder.place(value)
    if isinstance(place, Value) or not has_adjacent_channels(place):
        builder.move(value, place := placeholder(value.shape))
    return place


@contextmanager
def _packing(weight: Value, builder: Builder) -> Iterator[tuple[Convolver, Any]]:
    """What to pack a weight with, and its array. One that is no constant is packed in each run."""
    array = builder.array(weight)
    convolver = builder.convolver if weight in builder.constants else Convolver()
    yield convolver, array
    if weight not in builder.constants:
        builder.steps.append(PackingStep((), "pack", convolver.preparations, array))
