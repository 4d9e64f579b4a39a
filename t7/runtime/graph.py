"""Tracing: running a model on shapes alone gives a portable graph of ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array, Op
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.recurrent import Scan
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
    results: tuple[Value, ...]
    modules: tuple[Module, ...]  # from the model down to the layer that applied the op

    @property
    def result(self) -> Value:
        """That of an op which gives only one."""
        (result,) = self.results
        return result

    def evaluate(self, known: Mapping[Any, Any]) -> Iterable[tuple[Value, Array]]:
        """Each result with its numbers, given those of the inputs."""
        found = run(self.op, *(known[value] for value in self.inputs))
        return zip(self.results, found if isinstance(found, list) else [found], strict=True)

    @property
    def flops(self) -> int:
        shapes = (value and examples(value.shape) for value in self.inputs)
        return sum(self.op.flops(examples(first.shape), *shapes) for first in self.results[:1])


@dataclass(eq=False)
class Graph:
    inputs: Any = None  # Values, nested as the model takes them
    outputs: Any = None
    nodes: list[Node] = field(default_factory=list)
    constants: dict[Value, Array] = field(default_factory=dict)  # the modules' own arrays
    parameters: dict[Value, tuple[Module, str]] = field(default_factory=dict)  # among those
    assignments: list[tuple[Array, Value]] = field(default_factory=list)  # made after a pass
    guards: list[Guard] = field(default_factory=list)

    def needed_nodes(self) -> list[Node]:
        """The nodes that an output or an assignment depends on, and those that keep a state."""
        needed = {*leaves(self.outputs), *(value for _, value in self.assignments)}
        nodes = []
        for node in reversed(self.nodes):
            if node.op.has_effects or not needed.isdisjoint(node.results):
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def nested_nodes(self) -> Iterator[Node]:
        """The needed nodes, and those of the steps that they scan."""
        for node in self.needed_nodes():
            yield node
            if isinstance(node.op, Scan):
                yield from node.op.step.nested_nodes()

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for these inputs, both flat, computed op by op."""
        known: dict[Any, Any] = {None: None} | self.constants
        known.update(zip(leaves(self.inputs), inputs, strict=True))
        for node in self.needed_nodes():
            known.update(node.evaluate(known))
        return [known[value] for value in leaves(self.outputs)]

    def largest_result(self) -> int:
        """In bytes."""
        return max((v.nbytes for node in self.needed_nodes() for v in node.results), default=0)

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        names: dict[Value | None, str] = {None: "-"}

        def listed(values: Iterable[Value | None]) -> str:
            return ", ".join(names.setdefault(value, f"%{len(names)}") for value in values)

        def declared(values: Iterable[Value]) -> str:
            return ", ".join(f"{listed([value])}: {value}" for value in values)

        lines = [f"takes {declared(leaves(self.inputs))}"]
        lines += [f"{declared(n.results)} = {n.op} of {listed(n.inputs)}" for n in self.nodes]
        return "\n".join([*lines, f"gives {listed(leaves(self.outputs))}"])


class Trace(Recording):
    def __init__(self, dtype: np.dtype, observer: Observer | None = None) -> None:
        super().__init__(dtype, observer)
        self.graph = Graph()
        self._leaves: dict[int, Value] = {}
        self._free_sizes: dict[str, Symbolic] = {}

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> None:
        values = [bound and bound[0] for bound in inputs]
        self.graph.nodes.append(Node(op, values, (result,), tuple(self.stack)))

    def record_several(
        self, op: Op, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> list[None]:
        values = [bound and bound[0] for bound in inputs]
        self.graph.nodes.append(Node(op, values, tuple(results), tuple(self.stack)))
        return [None] * len(results)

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
