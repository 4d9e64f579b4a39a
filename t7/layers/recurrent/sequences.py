"""Layers that run a whole sequence on one weight matrix, from torch-rnn and Element-Research."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from t7.layers.recurrent.state import Remembering, Stateful, is_filled, require_numbers
from t7.layers.registry import Fields, layer
from t7.layers.weighted import blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.sizes import Shape, require, require_same

# From a step's share of the input and the state before it, the state after it.
Step = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]


class Part(NamedTuple):
    """Where Torch7 keeps one tensor of a state."""

    start: str  # filled once a sequence has run
    history: str  # its value at every step of that sequence
    user: str = ""  # set by a user to start the next sequence from


def _blocks(gates: Tensor, count: int) -> list[Tensor]:
    width = gates.shape[1] // count
    return [gates.narrow(1, index * width, width) for index in range(count)]


def _lstm_step(feedback: Tensor) -> Step:
    def step(driven: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        cell, hidden = state
        *gates, candidate = _blocks(driven + hidden @ feedback, 4)
        admit, retain, emit = map(ops.sigmoid, gates)
        cell = retain * cell + admit * ops.tanh(candidate)
        return [cell, emit * ops.tanh(cell)]

    return step


class SequenceLayer(Stateful):
    """Takes a sequence, alone or in a table after the last parts of a state to start from."""

    parts: ClassVar[tuple[Part, ...]]  # the last is the output
    gate_count: ClassVar[int]
    weight: np.ndarray  # the input's rows, then the output's
    bias: np.ndarray

    def initialise(self, inputs: int, hidden: int, outputs: int) -> None:
        gates = self.gate_count * hidden
        self.weight, self.bias = blank(inputs + outputs, gates), blank(gates)
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        hidden = self.bias.size // self.gate_count
        inputs = len(self.weight) - self.widths()[-1]
        self.weight[...] = random.normal(stdv or (inputs + hidden) ** -0.5, *self.weight.shape)
        self.bias.fill(0)
        self.bias[hidden : 2 * hidden] = 1  # the second gate starts by holding on to the past
        return super().reset(stdv)

    def stepper(self, feedback: Tensor) -> Step:
        raise NotImplementedError

    def time_axis(self) -> int:
        return 1

    def history_axis(self) -> int:
        return self.time_axis()

    def widths(self) -> list[int]:
        return [self.bias.size // self.gate_count] * len(self.parts)

    def masked(self, state: list[Tensor], x: Tensor, time: int) -> list[Tensor]:
        return state

    def resumed(self) -> list[Any]:
        """The parts of the state to start from, with None for zeros."""
        return (self.hasMemory() and self.recall()) or [None] * len(self.parts)

    def compute(self, input: Any) -> Tensor:
        *given, x = input if isinstance(input, list) and input else [input]
        x, weight, axis = ops.tensor(x), ops.tensor(self.weight), self.time_axis()
        outputs = self.widths()[-1]
        inputs = len(self.weight) - outputs
        fits = x.ndim == 3 and x.shape[2] == inputs
        require(fits, f"expected a batch of sequences of {inputs} features, got shape {x.shape}")
        rows = x.reshape(-1, inputs) @ weight.narrow(0, 0, inputs) + self.bias
        driven = rows.reshape(*x.shape[:2], -1)
        step, history = self.stepper(weight.narrow(0, inputs, outputs)), []
        state = self._start(given, [(x.shape[1 - axis], width) for width in self.widths()], rows)
        for time in range(x.shape[axis]):
            state = self.masked(step(driven.select(axis, time), state), x, time)
            history.append(state[-1])
        self.keep(state)
        return ops.stack(history, axis)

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
    gate_count = 4

    def stepper(self, feedback: Tensor) -> Step:
        return _lstm_step(feedback)


@layer("nn.VanillaRNN", init=False)
class VanillaRNN(TorchRnnLayer):
    """torch-rnn's plain recurrence over whole sequences: h = tanh(W x + U h + b).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: x or [h0, x] -> (N, T, hidden_dim), with x (N, T, input_dim) and h0 (N, hidden_dim).
    """

    parts = (Part("h0", "output"),)
    gate_count = 1

    def stepper(self, feedback: Tensor) -> Step:
        return lambda driven, state: [ops.tanh(driven + state[0] @ feedback)]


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

    def masked(self, state: list[Tensor], x: Tensor, time: int) -> list[Tensor]:
        if not self.maskzero:
            return state
        live = abs(x.select(self.time_axis(), time)).sum(1, keepdims=True) > 0
        return [part * live for part in state]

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
    gate_count = 4

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        self.inputsize, self.hiddensize = inputsize, hiddensize
        self.outputsize = outputsize or hiddensize
        fits = self.outputsize == hiddensize or isinstance(self, SeqLSTMP)
        require(fits, "a SeqLSTM's outputsize is its hiddensize: use a SeqLSTMP for another")
        self.initialise(inputsize, hiddensize, self.outputsize)

    def stepper(self, feedback: Tensor) -> Step:
        return _lstm_step(feedback)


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

    def stepper(self, feedback: Tensor) -> Step:
        plain, projection = _lstm_step(feedback), ops.tensor(self.weightO)

        def step(driven: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
            cell, hidden = plain(driven, state)
            return [cell, hidden @ projection]

        return step


@layer("nn.SeqGRU", init=False)
class SeqGRU(SeqLayer):
    """A GRU over whole sequences: h = z * h + (1 - z) * tanh(W x + U (r * h) + b).

    Each call starts from zeros, or after `remember()` from where the last one ended.
    Shapes: (T, N, inputSize) -> (T, N, outputSize), or with N before T once `batchfirst` is set.
    """

    parts = (Part("h0", "_output", "userPrevOutput"),)
    gate_count = 3

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self.inputSize, self.outputSize = inputSize, outputSize
        self.initialise(inputSize, outputSize, outputSize)

    def stepper(self, feedback: Tensor) -> Step:
        to_reset, to_update, to_candidate = _blocks(feedback, 3)

        def step(driven: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
            hidden, (reset, update, candidate) = state[0], _blocks(driven, 3)
            reset = ops.sigmoid(reset + hidden @ to_reset)
            update = ops.sigmoid(update + hidden @ to_update)
            candidate = ops.tanh(candidate + (reset * hidden) @ to_candidate)
            return [candidate + update * (hidden - candidate)]

        return step
