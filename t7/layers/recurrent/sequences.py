"""Layers that run a whole sequence on one weight matrix, from torch-rnn and Element-Research."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from t7.layers.recurrent.state import Remembering, Stateful, is_filled, require_numbers
from t7.layers.registry import Fields, layer
from t7.layers.weighted import blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.ops.recurrent import GATES, Cell
from t7.runtime.scanning import scan
from t7.runtime.sizes import Shape, require, require_same


class Part(NamedTuple):
    """Where Torch7 keeps one tensor of a state."""

    start: str  # filled once a sequence has run
    history: str  # its value at every step of that sequence
    user: str = ""  # set by a user to start the next sequence from


class SequenceLayer(Stateful):
    """Takes a sequence, alone or in a table after the last parts of a state to start from."""

    parts: ClassVar[tuple[Part, ...]]  # the last is the output
    cell_kind: ClassVar[Cell]
    weight: np.ndarray  # the input's rows, then the output's
    bias: np.ndarray

    def initialise(self, inputs: int, hidden: int, outputs: int) -> None:
        gates = GATES[self.cell_kind] * hidden
        self.weight, self.bias = blank(inputs + outputs, gates), blank(gates)
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        hidden = self.bias.size // GATES[self.cell_kind]
        inputs = len(self.weight) - self.widths()[-1]
        self.weight[...] = random.normal(stdv or (inputs + hidden) ** -0.5, *self.weight.shape)
        self.bias.fill(0)
        self.bias[hidden : 2 * hidden] = 1  # the second gate starts by holding on to the past
        return super().reset(stdv)

    def time_axis(self) -> int:
        return 1

    def history_axis(self) -> int:
        return self.time_axis()

    def widths(self) -> list[int]:
        return [self.bias.size // GATES[self.cell_kind]] * len(self.parts)

    def resumed(self) -> list[Any]:
        """The parts of the state to start from, with None for zeros."""
        return (self.hasMemory() and self.recall()) or [None] * len(self.parts)

    def compute(self, input: Any) -> Tensor:
        *given, x = input if isinstance(input, list) and input else [input]
        x, axis, inputs = ops.tensor(x), self.time_axis(), len(self.weight) - self.widths()[-1]
        fits = x.ndim == 3 and x.shape[2] == inputs
        require(fits, f"expected a batch of sequences of {inputs} features, got shape {x.shape}")
        state = self._start(given, [(x.shape[1 - axis], width) for width in self.widths()], x)
        steps, state = self.run(x.swapaxes(0, 1) if axis else x, state)
        self.keep(state)
        return steps.swapaxes(0, 1) if axis else steps

    def weights(self) -> list[Tensor]:
        """For the input and for the last output, each as a Linear holds its own."""
        weight, outputs = ops.tensor(self.weight), self.widths()[-1]
        inputs = len(self.weight) - outputs
        return [weight.narrow(0, *rows).swapaxes(0, 1) for rows in ((0, inputs), (inputs, outputs))]

    def run(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The outputs and the last state, for steps by samples by features."""
        weight, feedback = self.weights()
        outputs, state = ops.rnn(self.cell_kind, x, weight, feedback, self.bias, state[::-1])
        return outputs, state[::-1]

    def _start(self, given: list[Tensor], shapes: Sequence[Shape], like: Tensor) -> list[Tensor]:
        missing = len(shapes) - len(given)
        require(missing >= 0, f"expected {len(shapes) + 1} inputs at most, got {len(given) + 1}")
        resumed = self.resumed()[:missing] if missing else []
        for part, shape in zip(resumed, shapes, strict=False):
            fits = part is None or part.shape == shape
            require(fits, "the batch size changed in the middle of a sequence: call forget() first")
        state = [
            ops.full(shape, 0, like) if part is None else ops.tensor(part)
            for part, shape in zip([*resumed, *given], shapes, strict=True)
        ]
        for part, shape in zip(state, shapes, strict=True):
            require_same(part.shape, shape, "a state")
        return state

    def resetStates(self) -> Self:
        return self.forget()

    def rescue_state(self, stored: Fields) -> None:
        if all(is_filled(stored.get(name)) for part in self.parts for name in part[:2]):
            self.state = [stored[part.history].take(-1, self.history_axis()) for part in self.parts]

    def write_state(self, fields: dict[Any, Any], dtype: np.dtype) -> None:
        for part, last in zip(self.parts, self.take_state(fields, dtype) or (), strict=False):
            fields[part.start] = last.copy()
            fields[part.history] = np.expand_dims(last, self.history_axis()).copy()

    def _summary(self) -> str:
        outputs = self.widths()[-1]
        return f"{len(self.weight) - outputs} -> {outputs}"


class TorchRnnLayer(SequenceLayer):
    """Takes samples by steps by features."""

    remember_states: bool = False

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        self.input_dim, self.hidden_dim, self.remember_states = input_dim, hidden_dim, False
        self.initialise(input_dim, hidden_dim, hidden_dim)

    def hasMemory(self) -> bool:
        return self.remember_states

    def remember(self, mode: str = "both") -> Self:
        require(mode in ("both", "neither"), 'torch-rnn\'s layers remember "both" or "neither"')
        self.remember_states = mode == "both"
        return self


@layer("nn.LSTM", when=lambda fields: "hidden_dim" in fields, init=False)
class TorchRnnLSTM(TorchRnnLayer):
    """torch-rnn's LSTM over whole sequences: c = f * c + i * g, h = o * tanh(c).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: x, [h0, x] or [c0, h0, x]
        -> (N, T, hidden_dim), with x (N, T, input_dim) and the starting states (N, hidden_dim).
    """

    parts = Part("c0", "cell"), Part("h0", "output")
    cell_kind = "lstm"


@layer("nn.VanillaRNN", init=False)
class VanillaRNN(TorchRnnLayer):
    """torch-rnn's plain recurrence over whole sequences: h = tanh(W x + U h + b).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: x or [h0, x] -> (N, T, hidden_dim), with x (N, T, input_dim) and h0 (N, hidden_dim).
    """

    parts = (Part("h0", "output"),)
    cell_kind = "tanh"


class SeqLayer(Remembering, SequenceLayer):
    """Takes steps by samples by features, unless `batchfirst`."""

    batchfirst: bool = False
    maskzero: bool = False

    def maskZero(self) -> Self:
        """Let a step of zeros end a sample's sequence."""
        self.maskzero = True
        return self

    def time_axis(self) -> int:
        return 1 if self.batchfirst else 0

    def history_axis(self) -> int:
        return 0

    def is_standard(self) -> bool:
        return not self.maskzero

    def step(self, driven: Tensor, feedback: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        """The next state, given the input's share of the gates' sums."""
        raise NotImplementedError

    def run(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if self.is_standard():
            return super().run(x, state)
        (steps, samples, inputs), gates = x.shape, self.bias.size
        rows = x.reshape(steps * samples, inputs)
        driven = ops.linear(rows, self.weights()[0], self.bias)
        if self.maskzero:  # one more column says which samples are live
            driven = ops.concatenate([driven, abs(rows).sum(1, keepdims=True) > 0], 1)

        def step(item: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            state = self.step(item.narrow(1, 0, gates), self.weights()[1], state)
            state = [part * item.narrow(1, gates, 1) for part in state] if self.maskzero else state
            return state[-1], state

        return scan(step, driven.reshape(steps, samples, driven.shape[1]), state)

    def resumed(self) -> list[Any]:
        state = list(super().resumed())
        for index, part in enumerate(self.parts):
            if is_filled(vars(self).get(part.user)):
                require_numbers()  # it serves once
                state[index] = ops.tensor(vars(self).pop(part.user))
        return state


@layer("nn.SeqLSTM", init=False)
class SeqLSTM(SeqLayer):
    """An LSTM without peepholes over whole sequences: c = f * c + i * g, h = o * tanh(c).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: (T, N, inputsize) -> (T, N, hiddensize), or with N before T once `batchfirst` is set.
    outputsize: for SeqLSTMP; here it can only equal hiddensize.
    """

    parts = Part("c0", "cell", "userPrevCell"), Part("h0", "_output", "userPrevOutput")
    cell_kind = "lstm"

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        self.inputsize, self.hiddensize = inputsize, hiddensize
        self.outputsize = outputsize or hiddensize
        fits = self.outputsize == hiddensize or isinstance(self, SeqLSTMP)
        require(fits, "a SeqLSTM's outputsize is its hiddensize: use a SeqLSTMP for another")
        self.initialise(inputsize, hiddensize, self.outputsize)

    def step(self, driven: Tensor, feedback: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        *gates, candidate = _blocks(driven + ops.linear(state[1], feedback), 4, 1)
        admit, retain, emit = map(ops.sigmoid, gates)
        cell = retain * state[0] + admit * ops.tanh(candidate)
        return [cell, emit * ops.tanh(cell)]


@layer("nn.SeqLSTMP", init=False)
class SeqLSTMP(SeqLSTM):
    """A SeqLSTM that projects each output, and so what it feeds back: h = (o * tanh(c)) @ weightO.

    Shapes: (T, N, inputsize) -> (T, N, outputsize), or with N before T once `batchfirst` is set.
    hiddensize: the size of the cell.
    """

    parameter_names = ("weight", "bias", "weightO")
    weightO: np.ndarray

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int) -> None:
        self.weightO = blank(hiddensize, outputsize)
        super().__init__(inputsize, hiddensize, outputsize)

    def reset(self, stdv: float | None = None) -> Self:
        self.weightO[...] = random.normal(stdv or sum(self.widths()) ** -0.5, *self.widths())
        return super().reset(stdv)

    def widths(self) -> list[int]:
        return list(self.weightO.shape)

    def is_standard(self) -> bool:
        return False

    def step(self, driven: Tensor, feedback: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        cell, hidden = super().step(driven, feedback, state)
        return [cell, ops.linear(hidden, ops.tensor(self.weightO).swapaxes(0, 1))]


@layer("nn.SeqGRU", init=False)
class SeqGRU(SeqLayer):
    """A GRU over whole sequences: h = z * h + (1 - z) * tanh(W x + U (r * h) + b).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: (T, N, inputSize) -> (T, N, outputSize), or with N before T once `batchfirst` is set.
    """

    parts = (Part("h0", "_output", "userPrevOutput"),)
    cell_kind = "gru"

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self.inputSize, self.outputSize = inputSize, outputSize
        self.initialise(inputSize, outputSize, outputSize)

    def step(self, driven: Tensor, feedback: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        to_reset, to_update, to_candidate = _blocks(feedback, 3, 0)
        hidden, (reset, update, candidate) = state[0], _blocks(driven, 3, 1)
        reset = ops.sigmoid(reset + ops.linear(hidden, to_reset))
        update = ops.sigmoid(update + ops.linear(hidden, to_update))
        candidate = ops.tanh(candidate + ops.linear(reset * hidden, to_candidate))
        return [candidate + update * (hidden - candidate)]


def _blocks(gates: Tensor, count: int, axis: int) -> list[Tensor]:
    width = gates.shape[axis] // count
    return [gates.narrow(axis, index * width, width) for index in range(count)]
