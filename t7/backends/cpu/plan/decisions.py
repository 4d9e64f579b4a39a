"""The nodes whose rounding decides where a value goes.

Of two nearly equal values in a pool's window, the last bit picks the place that unpooling fills. A
plan must therefore compute them exactly as `forward` does: op by op, with nothing folded.
"""

import dataclasses

from t7.backends.cpu.plan.tracing import Output, RunEagerly
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import indexing, pooling
from t7.runtime.ops.base import Array, Op, op
from t7.runtime.recording import Value


@op
class AsInForward(Op):
    """Hides an op from fusion and lowering, so that the plan evaluates it."""

    inner: Op

    def evaluate(self, *arrays: Array) -> Array:
        return self.inner.evaluate(*arrays)


def _takes_maximum(node: Node, producers: dict[Value, Node]) -> bool:
    """Gathering at a tensor's own argmax gives about the same value, whichever wins."""
    finder = producers.get(node.inputs[1]) if isinstance(node.op, indexing.Gather) else None
    if finder is None or not isinstance(finder.op, indexing.ArgMax):
        return False
    return finder.inputs[0] is node.inputs[0]


def deciding_values(graph: Graph) -> set[Value]:
    """The results that lead to unpooling's choice of places, or to an argmax or a sort."""
    producers = {node.result: node for node in graph.nodes}
    used = set(leaves(graph.outputs))
    used.update(
        x for node in graph.nodes if not _takes_maximum(node, producers) for x in node.inputs
    )
    compared = []
    for node in graph.nodes:
        if isinstance(node.op, pooling.MaxUnpool):
            compared.append(node.inputs[1])
        elif isinstance(node.op, indexing.Positions) and node.result in used:
            compared.append(node.inputs[0])
    return {node.result for node in Graph(outputs=compared, nodes=graph.nodes).needed_nodes()}


def with_forward_rounding(graph: Graph) -> Graph:
    deciding = deciding_values(graph)
    nodes = [
        node._replace(op=AsInForward(node.op))
        if node.result in deciding and not isinstance(node.op, RunEagerly | Output)
        else node
        for node in graph.nodes
    ]
    return dataclasses.replace(graph, nodes=nodes)


def unwrapped(node: Node) -> Node:
    return node._replace(op=node.op.inner) if isinstance(node.op, AsInForward) else node
