"""The backward pass that several third-party layers use in place of their derivative."""

from t7.runtime import functions as ops
from t7.runtime.functions import Tensor


def straight_through(output: Tensor, input: Tensor) -> Tensor:
    """The output, whose gradient reaches the input unchanged."""
    return ops.with_gradient(output, input, _unchanged)


def _unchanged(grad: Tensor, input: Tensor) -> Tensor:
    return grad
