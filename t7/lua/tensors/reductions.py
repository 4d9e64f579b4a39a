"""Functions along a dimension, which stays with size 1. Without one, most give a number."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.lua.tensors.calls import axis_in, maths, numeric
from t7.lua.tensors.pointwise import paired
from t7.runtime import functions as ops
from t7.runtime.recording import FLOAT64, INT64
from t7.runtime.sizes import examples, require
from t7.runtime.tensor import Tensor

_WITH_INDICES = None, INT64


def _of_all(reduce: Callable[..., Any], x: Tensor, *options: Any) -> float:
    """The number that a reduction gives for all the elements."""
    require(examples(x.shape) != (0,), "the tensor is empty")
    result = reduce(x.reshape(-1).astype(FLOAT64), 0, *options)
    return numeric(np.ndarray.item)(result[0] if isinstance(result, tuple) else result)


def _declare(name: str, pattern: str, reduce: Callable[..., Any], **options: Any) -> None:
    def call(x: Tensor, *rest: Any) -> Any:
        if rest and not isinstance(rest[0], bool):
            return reduce(x, axis_in(x, rest[0]), *rest[1:])
        if name in ("sum", "prod") and examples(x.shape) == (0,):
            return int(name == "prod")
        return _of_all(reduce, x, *rest)

    maths(name, pattern, **options)(call)


def running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it, in steps that double their reach."""
    length, reach = int(x.shape[axis]), 1
    while reach < length:
        rest = combine(x.narrow(axis, reach, length - reach), x.narrow(axis, 0, length - reach))
        x, reach = ops.concatenate([x.narrow(axis, 0, reach), rest], axis), 2 * reach
    return x


def _product(x: Tensor, axis: int) -> Tensor:
    return running(operator.mul, x, axis).narrow(axis, int(x.shape[axis]) - 1, 1)


def _variance(x: Tensor, axis: int, is_biased: bool = False) -> Tensor:
    squares = (x - x.mean(axis, keepdims=True)) ** 2
    return squares.sum(axis, keepdims=True) / (int(x.shape[axis]) - (not is_biased))


def _picked(x: Tensor, positions: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return ops.gather(x, positions, axis), positions.astype(FLOAT64) + 1


def _norm(x: Tensor, axis: int, power: float) -> Tensor:
    if power == math.inf:
        return ops.largest(abs(x), axis)
    if power in (0, 1):
        return (abs(x) if power else abs(x) > 0).sum(axis, keepdims=True)
    total = (abs(x) ** power).sum(axis, keepdims=True)
    return ops.sqrt(total) if power == 2 else total ** (1 / power)


_declare("sum", "Tn?", lambda x, axis: x.sum(axis, keepdims=True))
_declare("mean", "Tn?", lambda x, axis: x.mean(axis, keepdims=True))
_declare("prod", "Tn?", _product)
_declare("var", "Tn?b?", _variance)
_declare("std", "Tn?b?", lambda *arguments: ops.sqrt(_variance(*arguments)))
_declare("max", "Tn?", lambda x, axis: _picked(x, ops.argmax(x, axis), axis), types=_WITH_INDICES)
_declare("min", "Tn?", lambda x, axis: _picked(x, ops.argmax(-x, axis), axis), types=_WITH_INDICES)
maths("cumsum", "Tn?")(lambda x, dimension=1: running(operator.add, x, axis_in(x, dimension)))
maths("cumprod", "Tn?")(lambda x, dimension=1: running(operator.mul, x, axis_in(x, dimension)))
maths("all", "T")(numeric(np.all))
maths("any", "T")(numeric(np.any))
maths("equal", "TT")(numeric(np.array_equal))
maths("trace", "T")(numeric(np.trace))


@maths("norm", "Tn?n?")
def norm(x: Tensor, power: float = 2, dimension: int | None = None) -> Tensor | float:
    if dimension is not None:
        return _norm(x, axis_in(x, dimension), power)
    return 0 if examples(x.shape) == (0,) else _of_all(_norm, x, power)


@maths("dist", "TTn?")
def dist(x: Tensor, y: Tensor, power: float = 2) -> Tensor | float:
    return norm(x - paired(x, y), power)


@maths("dot", "TT")
def dot(x: Tensor, y: Tensor) -> float:
    return numeric(np.vdot)(x.astype(FLOAT64), paired(x, y))


@maths("renorm", "Tnnn", in_place=True)
def renorm(x: Tensor, power: float, dimension: int, most: float) -> Tensor:
    slices = x.swapaxes(0, axis_in(x, dimension))
    rows = slices.reshape(slices.shape[0], -1)
    norms = _norm(rows, 1, power)
    rows = rows * ops.where(norms > most, most / (norms + 1e-7), 1)
    return rows.reshape(*slices.shape).swapaxes(0, axis_in(x, dimension))


# Order


def _ranked(x: Tensor, options: tuple[Any, ...], start: int, count: int | None) -> Any:
    """Some of the sorted elements. The options are a dimension, and whether to descend."""
    axis = axis_in(x, next((o for o in options if not isinstance(o, bool | None)), None))
    descends = next((option for option in options if isinstance(option, bool)), False)
    order = ops.argsort(-x if descends else x, axis)
    return _picked(x, order if count is None else order.narrow(axis, start, count), axis)


@maths("sort", "Tn?b?", types=_WITH_INDICES)
def sort(x: Tensor, *options: Any) -> Any:
    return _ranked(x, options, 0, None)


@maths("topk", "Tn?n?b?b?", types=_WITH_INDICES)
def topk(x: Tensor, *options: Any) -> Any:
    """Always sorted, which is one of the orders that Torch7 allows itself."""
    has_count = bool(options) and not isinstance(options[0], bool)
    return _ranked(x, options[has_count:], 0, int(options[0]) if has_count else 1)


@maths("kthvalue", "Tnn?", types=_WITH_INDICES)
def kthvalue(x: Tensor, rank: int, dimension: int | None = None) -> Any:
    return _ranked(x, (dimension,), int(rank) - 1, 1)


@maths("median", "Tn?", types=_WITH_INDICES)
def median(x: Tensor, dimension: int | None = None) -> Any:
    return _ranked(x, (dimension,), (int(x.shape[axis_in(x, dimension)]) - 1) // 2, 1)


@maths("mode", "Tn?", types=_WITH_INDICES)
def mode(x: Tensor, dimension: int | None = None) -> Any:
    """The least of the commonest values, where it last stands."""
    axis = axis_in(x, dimension)
    order = ops.argsort(x, axis)
    values = ops.gather(x, order, axis)
    same = ops.equal(values.unsqueeze(axis), values.unsqueeze(axis + 1))
    counts = same.sum(axis + 1)
    last = ops.argmax(counts, axis).astype(FLOAT64) + ops.largest(counts, axis) - 1
    return _picked(x, ops.gather(order, last, axis), axis)


@maths("histc", "Tn?n?n?")
@numeric
def histc(x: np.ndarray, bins: int = 100, low: float = 0, high: float = 0) -> np.ndarray:
    low, high = (x.min(), x.max()) if low == high else (low, high)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    require(0 < bins <= 2**24, f"cannot count into {bins} bins")
    return np.histogram(x, int(bins), (low, high))[0]
