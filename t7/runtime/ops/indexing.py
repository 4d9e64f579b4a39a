"""Ops that read or write at positions held in a tensor. Those positions count from 0."""

import numpy as np

from t7.runtime.ops.base import Array, Gradients, Op, Patch, Saved, at, op, replaced
from t7.runtime.sizes import Shape, Size, require, require_same


def checked(indices: Array, size: int) -> Array:
    if indices.size:
        for index in (indices.min(), indices.max()):
            require(0 <= index < size, f"index {index + 1} is outside 1..{size}")
    return indices


def _coordinates(indices: Array, axis: int) -> tuple[Array, ...]:
    others = np.indices(indices.shape, sparse=True)
    return (*others[:axis], indices, *others[axis + 1 :])


@op
class Take(Op):
    """Whole slices along an axis, like numpy's `take`."""

    axis: int
    index_inputs = (1,)
    moves_values = True

    def shape(self, x: Shape, indices: Shape) -> Shape:
        return replaced(x, self.axis, *indices)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x.take(checked(indices, x.shape[self.axis]), self.axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [Patch(at(self.axis, saved.inputs[1]), grad)]


@op
class Gather(Op):
    """Single elements along an axis, like numpy's `take_along_axis`."""

    axis: int
    index_inputs = (1,)
    moves_values = True

    def shape(self, x: Shape, indices: Shape) -> Shape:
        require(len(x) == len(indices), f"cannot index shape {x} with shape {indices}")
        require_same(indices, replaced(x, self.axis, indices[self.axis]), "indices")
        return indices

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, checked(indices, x.shape[self.axis]), self.axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [Patch(_coordinates(saved.inputs[1], self.axis), grad)]


@op
class ScatterAdd(Op):
    """The transpose of Gather: sums values into zeros that have `size` on the axis."""

    axis: int
    size: Size
    index_inputs = (1,)

    def shape(self, values: Shape, indices: Shape) -> Shape:
        require_same(indices, values, "indices")
        require(self.size > 0, f"cannot scatter into {self.size} positions")
        return replaced(values, self.axis, self.size)

    def evaluate(self, values: Array, indices: Array) -> Array:
        total = np.zeros(self.shape(values.shape, indices.shape), values.dtype)
        np.add.at(total, _coordinates(checked(indices, int(self.size)), self.axis), values)
        return total

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [np.take_along_axis(grad, saved.inputs[1], self.axis)]


class Positions(Op):
    differentiable = False

    def result_type(self, input_type: np.dtype) -> np.dtype:
        return np.dtype(np.int64)


@op
class Offset(Positions):
    """Adds to indices in int64, where other arithmetic would round large ones."""

    amount: int
    index_inputs = (0,)

    def shape(self, indices: Shape) -> Shape:
        return indices

    def evaluate(self, indices: Array) -> Array:
        return indices + self.amount


@op
class ArgMax(Positions):
    """Where the first largest value lies. The axis stays, with size 1."""

    axis: int

    def shape(self, x: Shape) -> Shape:
        require(x[self.axis] > 0, f"shape {x} is empty")
        return replaced(x, self.axis, 1)

    def evaluate(self, x: Array) -> Array:
        return x.argmax(self.axis, keepdims=True)


@op
class ArgSort(Positions):
    """The positions in stable, ascending order of their values."""

    axis: int

    def shape(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Array) -> Array:
        return x.argsort(self.axis, kind="stable")
