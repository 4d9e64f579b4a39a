"""The ops along a sequence in PyTorch: its own cells where it has them, and a loop for the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan
from torch.nn import functional as F

from t7.backends.torch.rules import rule
from t7.runtime.ops.recurrent import RNN, Scan

# From the state and one step of each sequence to the next state and the outputs.
Step = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]

_OWN = {
    "lstm": torch.lstm,
    "gru_reset_after": torch.gru,
    "tanh": torch.rnn_tanh,
    "relu": torch.rnn_relu,
}


def _has_free_length(sequence: Tensor) -> bool:
    """In an export. PyTorch's own cells would fix it."""
    return isinstance(sequence.shape[0], torch.SymInt)


def _loop(step: Step, state: Sequence[Tensor], sequences: Sequence[Tensor]) -> list[Tensor]:
    """The last state, and then the sequences of the outputs."""
    if _has_free_length(sequences[0]):
        return _exported_loop(step, state, sequences)
    history = []
    for items in zip(*(sequence.unbind() for sequence in sequences), strict=True):
        state, outputs = step(list(state), list(items))
        history.append(outputs)
    return [*state, *map(torch.stack, zip(*history, strict=True))]


def _exported_loop(
    step: Step, state: Sequence[Tensor], sequences: Sequence[Tensor]
) -> list[Tensor]:
    """PyTorch's scan needs a state, and tensors that share no memory."""

    def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]

    def separate(carried: list[Tensor], items: list[Tensor]) -> Any:
        state, outputs = step(carried[1:], items)
        return copies([carried[0], *state]), copies(outputs)

    carried, outputs = scan(
        separate, copies([sequences[0].new_zeros(1), *state]), copies(sequences)
    )
    return [*carried[1:], *outputs]


@rule(Scan)
def _scan(op: Scan, program: Callable[[list[Tensor]], list[Tensor]], *inputs: Tensor) -> Any:
    state, sequences, fixed = op.parted(inputs)

    def step(state: list[Tensor], items: list[Tensor]) -> Any:
        results = program([*state, *items, *fixed])
        return results[: op.states], results[op.states :]

    return _loop(step, state, sequences)


@rule(RNN)
def _rnn(op: RNN, x: Tensor, weight: Tensor, feedback: Tensor, bias: Tensor, *state: Tensor) -> Any:
    bias, own_bias = bias[: len(weight)], bias[len(weight) :]
    if op.cell not in _OWN or _has_free_length(x):

        def step(state: list[Tensor], items: list[Tensor]) -> Any:
            state = _step(op, items[0], feedback, own_bias, *state)
            return state, state[:1]

        _, *cell, outputs = _loop(step, state, [F.linear(x, weight, bias)])
        return [outputs, None, *cell]
    weights = [weight, feedback, bias, F.pad(own_bias, (len(bias) - len(own_bias), 0))]
    if op.cell == "lstm":  # its candidate comes before its output gate
        weights = [torch.cat([array.chunk(4)[n] for n in (0, 1, 3, 2)]) for array in weights]
    first: Any = (
        [part[None].contiguous() for part in state] if state[1:] else state[0][None].contiguous()
    )
    layers, dropout, keeps_for_gradient = 1, 0.0, torch.is_grad_enabled()
    options = True, layers, dropout, keeps_for_gradient, False, False
    function: Any = _OWN[op.cell]
    outputs, _, *cell = function(x, first, [array.contiguous() for array in weights], *options)
    return [outputs, None, *(part[0] for part in cell)]


def _step(
    op: RNN, sums: Tensor, feedback: Tensor, own_bias: Tensor, *state: Tensor
) -> list[Tensor]:
    hidden, units = state[0], feedback.shape[1]
    if op.gates == 1:
        return [getattr(torch, op.cell)(sums + F.linear(hidden, feedback))]
    if op.gates == 4:
        admit, retain, emit, candidate = (sums + F.linear(hidden, feedback)).chunk(4, 1)
        if peepholes := own_bias.chunk(3) if op.cell == "peephole_lstm" else ():
            admit, retain = admit + peepholes[0] * state[1], retain + peepholes[1] * state[1]
        cell = retain.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        emit = emit + peepholes[2] * cell if peepholes else emit
        return [emit.sigmoid() * cell.tanh(), cell]
    reset, update = (sums[:, :-units] + F.linear(hidden, feedback[:-units])).sigmoid().chunk(2, 1)
    if op.cell == "gru":
        recalled = F.linear(reset * hidden, feedback[-units:])
    else:
        recalled = reset * F.linear(hidden, feedback[-units:], own_bias)
    candidate = (sums[:, -units:] + recalled).tanh()
    return [candidate + update * (hidden - candidate)]
