"""From a traced step to the ops for a whole sequence.

What does not depend on the state is computed for all steps at once, as one batch. A standard cell
becomes an RNN op, whose outputs may let more be hoisted. A Scan runs whatever is left.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from t7.runtime import functions as ops
from t7.runtime.cell_patterns import CellFinder, Match, Term
from t7.runtime.graph import Graph, Node
from t7.runtime.ops import layout
from t7.runtime.ops.base import Along, Reach
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.ops.indexing import Take
from t7.runtime.ops.pointwise import Elementwise
from t7.runtime.ops.recurrent import Scan
from t7.runtime.recording import Value, current
from t7.runtime.sizes import example, same_size
from t7.runtime.tensor import Tensor, apply


class Hoister:
    """Works inside the trace that recorded the step, whose constants it shares.

    The step takes [state, slices] and gives [state, outputs], all flat lists.
    """

    def __init__(self, step: Graph, state: Sequence[Tensor], sequences: Sequence[Tensor]) -> None:
        self._step, self._length = step, sequences[0].shape[0]
        self._first = dict(zip(step.inputs[0], state, strict=True))
        self._successors = dict(zip(step.inputs[0], step.outputs[0], strict=True))
        self._cells = CellFinder(step, self._successors)
        self._fixed = set(step.constants)  # the same at every step
        self._sequences = dict(zip(step.inputs[1], sequences, strict=True))
        self._last: dict[Value, Tensor] = {}  # of the state

    def results(self) -> tuple[list[Tensor], list[Tensor]]:
        """The last state, and the sequences of the outputs."""
        while True:
            for node in self._step.nodes:
                if not all(map(self._is_known, node.results)):
                    self._hoist(node)
            waiting = (part for part in self._first if part not in self._last)
            found = (self._cells.find(part, self._sequences, self._fixed) for part in waiting)
            if not (match := next(filter(None, found), None)):
                break
            self._run_cell(match)
        self._scan_the_rest()
        outputs = [self._sequences[value] for value in self._step.outputs[1]]
        return [self._last[part] for part in self._first], outputs

    def _is_known(self, value: Value | None) -> bool:
        return value is None or value in self._fixed or value in self._sequences

    def _hoist(self, node: Node) -> None:
        if not all(map(self._is_known, node.inputs)):
            return
        trace: Any = current()
        if not any(value in self._sequences for value in node.inputs):
            trace.graph.nodes.append(node)
            self._fixed.update(node.results)
        elif len(node.results) == 1:
            with trace.inside(node.modules):
                if (whole := self._for_all_steps(node)) is not None:
                    self._sequences[node.result] = whole.reshape(self._length, *node.result.shape)

    def _for_all_steps(self, node: Node) -> Tensor | None:
        """The node's results in the order of the steps, in any shape."""
        op, (x, *others) = node.op, node.inputs
        if isinstance(op, layout.Reshape):
            return self._sequences[x]
        if isinstance(op, CustomGradient) and op.rule:
            return None
        if isinstance(op, Take) and x in self._fixed and op.axis == 0:
            return apply(op, _handle(x), self._sequences[others[0]].reshape(-1))
        varying = [value for value in node.inputs if value in self._sequences]
        if self._treats_rows_alike(node):
            length = self._length
            inputs = {
                v: self._sequences[v].reshape(length * v.shape[0], *v.shape[1:]) for v in varying
            }
            return apply(op, *(v and inputs.get(v, _handle(v)) for v in node.inputs))
        batched = op.batched()
        has_one_rank = all(len(value.shape) == len(node.result.shape) for value in varying)
        if batched and has_one_rank and (isinstance(op, Elementwise) or varying == node.inputs):
            return apply(batched, *(self._sequences.get(v, _handle(v)) for v in node.inputs))
        return None

    def _treats_rows_alike(self, node: Node) -> bool:
        """Whether the rows of all steps can go through it as one batch."""
        shape = node.result.shape
        moves_rows = isinstance(node.op, layout.Transpose) and node.op.axes[:1] != (0,)
        if len(shape) < 2 or moves_rows or isinstance(node.op, layout.Expand):
            return False
        has_equal_inputs = isinstance(node.op, Elementwise | layout.Concatenate)
        for position, value in enumerate(node.inputs):
            if value in self._sequences:
                if position and not has_equal_inputs:  # a weight's rows are no samples
                    return False
                if len(value.shape) != len(shape) or not same_size(value.shape[0], shape[0]):
                    return False
                if node.op.reach(Along(position, 0, value.shape, 0)) != Reach():
                    return False
            elif value and has_equal_inputs:
                is_broadcast = len(value.shape) < len(shape) or same_size(value.shape[0], 1)
                if not (is_broadcast and isinstance(node.op, Elementwise)):
                    return False
        return not (isinstance(node.op, layout.OnAxis) and node.op.axis == 0)

    def _run_cell(self, match: Match) -> None:
        samples, units = (1, *match.state[0].shape)[-2:]
        driven, recalled = zip(*match.gates, strict=True)
        x = self._sequences[driven[0].source].reshape(self._length, samples, -1)

        def stacked(terms: Sequence[Term], width: Any) -> Tensor:
            blocks = (_handle(t.weight).narrow(0, t.row, units) for t in terms)
            pairs = zip(blocks, terms, strict=True)
            return ops.concatenate([b.narrow(1, t.column, width) for b, t in pairs], 0)

        def bias(gate: Sequence[Term]) -> Tensor:
            parts = [_handle(term.bias).narrow(0, term.row, units) for term in gate if term.bias]
            return sum(parts[1:], parts[0]) if parts else ops.full([units], 0, x)

        weights = stacked(driven, example(x.shape[2])), stacked(recalled, units)
        peepholes = [_handle(weight).reshape(units) for weight in match.peepholes]
        biases = ops.concatenate([*map(bias, match.gates), *peepholes], 0)
        first = [self._first[part].reshape(samples, units) for part in match.state]
        outputs, last = ops.rnn(match.cell, x, *weights, biases, first)
        for part, tensor in zip(match.state, last, strict=True):
            self._last[part] = tensor.reshape(*part.shape)
        output = self._successors[match.state[0]]
        for value in (output, self._cells.unreshaped(output)):
            self._sequences[value] = outputs.reshape(self._length, *value.shape)

    def _scan_the_rest(self) -> None:
        outputs = [v for v in dict.fromkeys(self._step.outputs[1]) if v not in self._sequences]
        state = [part for part in self._first if part not in self._last]
        if not (outputs or state):
            return
        nodes = [node for node in self._step.nodes if not all(map(self._is_known, node.results))]
        while True:
            results = [*map(self._successors.__getitem__, state), *outputs]
            body = Graph(outputs=results, nodes=nodes).needed_nodes()
            read = dict.fromkeys([*results, *(value for node in body for value in node.inputs)])
            if not (
                missing := [part for part in self._first if part in read and part not in state]
            ):
                break
            state += missing
        sliced = [value for value in self._sequences if value in read] or self._step.inputs[1][:1]
        fixed = [value for value in read if value in self._fixed]
        step = Graph([*state, *sliced, *fixed], results, body)
        scan = Scan(step, len(state), len(sliced), tuple(value.shape for value in outputs))
        inputs = [*(self._first[v] for v in state), *(self._sequences[v] for v in sliced)]
        inputs += map(_handle, fixed)
        shapes = scan.shape(*(tensor.shape for tensor in inputs))
        pairs = zip(results, shapes, strict=True)
        wholes = [dataclasses.replace(value, shape=shape) for value, shape in pairs]
        current().record_several(scan, [tensor.bound for tensor in inputs], wholes)
        self._last.update(zip(state, map(_handle, wholes), strict=False))
        self._sequences.update(zip(outputs, map(_handle, wholes[len(state) :]), strict=True))


def _handle(value: Value) -> Tensor:
    return Tensor((value, None))
