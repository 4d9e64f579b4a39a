"""Merging each chain of pointwise ops into the step that produces its input."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t7.backends.cpu.kernels.convolution import HALVING
from t7.backends.cpu.kernels.epilogue import LEAKY, Epilogue, per_channel
from t7.backends.cpu.kernels.pointwise import FUNCTIONS
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import convolution, normalization, pointwise, pooling, reductions
from t7.runtime.recording import FLOAT32, Value

FILTERS = convolution.Convolution | convolution.TransposedConvolution | reductions.Linear
_LARGEST_FLOAT32_SUM = 4096  # terms; numpy sums more, in float64


@dataclass
class Fused:
    """function(epilogue(head(source))), with a 2x2 max pool after the head if `is_pooled`."""

    source: Value
    head: Node | None = None  # None changes nothing
    epilogue: Epilogue = field(default_factory=Epilogue)  # in float64 until it is lowered
    residual: Value | None = None
    function: str = ""
    is_pooled: bool = False
    nodes: list[Node] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.nodes[-1].result

    @property
    def is_pointwise(self) -> bool:
        return self.head is None or isinstance(self.head.op, normalization.Normalize)

    @property
    def is_linear(self) -> bool:
        """Whether nothing has yet been applied after the scale and the bias."""
        return not (self.residual or self.function or self.epilogue.activates)

    def scaled(self, scale: Any, bias: Any) -> None:
        scale, bias = self.epilogue.scale * scale, self.epilogue.bias * scale + bias
        self.epilogue = dataclasses.replace(self.epilogue, scale=scale, bias=bias)


def suits_kernels(value: Value) -> bool:
    return value.dtype == FLOAT32 and 2 <= len(value.shape) <= 4 and all(value.shape)


def fuse(graph: Graph) -> list[Fused | Node]:
    """The graph's steps in order. A chain stands where its last node stood."""
    with np.errstate(all="ignore"):
        return _Fuser(graph).run()


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.constants = graph, graph.constants
        self.uses = Counter[Any](value for node in graph.nodes for value in node.inputs)
        self.uses.update(leaves(graph.outputs))
        self.steps: dict[Value, Fused | Node] = {}
        self.order = {node.result: position for position, node in enumerate(graph.nodes)}

    def run(self) -> list[Fused | Node]:
        for node in self.graph.nodes:
            chain = self._chain_for(node) if suits_kernels(node.result) else None
            if chain:
                chain.nodes.append(node)
            self.steps[node.result] = chain or node
        return list(self.steps.values())

    def _chain_for(self, node: Node) -> Fused | None:
        inputs = node.inputs
        operands = [x for x in inputs if x and x not in self.constants]
        if not operands or not suits_kernels(operands[0]):
            return None
        if chain := self._pooled(node) or self._start(node, inputs):
            return chain
        operands = [x for x in operands if x.shape == node.result.shape]
        for x in sorted(operands, key=lambda x: -self.order.get(x, -1)):  # the latest is in cache
            earlier = self.steps.get(x)
            if isinstance(earlier, Fused) and self.uses[x] == 1 and self._extend(earlier, node, x):
                del self.steps[x]
                return earlier
        return next((c for c in map(Fused, operands) if self._extend(c, node, c.source)), None)

    def _are_constant(self, values: Sequence[Any]) -> bool:
        return all(value in self.constants for value in values if value)

    def _exact(self, value: Value | None, default: float) -> Any:
        return default if value is None else self.constants[value].astype(np.float64)

    def _pooled(self, node: Node) -> Fused | None:
        """The chain of the convolution before a halving max pool, if it can do the pooling."""
        x, chain = node.inputs[0], self.steps.get(node.inputs[0])
        if not isinstance(node.op, pooling.MaxPool) or node.op.window != HALVING:
            return None
        if not isinstance(chain, Fused) or self.uses[x] > 1 or chain.residual or chain.is_pooled:
            return None
        convolves = isinstance(chain.head and chain.head.op, convolution.Convolution)
        rounds_down = node.result.shape[2:] == HALVING.positions(x.shape[2:])
        if not (convolves and rounds_down and chain.epilogue.keeps_order):
            return None
        del self.steps[x]
        chain.is_pooled = True
        return chain

    def _start(self, node: Node, inputs: Sequence[Any]) -> Fused | None:
        """A chain headed by this node, if it has a kernel that can finish its results."""
        op, x, chain = node.op, inputs[0], Fused(inputs[0], node)
        if isinstance(op, FILTERS) and self._are_constant(inputs[1:]):
            chain.scaled(1.0, self._exact(inputs[2], -0.0))
            return chain
        if isinstance(op, normalization.Normalize) and op.measured:
            if self.uses[inputs[1]] > 1 or not self._are_constant(inputs[2:]):
                return None
            del self.steps[inputs[1]]  # the chain measures the moments itself
            self.uses[x] -= 1
            chain.scaled(self._exact(inputs[2], 1.0), self._exact(inputs[3], -0.0))
            return chain
        if isinstance(op, reductions.Sum):
            pools = op.axes == (2, 3) and math.prod(x.shape[2:]) <= _LARGEST_FLOAT32_SUM
            return chain if pools else None
        return chain if isinstance(op, pooling.MaxPool | pooling.AveragePool) else None

    def _extend(self, chain: Fused, node: Node, x: Value) -> bool:
        """Make the chain apply this node to its result x, if it can."""
        op, others = node.op, [value for value in node.inputs if value is not x]
        if chain.function:
            return False
        if isinstance(op, pointwise.Unary):
            chain.function = op.function if chain.is_pointwise and op.function in FUNCTIONS else ""
            return bool(chain.function)
        if chain.epilogue.activates:
            return False
        if activation := self._activation(node, x):
            chain.epilogue = dataclasses.replace(chain.epilogue, **activation)
            return True
        if not chain.is_linear:
            return False
        # After a pool, a bias would have to cancel its mean in float32.
        scales = chain.is_pointwise or isinstance(chain.head and chain.head.op, FILTERS)
        if scales and others and (affine := self._affine(node, x)):
            chain.scaled(*affine)
            return True
        if isinstance(op, pointwise.Add) and (other := others[0] if others else x):
            chain.residual = other if other.shape == x.shape else None
        return chain.residual is not None

    def _channels(self, value: Value, x: Value) -> Any:
        """A constant as a number or one for each of x's channels, or else None."""
        array = self.constants.get(value)
        values = None if array is None else per_channel(array, x.shape)
        return None if values is None else np.asarray(values, np.float64)

    def _activation(self, node: Node, x: Value) -> dict[str, Any] | None:
        match node.op:
            case pointwise.Clamp(low=low, high=high):
                return {"limits": (low, low, high)}
            case pointwise.Threshold(threshold=level, value=value):
                return {"limits": (level, value, np.inf)}
            case pointwise.Leaky() if (slopes := self._channels(node.inputs[1], x)) is not None:
                return {"activation": LEAKY, "slopes": slopes}
        return None

    def _affine(self, node: Node, x: Value) -> tuple[Any, Any] | None:
        """The scale and the bias that this node applies to x, if they are ordinary numbers."""
        op, inputs = node.op, node.inputs
        if isinstance(op, normalization.Normalize):
            if not self._are_constant(inputs[1:]) or inputs[1].shape[1] != 1:
                return None
            mean, variance = self._exact(inputs[1], 0)[:, 0]
            scale = op.inverse_deviation(variance) * self._exact(inputs[2], 1.0)
            affine = scale, self._exact(inputs[3], 0.0) - mean * scale
        elif isinstance(op, pointwise.Add | pointwise.Binary):
            leads = inputs[0] is x
            other = self._channels(inputs[leads], x)
            if other is None:
                return None
            forms = {
                "add": (1.0, other),
                "multiply": (other, -0.0),
                "subtract": (1.0, -other) if leads else (-1.0, other),
                "divide": (1 / other if leads else np.nan, -0.0),
            }
            affine = forms.get(getattr(op, "operator", "add"), (np.nan, np.nan))
        else:
            return None
        return affine if np.isfinite(np.float32(affine[0] + affine[1])).all() else None
