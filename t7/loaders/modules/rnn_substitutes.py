"""cudnn's recurrent networks in the layers of Element-Research's rnn, which run on a CPU."""

import numpy as np

from t7 import nn
from t7.layers.recurrent.cudnn import CudnnRNN, Weights
from t7.layers.shorthand import added, branches, item, multiplied, series
from t7.runtime.module import Module


def for_the_cpu(stack: CudnnRNN) -> Module | None:
    """Layers that compute the same, on a copy of the weights. None if there are none."""
    is_given_state = stack.hiddenInput is not None or stack.cellInput is not None
    if stack.rememberStates or is_given_state or "weight" not in vars(stack):
        return None
    cells = [_cell(stack.mode, weights) for weights in stack.weights_of_layers(stack.weight)]
    if stack.directions() == 2:
        cells = list(map(_both_ways, cells[::2], cells[1::2]))
    layers = cells[:1]
    for cell in cells[1:]:
        layers += [nn.Dropout(stack.dropout), cell] if stack.dropout else [cell]
    if stack.batchFirst:
        layers = [nn.Transpose([1, 2]), *layers, nn.Transpose([1, 2])]
    network = series(*layers)
    network.name = vars(stack).get("name")
    return network.training() if stack.train else network.evaluate()


def _both_ways(forwards: Module, backwards: Module) -> Module:
    turned = series(nn.SeqReverseSequence(1), backwards, nn.SeqReverseSequence(1))
    return series(branches(forwards, turned), nn.JoinTable(3))


def _cell(mode: str, weights: Weights) -> Module:
    """From (T, N, inputs) to (T, N, hidden)."""
    if mode == "CUDNN_LSTM":
        return _lstm(weights)
    if mode == "CUDNN_GRU":
        step = _gru_step(weights)
    else:
        step = series(_driven(weights), nn.Tanh() if mode == "CUDNN_RNN_TANH" else nn.ReLU())
    return nn.Sequencer(nn.Recurrence(step, weights.feedback.shape[1], 1))


def _lstm(weights: Weights) -> Module:
    def reordered(gates: np.ndarray) -> np.ndarray:
        admit, retain, candidate, emit = np.split(gates, 4)
        return np.concatenate([admit, retain, emit, candidate])

    lstm = nn.SeqLSTM(weights.input.shape[1], weights.feedback.shape[1])
    lstm.weight = reordered(np.hstack([weights.input, weights.feedback])).T.copy()
    lstm.bias = reordered(weights.input_bias + weights.feedback_bias)
    return lstm


def _gru_step(weights: Weights) -> Module:
    """From [x, h] to n + z * (h - n). rnn's own GRUs apply r before the product, not after."""
    reset, update, new = map(Weights._make, zip(*(np.split(w, 3) for w in weights), strict=True))
    fed_back = item(2, _linear(new.feedback, new.feedback_bias))
    gated = multiplied(series(_driven(reset), nn.Sigmoid()), fed_back)
    candidate = series(added(item(1, _linear(new.input, new.input_bias)), gated), nn.Tanh())
    parts = branches(candidate, series(_driven(update), nn.Sigmoid()), item(2))
    change = series(branches(item(3), item(1)), nn.CSubTable())
    return series(parts, added(item(1), multiplied(item(2), change)))


def _driven(weights: Weights) -> Module:
    """From [x, h] to W x + U h and both biases."""
    return added(
        item(1, _linear(weights.input, weights.input_bias)),
        item(2, _linear(weights.feedback, weights.feedback_bias)),
    )


def _linear(weight: np.ndarray, bias: np.ndarray) -> Module:
    linear = nn.Linear(*weight.shape[::-1])
    linear.weight, linear.bias = weight.copy(), bias.copy()
    return linear
