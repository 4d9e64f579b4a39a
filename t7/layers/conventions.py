"""Torch7's conventions, which layers translate for the ops: 1-based dimensions and tables."""

from typing import Any

from t7.errors import ShapeError
from t7.runtime.sizes import require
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
