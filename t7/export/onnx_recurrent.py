"""The ops along a sequence in ONNX: its own LSTM, GRU and RNN, and Scan for any other step."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from t7.export.onnx_builder import Builder, Operand, element_type, rule
from t7.export.onnx_rules import sliced
from t7.runtime import rewriting
from t7.runtime.ops.recurrent import RNN, Scan
from t7.runtime.recording import Value

# Each cell's operator, its options, and where ONNX's gates lie among ours.
_CELLS: dict[str, tuple[str, dict[str, Any], tuple[int, ...]]] = {
    "lstm": ("LSTM", {}, (0, 2, 1, 3)),
    "gru": ("GRU", {}, (1, 0, 2)),
    "gru_reset_after": ("GRU", {"linear_before_reset": 1}, (1, 0, 2)),
    "tanh": ("RNN", {}, (0,)),
    "sigmoid": ("RNN", {"activations": ["Sigmoid"]}, (0,)),
    "relu": ("RNN", {"activations": ["Relu"]}, (0,)),
}


def _block(add: Builder, value: Value, index: int, units: int) -> Operand:
    """A gate's rows: a constant, if the whole is one."""
    start, array = index * units, add.graph.constants.get(value)
    end = start + units
    return sliced(add, value, 0, start, end) if array is None else array[start:end]


@rule(RNN)
def _rnn(
    add: Builder, op: RNN, x: Value, weight: Value, feedback: Value, bias: Value, *state: Value
) -> list[str | None]:
    if op.cell == "peephole_lstm":
        return _peephole_lstm(add, x, weight, feedback, bias, state)
    (kind, options, order), units = _CELLS[op.cell], int(feedback.shape[1])

    def stacked(value: Value, blocks: Sequence[int | None]) -> Operand:
        """These blocks of rows, with zeros for None, under an axis for the one direction."""
        zeros = np.zeros(units, value.dtype)
        parts: Any = [zeros if n is None else _block(add, value, n, units) for n in blocks]
        if value in add.graph.constants:
            return np.concatenate(parts)[None]
        return add("Unsqueeze", add("Concat", *parts, axis=0), add.sizes([0]))

    recurrent_biases = [None, None, 3] if op.cell == "gru_reset_after" else [None] * op.gates
    weights = (
        stacked(weight, order),
        stacked(feedback, order),
        stacked(bias, [*order, *recurrent_biases]),
    )
    first = [add("Unsqueeze", part, add.sizes([0])) for part in state]
    outputs, _, *cell = add.several(
        1 + len(state), kind, x, *weights, None, *first, hidden_size=units, **options
    )
    last_cell = [add("Squeeze", name, add.sizes([0])) for name in cell]
    return [add("Squeeze", outputs, add.sizes([1])), None, *last_cell]


def _peephole_lstm(
    add: Builder, x: Value, weight: Value, feedback: Value, bias: Value, state: Sequence[Value]
) -> list[str | None]:
    """As a loop, since OpenVINO silently ignores the peepholes of ONNX's LSTM."""
    rows, units = map(int, feedback.shape)
    driven = add("Add", add("MatMul", x, add("Transpose", weight)), sliced(add, bias, 0, 0, rows))
    peepholes = [_block(add, bias, n, units) for n in (4, 5, 6)]
    recalling, body = add.name_of(feedback), add.nested(add.graph)
    hidden, old_cell, sums = names = [add.fresh("step") for _ in range(3)]
    total = body("Gemm", hidden, recalling, sums, transB=1)
    blocks = body.several(4, "Split", total, add.sizes([units] * 4), axis=1)

    def gate(index: int, cell: str) -> str:
        return body("Sigmoid", body("Add", blocks[index], body("Mul", peepholes[index], cell)))

    admitted = body("Mul", gate(0, old_cell), body("Tanh", blocks[3]))
    cell = body("Add", body("Mul", gate(1, old_cell), old_cell), admitted)
    output = body("Mul", gate(2, cell), body("Tanh", cell))
    results = [body("Max", v, v) for v in (output, cell, output)]  # see `_scan`
    given = map(_declared, names, [*state, Value((x.shape[1], rows), x.dtype)])
    taken = [_declared(name, state[0]) for name in results]
    graph = helper.make_graph(body.nodes, add.fresh("body"), list(given), taken)
    _, last_cell, outputs = add.several(3, "Scan", *state, driven, body=graph, num_scan_inputs=1)
    return [outputs, None, last_cell]


@rule(Scan)
def _scan(add: Builder, op: Scan, *inputs: Value) -> list[str]:
    """The body reads what is the same at all steps from the graph around it."""
    state, sequences, fixed = op.parted(inputs)
    own, shared = op.step.inputs[: -len(fixed) or None], op.step.inputs[len(inputs) - len(fixed) :]
    pairs = list(zip(shared, fixed, strict=True))
    constants = {inner: add.graph.constants[v] for inner, v in pairs if v in add.graph.constants}
    step = rewriting.for_frameworks(dataclasses.replace(op.step, constants=constants))
    body, names = add.nested(step), [add.fresh("step") for _ in own]
    for value, name in zip(own, names, strict=True):
        body.bind(value, name)
    for inner, value in pairs:
        body.bind(inner, add.name_of(value))
    for node in step.nodes:
        body.write(node)
    # OpenVINO drops an Identity, and may then write one part of the state over another.
    results = [
        body("Max", v, v) if n < op.states and v.dtype.kind == "f" else body("Identity", v)
        for n, v in enumerate(step.outputs)
    ]
    ends = (map(_declared, *end) for end in ((names, own), (results, step.outputs)))
    graph = helper.make_graph(body.nodes, add.fresh("body"), *map(list, ends))
    return add.several(
        len(results), "Scan", *state, *sequences, body=graph, num_scan_inputs=len(sequences)
    )


def _declared(name: str, value: Value) -> Any:
    sizes = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_value_info(name, element_type(value.dtype), sizes)
