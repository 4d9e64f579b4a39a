"""What an op is."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from t7.runtime.sizes import Shape, Symbolic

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


class Along(NamedTuple):
    """An axis of one of an op's inputs, and the axis of the result that grows with it."""

    input: int
    axis: int
    shape: Shape  # of that input
    result_axis: int


class Reach(NamedTuple):
    """Position i of a result reads its input only from i * step + first to i * step + last."""

    step: Fraction | int = 1
    first: Fraction | int = 0
    last: Fraction | int = 0
    mirrored: int = 0  # positions at each end of the input that padding copies


class Op:
    """A pure function from arrays to one array. An optional input is None in all three rules.

    `shape` takes the inputs' shapes, which may be symbolic, and refuses those that a kernel could
    not work on safely. `evaluate` is the reference, in plain numpy. Neither it nor `gradient` may
    change its arguments.
    """

    keeps: ClassVar[Keep] = Keep.INPUTS
    index_inputs: ClassVar[tuple[int, ...]] = ()  # positions that hold 0-based int64 indices
    differentiable: ClassVar[bool] = True
    moves_values: ClassVar[bool] = False  # does no arithmetic, so integers stay integers
    is_pure: ClassVar[bool] = True  # the same inputs always give the same result
    has_effects: ClassVar[bool] = False  # it must run even if nothing reads its results
    is_traced: ClassVar[bool] = True  # or else only the tape applies it, and no graph holds it

    shape: Callable[..., Any]
    evaluate: Callable[..., Any]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={option!r}" for name, option in vars(self).items())
        return f"{type(self).__name__}({options})"

    def result_type(self, input_type: np.dtype) -> np.dtype:
        return input_type

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        """One entry per input; trailing and unwanted ones may be None or left out."""
        raise NotImplementedError

    def flops(self, result: tuple[int, ...], *inputs: Any) -> int:
        """Two for each multiply-add of a convolution or a matrix product, given the shapes."""
        return 0

    def reach(self, along: Along) -> Reach | None:
        """None if the result may depend on the whole axis, which then cannot be cut into tiles."""
        return None

    def batched(self) -> "Op | None":
        """The op that does the same to a batch of one, if there is such an op."""
        return None


class SeveralResults(Op):
    """An op whose `shape` and `evaluate` give lists.

    Its `gradient` takes a list too, with None for each result that nothing read.
    """


@dataclass_transform(eq_default=False, frozen_default=True)
def op(cls: OpClass) -> OpClass:
    """Declare an op, whose annotated fields are its options.

    Only type checkers hold them frozen: each generated method slows `import t7`.
    """
    return dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]


def free_options(operation: Op) -> list[Symbolic]:
    """The symbolic sizes among an op's options."""
    found: list[Symbolic] = []
    with_sizes(operation, found.append)
    return found


def with_sizes(operation: Op, value_of: Callable[[Symbolic], Any]) -> Op:
    """The op with a number in the place of each symbolic size."""

    def resolved(option: Any) -> Any:
        if type(option) is tuple:
            return tuple(map(resolved, option))
        return value_of(option) if isinstance(option, Symbolic) else option

    return type(operation)(**{name: resolved(v) for name, v in vars(operation).items()})


def sum_to_shape(grad: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return grad.sum(axes).reshape(shape)


def at(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
