"""Ops that run along a sequence, whose steps are its first axis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from t7.runtime import blas
from t7.runtime.ops.base import Array, Gradients, Keep, Op, Saved, SeveralResults, op
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.layout import Contiguous
from t7.runtime.ops.pointwise import FUNCTIONS
from t7.runtime.ops.reductions import Linear
from t7.runtime.sizes import Shape, examples, require, require_same

Cell = Literal["lstm", "peephole_lstm", "gru", "gru_reset_after", "tanh", "sigmoid", "relu"]
GATES = {"lstm": 4, "peephole_lstm": 4, "gru": 3, "gru_reset_after": 3}
GATES |= {"tanh": 1, "sigmoid": 1, "relu": 1}

_FURTHER_BIASES = {"peephole_lstm": 3, "gru_reset_after": 1}
_sigmoid = FUNCTIONS["sigmoid"].value
_PLAIN: dict[str, Any] = {  # each function, and its slope in terms of its output
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "sigmoid": (_sigmoid, lambda y: y * (1 - y)),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
}


@op
class Scan(SeveralResults):
    """Runs a traced step along sequences, with a state that goes from each step to the next.

    It takes the state, the sequences, and whatever is the same at all steps. It gives the last
    state, and the sequences of the outputs. `step` does likewise with single steps. Only a trace
    records it: the tape runs the steps one by one, and so has their gradient.
    """

    step: Any  # a Graph, or what a back end has made of that
    states: int
    sequences: int
    output_shapes: tuple[Shape, ...]  # at one step

    def shape(self, *inputs: Shape) -> list[Shape]:
        length = inputs[self.states][0]
        return [*inputs[: self.states], *((length, *shape) for shape in self.output_shapes)]

    def parted(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The state, the sequences and the rest."""
        end = self.states + self.sequences
        return list(inputs[: self.states]), list(inputs[self.states : end]), list(inputs[end:])

    def evaluate(self, *inputs: Array) -> list[Array]:
        state, sequences, fixed = self.parted(inputs)
        history = []
        for time in range(len(sequences[0])):
            results = self.step([*state, *(steps[time, ...] for steps in sequences), *fixed])
            state = results[: self.states]
            history.append(results[self.states :])
        return [*state, *map(np.stack, zip(*history, strict=True))]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        return inputs[self.states][0] * sum(node.flops for node in self.step.nodes)


@op
class RNN(SeveralResults):
    """A standard cell along x: (steps, samples, inputs). Its state is `hidden`, and an LSTM's cell.

    The rows of `weight`, `feedback` and `bias` are a block for each gate: input, forget, output and
    candidate in an LSTM; reset, update and candidate in a GRU. "gru" resets the state before its
    product. "gru_reset_after" resets the product, whose own bias is a fourth block of `bias`.
    In "peephole_lstm", three more blocks weigh the cell in the gates' sums: the old cell for the
    input and forget gates, and the new one for the output gate.

    It gives the outputs, the activations, and an LSTM's last cell. Only the gradient reads the
    activations: each step's gates and then, in an LSTM or a GRU, one more block.
    """

    cell: Cell
    keeps = Keep.INPUTS | Keep.OUTPUT

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def biases(self) -> int:
        return self.gates + _FURTHER_BIASES.get(self.cell, 0)

    @property
    def states(self) -> int:
        return 2 if self.gates == 4 else 1

    def shape(
        self, x: Shape, weight: Shape, feedback: Shape, bias: Shape, *state: Shape
    ) -> list[Shape]:
        fits = len(x) == 3 and len(feedback) == 2 and all(examples((*x, *feedback)))
        require(fits, f"expected steps by samples by features, got shape {x}")
        (steps, samples, inputs), units = x, feedback[1]
        require_same(weight, (self.gates * units, inputs), "a weight")
        require_same(feedback, (self.gates * units, units), "a recurrent weight")
        require_same(bias, (self.biases * units,), "a bias")
        require(len(state) == self.states, f"a state cannot have {len(state)} parts")
        for part in state:
            require_same(part, (samples, units), "a state")
        blocks = self.gates + (self.gates > 1)
        return [(steps, samples, units), (steps, samples, blocks * units), *state[1:]]

    def evaluate(
        self, x: Array, weight: Array, feedback: Array, bias: Array, *state: Array
    ) -> list[Array]:
        driven = blas.matmul(_rows(x), weight.T) + bias[: len(weight)]
        outputs, activations = [], []
        for sums in driven.reshape(*x.shape[:2], -1):
            state, blocks = self._step(sums, feedback.T, bias[len(weight) :], *state)
            outputs.append(state[0])
            activations.append(np.concatenate(blocks, 1))
        return [np.stack(outputs), np.stack(activations), *state[1:]]

    def _step(self, sums: Array, feedback: Array, own_bias: Array, *state: Array) -> Any:
        """The next state, and the blocks of the activations."""
        hidden, units = state[0], len(feedback)
        if self.cell in _PLAIN:
            return ([_PLAIN[self.cell][0](sums + blas.matmul(hidden, feedback))],) * 2
        if self.gates == 4:
            return _lstm(sums + blas.matmul(hidden, feedback), own_bias, state[1])
        gates = _sigmoid(sums[:, :-units] + blas.matmul(hidden, feedback[:, :-units]))
        reset, update = _blocks(gates, units)
        if self.cell == "gru":
            recalled = reset * hidden
            candidate = np.tanh(sums[:, -units:] + blas.matmul(recalled, feedback[:, -units:]))
        else:
            recalled = blas.matmul(hidden, feedback[:, -units:]) + own_bias
            candidate = np.tanh(sums[:, -units:] + reset * recalled)
        return [candidate + update * (hidden - candidate)], [gates, candidate, recalled]

    def gradient(self, grad: Any, saved: Saved) -> Gradients:
        x, weight, feedback, bias, hidden, *cell = saved.inputs
        (outputs, activations, *_), inputs = saved.output, x.shape[2]
        given = [
            np.zeros_like(like) if part is None else part
            for part, like in zip((grad[0], *grad[2:]), (outputs, *cell), strict=True)
        ]
        factors = np.empty((*x.shape[:2], inputs + 1 + hidden.shape[1]), x.dtype)
        earlier = factors[..., inputs + 1 :]
        factors[..., :inputs], factors[..., inputs] = x, 1
        earlier[0], earlier[1:] = hidden, outputs[:-1]
        deltas, *to_state = run(
            RNNGradient(self.cell), activations, earlier, feedback, bias, *given, *cell
        )
        to_x, to_weights = None, [None] * 3
        if saved.wanted[0]:
            to_x = run(Linear(), _rows(deltas)[:, : len(weight)], weight.T, None).reshape(x.shape)
        if any(saved.wanted[1:4]):
            to_weights = self._weight_gradients(_rows(factors), _rows(deltas), saved)
        return [to_x, *to_weights, *to_state]

    def _weight_gradients(self, factors: Array, deltas: Array, saved: Saved) -> list[Any]:
        """The factors are what the weight, the bias and the feedback multiplied, side by side."""
        (_, weight, feedback, _, *state), activations = saved.inputs, _rows(saved.output[1])
        inputs, units, further = weight.shape[1], feedback.shape[1], []
        if self.gates != 3:
            total = run(OuterProducts(), factors, deltas)
        else:
            gates = run(OuterProducts(), factors, deltas[:, : 2 * units])
            to_candidate, to_own = deltas[:, 2 * units : 3 * units], deltas[:, 3 * units :]
            if self.cell == "gru":
                factors[:, -units:] = activations[:, -units:]
                candidate = run(OuterProducts(), factors, to_candidate)
            else:
                recalled = run(OuterProducts(), factors[:, inputs:], to_own)
                driven = run(OuterProducts(), factors[:, : inputs + 1], to_candidate)
                candidate, further = np.concatenate([driven, recalled[1:]]), [recalled[0]]
            total = np.concatenate([gates, candidate], 1)
        if self.cell == "peephole_lstm":
            cells = activations[:, -units:]
            old_cells = np.concatenate([state[1], cells[: -len(state[1])]])
            pairs = zip(_blocks(deltas, units), (old_cells, old_cells, cells), strict=False)
            further = [np.einsum("ru,ru->u", *pair) for pair in pairs]
        return [
            _laid_out_like(weight, total[:inputs].T),
            _laid_out_like(feedback, total[inputs + 1 :].T),
            np.concatenate([total[inputs], *further]),
        ]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        (steps, samples, units), (rows, features) = result, inputs[1]
        return 2 * steps * samples * rows * (features + units)


@op
class RNNGradient(SeveralResults):
    """Goes back through an RNN's steps, given the output before each and the outputs' gradient.

    An LSTM's also takes its last cell's gradient and its first cell. It gives the gradients of the
    sums at each step, with a block for each bias, and of the first state.
    """

    cell: Cell
    is_traced = False

    def shape(self, activations: Shape, earlier: Shape, *others: Shape) -> list[Shape]:
        (steps, samples, units), cell = earlier, RNN(self.cell)
        return [(steps, samples, min(cell.biases, 4) * units), *[(samples, units)] * cell.states]

    def evaluate(
        self,
        activations: Array,
        earlier: Array,
        feedback: Array,
        bias: Array,
        grad: Array,
        *cells: Array,
    ) -> list[Array]:
        units, deltas = earlier.shape[2], []
        carried, peepholes = [np.zeros_like(grad[0]), *cells[:1]], bias[4 * units :]
        for time in reversed(range(len(grad))):
            blocks, to_hidden = _blocks(activations[time], units), grad[time] + carried[0]
            if cells:
                old_cell = activations[time - 1, :, -units:] if time else cells[1]
                delta, to_cell = _lstm_gradient(blocks, peepholes, old_cell, to_hidden, carried[1])
                carried = [blas.matmul(delta, feedback), to_cell]
            elif self.cell in _PLAIN:
                delta = to_hidden * _PLAIN[self.cell][1](blocks[0])
                carried = [blas.matmul(delta, feedback)]
            else:
                delta, *carried = self._gru_gradient(blocks, earlier[time], feedback, to_hidden)
            deltas.append(delta)
        return [np.stack(deltas[::-1]), *carried]

    def _gru_gradient(
        self, blocks: list[Array], hidden: Array, feedback: Array, grad: Array
    ) -> tuple[Array, Array]:
        (reset, update, candidate, recalled), units = blocks, hidden.shape[1]
        to_candidate = grad * (1 - update) * (1 - candidate * candidate)
        to_update = grad * (hidden - candidate) * update * (1 - update)
        if self.cell == "gru":
            to_recalled = blas.matmul(to_candidate, feedback[-units:])
            to_reset, to_hidden, own = to_recalled * hidden, to_recalled * reset, []
        else:
            own = [to_candidate * reset]
            to_reset, to_hidden = to_candidate * recalled, blas.matmul(own[0], feedback[-units:])
        delta = np.concatenate([to_reset * reset * (1 - reset), to_update, to_candidate, *own], 1)
        through_gates = blas.matmul(delta[:, : 2 * units], feedback[:-units])
        return delta, to_hidden + grad * update + through_gates


@op
class OuterProducts(Op):
    """The sum of the outer products of two matrices' rows: left.T @ right."""

    is_traced = False

    def shape(self, left: Shape, right: Shape) -> Shape:
        require(left[0] == right[0], f"shapes {left} and {right} differ in their rows")
        return left[1], right[1]

    def evaluate(self, left: Array, right: Array) -> Array:
        return blas.matmul(left.T, right)


def _peeping(total: Array, peepholes: Array, gate: int, cell: Array) -> Array:
    """Adds what passes through a gate's peepholes, if it has any."""
    return total + peepholes.reshape(3, -1)[gate] * cell if peepholes.size else total


def _lstm(sums: Array, peepholes: Array, old_cell: Array) -> tuple[list[Array], list[Array]]:
    admit, retain, emit, candidate = _blocks(sums, old_cell.shape[1])
    admit = _sigmoid(_peeping(admit, peepholes, 0, old_cell))
    retain, candidate = _sigmoid(_peeping(retain, peepholes, 1, old_cell)), np.tanh(candidate)
    cell = retain * old_cell + admit * candidate
    emit = _sigmoid(_peeping(emit, peepholes, 2, cell))
    return [emit * np.tanh(cell), cell], [admit, retain, emit, candidate, cell]


def _lstm_gradient(
    blocks: list[Array], peepholes: Array, old_cell: Array, to_hidden: Array, to_cell: Array
) -> tuple[Array, Array]:
    admit, retain, emit, candidate, cell = blocks
    squashed = np.tanh(cell)
    to_emit = to_hidden * squashed * emit * (1 - emit)
    to_cell = _peeping(to_cell + to_hidden * emit * (1 - squashed**2), peepholes, 2, to_emit)
    to_admit = to_cell * candidate * admit * (1 - admit)
    to_retain = to_cell * old_cell * retain * (1 - retain)
    to_sums = [to_admit, to_retain, to_emit, to_cell * admit * (1 - candidate * candidate)]
    to_old_cell = _peeping(to_cell * retain, peepholes, 0, to_admit)
    return np.concatenate(to_sums, 1), _peeping(to_old_cell, peepholes, 1, to_retain)


def _rows(sequence: Array) -> Array:
    return sequence.reshape(-1, sequence.shape[2])


def _blocks(rows: Array, units: int) -> list[Array]:
    return [rows[:, start : start + units] for start in range(0, rows.shape[1], units)]


def _laid_out_like(weight: Array, transposed: Array) -> Array:
    """A gradient is added up quickest in its weight's order in memory."""
    return transposed if weight.strides[0] < weight.strides[1] else run(Contiguous(), transposed)
