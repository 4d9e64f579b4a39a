"""Torch7's conventions, which layers translate for the ops: 1-based dimensions and tables."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from t7.errors import ShapeError
from t7.limits import limits
from t7.runtime import functions as ops
from t7.runtime.module import Module
from t7.runtime.ops.base import replaced
from t7.runtime.sizes import Size, example, examples, require
from t7.runtime.tensor import Tensor


def axis_of(x: Tensor, dimension: int, sample_rank: int | None = None) -> int:
    """The axis for a stored dimension. Negative ones count from the end; a batch shifts others."""
    require(dimension != 0, "dimensions count from 1")
    if dimension < 0:
        return x.axis(dimension)
    return x.axis(dimension - 1 + (sample_rank is not None and x.ndim == sample_rank + 1))


def items_of(input: Any, count: int | None = None) -> list[Any]:
    """The input as a table: of exactly `count` items, or else of at least one."""
    if not isinstance(input, list):
        raise ShapeError(f"expected a table of inputs, got a tensor of shape {input.shape}")
    fits = len(input) == count if count else len(input) > 0
    require(fits, f"expected a table of {count or 'one or more'} inputs, got {len(input)}")
    return input


def in_place_if(inplace: bool, x: Tensor, result: Tensor) -> Tensor:
    return x.overwrite(result) if inplace else result


def position_of(index: int, length: Size) -> Size:
    """The 0-based position for a stored index. Negative ones count from the end."""
    require(0 < abs(index) <= example(length), f"index {index} is outside 1..{length}")
    return length + index if index < 0 else index - 1


def shaped_like(x: Tensor, model: Tensor) -> Tensor:
    """Torch7 pairs elements in storage order: it never broadcasts, and only counts must agree."""
    if examples(x.shape) == examples(model.shape):
        return x
    fits = example(x.size) == example(model.size)
    require(fits, f"shapes {model.shape} and {x.shape} differ in their number of elements")
    return x.reshape(*model.shape)


def sizes_of(arguments: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Sizes given one by one or, where Lua takes a LongStorage, as one sequence."""
    return np.array(arguments, np.int64).ravel()


def without_axis(x: Tensor, axis: int) -> Tensor:
    """Drop an axis of size 1, unless it is the only one: Torch7 has no tensors of 0 dimensions."""
    return x.view(*replaced(x.shape, axis)) if x.ndim > 1 else x


def slices_of(x: Tensor, axis: int) -> list[Tensor]:
    """Each slice along an axis, sharing the tensor's storage."""
    limits.check("table_entries", example(x.shape[axis]), "the number of slices")
    return [without_axis(x.view_part(axis, start, 1), axis) for start in range(x.shape[axis])]


def indexable(input: Any) -> list[Any]:
    """A table's items or, since Lua indexes the two alike, a tensor's rows."""
    return slices_of(input, input.axis(0)) if isinstance(input, Tensor) else items_of(input)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate. A part of another rank is taken in the first one's shape, as Torch7 does."""

    def fitted(part: Tensor) -> Tensor:
        if part.ndim == parts[0].ndim:
            return part
        return part.reshape(*replaced(parts[0].shape, axis, part.shape[part.axis(axis)]))

    return ops.concatenate(list(map(fitted, parts)), axis)


class WithLambda(Module):
    """A layer with a field named `lambda`, which Python cannot spell as an attribute."""

    default_lambda: ClassVar[float] = 0.5

    def __init__(self, lambda_: float | None = None) -> None:
        self.setLambda(self.default_lambda if lambda_ is None else lambda_)

    def setLambda(self, lambda_: float) -> Self:
        setattr(self, "lambda", lambda_)
        return self

    @property
    def lambda_(self) -> float:
        return vars(self).get("lambda", self.default_lambda)

    def _summary(self) -> str:
        return f"lambda={self.lambda_:g}"
