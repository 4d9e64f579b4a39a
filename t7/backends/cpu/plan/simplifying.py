"""Rewrites that leave a graph with fewer kinds of node, and with chains that can be fused."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.plan.memory import check_memory
from t7.backends.cpu.plan.tracing import RunEagerly
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops import custom, layout, pointwise, reductions, sources
from t7.runtime.ops.base import Op, replaced
from t7.runtime.ops.resampling import Resize
from t7.runtime.recording import Value


def needed(graph: Graph) -> list[Node]:
    """Inference stores no statistics. An eager layer may keep a state, and so always runs."""
    stateful = [node.result for node in graph.nodes if isinstance(node.op, RunEagerly)]
    return Graph(outputs=[*leaves(graph.outputs), *stateful], nodes=graph.nodes).needed_nodes()


def simplified(graph: Graph) -> Graph:
    rewriter = _Rewriter(graph)
    current: dict[Value | None, Any] = {}
    for node in needed(graph):
        check_memory(node.result.nbytes)
        inputs = [current.get(value, value) for value in node.inputs]
        current[node.result] = rewriter.add(node._replace(inputs=inputs))
    outputs = map_nested(lambda value: current.get(value, value), graph.outputs)
    result = Graph(graph.inputs, outputs, list(rewriter.producers.values()), rewriter.constants)
    result.nodes = needed(result)
    return result


def _batched_form(op: Op) -> Op | None:
    """The op that does the same to a batch of one."""
    match op:
        case pointwise.Elementwise():
            return op
        case layout.Concatenate() | layout.Slice() | reductions.Softmax():
            return dataclasses.replace(op, axis=op.axis + 1)
        case layout.Pad():
            return dataclasses.replace(op, widths=((0, 0), *op.widths))
    return None


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.constants = dict(graph.constants)
        self.pictures = {value for value in leaves(graph.inputs) if len(value.shape) == 3}
        self.producers: dict[Value, Node] = {}
        self.reshapes: dict[tuple[Value, Any], Value] = {}

    def add(self, node: Node) -> Value:
        """Take a node, or others in its place, and give the value that stands for its result."""
        op, inputs, result = node.op, node.inputs, node.result
        if isinstance(op, layout.Reshape):
            earlier = self.producers.get(inputs[0])
            if earlier and isinstance(earlier.op, layout.Reshape):
                inputs = list(earlier.inputs)
            if (inputs[0], result.shape) in self.reshapes:  # so its layout is changed only once
                return self.reshapes[inputs[0], result.shape]
        if self._is_idle(op, inputs, result):
            return inputs[0]
        if self._is_constant(op, inputs):
            with np.errstate(all="ignore"):
                arrays = (value and self.constants[value] for value in inputs)
                self.constants[result] = np.asarray(op.evaluate(*arrays))
            return result
        if self._is_on_a_sample(node) and (batched := _batched_form(op)):
            return self._as_batch(node, batched)
        if isinstance(op, layout.Pad) and self._only_adds_planes(op):
            return self._as_concatenation(node, op)
        if isinstance(op, layout.Reshape):
            self.reshapes[inputs[0], result.shape] = result
        self.producers[result] = node._replace(inputs=inputs)
        return result

    @staticmethod
    def _is_idle(op: Op, inputs: Sequence[Any], result: Value) -> bool:
        reshaping = layout.Reshape | layout.Expand | layout.Slice | layout.Pad | Resize
        if isinstance(op, reshaping | layout.Concatenate):
            return inputs[0].shape == result.shape
        return isinstance(op, layout.Alias | custom.CustomGradient)

    def _is_constant(self, op: Op, inputs: Sequence[Any]) -> bool:
        varies = isinstance(op, sources.Noise | RunEagerly)
        return not varies and all(value in self.constants for value in inputs if value)

    def _is_on_a_sample(self, node: Node) -> bool:
        """Layers wrap each op on a single sample in two Reshapes, which would keep ops apart."""

        def is_sample(value: Any) -> bool:
            earlier = self.producers.get(value)
            if earlier is None or not isinstance(earlier.op, layout.Reshape):
                return value in self.pictures
            return earlier.inputs[0].shape == (1, *value.shape)

        return len(node.result.shape) in (1, 3) and any(map(is_sample, node.inputs))

    def _derived(self, node: Node, op: Op, inputs: Sequence[Any], shape: Any, dtype: Any) -> Value:
        return self.add(Node(op, inputs, Value(shape, dtype), node.modules))

    def _reshaped(self, node: Node, value: Any, shape: tuple[Any, ...]) -> Value:
        return self._derived(node, layout.Reshape(shape), [value], shape, value.dtype)

    def _as_batch(self, node: Node, batched: Op) -> Value:
        inputs = [self._reshaped(node, x, (1, *x.shape)) for x in node.inputs]
        shape, dtype = node.result.shape, node.result.dtype
        return self._reshaped(node, self._derived(node, batched, inputs, (1, *shape), dtype), shape)

    @staticmethod
    def _only_adds_planes(pad: layout.Pad) -> bool:
        padded = [axis for axis, pair in enumerate(pad.widths) if any(pair)]
        return pad.mode == "constant" and len(pad.widths) == 4 and padded == [1]

    def _as_concatenation(self, node: Node, pad: layout.Pad) -> Value:
        """So that the layer before writes straight into the padded result."""
        shape, dtype = node.result.shape, node.result.dtype

        def planes(count: Any) -> list[Value]:
            value = Value(replaced(shape, 1, count), dtype)
            pixel = np.full((count, 1, 1), pad.value, dtype)
            self.constants[value] = np.broadcast_to(pixel, tuple(map(int, value.shape)))
            return [value] if count else []

        before, after = map(planes, pad.widths[1])
        parts = [*before, *node.inputs, *after]
        return self._derived(node, layout.Concatenate(1), parts, shape, dtype)
