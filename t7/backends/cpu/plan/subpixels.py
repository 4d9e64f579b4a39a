"""A transposed convolution as an ordinary one, with a plane for each pixel of a stride's block.

The kernels otherwise take each of those pixels in a pass of its own. That leaves their lanes empty
if there are few outputs, as in a generator's last layer, and a large stride makes many small jobs.
"""

import math

import numpy as np

from t7.backends.cpu.jit.target import LANES
from t7.runtime.graph import Node
from t7.runtime.ops import convolution, layout
from t7.runtime.ops.base import Op
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.rewriting import Rewriter
from t7.runtime.window import Window

_MANY_PHASES = 16


def _gains(graph: Rewriter, node: Node) -> bool:
    op = node.op
    if not isinstance(op, convolution.TransposedConvolution) or op.groups > 1:
        return False
    is_known = all(value in graph.constants for value in node.inputs[1:] if value)
    is_regular = all(  # taps to fill a window out would be zeros, which spread a NaN
        axis.size % axis.stride == 0 and axis.dilation == 1 and extra <= axis.padding
        for axis, extra in zip(op.window.axes(), op.extra, strict=True)
    )
    phases, outputs = math.prod(op.window.stride), node.result.shape[1]
    is_wasteful = phases >= _MANY_PHASES or (phases > 1 and 2 * outputs <= LANES)
    is_served = node.result.dtype == FLOAT32 and all(node.result.shape + node.inputs[1].shape)
    return is_known and is_regular and is_wasteful and is_served


def _filters(weight: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    """(*phases and outputs, inputs, *taps) from (inputs, outputs, *window)."""
    taps = [size // stride for size, stride in zip(weight.shape[2:], strides, strict=True)]
    split = weight.reshape(*weight.shape[:2], *np.ravel([taps, strides], "F"))
    tap_axes, phase_axes = (tuple(range(first, split.ndim, 2)) for first in (2, 3))
    ordered = np.flip(split, tap_axes).transpose(*phase_axes, 1, 0, *tap_axes)
    return np.ascontiguousarray(ordered).reshape(-1, len(weight), *taps)


def convolve_subpixels(graph: Rewriter, node: Node) -> Value | None:
    if not _gains(graph, node):
        return None

    def constant(array: np.ndarray) -> Value:
        graph.constants[value := Value(array.shape, array.dtype)] = array
        return value

    def apply(op: Op, *inputs: Value | None) -> Value:
        shape = op.shape(*(value and value.shape for value in inputs))
        return graph.apply(node, op, inputs, node.result, shape)

    (x, weight, bias), window = node.inputs, node.op.window  # type: ignore[attr-defined]
    (batch, outputs, *lengths), rank = node.result.shape, len(window.size)
    filters = _filters(graph.constants[weight], window.stride)
    biases = bias and constant(np.tile(graph.constants[bias], math.prod(window.stride)))
    whole = Window.of(filters.shape[2:], padding=[taps - 1 for taps in filters.shape[2:]])
    y = apply(convolution.Convolution(whole), x, constant(filters), biases)
    blocks = y.shape[2:]
    y = apply(layout.Reshape((batch, *window.stride, outputs, *blocks)), y)
    paired = [axis for index in range(rank) for axis in (rank + 2 + index, 1 + index)]
    y = apply(layout.Transpose((0, rank + 1, *paired)), y)
    sizes = map(math.prod, zip(blocks, window.stride, strict=True))
    y = apply(layout.Reshape((batch, outputs, *sizes)), y)
    for axis, (start, length) in enumerate(zip(window.padding, lengths, strict=True), 2):
        y = apply(layout.Slice(axis, start, start + length), y)
    return y
