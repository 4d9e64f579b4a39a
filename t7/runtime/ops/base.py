"""What an op is."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from t7.runtime.sizes import Shape

Array = np.ndarray
OpClass = TypeVar("OpClass", bound=type)


class Keep(enum.Flag):
    """What a gradient reads. The tape lets go of the rest."""

    NOTHING = 0
    INPUTS = enum.auto()
    OUTPUT = enum.auto()


class Saved(NamedTuple):
    """One evaluation of an op, as its gradient sees it."""

    inputs: Sequence[Any]  # arrays, if kept
    output: Any  # an array, if kept
    shapes: Sequence[Any]  # of the inputs
    wanted: Sequence[bool]  # which inputs need a gradient


class Patch(NamedTuple):
    """A gradient that is zero outside one part, and so costs only as much as that part."""

    place: tuple[Any, ...]
    values: Array

    def add_to(self, total: Array) -> None:
        if any(isinstance(part, np.ndarray) for part in self.place):
            np.add.at(total, self.place, self.values)  # an index may occur twice
        else:
            total[self.place] += self.values


Gradients = Sequence[Array | Patch | None]


class Op:
    """A pure function from arrays to one array. An optional input is None in all three rules.

    `shape` takes the inputs' shapes, which may be symbolic, and refuses those that `evaluate`
    could not work on safely. Neither `evaluate` nor `gradient` may change its arguments.
    """

    keeps: ClassVar[Keep] = Keep.INPUTS
    index_inputs: ClassVar[tuple[int, ...]] = ()  # positions that hold 0-based int64 indices
    differentiable: ClassVar[bool] = True
    moves_values: ClassVar[bool] = False  # does no arithmetic, so integers stay integers

    shape: Callable[..., Shape]
    evaluate: Callable[..., Array]

    def result_type(self, input_type: np.dtype) -> np.dtype:
        return input_type

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        """One entry per input; trailing and unwanted ones may be None or left out."""
        raise NotImplementedError


@dataclass_transform(eq_default=False, frozen_default=True)
def op(cls: OpClass) -> OpClass:
    """Declare an op, whose annotated fields are its options."""
    return dataclass(frozen=True, eq=False)(cls)  # type: ignore[return-value]


def sum_to_shape(grad: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return grad.sum(axes).reshape(shape)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
