"""The handle that layers compute with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.runtime import storage
from t7.runtime.ops import layout, pointwise, reductions, sources
from t7.runtime.ops.base import Array, Op, replaced
from t7.runtime.recording import FLOAT64, Bound, Value, current
from t7.runtime.sizes import Shape, Size, Symbolic, example, product, require, require_same

View = layout.Reshape | layout.Slice


class NotTraceable(T7Error):
    """A layer asked for its input's numbers, which a trace does not have."""


@dataclass(eq=False, slots=True)
class _Cell:
    """Stands for a Torch7 storage: what a tensor and all its views currently hold."""

    bound: Bound


class Tensor:
    """A value in a pass through a model. It has numpy's operators, and 0-based axes.

    Arrays never change. An in-place layer calls `overwrite`, which rebinds this handle and every
    `view` of it, so that a sibling branch reads what it would have read in Torch7.
    """

    __slots__ = ("_cell", "_path", "_seen", "_value", "_viewed")
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, bound: Bound) -> None:
        self._cell = _Cell(bound)
        self._value = self._seen = bound[0]
        self._path: tuple[tuple[View, Bound], ...] = ()  # each view, and what it is a view of
        self._viewed: Array | None = None  # the others use the cell's, which can then be freed

    @property
    def bound(self) -> Bound:
        self._catch_up()
        return self._value, self._viewed if self._path else self._cell.bound[1]

    def _bind(self, bound: Bound, path: Sequence[tuple[View, Bound]]) -> None:
        self._value, self._viewed = bound[0], bound[1] if path else None
        self._path, self._seen = tuple(path), self._cell.bound[0]

    def _catch_up(self) -> None:
        if self._seen is not self._cell.bound[0]:
            bound, path = self._cell.bound, []
            for view, _ in self._path:
                path.append((view, bound))
                bound = current().apply(view, [bound])
            self._bind(bound, path)

    @property
    def value(self) -> Value:
        return self.bound[0]

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    def numpy(self) -> Array:
        """The numbers, outside the gradient. A layer that needs them cannot be exported."""
        array = self.bound[1]
        if array is None:
            raise NotTraceable("its result depends on the input's values, not only on its shape")
        return array

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype})"

    # Sharing a storage

    def copy(self) -> Tensor:
        """The same value, out of reach of in-place layers. It costs nothing."""
        return Tensor(self.bound)

    def _sharing(self, bound: Bound, *views: View) -> Tensor:
        shared = Tensor(bound)
        shared._cell = self._cell
        shared._bind(bound, (*self._path, *((view, self.bound) for view in views)))
        return shared

    def alias(self) -> Tensor:
        """The same tensor, under a value of its own."""
        return self._sharing(current().alias(self.bound))

    def view(self, *sizes: Size) -> Tensor:
        """Like `reshape`, but shares its storage, as Torch7's View does."""
        result = self.reshape(*sizes)
        return self._sharing(result.bound, layout.Reshape(result.shape))

    def viewed_as(self, twin: Tensor) -> Tensor:
        """`twin`, which has the same numbers in any shape, as a view of this tensor."""
        return self._sharing(twin.bound, layout.Reshape(twin.shape))

    def shares_storage(self, other: Tensor) -> bool:
        return self._cell is other._cell

    def view_part(self, axis: int, start: Size, length: Size) -> Tensor:
        """Like `narrow`, but shares its storage, as Torch7's SplitTable does."""
        part = layout.Slice(self.axis(axis), start, start + length)
        return self._sharing(apply(part, self).bound, part)

    def overwrite(self, new: Tensor) -> Tensor:
        require_same(new.shape, self.shape, "an in-place result")
        self._catch_up()
        bound, path = new.bound, []
        for view, whole in reversed(self._path):
            new = _write_back(view, Tensor(whole), new)
            path.append((view, new.bound))
        self._cell.bound = new.bound
        self._bind(bound, path[::-1])
        return self

    # Layout

    def axis(self, axis: int) -> int:
        """A checked axis, counted from the front."""
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"shape {self.shape} has no dimension {axis + (axis >= 0)}")
        return int(axis) % self.ndim

    def reshape(self, *sizes: Size) -> Tensor:
        shape = [size if isinstance(size, Symbolic) else int(size) for size in sizes]
        given = [size for size in shape if example(size) != -1]
        if len(given) == len(shape) - 1:
            known = product(given)
            fits = example(known) > 0 and example(self.size) % example(known) == 0
            require(fits, f"cannot view shape {self.shape} as {tuple(shape)}")
            shape = [self.size // known if example(size) == -1 else size for size in shape]
        return apply(layout.Reshape(tuple(shape)), self)

    def unsqueeze(self, axis: int) -> Tensor:
        require(-self.ndim - 1 <= axis <= self.ndim, f"shape {self.shape} has too few dimensions")
        axis %= self.ndim + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, axis: int) -> Tensor:
        return self.reshape(*replaced(self.shape, self.axis(axis)))

    def transpose(self, *axes: int) -> Tensor:
        return apply(layout.Transpose(tuple(map(self.axis, axes))), self)

    def swapaxes(self, first: int, second: int) -> Tensor:
        axes, first, second = list(range(self.ndim)), self.axis(first), self.axis(second)
        axes[first], axes[second] = second, first
        return self.transpose(*axes)

    def narrow(self, axis: int, start: Size, length: Size) -> Tensor:
        return apply(layout.Slice(self.axis(axis), start, start + length), self)

    def select(self, axis: int, index: Size) -> Tensor:
        return self.narrow(axis, index, 1).squeeze(axis)

    def expand(self, *sizes: Size) -> Tensor:
        return apply(layout.Expand(sizes), self)

    def astype(self, dtype: Any) -> Tensor:
        return self.copy() if self.dtype == dtype else apply(pointwise.Cast(np.dtype(dtype)), self)

    # Arithmetic

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(axis, keepdims, average=False)

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        return self._reduce(axis, keepdims, average=True)

    def _reduce(self, axis: int | Sequence[int] | None, keepdims: bool, average: bool) -> Tensor:
        chosen = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        axes = tuple(sorted(set(map(self.axis, chosen))))
        total = apply(reductions.Sum(axes, average), self)
        kept = (size for axis, size in enumerate(self.shape) if axis not in axes)
        return total if keepdims else total.reshape(*kept)

    def __add__(self, other: Operand) -> Tensor:
        return apply(pointwise.Add(), self, other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Tensor:
        return apply(pointwise.Binary("subtract"), self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return apply(pointwise.Binary("subtract"), other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return apply(pointwise.Binary("multiply"), self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Tensor:
        return apply(pointwise.Binary("divide"), self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply(pointwise.Binary("divide"), other, self)

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        return apply(pointwise.Unary("abs"), self)

    def __pow__(self, exponent: float) -> Tensor:
        power = pointwise.Unary("square") if exponent == 2 else pointwise.Power(float(exponent))
        return apply(power, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return apply(reductions.MatMul(), self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return apply(reductions.MatMul(), other, self)

    # Comparisons give 1 and 0, in the tensor's own type.

    def __lt__(self, other: Tensor | float) -> Tensor:
        return apply(pointwise.Compare("less"), self, other)

    def __le__(self, other: Tensor | float) -> Tensor:
        return apply(pointwise.Compare("less_equal"), self, other)

    def __gt__(self, other: Tensor | float) -> Tensor:
        return apply(pointwise.Compare("less"), other, self)

    def __ge__(self, other: Tensor | float) -> Tensor:
        return apply(pointwise.Compare("less_equal"), other, self)

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value: use ops.where, or .numpy()")


Operand = Tensor | Array | float | Symbolic


def _write_back(view: View, whole: Tensor, part: Tensor) -> Tensor:
    if isinstance(view, layout.Reshape):
        return part.reshape(*whole.shape)
    length = whole.shape[view.axis]
    before = [whole.narrow(view.axis, 0, view.start)] if view.start > 0 else []
    after = [whole.narrow(view.axis, view.stop, length - view.stop)] if view.stop < length else []
    return apply(layout.Concatenate(view.axis), *before, part, *after)


def tensor(operand: Operand, dtype: np.dtype | None = None) -> Tensor:
    """A Tensor for an array or a number. The running layer's own weights keep their gradients."""
    if isinstance(operand, Tensor):
        return operand
    recording = current()
    if isinstance(operand, np.ndarray):
        owner = recording.stack[-1] if recording.stack else None
        name = _parameter_name(owner, operand) if owner is not None else None
        return Tensor(recording.bind(operand, owner if name else None, name))
    if isinstance(operand, Symbolic):
        return apply(sources.Fill((), dtype or recording.dtype, operand))
    if isinstance(operand, int | float | np.number):
        constant = np.asarray(operand, dtype or recording.dtype)
        return Tensor((recording.leaf(constant, None, None), constant))
    found = "a table" if isinstance(operand, list | dict) else repr(operand)[:40]
    raise ShapeError(f"expected a tensor, got {found}")


def _parameter_name(module: Any, array: Array) -> str | None:
    weights = {name: getattr(module, name, None) for name in module.parameter_names}
    for name, weight in weights.items():
        if weight is array:
            return name
    for name, weight in weights.items():
        if isinstance(weight, np.ndarray) and storage.overlap(weight, array):
            raise T7Error(f"a numpy view of {name} has no gradient: use ops.tensor(self.{name})")
    return None


def apply(op: Op, *operands: Operand | None) -> Tensor:
    """Run or trace an op. Arrays and numbers take the type of the first Tensor."""
    dtype = None
    for position, operand in enumerate(operands):
        if isinstance(operand, Tensor) and position not in op.index_inputs:
            dtype = operand.dtype if operand.dtype.kind == "f" else None
            break
    inputs: list[Bound | None] = []
    for position, operand in enumerate(operands):
        if operand is None or isinstance(operand, Tensor):
            inputs.append(None if operand is None else operand.bound)
        elif position in op.index_inputs:
            inputs.append(tensor(operand, FLOAT64).bound)
        else:
            lifted = tensor(operand, dtype)
            inputs.append((lifted if dtype is None else lifted.astype(dtype)).bound)
    return Tensor(current().apply(op, inputs))
