"""Rewrites that leave a graph's results as they are, on any back end."""

import dataclasses
import math
from collections.abc import Callable, Container, MutableMapping, Sequence
from typing import Any

import numpy as np

from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops import custom, indexing, layout, normalization, reductions, resampling
from t7.runtime.ops.base import Op, SeveralResults, free_options, replaced
from t7.runtime.ops.dispatch import run
from t7.runtime.recording import Value
from t7.runtime.sizes import Shape, examples, same_shape, same_size
from t7.runtime.storage import identity, overlap
from t7.runtime.tape import require_room_for

# Gives the value that stands for a node's result, or None to leave the node to the next rewrite.
Rewrite = Callable[["Rewriter", Node], Value | None]
_MOST_RUNS = 64


def rewritten(graph: Graph, *rewrites: Rewrite) -> Graph:
    """The graph after the rewrites, without the nodes that nothing needs."""
    rewriter, current = Rewriter(graph, rewrites), dict[Any, Any]()

    def latest(value: Value | None) -> Any:
        return current.get(value, value)

    for node in graph.needed_nodes():
        results = rewriter.add(node._replace(inputs=list(map(latest, node.inputs))))
        current.update(zip(node.results, results, strict=True))
    result = dataclasses.replace(
        graph,
        nodes=rewriter.nodes,
        constants=rewriter.constants,
        outputs=map_nested(latest, graph.outputs),
        assignments=[(array, latest(value)) for array, value in graph.assignments],
    )
    return dataclasses.replace(result, nodes=result.needed_nodes())


class Rewriter:
    """The new graph, as it grows."""

    def __init__(self, graph: Graph, rewrites: Sequence[Rewrite]) -> None:
        self.inputs, self.constants = set(leaves(graph.inputs)), dict(graph.constants)
        self.nodes: list[Node] = []
        self.readers: dict[Value, list[Node]] = {}
        self._producers: dict[Value, Node] = {}
        self._rewrites = rewrites

    def add(self, node: Node) -> Sequence[Value]:
        is_single = len(node.results) == 1 and not isinstance(node.op, SeveralResults)
        for rewrite in self._rewrites if is_single else ():
            if value := rewrite(self, node):
                return [value]
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.results, node))
        for value in node.inputs:
            self.readers.setdefault(value, []).append(node)
        return node.results

    def apply(
        self, origin: Node, op: Op, inputs: Sequence[Any], like: Value, shape: Shape
    ) -> Value:
        """Add a node on behalf of another."""
        return self.add(Node(op, inputs, (Value(shape, like.dtype),), origin.modules))[0]

    def reshape(self, origin: Node, value: Value, shape: Shape) -> Value:
        return self.apply(origin, layout.Reshape(shape), [value], value, shape)

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def unreshaped(self, value: Value) -> Value | None:
        """What a value is a Reshape of."""
        node = self._producers.get(value)
        return node.inputs[0] if node and isinstance(node.op, layout.Reshape) else None


_IDLE_AT_THE_SAME_SHAPE = (
    layout.Alias
    | layout.Concatenate
    | layout.Expand
    | layout.Pad
    | resampling.Resize
    | layout.Reshape
    | layout.Slice
)


def drop_idle_nodes(graph: Rewriter, node: Node) -> Value | None:
    may_idle = isinstance(node.op, _IDLE_AT_THE_SAME_SHAPE)
    return (
        node.inputs[0] if may_idle and same_shape(node.inputs[0].shape, node.result.shape) else None
    )


def drop_custom_gradients(graph: Rewriter, node: Node) -> Value | None:
    return node.inputs[0] if isinstance(node.op, custom.CustomGradient) else None


def merge_reshapes(graph: Rewriter, node: Node) -> Value | None:
    """One Reshape for a run of them, and for equal ones, since each may have to copy."""
    if not isinstance(node.op, layout.Reshape):
        return None
    x, shape = node.inputs[0], node.result.shape
    if earlier := graph.unreshaped(x):
        return graph.reshape(node, earlier, shape)
    twins = (other.result for other in graph.readers.get(x, ()) if type(other.op) is layout.Reshape)
    return next((twin for twin in twins if same_shape(twin.shape, shape)), None)


def rejoin_steps(graph: Rewriter, node: Node) -> Value | None:
    """Layers pass tables of steps. Joining all the slices of a tensor needs no copy of each."""
    if not isinstance(node.op, layout.Concatenate):
        return None
    found: list[Any] = [graph.producer(graph.unreshaped(part) or part) for part in node.inputs]
    if not all(slicing and isinstance(slicing.op, layout.Slice) for slicing in found):
        return None
    x, axis = found[0].inputs[0], found[0].op.axis
    cuts = [(s.inputs[0], s.op.axis, *examples((s.op.start, s.op.stop))) for s in found]
    whole = [(x, axis, start, start + 1) for start in range(len(cuts))]
    is_fixed = not any(free_options(slicing.op) for slicing in found)
    if not (is_fixed and same_size(x.shape[axis], len(cuts)) and cuts in (whole, whole[::-1])):
        return None
    if cuts != whole:
        x = graph.apply(node, layout.Flip(axis), [x], x, x.shape)
    if axis:
        leading = layout.Transpose((axis, *range(axis), *range(axis + 1, len(x.shape))))
        x = graph.apply(node, leading, [x], x, leading.shape(x.shape))
    if joined := node.op.axis:
        x = graph.reshape(node, x, (len(cuts), *node.inputs[0].shape))
        moving = layout.Transpose((*range(1, joined + 1), 0, *range(joined + 1, len(x.shape))))
        x = graph.apply(node, moving, [x], x, moving.shape(x.shape))
    return graph.reshape(node, x, node.result.shape)


def multiply_as_linear(graph: Rewriter, node: Node) -> Value | None:
    """A constant matrix is then packed once, and the product takes in a bias and an activation."""
    if not isinstance(node.op, reductions.MatMul) or not all(node.result.shape):
        return None
    x, matrix = node.inputs
    if matrix not in graph.constants or len(matrix.shape) != 2 or not all(matrix.shape):
        return None
    weight = graph.apply(node, layout.Transpose((1, 0)), [matrix], matrix, matrix.shape[::-1])
    rows = graph.reshape(node, x, (math.prod(x.shape[:-1]), x.shape[-1]))
    shape = rows.shape[0], weight.shape[0]
    product = graph.apply(node, reductions.Linear(), [rows, weight, None], node.result, shape)
    return graph.reshape(node, product, node.result.shape)


def measure_own_moments(graph: Rewriter, node: Node) -> Value | None:
    """Back ends standardise in one step. The Moments stay only if something else reads them."""
    if not isinstance(node.op, normalization.Standardize) or node.inputs[1] is None:
        return None
    x, _, *affine = node.inputs
    return graph.add(node._replace(inputs=[x, None, *affine]))[0]


def fold_constants(live: Container[int] = (), most: float = math.inf) -> Rewrite:
    """Evaluates what depends on constants alone, but for `live` arrays (by id), which may change.

    A result of over `most` elements is left to run time, unless its sources are as large.
    """

    def fold(graph: Rewriter, node: Node) -> Value | None:
        given: list[Any] = [graph.constants.get(value) for value in node.inputs if value]
        if not node.op.is_pure or any(array is None or id(array) in live for array in given):
            return None
        is_large = math.prod(examples(node.result.shape)) > max(sum(a.size for a in given), most)
        if is_large or free_options(node.op):
            return None
        require_room_for(node.result)
        with np.errstate(all="ignore"):
            arrays = (value and graph.constants[value] for value in node.inputs)
            graph.constants[node.result] = np.asarray(run(node.op, *arrays))
        return node.result

    return fold


def share_joined_weights(graph: Graph, shared: MutableMapping[Any, Any]) -> Rewrite:
    """Joins parts of the model's weights once, for all graphs that are given the same `shared`."""
    weights = [graph.constants[value] for value in graph.parameters if value in graph.constants]

    def share(rewriter: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.op, layout.Concatenate):
            return None
        parts: list[Any] = list(map(rewriter.constants.get, node.inputs))
        if not all(x is not None and any(overlap(x, w) for w in weights) for x in parts):
            return None  # another constant may be freed, and its address used again
        key = node.op.axis, *map(identity, parts)
        if (joined := shared.get(key)) is None:
            require_room_for(node.result)
            joined = shared[key] = node.op.evaluate(*parts)
        rewriter.constants[node.result] = joined
        return node.result

    return share


def keep_samples_batched(graph: Rewriter, node: Node) -> Value | None:
    """Layers wrap each op on a single sample in two Reshapes, which would keep ops from fusing."""

    def is_sample(value: Any) -> bool:
        batch = graph.unreshaped(value)
        if batch is None:
            return value in graph.inputs and len(value.shape) == 3
        return batch.shape == (1, *value.shape)

    shape, batched = node.result.shape, node.op.batched()
    if not (batched and len(shape) in (1, 3) and any(map(is_sample, node.inputs))):
        return None
    inputs = [graph.reshape(node, x, (1, *x.shape)) for x in node.inputs]
    return graph.reshape(node, graph.apply(node, batched, inputs, node.result, (1, *shape)), shape)


def take_maxima_directly(graph: Rewriter, node: Node) -> Value | None:
    """Without the positions, which only a gradient needs."""
    finder = graph.producer(node.inputs[1]) if isinstance(node.op, indexing.Gather) else None
    if not (finder and isinstance(finder.op, indexing.ArgMax)):
        return None
    x, axis = finder.inputs[0], finder.op.axis
    if x is not node.inputs[0] or vars(node.op) != vars(finder.op):
        return None
    return graph.apply(node, reductions.Maximum(axis), [x], x, node.result.shape)


def take_runs_by_concatenation(graph: Rewriter, node: Node) -> Value | None:
    """Known positions that form a few runs, as the bins of adaptive pooling do, are slices."""
    if not isinstance(node.op, indexing.Take) or node.inputs[1] not in graph.constants:
        return None
    x, axis, indices = node.inputs[0], node.op.axis, graph.constants[node.inputs[1]].ravel()
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    fits = indices.size and indices.min() >= 0 and indices.max() < x.shape[axis]
    if not fits or len(breaks) >= _MOST_RUNS:
        return None

    def part(positions: np.ndarray) -> Value:
        cut = layout.Slice(axis, int(positions[0]), int(positions[-1]) + 1)
        return graph.apply(node, cut, [x], x, cut.shape(x.shape))

    parts, shape = list(map(part, np.split(indices, breaks))), replaced(x.shape, axis, indices.size)
    joined = graph.apply(node, layout.Concatenate(axis), parts, x, shape)
    return graph.reshape(node, joined, node.result.shape)


def extend_concatenations(graph: Rewriter, node: Node) -> Value | None:
    """One that starts with all the parts of an earlier one takes that whole, as in a DenseNet."""
    if not isinstance(node.op, layout.Concatenate):
        return None
    for earlier in reversed(graph.readers.get(node.inputs[0], ())):
        count, is_alike = len(earlier.inputs), type(earlier.op) is layout.Concatenate
        is_start = list(earlier.inputs) == list(node.inputs[:count])
        if is_alike and is_start and vars(earlier.op) == vars(node.op):
            return graph.add(node._replace(inputs=[earlier.result, *node.inputs[count:]]))[0]
    return None


def pad_planes_by_concatenation(graph: Rewriter, node: Node) -> Value | None:
    """So that the layer before can write straight into the padded result."""
    pad, shape, dtype = node.op, node.result.shape, node.result.dtype
    if not isinstance(pad, layout.Pad) or pad.mode != "constant":
        return None
    if list(map(any, pad.widths)) != [False, True, False, False]:
        return None

    def planes(count: Any) -> list[Value]:
        value = Value(replaced(shape, 1, count), dtype)
        pixel = np.full((count, 1, 1), pad.value, dtype)
        graph.constants[value] = np.broadcast_to(pixel, examples(value.shape))
        return [value] if count else []

    before, after = map(planes, pad.widths[1])
    parts = [*before, *node.inputs, *after]
    return graph.apply(node, layout.Concatenate(1), parts, node.result, shape)


# What every back end asks for.
TIDYING = drop_idle_nodes, merge_reshapes, rejoin_steps, measure_own_moments
_MOST_EXPORTED = 1 << 16  # elements of a constant that the model does not hold itself


def for_frameworks(graph: Graph, live: Container[int] = (), *, gradients: bool = False) -> Graph:
    """The graph as ONNX and PyTorch take it. Custom gradients stay if `gradients`."""
    dropping = [] if gradients else [drop_custom_gradients]
    return rewritten(graph, *TIDYING, *dropping, fold_constants(live, _MOST_EXPORTED))
