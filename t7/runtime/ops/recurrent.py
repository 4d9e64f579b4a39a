"""Ops that run along a sequence, whose steps are its first axis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from t7.runtime import blas
from t7.runtime.ops.base import Array, Gradients, Keep, Saved, SeveralResults, op
from t7.runtime.ops.convolution import WeightGradient
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.pointwise import FUNCTIONS
from t7.runtime.ops.reductions import Linear
from t7.runtime.sizes import Shape, examples, require, require_same
from t7.runtime.window import Window

Cell = Literal["lstm", "gru", "gru_reset_after", "tanh", "sigmoid", "relu"]
GATES = {"lstm": 4, "gru": 3, "gru_reset_after": 3, "tanh": 1, "sigmoid": 1, "relu": 1}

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
        return self.gates + (self.cell == "gru_reset_after")

    def shape(
        self, x: Shape, weight: Shape, feedback: Shape, bias: Shape, *state: Shape
    ) -> list[Shape]:
        fits = len(x) == 3 and len(feedback) == 2 and all(examples((*x, *feedback)))
        require(fits, f"expected steps by samples by features, got shape {x}")
        (steps, samples, inputs), units = x, feedback[1]
        require_same(weight, (self.gates * units, inputs), "a weight")
        require_same(feedback, (self.gates * units, units), "a recurrent weight")
        require_same(bias, (self.biases * units,), "a bias")
        require(len(state) == 1 + (self.cell == "lstm"), f"a state cannot have {len(state)} parts")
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
        if self.cell == "lstm":
            sums = sums + blas.matmul(hidden, feedback)
            gates, candidate = _sigmoid(sums[:, :-units]), np.tanh(sums[:, -units:])
            admit, retain, emit = _blocks(gates, units)
            cell = retain * state[1] + admit * candidate
            return [emit * np.tanh(cell), cell], [gates, candidate, cell]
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
        (x, weight, feedback, _, *state), (outputs, activations, *_) = saved.inputs, saved.output
        given = [
            np.zeros_like(like) if part is None else part
            for part, like in zip((grad[0], *grad[2:]), (outputs, *state[1:]), strict=True)
        ]
        earlier = np.concatenate([state[0][None], outputs[:-1]])
        deltas, *to_state = run(
            RNNGradient(self.cell), activations, earlier, feedback, *given, *state[1:]
        )
        rows, units = _rows(deltas), feedback.shape[1]
        driven = rows[:, : len(weight)]
        to_x = run(Linear(), driven, weight.T, None).reshape(x.shape) if saved.wanted[0] else None
        to_weight = _outer(driven, _rows(x), weight) if saved.wanted[1] else None
        to_feedback = None
        if saved.wanted[2] and self.gates != 3:
            to_feedback = _outer(rows, _rows(earlier), feedback)
        elif saved.wanted[2]:
            recalled = activations[..., -units:] if self.cell == "gru" else earlier
            parts = (rows[:, : 2 * units], _rows(earlier)), (rows[:, -units:], _rows(recalled))
            to_feedback = np.concatenate([_outer(*part, feedback) for part in parts])
        return [to_x, to_weight, to_feedback, rows.sum(0), *to_state]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        (steps, samples, units), (rows, features) = result, inputs[1]
        return 2 * steps * samples * rows * (features + units)


@op
class RNNGradient(SeveralResults):
    """Goes back through an RNN's steps, given the output before each and the outputs' gradient.

    An LSTM's also takes its last cell's gradient and its first cell. It gives the gradients of the
    sums at each step, in blocks like those of the bias, and of the first state.
    """

    cell: Cell
    is_traced = False

    def shape(self, activations: Shape, earlier: Shape, *others: Shape) -> list[Shape]:
        steps, samples, units = earlier
        state = [(samples, units)] * (1 + (self.cell == "lstm"))
        return [(steps, samples, RNN(self.cell).biases * units), *state]

    def evaluate(
        self, activations: Array, earlier: Array, feedback: Array, grad: Array, *cells: Array
    ) -> list[Array]:
        units, deltas = earlier.shape[2], []
        carried = [np.zeros_like(grad[0]), *cells[:1]]
        for time in reversed(range(len(grad))):
            blocks, to_hidden = _blocks(activations[time], units), grad[time] + carried[0]
            if self.cell == "lstm":
                old_cell = activations[time - 1, :, -units:] if time else cells[1]
                delta, to_cell = _lstm_gradient(blocks, old_cell, to_hidden, carried[1])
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


def _lstm_gradient(
    blocks: list[Array], old_cell: Array, to_hidden: Array, to_cell: Array
) -> tuple[Array, Array]:
    admit, retain, emit, candidate, cell = blocks
    squashed = np.tanh(cell)
    to_cell = to_cell + to_hidden * emit * (1 - squashed * squashed)
    to_sums = [
        to_cell * candidate * admit * (1 - admit),
        to_cell * old_cell * retain * (1 - retain),
        to_hidden * squashed * emit * (1 - emit),
        to_cell * admit * (1 - candidate * candidate),
    ]
    return np.concatenate(to_sums, 1), to_cell * retain


def _rows(sequence: Array) -> Array:
    return sequence.reshape(-1, sequence.shape[2])


def _blocks(rows: Array, units: int) -> list[Array]:
    return [rows[:, start : start + units] for start in range(0, rows.shape[1], units)]


def _outer(grad: Array, x: Array, like: Array) -> Array:
    """The gradient of a weight, in that weight's order in memory."""
    if like.strides[0] < like.strides[1]:
        return _outer(x, grad, like.T).T
    return run(WeightGradient(Window.of([1]), 1), x.T[None], grad.T[None])[..., 0]
