"""From a graph's nodes to statements. The modules beside this one have a rule for each op."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from t7.backends.torch.sharing import Share
from t7.export.source.description import BUFFER, PARAMETER, Call, Part, Statement
from t7.export.source.outline import outline
from t7.export.source.sizes import Sizes
from t7.export.source.text import literal
from t7.export.source.tidying import tidied
from t7.export.trials import LibraryError
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array, Op
from t7.runtime.ops.sources import Fill
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.sizes import Size

# Takes the speller, the op and its inputs. Gives the expression, or None if it has called `add`.
Rule = Callable[..., str | None]
RULES: dict[type[Op], Rule] = {}


def rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclasses.dataclass
class Context:
    """What the graphs of one model have in common."""

    shares: dict[int, Share]  # by the id of each of the model's arrays
    repacks: bool = True  # whether weights may be laid out anew, as nn.LSTM needs
    repacked: dict[Any, Part] = dataclasses.field(
        default_factory=dict
    )  # by its sources' ids, first
    sizes: Sizes = dataclasses.field(default_factory=Sizes)


class Speller:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph = tidied(graph, context.shares, context.sizes)
        self.context, self.sizes = context, context.sizes
        self.producers = {value: node for node in self.graph.nodes for value in node.results}
        self.node: Node  # the one that is being spelt
        self._statements: list[Statement] = []
        self._operands: list[Value | Part] = []
        self._defined = dict.fromkeys(leaves(self.graph.inputs))
        self._tensors: dict[int, Part] = {}
        self._touched: dict[Any, list[Value]] = defaultdict(list)  # by the layer's call
        for node in self.graph.nodes:
            self._touched[node.modules[-1:]] += [*node.inputs, *node.results]

    def module(self, kind: str, inputs: Sequence[str] = ()) -> Part:
        """The whole graph as a module, whose inputs may be given names."""
        for node in self.graph.nodes:
            self.node = node
            code = RULES[type(node.op)](self, node.op, *node.inputs)
            if code is not None:
                self.add(code)
        outputs = map_nested(self._as_output, self.graph.outputs)
        needed, statements = set(leaves(outputs)), []
        for statement in reversed(self._statements):
            if not statement.results or not needed.isdisjoint(statement.results):
                needed.update(statement.reads)
                statements.append(statement)
        return outline(kind, statements[::-1], list(leaves(self.graph.inputs)), outputs, inputs)

    def _as_output(self, value: Value) -> Value:
        if value in self._defined:
            return value
        self.node = Node(Op(), [], (Value(value.shape, value.dtype),), ())
        self.add(f"{self.tensor(value)}.clone()")
        return self.node.result

    def add(
        self,
        code: str | None,
        module: Part | None = None,
        noun: str = "",
        results: Sequence[Value] | None = None,
    ) -> None:
        """A statement for the node. A module takes the node's first input."""
        operands: list[Value | Part] = []

        def renumbered(match: re.Match[str]) -> str:
            if (operand := self._operands[int(match[1])]) not in operands:
                operands.append(operand)
            return f"_{operands.index(operand)}"

        if module and self.node.inputs[0] not in self._defined:  # it is applied to a constant
            code, module = code or f"{self.name(module)}({self.tensor(self.node.inputs[0])})", None
        code = code and re.sub(r"\b_(\d+)\b", renumbered, code)
        if module and (code is None or operands == self.node.inputs[:1]):
            operands = [self.node.inputs[0]]
        else:
            module = None
        results = self.node.results if results is None else tuple(results)
        calls = tuple(call for call in self.node.modules if isinstance(call, Call))
        self._statements.append(Statement(results, operands, code, module, calls, noun))
        self._defined.update(dict.fromkeys(results))

    # Operands

    def name(self, operand: Value | Part) -> str:
        self._operands.append(operand)
        return f"_{len(self._operands) - 1}"

    def tensor(self, value: Value | None) -> str:
        if value is None:
            return "None"
        array = self.graph.constants.get(value)
        return self.name(value) if array is None else self.stored(array)

    def tensors(self, *values: Value | None) -> str:
        """As a function's arguments, without the absent ones at the end."""
        return re.sub(r"(, None)+$", "", ", ".join(map(self.tensor, values)))

    def stored(self, array: Array) -> str:
        """A parameter or a buffer, or the part of one that an array is."""
        share = self.context.shares.get(id(array)) or Share(array, None, "constant", False)
        if id(share.whole) not in self._tensors:
            arguments = {"size": share.whole.shape, "dtype": share.whole.dtype}
            kind = PARAMETER if share.is_parameter else BUFFER
            part = Part(kind, arguments, {"": share.whole}, role=share.name)
            self._tensors[id(share.whole)] = part
        whole = self.name(self._tensors[id(share.whole)])
        if share.view is None:
            return whole
        if array.ndim == 2 and share.view == (0, share.whole.shape[::-1], [1, len(array)]):
            return f"{whole}.T"
        offset, shape, steps = share.view
        return f"{whole}.as_strided({literal(shape)}, {literal(steps)}, {offset})"

    def weight(self, value: Value | None) -> Array | None:
        """The array, if the value is all of one of the model's parameters."""
        share = self.context.shares.get(id(self.graph.constants.get(value)))  # type: ignore[arg-type]
        return share.whole if share and share.is_parameter and share.view is None else None

    def scalar(self, value: Value) -> float | None:
        array = self.graph.constants.get(value)
        is_scalar = array is not None and not array.ndim and id(array) not in self.context.shares
        return array.item() if is_scalar else None  # type: ignore[union-attr]

    def number(self, value: Value) -> str | None:
        if (scalar := self.scalar(value)) is not None:
            return f"({literal(scalar)})"
        node = self.producers.get(value)
        is_filled = node and isinstance(node.op, Fill) and not value.shape
        return self.filling(node.op) if is_filled else None  # type: ignore[union-attr, arg-type]

    def filling(self, op: Fill) -> str:
        is_number = isinstance(op.value, float | np.floating)
        return f"({literal(op.value)})" if is_number else self.size(op.value)  # type: ignore[arg-type]

    def operands(self, first: Value, second: Value) -> tuple[str, str]:
        """For an operator, which takes a number on one side."""
        if number := self.number(second):
            return self.tensor(first), number
        return self.number(first) or self.tensor(first), self.tensor(second)

    def made_by(self, value: Value, kind: type[Op]) -> Any:
        """The node that gave the value, if it is such an op of the same layer."""
        node = self.producers.get(value)
        return (
            node if node and type(node.op) is kind and node.modules == self.node.modules else None
        )

    # Sizes

    def _nearby(self) -> Iterable[list[Value]]:
        """The values that exist by now: the op's own, then its layer's, then all."""
        for values in (self.node.inputs, self._touched[self.node.modules[-1:]]):
            yield [value for value in values if value in self._defined]
        yield list(reversed(self._defined))

    def size(self, size: Size) -> str:
        for values in self._nearby():
            if code := self.sizes.spelt(size, values, self.name):
                return code
        raise LibraryError("a size cannot be told from the shapes of the tensors")

    def shape(self, sizes: Sequence[Size]) -> str:
        for value in list(self._nearby())[1]:
            if len(sizes) > 2 and self.sizes.same(value.shape, sizes):
                return f"{self.name(value)}.shape"
        return f"({', '.join(map(self.size, sizes))}{',' * (len(sizes) == 1)})"

    def example(self) -> str:
        """A tensor from which a new one takes its device and type."""
        found = (value for values in self._nearby() for value in values)
        floating = next((value for value in found if value.dtype == FLOAT32), None)
        return self.name(floating) if floating else self.stored(np.zeros((), FLOAT32))
