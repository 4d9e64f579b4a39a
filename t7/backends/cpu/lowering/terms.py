"""Stand-ins for arrays. An elementwise op's reference, run on them, gives its expression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from t7.backends.cpu.kernels import expressions as codes
from t7.backends.cpu.kernels.expressions import Expression
from t7.runtime.ops import pointwise
from t7.runtime.recording import FLOAT32


class Term(NDArrayOperatorsMixin):
    """A truth value is 1 or 0."""

    dtype = FLOAT32

    def __init__(self, expression: Expression, is_comparison: bool = False) -> None:
        self.expression, self.is_comparison = expression, is_comparison

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> "Term":
        return _TRANSLATIONS[function](*operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Term":
        return _TRANSLATIONS[function](*operands)

    def astype(self, dtype: np.dtype) -> "Term":
        return self


def term_of(operand: Any) -> Term:
    """Of an array, a placeholder or a number."""
    if isinstance(operand, Term):
        return operand
    return Term(Expression(codes.LOAD, array=np.asanyarray(operand, FLOAT32)))


def _apply(code: int, *operands: Any) -> Term:
    return Term(Expression(code, tuple(term_of(operand).expression for operand in operands)))


def _compare(code: int, a: Any, b: Any) -> Term:
    return Term(_apply(code, a, b, 1, 0).expression, is_comparison=True)


def _where(condition: Term, x: Any, y: Any) -> Term:
    if not condition.is_comparison:
        return _apply(codes.IF_EQUAL, condition, 0, y, x)
    return _apply(condition.expression.code, *map(Term, condition.expression.operands[:2]), x, y)


def _clip(x: Term, low: float, high: float) -> Term:
    raised = x if low == -np.inf else _where(x < low, low, x)
    return raised if high == np.inf else _where(x > high, high, raised)


_POWERS: dict[float, Callable[[Any], Any]] = {
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _root(x),
    0.5: np.sqrt,  # as numpy's ** has it
    0.75: lambda x: (root := _root(x)) * np.sqrt(root),
    -0.75: lambda x: 1 / x**0.75,
    1: lambda x: x,
    2: np.square,
    3: lambda x: x * x * x,
}


def _root(x: Any) -> Any:
    """The square root, with pow's results for -0 and -inf."""
    return np.sqrt(np.where(x == -np.inf, np.inf, x + 0.0))


def _power(x: Term, exponent: float) -> Term:
    return _POWERS[exponent](x) if exponent in _POWERS else _apply(codes.POWER, x, exponent)


_INSTRUCTIONS: dict[Any, int] = {
    np.add: codes.ADD,
    np.subtract: codes.SUBTRACT,
    np.multiply: codes.MULTIPLY,
    np.divide: codes.DIVIDE,
    np.maximum: codes.MAXIMUM,
    np.minimum: codes.MINIMUM,
    np.fmod: codes.FMOD,
    np.absolute: codes.ABSOLUTE,
    np.sqrt: codes.SQRT,
    np.floor: codes.FLOOR,
    np.exp: codes.EXP,
    np.log: codes.LOG,
    np.tanh: codes.TANH,
    np.sin: codes.SIN,
    np.cos: codes.COS,
    pointwise.elu: codes.ELU,
    pointwise.sigmoid: codes.SIGMOID,
    pointwise.softplus: codes.SOFTPLUS,
}
_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_apply, code) for function, code in _INSTRUCTIONS.items()},
    np.less: partial(_compare, codes.IF_LESS),
    np.less_equal: partial(_compare, codes.IF_AT_MOST),
    np.equal: partial(_compare, codes.IF_EQUAL),
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.negative: lambda x: x * -1,
    np.square: lambda x: x * x,
    np.sign: lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x + 0.0)),
    np.power: _power,
    np.where: _where,
    np.clip: _clip,
}


def evaluate(op: Any, *terms: Term) -> Term:
    """Always a new term. A function that has an instruction of its own is not taken apart."""
    function = pointwise.FUNCTIONS[op.function].value if type(op) is pointwise.Unary else None
    result = _TRANSLATIONS.get(function, op.evaluate)(*terms)
    return result * 1 if any(result is term for term in terms) else result
