"""Functions that pick, place and join elements. Lua's indices count from 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.lua.tensors.calls import axis_in, maths, numeric
from t7.lua.tensors.pointwise import paired
from t7.lua.tensors.reductions import running
from t7.lua.tensors.view import sizes_in
from t7.runtime import functions as ops
from t7.runtime.ops.base import replaced
from t7.runtime.recording import FLOAT64, INT64
from t7.runtime.sizes import examples, require
from t7.runtime.tensor import Tensor


@maths("index", "TnT")
def index(x: Tensor, dimension: int, indices: Tensor) -> Tensor:
    return ops.take(x, indices.reshape(-1) - 1, axis_in(x, dimension))


@maths("gather", "TnT")
def gather(x: Tensor, dimension: int, indices: Tensor) -> Tensor:
    return ops.gather(x, indices - 1, axis_in(x, dimension))


def _spread(x: Tensor, axis: int, indices: Tensor, values: Any) -> Tensor:
    """Zeros like x, with the values added at their places."""
    values = ops.tensor(values, x.dtype).astype(x.dtype).expand(*indices.shape)
    return ops.scatter_add(values, indices - 1, axis, x.shape[axis])


def _leading(values: Tensor, indices: Tensor) -> Tensor:
    for axis, size in enumerate(indices.shape):
        values = values.narrow(axis, 0, size)
    return values


@maths("scatterAdd", "TnTT", in_place=True)
def scatter_add(x: Tensor, dimension: int, indices: Tensor, values: Tensor) -> Tensor:
    return x + _spread(x, axis_in(x, dimension), indices, _leading(values, indices))


@maths("scatter", "TnT[Tn]", in_place=True)
def scatter(x: Tensor, dimension: int, indices: Tensor, values: Any) -> Tensor:
    axis = axis_in(x, dimension)
    if isinstance(values, Tensor):  # of several for one place, the last stays
        order = ops.argsort(indices, axis)
        places = ops.gather(indices, order, axis)
        following = ops.pad(places, [(0, 1)] + [(0, 0)] * (x.ndim - axis - 1))
        is_replaced = ops.equal(places, following.narrow(axis, 1, places.shape[axis]))
        kept = _masked(ops.gather(_leading(values, indices), order, axis), is_replaced, 0)
        values = _spread(x, axis, places, kept)
    return _masked(x, _spread(x, axis, indices, 1) > 0, values)


def _by_slices(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that places single elements, as one that places whole slices."""

    def call(x: Tensor, dimension: int, indices: Tensor, values: Any) -> Tensor:
        axis = axis_in(x, dimension)
        column = indices.reshape(*replaced((1,) * x.ndim, axis, indices.size))
        places = column.expand(*replaced(x.shape, axis, indices.size))
        return function(x, dimension, places, paired(places, values))

    return call


maths("indexAdd", "TnTT", in_place=True)(_by_slices(scatter_add))
maths("indexCopy", "TnTT", in_place=True)(_by_slices(scatter))
maths("indexFill", "TnTn", in_place=True)(_by_slices(scatter))


@maths("maskedFill", "TTn", in_place=True)
def _masked(x: Tensor, mask: Tensor, values: Any) -> Tensor:
    return ops.where(paired(x, mask).astype(x.dtype), values, x)


@maths("maskedCopy", "TTT", in_place=True)
def masked_copy(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    if examples(values.shape) == (0,):
        return x
    counts = running(operator.add, mask.reshape(-1).astype(FLOAT64), 0)
    return _masked(x, mask, paired(x, ops.take(values.reshape(-1), ops.relu(counts - 1), 0)))


@maths("maskedSelect", "TT")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    places = numeric(np.flatnonzero)(paired(x, mask))
    return ops.take(x.reshape(-1), places, 0) if places.size else places


maths("nonzero", "T", types=(INT64,))(numeric(lambda x: np.argwhere(x) + 1))


@maths("cat", "(TT|t)n?")
def cat(*arguments: Any) -> Tensor:
    given = arguments[0] if isinstance(arguments[0], list) else arguments[:2]
    require(given and all(isinstance(x, Tensor) for x in given), "expected a table of tensors")
    parts = [x for x in given if examples(x.shape) != (0,)] or given[:1]
    rank = max(x.ndim for x in parts)
    dimension = rank if isinstance(arguments[-1], Tensor | list) else int(arguments[-1])
    dimension = rank if dimension == -1 else dimension
    require(0 < dimension < 64, f"there is no dimension {dimension}")
    parts = [x.reshape(*x.shape, *[1] * (max(rank, dimension) - x.ndim)) for x in parts]
    return ops.concatenate(parts, dimension - 1)


@maths("reshape", "T(S|n+)")
def reshape(x: Tensor, *sizes: Any) -> Tensor:
    return x.reshape(*sizes_in(sizes))


@maths("repeatTensor", "T(S|n+)")
def repeat_tensor(x: Tensor, *counts: Any) -> Tensor:
    repeats = sizes_in(counts)
    require(len(repeats) >= x.ndim, f"expected a count for each dimension of shape {x.shape}")
    x = x.reshape(*[1] * (len(repeats) - x.ndim), *x.shape)
    for axis, count in enumerate(repeats):
        if count != 1:
            copies = x.unsqueeze(axis).expand(*x.shape[:axis], count, *x.shape[axis:])
            x = copies.reshape(*replaced(x.shape, axis, count * x.shape[axis]))
    return x
