"""Ops that treat each element alone.

The CPU back end runs each `evaluate` on stand-ins for arrays, so these keep to the numpy functions
that its `lowering/terms.py` lists.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from t7.runtime.ops.base import Along, Array, Gradients, Keep, Op, Reach, Saved, op, sum_to_shape
from t7.runtime.ops.dispatch import run
from t7.runtime.sizes import Shape, broadcast, require


class Function(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array | float]  # from the input and the output


def elu(x: Array) -> Array:
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


FUNCTIONS = {
    "abs": Function(np.abs, lambda x, y: 1 - 2 * (x < 0).astype(x.dtype)),  # 1 at 0, as in Torch7
    "cos": Function(np.cos, lambda x, y: -np.sin(x)),
    "elu": Function(elu, lambda x, y: np.minimum(y, 0) + 1),
    "exp": Function(np.exp, lambda x, y: y),
    "floor": Function(np.floor, lambda x, y: 0.0),
    "log": Function(np.log, lambda x, y: 1 / x),
    "sigmoid": Function(sigmoid, lambda x, y: y * (1 - y)),
    "sign": Function(np.sign, lambda x, y: 0.0),
    "sin": Function(np.sin, lambda x, y: np.cos(x)),
    "softplus": Function(softplus, lambda x, y: sigmoid(x)),
    "sqrt": Function(np.sqrt, lambda x, y: np.where(y == 0, 0, 0.5 / y)),  # 0 at 0, as in Torch7
    "square": Function(np.square, lambda x, y: 2 * x),
    "tanh": Function(np.tanh, lambda x, y: 1 - y * y),
}


class Elementwise(Op):
    def shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def reach(self, along: Along) -> Reach:
        return Reach()

    def batched(self) -> Self:
        return self


@op
class Unary(Elementwise):
    function: str  # a key of FUNCTIONS
    keeps = Keep.INPUTS | Keep.OUTPUT

    def evaluate(self, x: Array) -> Array:
        return FUNCTIONS[self.function].value(x)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [run(UnaryGradient(self.function), saved.output, saved.inputs[0], grad)]


@op
class UnaryGradient(Elementwise):
    function: str
    is_traced = False

    def evaluate(self, y: Array, x: Array, grad: Array) -> Array:
        return grad * FUNCTIONS[self.function].slope(x, y)


@op
class Power(Elementwise):
    exponent: float

    def evaluate(self, x: Array) -> Array:
        return x**self.exponent

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [grad * self.exponent * saved.inputs[0] ** (self.exponent - 1)]


@op
class Add(Elementwise):
    keeps = Keep.NOTHING

    def evaluate(self, a: Array, b: Array) -> Array:
        return a + b

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        pairs = zip(saved.shapes, saved.wanted, strict=True)
        return [sum_to_shape(grad, shape) if wanted else None for shape, wanted in pairs]


Partial = Callable[[Array, Array, Array], Array]  # from the output's gradient and both inputs


class Operator(NamedTuple):
    value: Callable[[Array, Array], Array]
    left: Partial
    right: Partial


# The first input wins a tie, as in Torch7's CMaxTable and CMinTable.
OPERATORS = {
    "subtract": Operator(np.subtract, lambda g, a, b: g, lambda g, a, b: -g),
    "multiply": Operator(np.multiply, lambda g, a, b: g * b, lambda g, a, b: g * a),
    "divide": Operator(np.divide, lambda g, a, b: g / b, lambda g, a, b: -g * a / b / b),
    "maximum": Operator(np.maximum, lambda g, a, b: g * (a >= b), lambda g, a, b: g * (a < b)),
    "minimum": Operator(np.minimum, lambda g, a, b: g * (a <= b), lambda g, a, b: g * (a > b)),
    "fmod": Operator(np.fmod, lambda g, a, b: g, lambda g, a, b: -g * np.trunc(a / b)),
}


@op
class Binary(Elementwise):
    operator: str  # a key of OPERATORS

    def evaluate(self, a: Array, b: Array) -> Array:
        return OPERATORS[self.operator].value(a, b)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        partials = OPERATORS[self.operator][1:]
        return [
            sum_to_shape(partial(grad, *saved.inputs), shape) if wanted else None
            for partial, shape, wanted in zip(partials, saved.shapes, saved.wanted, strict=True)
        ]


@op
class Compare(Elementwise):
    """1 where the relation holds and 0 elsewhere, in the inputs' type."""

    relation: str  # "less", "less_equal" or "equal"
    differentiable = False

    def evaluate(self, a: Array, b: Array) -> Array:
        return getattr(np, self.relation)(a, b).astype(a.dtype)


@op
class Where(Elementwise):
    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        condition, (_, a_shape, b_shape) = saved.inputs[0], saved.shapes
        return [
            None,
            sum_to_shape(np.where(condition, grad, 0), a_shape) if saved.wanted[1] else None,
            sum_to_shape(np.where(condition, 0, grad), b_shape) if saved.wanted[2] else None,
        ]


@op
class Clamp(Elementwise):
    """Limits values to low..high. No gradient passes at the limits themselves."""

    low: float
    high: float
    keeps = Keep.OUTPUT

    def shape(self, *shapes: Shape) -> Shape:
        require(self.low <= self.high, f"the range {self.low}..{self.high} is empty")
        return shapes[0]

    def evaluate(self, x: Array) -> Array:
        return np.clip(x, self.low, self.high)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [run(ClampGradient(self.low, self.high), saved.output, grad)]


@op
class ClampGradient(Elementwise):
    """Passes a gradient where the values lie strictly between low and high."""

    low: float
    high: float
    is_traced = False

    def evaluate(self, values: Array, grad: Array) -> Array:
        return np.where(values <= self.low, 0, np.where(values >= self.high, 0, grad))


@op
class Threshold(Elementwise):
    """Replaces what is at or below a threshold by a value."""

    threshold: float
    value: float

    def evaluate(self, x: Array) -> Array:
        return np.where(x <= self.threshold, self.value, x)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [run(ClampGradient(self.threshold, np.inf), saved.inputs[0], grad)]


@op
class Leaky(Elementwise):
    """Scales what is not positive by a slope that broadcasts over the input."""

    def evaluate(self, x: Array, slope: Array) -> Array:
        return np.where(x > 0, x, x * slope)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, slope = saved.inputs
        return [
            run(LeakyGradient(), x, slope, grad) if saved.wanted[0] else None,
            sum_to_shape(grad * np.minimum(x, 0), slope.shape) if saved.wanted[1] else None,
        ]


@op
class LeakyGradient(Elementwise):
    is_traced = False

    def evaluate(self, x: Array, slope: Array, grad: Array) -> Array:
        return np.where(x > 0, grad, grad * slope)


@op
class Cast(Elementwise):
    dtype: np.dtype
    keeps = Keep.NOTHING
    moves_values = True

    def result_type(self, input_type: np.dtype) -> np.dtype:
        return self.dtype

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [grad]  # the tape gives each gradient its value's type
