"""The ops along a sequence."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import odd_lines
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.target import FLOAT
from t7.backends.cpu.kernels.convolution import POINT, Convolver
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.filtering import Filtering, Operands
from t7.backends.cpu.kernels.images import has_adjacent_channels, lookup_for
from t7.backends.cpu.kernels.recurrent.backward import gradient_job
from t7.backends.cpu.kernels.recurrent.forward import Drive, cell_job
from t7.backends.cpu.kernels.recurrent.outer_products import outer_products_job
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import PackingStep
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import base, recurrent
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value
from t7.runtime.sizes import Shape

_WORTH_PACKING = 8  # steps times samples
_WORTH_STEPPING = 8  # samples, with which the input's product is as quick a step at a time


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

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        nodes = (node for step in self.step.steps for node in step.nodes)
        return inputs[self.states][0] * sum(node.flops for node in nodes)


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
        steps, samples, units = node.results[0].shape
        outputs = placeholder((steps, samples, units))
        if abs(x.strides[0]) < abs(x.strides[1]):  # the next layer likely wants the samples first
            outputs = outputs.reshape(samples, steps, units).swapaxes(0, 1)
        is_kept = node.results[1] in builder.read
        activations = _spread(node.results[1].shape[not is_kept :])
        with _packing(node.inputs[1], builder) as (convolver, weight):
            if samples >= _WORTH_STEPPING:
                drive, jobs = Drive(x, convolver.panels(weight.reshape(op.gates, units, -1))), []
            else:
                drive = Drive(placeholder((steps, samples, len(weight))))
                rows, sums = (array.swapaxes(0, 1)[None] for array in (x, drive.x))
                operands = Operands(rows, lookup_for(rows), sums, Epilogue())
                jobs = convolver.convolve(Filtering(operands, weight[None, ..., None, None], POINT))
        with _packing(node.inputs[2], builder) as (convolver, feedback):
            panels = convolver.panels(feedback.reshape(op.gates, units, units))
        idles = _recalls_nothing(node, builder.constants)
        jobs.append(cell_job(op.cell, drive, panels, bias, state, (outputs, activations), idles))
        builder.add(chain, op.cell, *jobs)
        last_cell = (activations[-1] if is_kept else activations)[:, 4 * units :]
        builder.places.update(zip(node.results, (outputs, activations, last_cell), strict=False))


def _recalls_nothing(node: Node, constants: Constants) -> bool:
    """Whether the first state is zero, and no weight would make a NaN of that."""
    feedback, hidden = constants.get(node.inputs[2]), constants.get(node.inputs[4])
    if feedback is None or hidden is None:
        return False
    return not hidden.any() and bool(np.isfinite(feedback).all())


@rule(recurrent.RNNGradient)
class RNNGradient(RNN):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        node = chain.nodes[0]
        given = [_rows(value, builder) for value in (*node.inputs[:2], *node.inputs[3:])]
        with _packing(node.inputs[2], builder) as (convolver, feedback):
            units = feedback.shape[1]
            panels = convolver.panels(feedback.reshape(-1, units, units).swapaxes(1, 2))
        results = [
            _spread(node.results[0].shape),
            *(placeholder(v.shape) for v in node.results[1:]),
        ]
        builder.add(chain, op.cell, gradient_job(op.cell, panels, *given[:4], *results, *given[4:]))
        builder.places.update(zip(node.results, results, strict=True))


@rule(recurrent.OuterProducts)
class OuterProducts(Rule):
    ranks = (2,)

    def lower(self, chain: Chain, op: recurrent.OuterProducts, builder: Builder) -> None:
        left, right = (_rows(value, builder) for value in chain.nodes[0].inputs)
        target = builder.places[chain.result] = placeholder(chain.result.shape)
        builder.add(chain, "outer products", outer_products_job(left, right, target))


def _spread(shape: Shape) -> Any:
    """A placeholder whose rows do not crowd into a few of the cache's sets."""
    *rows, width = map(int, shape)
    return placeholder((*rows, odd_lines(width * FLOAT) // FLOAT))[..., :width]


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
