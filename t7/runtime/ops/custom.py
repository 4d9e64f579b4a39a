"""The op for layers whose backward pass is, on purpose, not their derivative."""

from collections.abc import Callable

from t7.runtime.ops.base import Array, Gradients, Op, Saved, op
from t7.runtime.sizes import Shape, require_same
from t7.runtime.tape import Eager, as_tensor
from t7.runtime.tensor import Tensor

# Written with ops, so that an exporter can trace it: (gradOutput, x) to x's gradient.
GradientRule = Callable[[Tensor, Tensor], Tensor]


@op
class CustomGradient(Op):
    """Gives y. The gradient goes to x, by the rule; without a rule it goes nowhere."""

    rule: GradientRule | None

    def shape(self, y: Shape, x: Shape) -> Shape:
        return y

    def evaluate(self, y: Array, x: Array) -> Array:
        return y

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        if self.rule is None or not saved.wanted[1]:
            return []
        with Eager(grad.dtype).active():
            passed = self.rule(as_tensor(grad), as_tensor(saved.inputs[1]))
            require_same(passed.shape, saved.shapes[1], "a gradient")
            return [None, passed.numpy()]
