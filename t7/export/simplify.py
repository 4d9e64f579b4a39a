"""A traced graph in the form that other frameworks think in."""

import dataclasses
import math
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from t7.runtime.graph import Graph, Node
from t7.runtime.nested import map_nested
from t7.runtime.ops import custom, layout, normalization, pooling, sources
from t7.runtime.ops.base import Op, op
from t7.runtime.recording import Value
from t7.runtime.sizes import Symbolic, examples
from t7.runtime.tape import require_room_for

_FOLDED_ELEMENTS = 1 << 16  # a larger constant is made at run time, unless its sources are as large


@op
class Standardize(Op):
    """Normalize by x's own moments. Takes x, weight and bias."""

    eps: float
    per_sample: bool


@op
class NormalizeBy(Op):
    """Normalize by stored moments. Takes x, mean, variance, weight and bias."""

    eps: float


def simplified(graph: Graph, live: Container[int] = (), *, gradients: bool = False) -> Graph:
    """The graph without idle nodes, and with its constants folded.

    `live` has the ids of the arrays that may still change. Custom gradients stay if `gradients`.
    """
    return _Simplifier(graph, live, gradients).run()


class _Simplifier:
    def __init__(self, graph: Graph, live: Container[int], gradients: bool) -> None:
        self.source, self.live, self.gradients = graph, live, gradients
        self.constants = dict(graph.constants)
        self.same: dict[Value | None, Any] = {}
        self.producers = {node.result: node for node in graph.nodes}

    def run(self) -> Graph:
        nodes = []
        for node in map(self._rewritten, self.source.needed_nodes()):
            node = node._replace(inputs=list(map(self._current, node.inputs)))
            if self._is_idle(node):
                self.same[node.result] = node.inputs[0]
            elif self._is_foldable(node):
                arrays = (value and self.constants[value] for value in node.inputs)
                with np.errstate(all="ignore"):
                    require_room_for(node.result)
                    self.constants[node.result] = np.asarray(node.op.evaluate(*arrays))
            else:
                nodes.append(node)
        graph = dataclasses.replace(
            self.source,
            nodes=nodes,
            constants=self.constants,
            outputs=map_nested(self._current, self.source.outputs),
            assignments=[(array, self._current(value)) for array, value in self.source.assignments],
        )
        graph.nodes = graph.needed_nodes()
        return graph

    def _current(self, value: Value | None) -> Any:
        return self.same.get(value, value)

    def _origin(self, value: Any) -> Node:
        node = self.producers[value]
        return self._origin(node.inputs[0]) if isinstance(node.op, layout.Reshape) else node

    def _rewritten(self, node: Node) -> Node:
        if not isinstance(node.op, normalization.Normalize):
            return node
        x, moments, *affine = node.inputs
        origin = self._origin(moments)
        if isinstance(origin.op, normalization.Moments):
            standardize = Standardize(node.op.eps, origin.op.per_sample)
            return node._replace(op=standardize, inputs=[x, *affine])
        return node._replace(op=NormalizeBy(node.op.eps), inputs=[x, *origin.inputs, *affine])

    def _is_idle(self, node: Node) -> bool:
        if isinstance(node.op, layout.Reshape | layout.Expand | layout.Concatenate):
            before, after = node.inputs[0].shape, node.result.shape
            return len(before) == len(after) and all(map(same_size, before, after))
        if isinstance(node.op, custom.CustomGradient):
            return not self.gradients
        return isinstance(node.op, layout.Alias)

    def _is_foldable(self, node: Node) -> bool:
        arrays: list[Any] = [self.constants.get(value) for value in node.inputs if value]
        if any(array is None or id(array) in self.live for array in arrays):
            return False
        if isinstance(node.op, sources.Noise) or not hasattr(node.op, "evaluate"):
            return False
        given = sum(array.size for array in arrays)
        small = math.prod(examples(node.result.shape)) <= max(given, _FOLDED_ELEMENTS)
        return small and not any(True for _ in free_options(node.op))


def same_size(first: Any, second: Any) -> bool:
    """Whether two sizes are known to be equal. Asking leaves no guard."""
    both_fixed = not isinstance(first, Symbolic) and not isinstance(second, Symbolic)
    return first == second if both_fixed else first is second


def free_options(operation: Op) -> Iterator[Symbolic]:
    """The symbolic sizes among an op's options."""
    pending = list(vars(operation).values())
    while pending:
        option = pending.pop()
        if isinstance(option, tuple):
            pending += option
        elif isinstance(option, Symbolic):
            yield option


def with_sizes(operation: Op, value_of: Callable[[Symbolic], Any]) -> Op:
    """The op with a number in the place of each symbolic size."""

    def resolved(option: Any) -> Any:
        if isinstance(option, tuple):
            return tuple(map(resolved, option))
        return value_of(option) if isinstance(option, Symbolic) else option

    return type(operation)(**{name: resolved(v) for name, v in vars(operation).items()})


def end_padding(pool: pooling.Pool) -> list[int]:
    """The padding after each axis with which rounding down counts the same windows."""
    ends = []
    for axis in pool.window.axes():
        end = axis.padding + (0 if pool.rounding == "floor" else axis.stride - 1)
        drops_empty = pool.rounding == "ceil" and any(pool.window.padding)
        ends.append(min(end, axis.reach - 1) if drops_empty else end)
    return ends
