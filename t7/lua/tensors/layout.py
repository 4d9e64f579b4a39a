"""Where a tensor's elements lie in its storage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t7.runtime.ops.base import Array
from t7.runtime.sizes import require


class Layout(NamedTuple):
    """Counted in elements, from 0. As in Torch7, a tensor without axes is empty."""

    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @classmethod
    def contiguous(cls, shape: Sequence[int], offset: int = 0) -> Layout:
        """As in Torch7, the axes end before the first that has no length."""
        rank = next((axis for axis, size in enumerate(shape) if size <= 0), len(shape))
        strides = (math.prod(shape[axis + 1 : rank]) for axis in range(rank))
        return cls(offset, tuple(shape[:rank]), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.shape else 0

    @property
    def end(self) -> int:
        """The position after the last element."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + bool(self.shape) + sum((size - 1) * step for size, step in steps)

    @property
    def is_contiguous(self) -> bool:
        return self.squeezed() == Layout.contiguous(self.shape, self.offset).squeezed()

    @property
    def may_repeat(self) -> bool:
        """Whether two elements may be one, as after `expand` or `unfold`."""
        reach = 1
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and step < reach:
                return True
            reach += (size - 1) * step
        return False

    def holds(self, other: Layout) -> bool:
        """Whether it plainly has all of the other's elements."""
        spans = self.offset <= other.offset and other.end <= self.end
        return spans and (self.is_contiguous or self.squeezed() == other.squeezed())

    def with_axes(self, axes: Sequence[int]) -> Layout:
        shape, strides = (tuple(each[axis] for axis in axes) for each in self[1:])
        return Layout(self.offset, shape, strides)

    def squeezed(self) -> Layout:
        return self.with_axes([axis for axis, size in enumerate(self.shape) if size > 1])

    def memory_order(self) -> list[int]:
        """The axes, from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def narrow(self, axis: int, start: int, length: int) -> Layout:
        if not 0 <= start < start + length <= self.shape[axis]:
            span = f"{start + 1}..{start + length} of dimension {axis + 1}"
            require(False, f"cannot take positions {span} from shape {self.shape}")
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return Layout(self.offset + start * self.strides[axis], shape, self.strides)

    def select(self, axis: int, index: int) -> Layout:
        offset, shape, strides = self
        if not 0 <= index < shape[axis]:
            require(False, f"index {index + 1} is outside dimension {axis + 1} of shape {shape}")
        rest = shape[:axis] + shape[axis + 1 :], strides[:axis] + strides[axis + 1 :]
        return Layout(offset + index * strides[axis], *rest)

    def of(self, flat: Array) -> Array:
        """These elements of a storage, in place. numpy checks that they lie within it."""
        if not self.shape:
            return np.empty(0, flat.dtype)
        width = flat.itemsize
        strides = [step * width for step in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * width, strides)

    def positions(self) -> Array:
        """The position of each element in the storage."""
        grids = np.indices(self.shape, sparse=True)
        steps = (grid * step for grid, step in zip(grids, self.strides, strict=True))
        return sum(steps, np.array(self.offset))
