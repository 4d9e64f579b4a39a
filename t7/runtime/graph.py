"""Tracing: running a model on shapes alone gives a portable graph of ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array, Op
from t7.runtime.ops.convolution import Convolution, TransposedConvolution
from t7.runtime.ops.reductions import Linear, MatMul
from t7.runtime.recording import FLOAT32, Bound, Observer, Recording, Value
from t7.runtime.sizes import Guard, Size, Symbolic, examples
from t7.runtime.tensor import Tensor


@dataclass(frozen=True)
class Input:
    """One input of a trace. A size given as (name, example) is free."""

    shape: Sequence[int | tuple[str, int]]
    dtype: np.dtype | None = None  # the model's own, by default


class Node(NamedTuple):
    op: Op
    inputs: Sequence[Any]  # Values, and None for an optional one that is absent
    result: Value
    modules: tuple[Module, ...]  # from the model down to the layer that applied the op


def flops_of(node: Node) -> int:
    """Two for each multiply-add of a convolution or a matrix product. The rest is left out."""
    if not isinstance(node.op, Convolution | TransposedConvolution | Linear | MatMul):
        return 0
    x, weight = (examples(value.shape) for value in node.inputs[:2] if value)
    positions = x if isinstance(node.op, TransposedConvolution) else examples(node.result.shape)
    terms = x[-1] if isinstance(node.op, MatMul) else math.prod(weight[1:])
    return 2 * math.prod(positions) * terms


@dataclass
class Graph:
    inputs: Any = None  # Values, nested as the model takes them
    outputs: Any = None
    nodes: list[Node] = field(default_factory=list)
    constants: dict[Value, Array] = field(default_factory=dict)  # the modules' own arrays
    parameters: dict[Value, tuple[Module, str]] = field(default_factory=dict)  # among those
    assignments: list[tuple[Array, Value]] = field(default_factory=list)  # made after a pass
    guards: list[Guard] = field(default_factory=list)

    def needed_nodes(self) -> list[Node]:
        """The nodes that an output or an assignment depends on."""
        needed = {*leaves(self.outputs), *(value for _, value in self.assignments)}
        nodes = []
        for node in reversed(self.nodes):
            if node.result in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def __str__(self) -> str:
        names: dict[Value | None, str] = {None: "-"}

        def name(value: Value | None) -> str:
            return names.setdefault(value, f"%{len(names)}")

        return "\n".join(
            f"{name(node.result)} = {node.op} {' '.join(map(name, node.inputs))}"
            for node in self.nodes
        )


class Trace(Recording):
    def __init__(self, dtype: np.dtype, observer: Observer | None = None) -> None:
        super().__init__(dtype, observer)
        self.graph = Graph()
        self._leaves: dict[int, Value] = {}
        self._free_sizes: dict[str, Symbolic] = {}

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> None:
        values = [bound and bound[0] for bound in inputs]
        self.graph.nodes.append(Node(op, values, result, tuple(self.stack)))

    def leaf(self, array: Array, owner: Module | None, name: str | None) -> Value:
        value = self._leaves.get(id(array))
        if value is None:
            value = self._leaves[id(array)] = Value(array.shape, array.dtype)
            self.graph.constants[value] = array
        if owner is not None and name:
            self.graph.parameters.setdefault(value, (owner, name))
        return value

    def assign(self, target: Array, bound: Bound) -> None:
        self.graph.assignments.append((target, bound[0]))
        self.leaf(target, None, None)
        self._leaves[id(target)] = bound[0]  # a second use in this pass sees the new state

    def _size(self, size: int | tuple[str, int]) -> Size:
        if not isinstance(size, tuple):
            return int(size)
        name, example = size
        return self._free_sizes.setdefault(name, Symbolic(example, self.graph.guards, name))

    def _placeholder(self, input: Input) -> Value:
        return Value(tuple(map(self._size, input.shape)), input.dtype or self.dtype)

    def follow(self, model: Module, inputs: Any) -> Graph:
        self.graph.inputs = map_nested(self._placeholder, inputs)
        with self.active():
            tensors = map_nested(lambda value: Tensor((value, None)), self.graph.inputs)
            self.graph.outputs = map_nested(lambda tensor: tensor.value, model.call(tensors))
        return self.graph


def trace(model: Module, inputs: Any, observer: Observer | None = None) -> Graph:
    """The graph of a model in its present mode, for an Input or nested lists of them."""
    return Trace(model._floating_type() or FLOAT32, observer).follow(model, inputs)
