"""Rewrites that take out of a graph what no person would have written."""

import dataclasses
from collections.abc import Container

from t7.export.source.sizes import Sizes
from t7.runtime import rewriting
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import layout, pointwise, reductions
from t7.runtime.ops.base import free_options, with_sizes
from t7.runtime.ops.sources import Source
from t7.runtime.recording import Value
from t7.runtime.rewriting import Rewriter
from t7.runtime.sizes import same_shape, same_size


def tidied(graph: Graph, weights: Container[int], sizes: Sizes) -> Graph:
    fold = rewriting.fold_constants(weights, most=0)

    def fold_given(rewriter: Rewriter, node: Node) -> Value | None:
        return None if isinstance(node.op, Source) else fold(rewriter, node)  # `arange` reads well

    graph = dataclasses.replace(graph, assignments=[], nodes=list(graph.nodes))
    for value in leaves(graph.inputs):
        value.shape = tuple(map(sizes.canonical, value.shape))
    for position, node in enumerate(graph.nodes):
        for value in node.results:
            value.shape = tuple(map(sizes.canonical, value.shape))
        if free_options(node.op):
            graph.nodes[position] = node._replace(op=with_sizes(node.op, sizes.canonical))
    return rewriting.rewritten(
        graph, *rewriting.TIDYING, fold_given, _merge_transposes, _keep_steps
    )


def _merge_transposes(graph: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.op, layout.Transpose):
        return None
    x, axes = node.inputs[0], node.op.axes
    if axes == tuple(range(len(axes))):
        return x
    for twin in graph.readers.get(x, ()):
        if isinstance(twin.op, layout.Transpose) and twin.op.axes == axes:
            return twin.result
    earlier, like = graph.producer(x), node.result
    if earlier and isinstance(earlier.op, layout.Flip):  # so that both directions share one
        moved = graph.apply(node, node.op, earlier.inputs, like, like.shape)
        return graph.apply(
            node, layout.Flip(axes.index(earlier.op.axis)), [moved], like, like.shape
        )
    if earlier and isinstance(earlier.op, layout.Transpose):
        both = layout.Transpose(tuple(earlier.op.axes[axis] for axis in axes))
        origin = earlier if len(earlier.modules) < len(node.modules) else node
        return graph.apply(
            origin if graph.nodes[-1] is earlier else node, both, earlier.inputs, like, like.shape
        )
    return None


def _keep_steps(graph: Rewriter, node: Node) -> Value | None:
    """Sequences are made rows for the sake of ops that, in PyTorch, take any leading axes."""
    op = reductions.Softmax(2, node.op.log) if isinstance(node.op, reductions.Softmax) else node.op
    if isinstance(node.op, reductions.Softmax) and node.op.axis != 1:
        return None
    kinds = reductions.Linear | reductions.Softmax | pointwise.Elementwise
    if not isinstance(op, kinds) or len(node.result.shape) != 2:
        return None
    count = 1 if isinstance(op, reductions.Linear) else len(node.inputs)
    inputs, leading = list(node.inputs), []
    for position, value in enumerate(inputs[:count]):
        if len(value.shape) == 2:
            steps = graph.unreshaped(value)
            if (
                steps is None
                or len(steps.shape) != 3
                or not same_size(steps.shape[2], value.shape[1])
            ):
                return None
            inputs[position] = steps
            leading.append(steps.shape[:2])
    if not leading or not all(same_shape(leading[0], other) for other in leading):
        return None
    shape = (*leading[0], node.result.shape[1])
    return graph.reshape(node, graph.apply(node, op, inputs, node.result, shape), node.result.shape)
