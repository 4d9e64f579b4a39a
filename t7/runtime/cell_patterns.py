"""Recognising the standard cells in a traced step, whichever modules they were built from."""

import math
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from t7.runtime.graph import Graph, Node
from t7.runtime.ops import layout, pointwise
from t7.runtime.ops.base import Array, with_sizes
from t7.runtime.ops.recurrent import Cell
from t7.runtime.ops.reductions import Linear
from t7.runtime.recording import Value
from t7.runtime.sizes import example, examples

Bindings = dict[str, Any]


class Term(NamedTuple):
    """A product of `source` with the block of a Linear's weight that starts here."""

    source: Value
    weight: Value
    bias: Value | None
    row: int
    column: int


class Peephole(NamedTuple):
    """A product of each of the source's units with a weight of its own."""

    source: Value
    weight: Value


class Gate(NamedTuple):
    driven: Term  # by the step's input
    recalled: Term


class Match(NamedTuple):
    cell: Cell
    gates: list[Gate]  # in the order of the op
    state: list[Value]
    peepholes: list[Value]  # their weights


class _Activation(NamedTuple):
    """In a pattern: this function of a sum of products, whose terms are bound to the name."""

    function: str
    name: str


def _sigmoid(name: str) -> _Activation:
    return _Activation("sigmoid", name)


# A string binds a value to that name. A tuple is a function and its arguments.
_CANDIDATE = _Activation("tanh", "candidate")
_LSTM_OUTPUT = "multiply", _sigmoid("output"), ("tanh", "new cell")
_LSTM_CELL = (
    "add",
    ("multiply", _sigmoid("forget"), "cell"),
    ("multiply", _sigmoid("input"), _CANDIDATE),
)
_GRU_OUTPUT = (
    "add",
    ("multiply", _sigmoid("update"), "hidden"),
    ("multiply", ("subtract", "one", _sigmoid("update")), _CANDIDATE),
)
_GRU_RECALL = "multiply", _sigmoid("reset"), "hidden"


def _function_of(node: Node | None) -> str | None:
    match node and node.op:
        case pointwise.Unary(function) | pointwise.Binary(function):
            return function
        case pointwise.Add():
            return "add"
        case pointwise.Clamp(0, math.inf):
            return "relu"
    return None


def _size(value: Value) -> int:
    return math.prod(examples(value.shape))


class CellFinder:
    """Reshapes keep the order of elements, so it looks through them, and counts flat positions."""

    def __init__(self, step: Graph, successors: Mapping[Value, Value]) -> None:
        self._producers = {value: node for node in step.nodes for value in node.results}
        self._constants, self._successors = step.constants, successors  # of the state's parts

    def unreshaped(self, value: Value) -> Value:
        while (node := self._producers.get(value)) and isinstance(node.op, layout.Reshape):
            value = node.inputs[0]
        return value

    def find(
        self, hidden: Value, inputs: Container[Value], fixed: Container[Value]
    ) -> Match | None:
        """The cell with this output, if one of `inputs` drives it through `fixed` weights."""
        if len(hidden.shape) not in (1, 2):
            return None
        self._samples, self._units = (1, *examples(hidden.shape))[-2:]
        for cell, all_terms, recalled, state in self._candidates(hidden):
            sums = [[term for term in terms if isinstance(term, Term)] for terms in all_terms]
            peepholes = [term.weight for terms in all_terms for term in _peepholes(terms)]
            gates = [_gate(terms, source) for terms, source in zip(sums, recalled, strict=True)]
            found = [gate for gate in gates if gate and gate.driven.source in inputs]
            weights = [v for terms in sums for term in terms for v in (term.weight, term.bias) if v]
            is_whole = len(found) == len(gates) and len({gate.driven.source for gate in found}) == 1
            is_standard = is_whole and bool(peepholes) == (cell == "peephole_lstm")
            if is_standard and all(weight in fixed for weight in weights):
                return Match(cell, found, state, peepholes)
        return None

    def _candidates(
        self, hidden: Value
    ) -> Iterator[tuple[Cell, list[Any], list[Any], list[Value]]]:
        """Each with its gates' terms, what each gate must recall, and its state."""
        output = self._successors[hidden]
        for outer in self._matches(_LSTM_OUTPUT, output, {}):
            for found in self._matches(_LSTM_CELL, outer["new cell"], outer):
                successor = self._successors.get(found["cell"])
                if successor and self.unreshaped(successor) is found["new cell"]:
                    sums = [found[name] for name in ("input", "forget", "output", "candidate")]
                    seen = [[term.source for term in _peepholes(terms)] for terms in sums]
                    peeps = seen == [[found["cell"]], [found["cell"]], [found["new cell"]], []]
                    state = [hidden, found["cell"]]
                    yield "peephole_lstm" if peeps else "lstm", sums, [hidden] * 4, state
        for outer in self._matches(_GRU_OUTPUT, output, {"hidden": hidden}):
            for term in (
                outer["candidate"] if np.all(self._constants.get(outer["one"]) == 1) else ()
            ):
                for found in self._matches(_GRU_RECALL, term.source, outer):
                    sums = [found[name] for name in ("reset", "update", "candidate")]
                    yield "gru", sums, [hidden, hidden, term.source], [hidden]
        plain: Cell
        for plain in ("tanh", "sigmoid", "relu"):
            for found in self._matches(_Activation(plain, "sum"), output, {}):
                yield plain, [found["sum"]], [hidden], [hidden]

    def _matches(self, pattern: Any, value: Value, found: Bindings) -> Iterator[Bindings]:
        value = self.unreshaped(value)
        node, size = self._producers.get(value), self._samples * self._units
        if _size(value) != (1 if pattern == "one" else size):  # so nothing else is broadcast
            return
        if isinstance(pattern, str):
            if found.get(pattern, value) is value:
                yield found | {pattern: value}
        elif isinstance(pattern, _Activation):
            terms = self._terms(value, np.arange(size), pattern.function)
            if terms and found.get(pattern.name, terms) == terms:
                yield found | {pattern.name: terms}
        elif node and _function_of(node) == pattern[0]:
            commutes = pattern[0] in ("add", "multiply")
            for first, *rest in [node.inputs, node.inputs[::-1]][: 1 + commutes]:
                for partial in self._matches(pattern[1], first, found):
                    yield from self._matches(pattern[2], rest[0], partial) if rest else [partial]

    def _terms(self, value: Value, positions: Array, function: str | None = None) -> list[Any]:
        """The products of whose sum these elements are the function. None if they are not."""
        value = self.unreshaped(value)
        node = self._producers.get(value)
        if node is None:
            return []
        if isinstance(node.op, layout.Slice):
            whole = np.arange(_size(node.inputs[0])).reshape(examples(node.inputs[0].shape))
            taken = with_sizes(node.op, example).evaluate(whole).ravel()
            return self._terms(node.inputs[0], taken[positions], function)
        if function:
            return self._terms(node.inputs[0], positions) if _function_of(node) == function else []
        if isinstance(node.op, pointwise.Add) and {*map(_size, node.inputs)} == {_size(value)}:
            left, right = (self._terms(operand, positions) for operand in node.inputs)
            return left + right if left and right else []
        if _function_of(node) == "multiply" and np.array_equal(positions, range(_size(value))):
            return self._peephole(*node.inputs) or self._peephole(*node.inputs[::-1])
        return self._products(node, positions) if isinstance(node.op, Linear) else []

    def _peephole(self, x: Value, weight: Value) -> list[Peephole]:
        is_per_unit = _size(weight) == self._units and examples(weight.shape[-1:]) == (self._units,)
        source, weight = self.unreshaped(x), self.unreshaped(weight)
        return [Peephole(source, weight)] if is_per_unit and weight in self._constants else []

    def _products(self, linear: Node, positions: Array) -> list[Term]:
        (x, weight, bias), row = linear.inputs, int(positions[0])
        outputs = np.arange(_size(linear.result)).reshape(examples(linear.result.shape))
        block = outputs[:, row : row + self._units]
        if len(block) != self._samples or not np.array_equal(block.ravel(), positions):
            return []
        parts, joining = [x], self._producers.get(self.unreshaped(x))
        if joining and isinstance(joining.op, layout.Concatenate):
            shape, axis = examples(joining.result.shape), joining.op.axis
            parts = list(joining.inputs) if math.prod(shape[:axis]) == self._samples else parts
        terms, column = list[Term](), 0
        for part in parts:
            terms.append(Term(self.unreshaped(part), weight, None if terms else bias, row, column))
            column += _size(part) // self._samples
        return terms


def _peepholes(terms: list[Any]) -> list[Peephole]:
    return [term for term in terms if isinstance(term, Peephole)]


def _gate(terms: list[Term], recalled: Value) -> Gate | None:
    ordered = sorted(terms, key=lambda term: term.source is recalled)
    return Gate(*ordered) if len(terms) == 2 and ordered[1].source is recalled else None
