"""Layers that pass their input on, and change its gradient."""

from typing import Any, ClassVar

import numpy as np

from t7.layers.conventions import WithLambda
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import map_nested


def straight_through(output: Tensor, input: Tensor) -> Tensor:
    """The output, whose gradient reaches the input unchanged."""
    return ops.with_gradient(output, input, _unchanged)


def _unchanged(grad: Tensor, input: Tensor) -> Tensor:
    return grad


@layer("nn.GradientReversal", init=False)
class GradientReversal(WithLambda):
    """The identity, whose backward pass multiplies the gradient by -lambda_ (by default -1).

    Shapes: any -> the same.
    """

    default_lambda: ClassVar[float] = 1

    def compute(self, input: Tensor) -> Tensor:
        return ops.with_gradient(input, input, lambda grad, _: grad * -self.lambda_)


@layer("nn.ZeroGrad")
class ZeroGrad(Module):
    """The identity, whose backward pass gives zeros.

    Shapes: any tensor or table -> the same.
    """

    def compute(self, input: Any) -> Any:
        return map_nested(ops.stop_gradient, input)


@layer("nn.L1Penalty")
class L1Penalty(Module):
    """The identity, whose backward pass adds the gradient of l1weight * sum(|x|).

    It keeps that penalty in `loss`.
    Shapes: any -> the same.
    sizeAverage: take the mean, not the sum.
    provideOutput: if false, pass back the penalty's gradient alone.
    """

    l1weight: float
    sizeAverage: bool = False
    provideOutput: bool = True

    def compute(self, input: Tensor) -> Tensor:
        if (values := input.bound[1]) is not None:  # a report, so no change to the model
            vars(self)["loss"] = self.l1weight * float(
                (np.mean if self.sizeAverage else np.sum)(abs(values))
            )
        return ops.with_gradient(input, input, self._gradient)

    def _gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        penalty = ops.sign(x) * self.l1weight / (x.size if self.sizeAverage else 1)
        return penalty + grad if self.provideOutput else penalty
