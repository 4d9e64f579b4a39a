"""Convolution over a connection table.

Dense filters would not do: their zeros would carry a NaN to planes that are not connected.
"""

import math
from typing import Any

import numpy as np

from t7.runtime import reference
from t7.runtime.connections import UNUSED, Connections
from t7.runtime.ops.base import Along, Array, Gradients, Op, Reach, Saved, op, replaced
from t7.runtime.ops.convolution import Convolution, TransposedConvolution, check_batch
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.normalization import channel_sums
from t7.runtime.sizes import Shape, examples, require, require_same
from t7.runtime.window import Axis, Window


@op
class ConnectedConvolution(Op):
    """The weight is (connections, 1, *window). With `extra`, it is a transposed convolution."""

    window: Window
    connections: Connections
    extra: Shape | None = None

    def planewise(self, planes: int) -> Convolution | TransposedConvolution:
        """The op that filters each of so many planes with a kernel of its own."""
        if self.extra is None:
            return Convolution(self.window, planes)
        return TransposedConvolution(self.window, self.extra, planes)

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        table = self.connections
        check_batch(x, self.window)
        require(x[1] == table.inputs, f"expected {table.inputs} input planes, got shape {x}")
        require_same(weight, (table.count, 1, *self.window.size), "a weight")
        if bias is not None:
            require_same(bias, (table.outputs,), "a bias")
        terms = self.planewise(table.count).shape(replaced(x, 1, table.count), weight, None)
        return replaced(terms, 1, table.outputs)

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        table = self.connections
        y = np.zeros(examples(self.shape(x.shape, weight.shape, None)), x.dtype)
        for slot in table.by_target().T:
            used = slot[slot != UNUSED]
            terms = self.planewise(len(used)).evaluate(
                x[:, table.sources[used]], weight[used], None
            )
            y[:, table.targets[used]] += terms
        return reference.biased(y, bias)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        (x, weight, _), (for_x, for_weight, for_bias) = saved.inputs, saved.wanted
        window, backwards = self.window, self.connections.reversed()
        if self.extra is None:
            unread = tuple(map(Axis.remainder, window.axes(), x.shape[2:]))
            adjoint = ConnectedConvolution(window, backwards, unread)
            correlation = ConnectedWeightGradient(window, self.connections), x, grad
        else:
            adjoint = ConnectedConvolution(window, backwards)
            correlation = ConnectedWeightGradient(window, backwards), grad, x
        return [
            run(adjoint, grad, weight, None)[tuple(map(slice, x.shape))] if for_x else None,
            run(*correlation) if for_weight else None,
            channel_sums(grad) if for_bias else None,
        ]

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        batch, _, *sizes = result if self.extra is None else inputs[0]
        return 2 * batch * math.prod(sizes) * math.prod(inputs[1])

    def reach(self, along: Along) -> Reach | None:
        return self.planewise(1).reach(along)


@op
class ConnectedWeightGradient(Op):
    """The gradient of a ConnectedConvolution's weight, from its input and its output's gradient."""

    window: Window
    connections: Connections
    is_traced = False

    def shape(self, x: Shape, grad: Shape) -> Shape:
        return (self.connections.count, 1, *self.window.size)

    def evaluate(self, x: Array, grad: Array) -> Array:
        table = self.connections
        pairs = x[:, table.sources], grad[:, table.targets]
        return reference.weight_gradient(*pairs, self.window, table.count)
