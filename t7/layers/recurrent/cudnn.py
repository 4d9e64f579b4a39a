"""cudnn's recurrent networks: a stack of layers, in one or both directions, on one flat weight."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from t7.errors import T7Error
from t7.layers.recurrent.state import Stateful, is_filled
from t7.layers.registry import Fields, layer
from t7.layers.weighted import blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require, require_same

GATES = {"CUDNN_LSTM": 4, "CUDNN_GRU": 3, "CUDNN_RNN_RELU": 1, "CUDNN_RNN_TANH": 1}
_PLAIN_CELLS: dict[str, Any] = {"CUDNN_RNN_RELU": "relu", "CUDNN_RNN_TANH": "tanh"}
_STARTS, _ENDS = ("hiddenInput", "cellInput"), ("hiddenOutput", "cellOutput")


class Weights(NamedTuple):
    """Of one layer in one direction. Gates are blocks of rows: i, f, g, o or r, z, n."""

    input: Any
    feedback: Any
    input_bias: Any
    feedback_bias: Any


@layer("cudnn.RNN", init=False)
class CudnnRNN(Stateful):
    """cudnn's stack of recurrent layers. Unless `mode` is set, h = relu(W x + U h + b).

    Shapes: (T, N, inputSize) -> (T, N, hiddenSize * directions).
    numLayers: how many layers. batchFirst: take and give N before T.
    dropout: the share of each layer's input, after the first, to drop in training.
    rememberStates: start each call where the last one ended, if the batch is as large.
    Otherwise it starts from zeros, or from the fields `hiddenInput` and `cellInput`. `hiddenOutput`
    and `cellOutput` are where `forward` ended. Each is (numLayers * directions, N, hiddenSize).
    """

    parameter_names = ("weight",)
    train_effect = "dropout"
    train = False
    weight: np.ndarray
    inputSize: int
    hiddenSize: int
    numLayers: int
    batchFirst: bool = False
    dropout: float = 0
    rememberStates: bool = False
    mode: str = "CUDNN_RNN_RELU"
    bidirectional: str = "CUDNN_UNIDIRECTIONAL"
    inputMode: str = "CUDNN_LINEAR_INPUT"
    hiddenInput: np.ndarray | None = None
    cellInput: np.ndarray | None = None
    _settings: ClassVar[dict[str, Any]] = {"datatype": "CUDNN_DATA_FLOAT", "seed": 0x01234567}

    def __init__(
        self,
        inputSize: int,
        hiddenSize: int,
        numLayers: int,
        batchFirst: bool = False,
        dropout: float = 0,
        rememberStates: bool = False,
    ) -> None:
        self.inputSize, self.hiddenSize, self.numLayers = inputSize, hiddenSize, numLayers
        self.batchFirst, self.dropout, self.rememberStates = batchFirst, dropout, rememberStates
        self.weight, self.train = blank(*self.weight_shape()), True
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        bound = stdv or self.hiddenSize**-0.5
        self.weight[...] = random.generator().uniform(-bound, bound, self.weight.shape)
        return self

    def directions(self) -> int:
        return 2 if self.bidirectional == "CUDNN_BIDIRECTIONAL" else 1

    def weight_shape(self) -> tuple[int]:
        if self.mode not in GATES or self.inputMode != "CUDNN_LINEAR_INPUT":
            raise T7Error(f"t7 does not run {self.mode} with {self.inputMode}")
        require(min(self.inputSize, self.hiddenSize, self.numLayers) > 0, "sizes must be above 0")
        inputs = self.inputSize + (self.numLayers - 1) * self.directions() * self.hiddenSize
        columns = inputs + self.numLayers * (self.hiddenSize + 2)
        return (self.directions() * GATES[self.mode] * self.hiddenSize * columns,)

    def weights_of_layers(self, flat: Any) -> list[Weights]:
        """The parts of an array or a Tensor, for each layer's forward and then backward direction.

        cuDNN stores every layer's two matrices first, and then every layer's two biases.
        """
        rows, directions = GATES[self.mode] * self.hiddenSize, self.directions()
        offset = 0

        def take(*shape: int) -> Any:
            nonlocal offset
            start, size = offset, math.prod(shape)
            offset += size
            part = flat.narrow(0, start, size) if isinstance(flat, Tensor) else flat[start:offset]
            return part.reshape(*shape)

        inputs = [self.inputSize] * directions
        inputs += [directions * self.hiddenSize] * directions * (self.numLayers - 1)
        matrices = [(take(rows, columns), take(rows, self.hiddenSize)) for columns in inputs]
        return [Weights(*pair, take(rows), take(rows)) for pair in matrices]

    def compute(self, input: Tensor) -> Tensor:
        require(isinstance(input, Tensor), "t7 takes padded sequences here, and no packed ones")
        fits = input.ndim == 3 and input.shape[2] == self.inputSize
        require(fits, f"expected sequences of {self.inputSize} features, got shape {input.shape}")
        x = input.swapaxes(0, 1) if self.batchFirst else input
        start, ends, outputs = self._start(x), [], []
        for index, weights in enumerate(self.weights_of_layers(ops.tensor(self.weight))):
            is_backward = index % self.directions() == 1
            state = [part.select(0, index) for part in start]
            y, end = self._run(ops.flip(x, 0) if is_backward else x, weights, state)
            outputs.append(ops.flip(y, 0) if is_backward else y)
            ends.append(end)
            if len(outputs) == self.directions():
                x, outputs = ops.concatenate(outputs, 2), []
                if self.train and self.dropout and index + 1 < start[0].shape[0]:
                    kept = ops.uniform(x.shape, x) >= self.dropout
                    x = x * kept / (1 - self.dropout or 1)
        self.keep([ops.stack(parts, 0) for parts in zip(*ends, strict=True)])
        return x.swapaxes(0, 1) if self.batchFirst else x

    def _start(self, x: Tensor) -> list[Tensor]:
        shape = self.numLayers * self.directions(), x.shape[1], self.hiddenSize
        names = _STARTS if self.mode == "CUDNN_LSTM" else _STARTS[:1]
        given = [getattr(self, name) for name in names]
        if self.rememberStates:
            last = self.recall()
            given = last if last and last[0].shape == shape else [None] * len(names)
        state = [ops.full(shape, 0, x) if part is None else ops.tensor(part) for part in given]
        for name, part in zip(names, state, strict=True):
            require_same(part.shape, shape, name)
        return state

    def _run(self, x: Tensor, weights: Weights, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        size, bias = self.hiddenSize, weights.input_bias + weights.feedback_bias
        if self.mode == "CUDNN_LSTM":

            def reordered(gates: Tensor) -> Tensor:
                return ops.concatenate([gates.narrow(0, n * size, size) for n in (0, 1, 3, 2)], 0)

            from_input, feedback, bias = map(reordered, (weights.input, weights.feedback, bias))
            return ops.rnn("lstm", x, from_input, feedback, bias, state)
        if self.mode == "CUDNN_GRU":  # the reset gate scales the candidate's second bias too
            apart = [own.narrow(0, 2 * size, size) for own in weights[2:]]
            bias = ops.concatenate([bias.narrow(0, 0, 2 * size), *apart], 0)
            return ops.rnn("gru_reset_after", x, weights.input, weights.feedback, bias, state)
        return ops.rnn(_PLAIN_CELLS[self.mode], x, weights.input, weights.feedback, bias, state)

    # State

    @property
    def hiddenOutput(self) -> np.ndarray | None:
        return self.state[0] if self.state else None

    @property
    def cellOutput(self) -> np.ndarray | None:
        return self.state[1] if self.state and self.mode == "CUDNN_LSTM" else None

    def hasMemory(self) -> bool:
        return self.rememberStates

    def remember(self, mode: str = "both") -> Self:
        require(mode in ("both", "neither"), 'cudnn\'s layers remember "both" or "neither"')
        self.rememberStates = mode == "both"
        return self

    def resetStates(self) -> Self:
        self.hiddenInput = self.cellInput = None
        return self.forget()

    def rescue_state(self, stored: Fields) -> None:
        ends = [stored.get(name) for name in _ENDS[: 1 + (self.mode == "CUDNN_LSTM")]]
        if self.rememberStates and all(map(is_filled, ends)):
            self.state = ends

    def write_state(self, fields: dict[Any, Any], dtype: np.dtype) -> None:
        fields |= self._settings | {"numDirections": self.directions()} | fields
        fields.update(zip(_ENDS, self.take_state(fields, dtype) or (), strict=False))

    def _summary(self) -> str:
        layers = f", {self.numLayers} layers" * (self.numLayers > 1)
        return f"{self.inputSize} -> {self.directions() * self.hiddenSize}{layers}"


@layer("cudnn.RNNReLU", init=False)
class RNNReLU(CudnnRNN):
    """A stack of layers h = relu(W x + U h + b).

    Shapes: (T, N, inputSize) -> (T, N, hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """


@layer("cudnn.RNNTanh", init=False)
class RNNTanh(CudnnRNN):
    """A stack of layers h = tanh(W x + U h + b).

    Shapes: (T, N, inputSize) -> (T, N, hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """

    mode = "CUDNN_RNN_TANH"


@layer("cudnn.LSTM", init=False)
class CudnnLSTM(CudnnRNN):
    """A stack of LSTMs: c = f * c + i * g, h = o * tanh(c).

    Shapes: (T, N, inputSize) -> (T, N, hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """

    mode = "CUDNN_LSTM"


@layer("cudnn.GRU", init=False)
class CudnnGRU(CudnnRNN):
    """A stack of GRUs: h = z * h + (1 - z) * tanh(W x + b + r * (U h + b')).

    Shapes: (T, N, inputSize) -> (T, N, hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """

    mode = "CUDNN_GRU"


@layer("cudnn.BLSTM", init=False)
class BLSTM(CudnnLSTM):
    """A CudnnLSTM whose every layer reads forwards and backwards, and joins the two outputs.

    Shapes: (T, N, inputSize) -> (T, N, 2 * hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """

    bidirectional = "CUDNN_BIDIRECTIONAL"


@layer("cudnn.BGRU", init=False)
class BGRU(CudnnGRU):
    """A CudnnGRU whose every layer reads forwards and backwards, and joins the two outputs.

    Shapes: (T, N, inputSize) -> (T, N, 2 * hiddenSize), or with N before T if `batchFirst`.
    numLayers: how many layers. dropout: the share to drop between them, in training.
    rememberStates: start each call where the last one ended. CudnnRNN tells more of the state.
    """

    bidirectional = "CUDNN_BIDIRECTIONAL"
