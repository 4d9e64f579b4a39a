"""The ops along a sequence: nn.LSTM and its kin where they are exact, and else a loop."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.export.source.description import Part
from t7.export.source.spelling import Speller, rule
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array, free_options
from t7.runtime.ops.recurrent import RNN, Scan
from t7.runtime.ops.sources import Fill
from t7.runtime.recording import FLOAT32, Value

_KINDS = {"lstm": "nn.LSTM", "gru_reset_after": "nn.GRU", "tanh": "nn.RNN", "relu": "nn.RNN"}


@rule(Scan)
def _scan(s: Speller, op: Scan, *inputs: Value) -> str:
    state, sequences, fixed = op.parted(inputs)
    names = ["state"] * len(state) + ["x"] * len(sequences) + ["fixed"] * len(fixed)
    graph = dataclasses.replace(op.step, outputs=list(leaves(op.step.outputs)))
    step = s.name(Speller(graph, s.context).module("Step", names))
    code = f"scan({step}, [{s.tensors(*state)}], [{s.tensors(*sequences)}], {s.tensors(*fixed)})"
    return code if s.node.results[1:] else f"{code}[0]"


@rule(RNN)
def _rnn(s: Speller, op: RNN, x: Value, *others: Value) -> None:
    (weight, feedback, bias, *state), (outputs, _, *cell) = others, s.node.results
    if module := _standard(s, op, [weight, feedback, bias]):
        first = ", ".join(f"{s.tensor(part)}[None].contiguous()" for part in state)
        start = "" if all(_is_zero(s, part) for part in state) else f", ({first})"
        both = Value((), FLOAT32)
        s.add(f"{s.name(module)}({s.tensor(x)}{start})", noun="results", results=[both])
        s.add(f"{s.name(both)}[0]", noun="hidden", results=[outputs])
        if cell:
            s.add(f"{s.name(both)}[1][1][0]", noun="cell", results=cell)
        return
    rows, sums = weight.shape[0], Value((), FLOAT32)
    has_more = op.biases > op.gates
    code = f"F.linear({s.tensors(x, weight)}, {s.tensor(bias)}{f'[:{rows}]' * has_more})"
    s.add(code, noun="sums", results=[sums])
    given = f"{s.name(sums)}, {s.tensors(feedback, *state)}"
    given += f", {s.tensor(bias)}[{rows}:]" * has_more
    if op.gates == 1:
        code = f"run_rnn({given}, torch.{op.cell})"
    else:
        code = f"run_{op.cell if op.gates == 4 else 'gru'}({given})"
    s.add(code, noun="hidden", results=[outputs, *cell])


def _is_zero(s: Speller, value: Value) -> bool:
    node = s.producers.get(value)
    return bool(node and isinstance(node.op, Fill) and s.filling(node.op) == "(0)")


def _standard(s: Speller, op: RNN, weights: Sequence[Value]) -> Part | None:
    sources: set[int] = set()
    arrays: list[Any] = [_computed(s, value, sources) for value in weights]
    if op.cell not in _KINDS or not s.context.repacks or any(array is None for array in arrays):
        return None
    weight, feedback, bias = arrays
    rows = len(weight)
    arrays[2:] = bias[:rows], np.pad(bias[rows:], (2 * rows - len(bias), 0))
    if op.cell == "lstm":  # PyTorch's candidate comes before its output gate
        arrays = [np.concatenate([np.split(a, 4)[gate] for gate in (0, 1, 3, 2)]) for a in arrays]
    arguments: dict[str, Any] = {"input_size": weight.shape[1], "hidden_size": feedback.shape[1]}
    if op.cell == "relu":
        arguments["nonlinearity"] = "relu"
    names = "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"
    part = Part(_KINDS[op.cell], arguments, dict(zip(names, arrays, strict=True)))
    key = frozenset(sources), op.cell, *(array.tobytes() for array in arrays)
    return s.context.repacked.setdefault(key, part)


def _computed(s: Speller, value: Value, sources: set[int]) -> Array | None:
    """What the value is, if no input has a say in it. Notes the weights that it is made of."""
    if (array := s.graph.constants.get(value)) is not None:
        if share := s.context.shares.get(id(array)):
            sources.add(id(share.whole))
        return array
    node = s.producers.get(value)
    if node is None or not node.op.is_pure or free_options(node.op):
        return None
    known: dict[Any, Any] = {None: None}
    for operand in filter(None, node.inputs):
        known[operand] = _computed(s, operand, sources)
        if known[operand] is None:
            return None
    return dict(node.evaluate(known))[value]
