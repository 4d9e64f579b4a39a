"""Convolution and pooling in ONNX.

Runtimes disagree on `ceil_mode`, so a pooling that rounds up gets more padding at its ends instead.
"""

import math
from collections.abc import Sequence
from typing import Any

from t7.export.onnx_builder import RULES, Builder, Operand, rule
from t7.export.onnx_rules import by_channel, padded, sliced
from t7.runtime.ops import connected, convolution, pooling
from t7.runtime.recording import Value
from t7.runtime.sizes import same_size
from t7.runtime.window import Window

Margins = Sequence[Sequence[int]]  # before and after each spatial axis


def _geometry(window: Window, margins: Margins | None = None) -> dict[str, Any]:
    margins = margins or [(0, 0)] * len(window.size)
    pads = [pair[side] for side in (0, 1) for pair in margins]
    geometry = {"kernel_shape": window.size, "strides": window.stride, "pads": pads}
    return geometry | ({"dilations": window.dilation} if max(window.dilation) > 1 else {})


def _even(window: Window) -> Margins:
    return [(width, width) for width in window.padding]


@rule(convolution.Convolution)
def _convolve(add: Builder, op: convolution.Convolution, *inputs: Value | None) -> str:
    return add("Conv", *inputs, group=op.groups, **_geometry(op.window, _even(op.window)))


@rule(convolution.TransposedConvolution)
def _convolve_transposed(
    add: Builder, op: convolution.TransposedConvolution, x: Value, weight: Value, bias: Value | None
) -> str:
    window, axes = op.window, op.window.axes()
    if all(isinstance(n, int) and n < axis.stride for n, axis in zip(op.extra, axes, strict=True)):
        options = _geometry(window, _even(window)) | {"output_padding": op.extra}
        return add("ConvTranspose", x, weight, bias, group=op.groups, **options)
    # ONNX takes no other adjustment, so cut the result from the longest that it could be.
    whole = add("ConvTranspose", x, weight, group=op.groups, **_geometry(window))
    longest = _with_margins(add, whole, [(0, max(axis.stride, axis.dilation)) for axis in axes])
    result = _cropped(add, longest, window.padding)
    return add("Add", result, by_channel(add, bias)) if bias else result


@rule(connected.ConnectedConvolution)
def _convolve_connected(
    add: Builder, op: connected.ConnectedConvolution, x: Value, weight: Value, bias: Value | None
) -> str:
    """A plane for each connection, and one of zeros for the slots that an output does not use."""
    table, planewise = op.connections, op.planewise(op.connections.count)
    sources = add("Gather", x, table.sources, axis=1)
    terms = RULES[type(planewise)](add, planewise, sources, weight, None)
    terms = padded(add, terms, [(0, 0), (0, 1), *[(0, 0)] * len(op.window.size)])
    slots = add("Gather", terms, table.by_target() % (table.count + 1), axis=1)
    sums = add("ReduceSum", slots, add.sizes([2]), keepdims=0)
    return add("Add", sums, by_channel(add, bias)) if bias else sums


def _cropped(add: Builder, x: str, starts: Sequence[int]) -> str:
    """As much of each spatial axis as the result has."""
    for axis, start in enumerate(starts, 2):
        x = sliced(add, x, axis, start, start + add.result.shape[axis])
    return x


def _margins(op: pooling.Pool, x: Value) -> Margins:
    margins = []
    counts = op.pooled_shape(x.shape)[2:]
    for axis, end, size, count in zip(
        op.window.axes(), op.end_padding(), x.shape[2:], counts, strict=True
    ):
        if isinstance(size, int) and isinstance(count, int):  # no more than this size needs
            needed = (count - 1) * axis.stride + axis.extent - axis.padding - size
            end = min(end, max(needed, axis.padding))
        margins.append((axis.padding, end))
    return margins


def _fit_inside(margins: Margins, window: Window) -> bool:
    """ONNX Runtime takes only padding that is narrower than the kernel."""
    return all(max(pair) < size for pair, size in zip(margins, window.size, strict=True))


def _with_margins(add: Builder, x: Operand, margins: Margins, value: float = 0) -> str:
    return padded(add, x, [(0, 0), (0, 0), *margins], value)


def _max_pool(add: Builder, op: pooling.Pool, x: Value, outputs: int) -> tuple[Operand, list[str]]:
    """What is pooled in the end, and the maxima, followed by their places if two are asked for."""
    margins = _margins(op, x)
    if _fit_inside(margins, op.window):
        return x, add.several(outputs, "MaxPool", x, **_geometry(op.window, margins))
    wider = _with_margins(add, x, margins, -math.inf)
    return wider, add.several(outputs, "MaxPool", wider, **_geometry(op.window))


@rule(pooling.MaxPool)
def _maxima(add: Builder, op: pooling.MaxPool, x: Value) -> str:
    return _max_pool(add, op, x, 1)[1][0]


@rule(pooling.MaxUnpool)
def _max_unpool(add: Builder, op: pooling.MaxUnpool, values: Value, pooled: Value) -> str:
    source, (_, places) = _max_pool(add, op, pooled, 2)
    shape, flat = add("Shape", source), add.sizes([-1])
    zeros = add("Reshape", add.filled(shape, 0), flat)
    spread = add(
        "ScatterElements", zeros, add("Reshape", places, flat), add("Reshape", values, flat)
    )
    result = add("Reshape", spread, shape)
    return result if source is pooled else _cropped(add, result, op.window.padding)


@rule(pooling.AveragePool)
def _average_pool(add: Builder, op: pooling.AveragePool, x: Value) -> str:
    window, margins = op.window, _margins(op, x)
    if all(map(same_size, window.size, x.shape[2:])) and not any(map(any, margins)):
        return add("GlobalAveragePool", x)
    counts_padding = bool(op.count_padding) and any(window.padding)
    if _fit_inside(margins, window) and (not counts_padding or margins == _even(window)):
        geometry = _geometry(window, margins)
        return add("AveragePool", x, count_include_pad=int(counts_padding), **geometry)
    own = [(width * counts_padding,) * 2 for width in window.padding]
    rest = [(a - width, b - width) for (a, b), (width, _) in zip(margins, own, strict=True)]
    counted = _with_margins(add, add.filled(add.sizes([1, 1, *x.shape[2:]]), 1), own, 1)
    share = add("AveragePool", _with_margins(add, counted, rest), **_geometry(window))
    means = add("AveragePool", _with_margins(add, x, margins), **_geometry(window))
    return add("Div", means, add("Max", share, add.number(1 / math.prod(window.size))))
