"""What the ONNX rules write with: nodes, constants, and sizes that are known only at run time."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from t7.runtime.graph import Graph, Node
from t7.runtime.locations import path_of
from t7.runtime.ops.base import Array, Op
from t7.runtime.recording import INT64, Value
from t7.runtime.sizes import Size, Symbolic
from t7.runtime.weight_names import layer_name

# A value of the graph, the name of an ONNX tensor, a constant, or an input that is left out.
Operand = Value | str | Array | None
Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes the builder, the op and its inputs, and gives the name of its result, or a list.
RULES: dict[type[Op], Callable[..., Any]] = {}

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "%": "Mod", "min": "Min", "max": "Max"}


def rule(kind: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[kind] = function
        return function

    return register


def element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


class Builder:
    result: Value  # of the node that is being written

    def __init__(self, graph: Graph, array_names: Mapping[int, str]) -> None:
        self.graph, self._array_names = graph, array_names
        self.producers = {value: node for node in graph.nodes for value in node.results}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._names: dict[Value, str] = {}
        self._sizes: dict[Symbolic, str] = {}
        self._holders: dict[Symbolic, tuple[str, int]] = {}  # a tensor and an axis with that size
        self._layer, self._uses = "", Counter[str]()

    def nested(self, graph: Graph) -> "Builder":
        """One for the body of a loop, which can read all that this one has written."""
        inner = Builder(graph, self._array_names)
        inner.constants, inner._uses, inner._layer = self.constants, self._uses, self._layer
        inner._sizes, inner._holders = dict(self._sizes), dict(self._holders)
        return inner

    def write(self, node: Node) -> None:
        self._layer, self.result = layer_name(path_of(node.modules)), node.results[0]
        found = RULES[type(node.op)](self, node.op, *node.inputs)
        for value, name in zip(
            node.results, [found] if isinstance(found, str) else found, strict=True
        ):
            if name:  # some results are only for a gradient
                self.bind(value, name)

    def bind(self, value: Value, name: str) -> None:
        self._names[value] = name
        for axis, size in enumerate(value.shape):
            if isinstance(size, Symbolic):
                self._holders.setdefault(size, (name, axis))

    def __call__(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.several(1, kind, *inputs, **attributes)[0]

    def several(self, count: int, kind: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add a node with so many outputs."""
        names = list(map(self.name_of, inputs))
        while names and not names[-1]:
            names.pop()
        outputs = [self.fresh(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def fresh(self, kind: str) -> str:
        name = f"{self._layer}/{kind}"
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            if operand not in self._names:
                self._names[operand] = self.name_of(self.graph.constants[operand])
            return self._names[operand]
        if isinstance(operand, np.ndarray):
            name = self._array_names.get(id(operand)) or self.fresh("constant")
            self.constants[name] = operand
            return name
        return operand or ""

    def number(self, number: float) -> Array:
        """A constant of the result's type."""
        return np.asarray(number, self.result.dtype)

    def cast(self, x: Operand, dtype: np.dtype) -> str:
        return self("Cast", x, to=element_type(dtype))

    def filled(self, shape: Operand, number: float) -> str:
        value = numpy_helper.from_array(self.number(number).reshape(1))
        return self("ConstantOfShape", shape, value=value)

    def sizes(self, sizes: Sequence[Size]) -> Operand:
        """A vector of sizes."""
        if not any(isinstance(size, Symbolic) for size in sizes):
            return np.array(sizes, INT64)
        parts = list(map(self._size, sizes))
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def scalar(self, size: Size) -> Operand:
        if isinstance(size, Symbolic):
            return self("Squeeze", self._size(size), self.sizes([0]))
        return np.asarray(size, INT64)

    def _size(self, size: Size) -> Operand:
        if not isinstance(size, Symbolic):
            return self.sizes([size])
        if size not in self._sizes:
            self._sizes[size] = self._computed(size)
        return self._sizes[size]

    def _computed(self, size: Symbolic) -> str:
        if size in self._holders:
            name, axis = self._holders[size]
            return self("Gather", self("Shape", name), self.sizes([axis]))
        left, right = map(self._size, size.operands)
        if size.rule == "//":  # Div rounds towards zero
            return self("Div", self("Sub", left, self("Mod", left, right)), right)
        return self(_ARITHMETIC[size.rule], left, right)
