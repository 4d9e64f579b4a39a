"""How far a tile's borders reach into each value of a graph, along one axis of its inputs."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Along
from t7.runtime.ops.layout import Expand
from t7.runtime.ops.sources import Fill
from t7.runtime.recording import Value


class UntileableError(Exception):
    """Some result depends on the whole axis, or on its length."""


class Margins(NamedTuple):
    axis: int  # of the value
    scale: Fraction  # its positions for each of the input's
    length: int
    before: int = 0  # positions that a border spoils
    after: int = 0
    mirrored: int = 0  # positions that must be sound, because padding copied them

    def overlap(self, total: int) -> int:
        """How much of an input so long two tiles must share, for their sound parts to meet."""
        sound = self.length - self.before - self.after - self.mirrored
        return max(math.ceil(total - sound / self.scale), 0)


def _require(condition: object) -> None:
    if not condition:
        raise UntileableError


def margins_along(graph: Graph, grown: Graph, growth: int) -> dict[Value, Margins]:
    """The margins of each value that follows the axis, as every output must.

    `grown` is the graph for inputs that are longer by `growth` along the axis.
    """

    def start(value: Value, longer: Value) -> Margins | None:
        _require(len(value.shape) == len(longer.shape))
        gains = [int(new - old) for old, new in zip(value.shape, longer.shape, strict=True)]
        axes = np.flatnonzero(gains).tolist()
        _require(len(axes) <= 1 and min(gains, default=0) >= 0)
        return (
            Margins(axes[0], Fraction(sum(gains), growth), int(value.shape[axes[0]]))
            if axes
            else None
        )

    inputs = zip(leaves(graph.inputs), leaves(grown.inputs), strict=True)
    found: dict[Any, Any] = {value: start(value, longer) for value, longer in inputs}
    nodes, twins = graph.needed_nodes(), grown.needed_nodes()
    _require([type(node.op) for node in nodes] == [type(twin.op) for twin in twins])
    for node, twin in zip(nodes, twins, strict=True):
        _require(node.op.is_pure and len(node.inputs) == len(twin.inputs))
        for value, other in zip(node.inputs, twin.inputs, strict=True):
            pair: Any = graph.constants.get(value), grown.constants.get(other)
            _require(pair[0] is pair[1] or np.array_equal(*pair))
        given = [found.get(value) for value in node.inputs]
        for result, longer in zip(node.results, twin.results, strict=True):
            found[result] = _through(node, twin, given, start(result, longer))
    _require(graph.outputs and all(map(found.get, graph.outputs)))
    return {value: margins for value, margins in found.items() if margins}


def _through(node: Node, twin: Node, given: list[Any], result: Margins | None) -> Margins | None:
    """The margins of a node's result, from those of its inputs and from its op's reach."""
    op, sized = node.op, ("sizes", "stop") if result else ()
    _require(all(vars(twin.op)[name] == v for name, v in vars(op).items() if name not in sized))
    if result is None or not any(given):
        _require(not any(given) and (result is None or isinstance(op, Fill | Expand)))
        return result
    first, end, mirrored = 0, result.length, 0
    for position, x in enumerate(given):
        if x is not None:
            reach = op.reach(Along(position, x.axis, node.inputs[position].shape, result.axis))
            if reach is None or x.scale != result.scale * reach.step:
                raise UntileableError
            first = max(first, (x.before - 1 - reach.first) // reach.step + 1)
            end = min(end, -((reach.last - (x.length - x.after)) // reach.step))
            mirrored = max(mirrored, reach.mirrored)
    return result._replace(before=first, after=result.length - end, mirrored=mirrored)
