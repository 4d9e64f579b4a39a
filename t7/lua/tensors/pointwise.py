"""Functions of each element. Torch7 never broadcasts: it pairs elements in their order."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.lua.tensors.calls import maths, method, numeric
from t7.lua.tensors.storage import shaped
from t7.lua.tensors.view import TYPES, View
from t7.runtime import functions as ops
from t7.runtime.sizes import example, examples, require
from t7.runtime.tensor import Tensor


def paired(x: Tensor, other: Any) -> Any:
    """A number as it is, or a tensor in x's shape."""
    if not isinstance(other, Tensor):
        return other
    fits = example(x.size) == example(other.size)
    require(fits, f"shapes {x.shape} and {other.shape} differ in their number of elements")
    return shaped(other, examples(x.shape))


def _declare(name: str, pattern: str, function: Callable[..., Any], **options: Any) -> None:
    def call(first: Any, *others: Any) -> Any:
        is_tensor = isinstance(first, Tensor)
        return function(first, *(paired(first, x) if is_tensor else x for x in others))

    maths(name, pattern, **{"in_place": True} | options)(call)


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _trunc(x: Tensor) -> Tensor:
    return ops.sign(x) * ops.floor(abs(x))


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = _trunc(x)
    return whole + ops.sign(x) * (abs(x - whole) >= 0.5)


def _log1p(x: Tensor) -> Tensor:
    """The last term gives back what the sum rounded away."""
    total = x + 1
    lost = ops.where((total > 0) * (total < math.inf), (x - (total - 1)) / total, 0)
    return ops.log(total) + lost


def _sinh(x: Tensor) -> Tensor:
    return ops.tanh(x) * _cosh(x)


def _cosh(x: Tensor) -> Tensor:
    return (ops.exp(x) + ops.exp(-x)) / 2


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, Tensor) and not isinstance(exponent, Tensor):
        return base**exponent
    if all(x.bound[1] is not None for x in (base, exponent) if isinstance(x, Tensor)):
        return numeric(np.float_power)(base, exponent)
    base = ops.tensor(base, exponent.dtype)
    size = ops.where(ops.equal(exponent, 0), 1, ops.exp(exponent * ops.log(abs(base))))
    odd = abs(ops.fmod(exponent, 2))
    sign = ops.where(ops.equal(odd, ops.floor(odd)), 1 - 2 * odd, math.nan)
    return size * ops.where(base < 0, sign, 1)


def _remainder(x: Tensor, y: Any) -> Tensor:
    return x - ops.floor(x / y) * y


_OF_ONE: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": lambda x: -ops.floor(-x),
    "cinv": lambda x: 1 / x,
    "cosh": _cosh,
    "frac": lambda x: x - _trunc(x),
    "log1p": _log1p,
    "neg": operator.neg,
    "round": _round,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "sinh": _sinh,
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "trunc": _trunc,
    **{n: getattr(ops, n) for n in "cos exp floor log sigmoid sign sin sqrt tanh".split()},  # noqa: SIM905
    **{name: numeric(getattr(np, name)) for name in ("acos", "asin", "atan")},
    "lgamma": numeric(np.vectorize(math.lgamma)),
}


def _on_numbers_too(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        if any(isinstance(x, Tensor) for x in operands):
            return function(*operands)
        result = function(ops.tensor(np.array(operands[:1], np.float64)), *operands[1:])
        return result.numpy().item()

    return call


for _name, _function in _OF_ONE.items():
    _declare(_name, "[Tn]", _on_numbers_too(_function))


def _bitwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return numeric(lambda x, y: function(x.astype(np.int64), np.asarray(y).astype(np.int64)))


# Each takes a number under its name, and a tensor under that name with a c before it.
_OF_TWO: dict[str, Callable[..., Any]] = {
    "mul": operator.mul,
    "div": operator.truediv,
    "fmod": ops.fmod,
    "mod": ops.fmod,
    "remainder": _remainder,
    "lshift": lambda x, y: x * _power(2.0, y),
    "rshift": lambda x, y: x / _power(2.0, y),
    "bitand": _bitwise(np.bitwise_and),
    "bitor": _bitwise(np.bitwise_or),
    "bitxor": _bitwise(np.bitwise_xor),
}

for _name, _function in _OF_TWO.items():
    _declare(_name, "Tn", _function)
    _declare(f"c{_name}", "TT", _function)


def _term(first: Any, second: Tensor | None = None) -> Any:
    return first if second is None else scaled(second, first)


def _adding(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, *rest: x + _term(*[*rest[:-2], combine(*rest[-2:])])


def _larger(x: Tensor, y: Any) -> Tensor:
    return ops.larger(x, y) if isinstance(y, Tensor) else ops.clamp(x, low=y)


def _smaller(x: Tensor, y: Any) -> Tensor:
    return ops.smaller(x, y) if isinstance(y, Tensor) else ops.clamp(x, high=y)


_declare("add", "Tn|Tn?T", lambda x, *rest: x + _term(*rest), adds=True)
_declare("csub", "Tn|Tn?T", lambda x, *rest: x - _term(*rest), adds=True)
_declare("addcmul", "Tn?TT", _adding(operator.mul), adds=True)
_declare("addcdiv", "Tn?TT", _adding(operator.truediv), adds=True)
_declare("pow", "Tn|nT|nn", _power)
_declare("cpow", "TT", _power)
_declare("cmax", "T[Tn]", _larger)
_declare("cmin", "T[Tn]", _smaller)
_declare("clamp", "Tnn", ops.clamp)
_declare("atan2", "TT|nn", numeric(np.atan2))
_declare("lerp", "TTn|nnn", lambda x, y, weight: x + (y - x) * weight)

_COMPARISONS: dict[str, Callable[..., Tensor]] = {
    "eq": ops.equal,
    "ne": lambda x, y: ops.equal(ops.equal(x, y), 0),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}

for _name, _function in _COMPARISONS.items():
    _declare(_name, "T[Tn]", _function, in_place=False, types=(TYPES["Byte"],))


@method("fill", "Tn")
def fill(x: View, value: float) -> View:
    return x.write(value)


@method("zero", "T")
def zero(x: View) -> View:
    return x.write(0)


@method("copy copyAsync", "TT")
def copy(x: View, source: View) -> View:
    return x.write(source.read())
