"""Running a network, or its first layers, on drawn pictures without touching the model."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import partial

import numpy as np

from t7.errors import T7Error
from t7.recipes.probing import BatchLayout
from t7.runtime.graph import Graph, Input, Node, Trace
from t7.runtime.module import Module
from t7.runtime.ops.convolution import Convolution
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.layout import Reshape
from t7.runtime.ops.reductions import Linear
from t7.runtime.recording import FLOAT32, Value

_uses_kernels = ContextVar("uses_kernels", default=True)


@contextlib.contextmanager
def without_kernels() -> Iterator[None]:
    """Trials are then a few times slower, but nothing is compiled for their sake."""
    token = _uses_kernels.set(False)
    try:
        yield
    finally:
        _uses_kernels.reset(token)


class Trial:
    """A network's graph for one picture, or for a batch where it takes one.

    A picture of a size that the network refuses still goes as far as it can.
    """

    def __init__(self, model: Module, layout: BatchLayout, shape: tuple[int, ...]) -> None:
        self.layout, self.shape = layout, shape
        trace = Trace(model._floating_type() or FLOAT32)
        with contextlib.suppress(T7Error):
            trace.follow(model, Input(layout.shape(shape[0] if layout.many else 1, shape[1:])))
        self.graph: Graph = trace.graph
        self.nodes = list(_repeatable(self.graph))
        results = (node.result for node in self.nodes)
        self.output = next((one for one in results if one is self.graph.outputs), None)
        """None unless the network runs to its end, and gives one tensor."""

    @property
    def weighted(self) -> list[Node]:
        """The convolutions and the linear layers."""
        return [node for node in self.nodes if isinstance(node.op, Convolution | Linear)]

    def flops(self, wanted: Sequence[Value]) -> int:
        passes = 1 if self.layout.many else self.shape[0]
        return passes * sum(node.flops for node in self.leading_to(wanted))

    def leading_to(self, wanted: Sequence[Value]) -> list[Node]:
        needed, nodes = set(wanted), []
        for node in reversed(self.nodes):
            if node.result in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def constant(self, value: Value) -> np.ndarray | None:
        """A layer's weight, even if that is read through a view. None if it is computed."""
        nodes = self.leading_to([value])
        if len(nodes) == 1 and isinstance(nodes[0].op, Reshape):
            array = self.graph.constants.get(nodes[0].inputs[0])
            return None if array is None else array.reshape(tuple(map(int, value.shape)))
        return self.graph.constants.get(value)

    def values(self, pictures: np.ndarray, wanted: Sequence[Value]) -> list[np.ndarray]:
        """Each has an axis of pictures first."""
        if self.layout.many:
            return self._pass(pictures, wanted)
        passes = [self._pass(picture[None], wanted) for picture in pictures]
        return [
            np.concatenate(parts) if len(parts[0]) == 1 and parts[0].ndim > 1 else np.stack(parts)
            for parts in zip(*passes, strict=True)
        ]

    def _pass(self, pictures: np.ndarray, wanted: Sequence[Value]) -> list[np.ndarray]:
        input, nodes = self.graph.inputs, self.leading_to(wanted)
        last_reader = {value: node for node in nodes for value in node.inputs}
        arrays = {input: self.layout.arrange(pictures).astype(input.dtype)} | self.graph.constants
        with np.errstate(all="ignore"):
            for node in nodes:
                evaluate = partial(run, node.op) if _uses_kernels.get() else node.op.evaluate
                arrays[node.result] = evaluate(*(one and arrays[one] for one in node.inputs))
                for value in node.inputs:
                    if last_reader[value] is node and value not in wanted:
                        arrays.pop(value, None)
        return [arrays[value] for value in wanted]


def _repeatable(graph: Graph) -> Iterator[Node]:
    """The nodes that depend on no noise and no state."""
    known = {None, graph.inputs, *graph.constants}
    for node in graph.nodes:
        is_plain = node.op.is_pure and not node.op.has_effects and len(node.results) == 1
        if is_plain and known.issuperset(node.inputs):
            known.add(node.result)
            yield node
