"""Resampling along one axis."""

import math
from collections.abc import Iterator

import numpy as np

from t7.runtime.ops.base import Array, Gradients, Op, Saved, op, replaced
from t7.runtime.ops.indexing import checked
from t7.runtime.sizes import Shape, require, require_same

_BLOCK = 32  # rows of the resampling matrix at a time, so that few of its zeros are multiplied


@op
class Blend(Op):
    """Weighted sums of slices: `(take(x, indices, axis) * weights).sum(axis + 1)`, in one pass.

    `indices` has a row of taps for each slice of the result. The weights get no gradient.
    """

    axis: int
    index_inputs = (1,)

    def shape(self, x: Shape, indices: Shape, weights: Shape) -> Shape:
        require(len(indices) == 2, f"expected rows of indices, got shape {indices}")
        require_same(weights, (*indices, *[1] * (len(x) - self.axis - 1)), "weights")
        return replaced(x, self.axis, indices[0])

    def evaluate(self, x: Array, indices: Array, weights: Array) -> Array:
        rows = np.indices(indices.shape)[0]
        columns = checked(indices, x.shape[self.axis])
        return _multiplied(_blocks(rows, columns, weights), x, self.axis, len(indices))

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, indices, weights = saved.inputs
        transposed = _blocks(indices, np.indices(indices.shape)[0], weights)
        return [_multiplied(transposed, grad, self.axis, x.shape[self.axis])]


Blocks = Iterator[tuple[slice, slice, Array]]


def _blocks(rows: Array, columns: Array, values: Array) -> Blocks:
    """Dense blocks that hold all the entries of a banded matrix, with their rows and columns."""
    for top in range(0, rows.max() + 1, _BLOCK):
        inside = rows // _BLOCK == top // _BLOCK
        if inside.any():
            left = columns[inside].min()
            places = rows[inside] - top, columns[inside] - left
            block = np.zeros([axis.max() + 1 for axis in places], values.dtype)
            np.add.at(block, places, values.reshape(rows.shape)[inside])
            yield slice(top, top + len(block)), slice(left, left + block.shape[1]), block


def _multiplied(matrix: Blocks, x: Array, axis: int, size: int) -> Array:
    """The result keeps x's order in memory, so channels that came last stay last."""
    order = np.argsort([-abs(stride) for stride in x.strides], kind="stable")
    x, axis = x.transpose(order), order.tolist().index(axis)
    source = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    result = np.zeros((len(source), size, source.shape[2]), x.dtype)
    for rows, columns, block in matrix:
        if source.shape[2] == 1:  # one large product, in place of many with a single column
            np.matmul(source[:, columns, 0], block.T, out=result[:, rows, 0])
        else:
            np.matmul(block, source[:, columns], out=result[:, rows])
    return result.reshape(*x.shape[:axis], size, *x.shape[axis + 1 :]).transpose(np.argsort(order))
