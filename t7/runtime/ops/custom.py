"""The op for layers whose backward pass is, on purpose, not their derivative."""

from collections.abc import Callable
from typing import Any

from t7.runtime.ops.base import Along, Array, Op, Reach, op
from t7.runtime.sizes import Shape

# Written with ops, so that an exporter can trace it: the Tensors gradOutput and x to x's gradient.
GradientRule = Callable[[Any, Any], Any]


@op
class CustomGradient(Op):
    """Gives y. The gradient goes to x, by the rule; without a rule it goes nowhere.

    The rule is made of ops, and so takes a pass of its own, which the tape starts.
    """

    rule: GradientRule | None

    def shape(self, y: Shape, x: Shape) -> Shape:
        return y

    def evaluate(self, y: Array, x: Array) -> Array:
        return y

    def reach(self, along: Along) -> Reach:
        return Reach()
