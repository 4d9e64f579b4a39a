"""The nodes whose rounding decides where a value goes.

Of two nearly equal values in a pool's window, the last bit picks the place that unpooling fills. A
plan must therefore compute them exactly as `forward` does: by its kernels, with nothing folded.
"""

from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import indexing, pooling
from t7.runtime.recording import Value


def _takes_maximum(node: Node, producers: dict[Value, Node]) -> bool:
    """Gathering at a tensor's own argmax gives about the same value, whichever wins."""
    finder = producers.get(node.inputs[1]) if isinstance(node.op, indexing.Gather) else None
    if finder is None or not isinstance(finder.op, indexing.ArgMax):
        return False
    return finder.inputs[0] is node.inputs[0]


def deciding_values(graph: Graph) -> set[Value]:
    """The results that lead to unpooling's choice of places, or to an argmax or a sort."""
    producers = {result: node for node in graph.nodes for result in node.results}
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
    leading = Graph(outputs=compared, nodes=graph.nodes).needed_nodes() if compared else []
    return {result for node in leading for result in node.results}
