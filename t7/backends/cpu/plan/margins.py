"""How far a tile's borders reach into each value of a graph, along one axis of its inputs."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.plan.simplifying import needed
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import (
    convolution,
    custom,
    layout,
    normalization,
    pointwise,
    pooling,
    reductions,
    sources,
)
from t7.runtime.ops.resampling import Resize, Shuffle
from t7.runtime.recording import Value
from t7.runtime.window import Axis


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
    nodes, twins = needed(graph), needed(grown)
    _require([type(node.op) for node in nodes] == [type(twin.op) for twin in twins])
    for node, twin in zip(nodes, twins, strict=True):
        _require(len(node.inputs) == len(twin.inputs))
        for value, other in zip(node.inputs, twin.inputs, strict=True):
            pair: Any = graph.constants.get(value), grown.constants.get(other)
            _require(pair[0] is pair[1] or np.array_equal(*pair))
        given = [found.get(value) for value in node.inputs]
        found[node.result] = _through(node, twin, given, start(node.result, twin.result))
    _require(graph.outputs and all(map(found.get, graph.outputs)))
    return {value: margins for value, margins in found.items() if margins}


def _through(node: Node, twin: Node, given: list[Any], result: Margins | None) -> Margins | None:
    op, varying = node.op, [margins for margins in given if margins]
    sized = ("sizes", "stop") if result else ()
    _require(all(vars(twin.op)[name] == v for name, v in vars(op).items() if name not in sized))
    _require(not isinstance(op, sources.Noise | sources.Count))
    if result is None or not varying:
        _require(not varying)
        _require(result is None or isinstance(op, sources.Fill | layout.Expand))
        return result
    x = varying[0]
    if (
        isinstance(op, convolution.Convolution | pooling.MaxPool | pooling.AveragePool)
        and x.axis > 1
    ):
        _require(varying == given[:1])
        return _slid(x, result, op.window.axes()[x.axis - 2])
    if isinstance(op, convolution.TransposedConvolution) and x.axis > 1:
        _require(varying == given[:1])
        return _spread(x, result, op.window.axes()[x.axis - 2])
    if isinstance(op, pooling.MaxUnpool) and x.axis > 1:
        axis = op.window.axes()[x.axis - 2]
        return _joined([_spread(m, result, axis) for m in (x, _slid(given[1], x, axis))], result)
    if isinstance(op, layout.Pad) and op.mode != "wrap":
        before, after = map(int, op.widths[x.axis])
        padded = _sound(result, x.before + before, x.length - x.after + before)
        return padded if op.mode == "constant" else padded._replace(mirrored=max(before, after))
    if isinstance(op, layout.Slice) and op.axis == x.axis:
        _require(op.step == 1 and x.scale == result.scale)
        return _sound(result, x.before - int(op.start), x.length - x.after - int(op.start))
    enlarges = isinstance(op, Shuffle) or (isinstance(op, Resize) and op.mode == "nearest")
    if (enlarges and x.axis > 1) or isinstance(op, layout.Reshape):
        leading = [
            math.prod(v.shape[: m.axis]) for v, m in ((node.inputs[0], x), (node.result, result))
        ]
        factor = result.scale / x.scale
        _require(enlarges or leading[0] == leading[1])
        _require(factor.denominator == 1 and result.length == x.length * factor)
        return result._replace(before=int(x.before * factor), after=int(x.after * factor))
    _require(_treats_positions_alike(node, given, x.axis))
    return _joined(varying, result)


def _treats_positions_alike(node: Node, given: list[Any], axis: int) -> bool:
    match node.op:
        case pointwise.Elementwise() | layout.Alias() | custom.CustomGradient():
            return True
        case layout.Transpose() | layout.Expand():
            return True
        case layout.Concatenate() | layout.Slice() | layout.Flip() | reductions.Softmax():
            return node.op.axis != axis
        case reductions.Sum():
            return axis not in node.op.axes
        case normalization.Normalize() | normalization.LocalResponse():
            return axis != 1
        case normalization.Moments() | pooling.Pool() | Resize() | Shuffle():
            return axis == 0
        case convolution.Convolution() | convolution.TransposedConvolution() | reductions.Linear():
            return axis == 0 and not any(given[1:])
    return False


def _sound(result: Margins, first: int, end: int) -> Margins:
    """The margins of a result whose positions first..end are sound."""
    return result._replace(before=max(first, 0), after=max(result.length - end, 0))


def _joined(parts: list[Margins], result: Margins) -> Margins:
    _require(all((part.scale, part.length) == (result.scale, result.length) for part in parts))
    return result._replace(before=max(p.before for p in parts), after=max(p.after for p in parts))


def _slid(x: Margins, result: Margins, window: Axis) -> Margins:
    _require(x.scale == result.scale * window.stride)
    first = -((x.before + window.padding) // -window.stride)
    end = (x.length - x.after + window.padding - window.reach) // window.stride + 1
    return _sound(result, first, end)


def _spread(x: Margins, result: Margins, window: Axis) -> Margins:
    first = (x.before - 1) * window.stride - window.padding + window.reach
    return _sound(result, first, (x.length - x.after) * window.stride - window.padding)
