"""A storage: numbers that are written in place, and over them the parts that a trace wrote."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from t7.limits import limits, require_memory
from t7.lua.tensors.folding import Folding, folding
from t7.lua.tensors.layout import Layout
from t7.runtime import functions as ops
from t7.runtime.ops.base import Array
from t7.runtime.ops.pointwise import Compare
from t7.runtime.recording import INT64
from t7.runtime.sizes import examples
from t7.runtime.storage import overlap
from t7.runtime.tape import as_tensor
from t7.runtime.tensor import NotTraceable, Tensor

CARRIES_STATE = "it carries state from one call to the next, which a graph cannot"
_MOST_PARTS = 2048


class Part(NamedTuple):
    layout: Layout
    content: Tensor
    writer: Folding

    def read(self) -> Tensor:
        if self.writer is not folding() and self.content.bound[1] is None:
            self.writer.found_state = True
            raise NotTraceable(CARRIES_STATE)
        return self.content


class Storage:
    __slots__ = ("__weakref__", "_is_blank", "array", "parts", "writes")
    allocated = 0  # bytes since Lua last collected its garbage, whose size it cannot see

    def __init__(self, array: Array) -> None:
        self.array = array
        self.parts: list[Part] = []  # the oldest first
        self.writes = 0
        self._is_blank = False  # the system has yet to give it memory

    @classmethod
    def zeros(cls, size: int, dtype: np.dtype) -> Storage:
        storage = cls(np.empty(0, dtype))
        storage.reserve(size)
        return storage

    def reserve(self, size: int) -> None:
        if size > len(self.array):
            limits.check("tensor_bytes", size * self.array.itemsize, "a tensor's size in bytes")
            require_memory(size * self.array.itemsize, "a tensor")
            old, self.array = self.array, np.zeros(size, self.array.dtype)
            self.array[: len(old)], self._is_blank = old, True
            Storage.allocated += self.array.nbytes

    def writable(self) -> Array:
        """A trace must change nothing outside itself, so it writes to a copy."""
        self.writes += 1
        if self._is_blank:
            require_memory(self.array.nbytes, "a tensor")
            self._is_blank = False
        recording = folding()
        if recording.trace is not None and self not in recording.private:
            recording.private.add(self)
            self.array = self.array.copy()
        return self.array

    def read(self, layout: Layout) -> Tensor:
        parts = self.parts and self._parts_over(layout)
        if not parts:
            return as_tensor(layout.of(self.array))
        latest = parts[-1]
        if not latest.layout.holds(layout):
            return self._assembled(layout, parts)
        if latest.layout.squeezed() == layout.squeezed():
            return shaped(latest.read(), layout.shape)
        return _cut(latest.read(), layout._replace(offset=layout.offset - latest.layout.offset))

    def write(self, layout: Layout, content: Tensor) -> None:
        """Store as many elements as the layout has, or one number in them all."""
        known = content.bound[1]
        if self.parts:
            self.parts = [part for part in self.parts if not layout.holds(part.layout)]
        if known is not None:
            known = converted(
                known.reshape(layout.shape) if known.ndim else known, self.array.dtype
            )
            if not (self.parts and self._parts_over(layout)):
                layout.of(self.writable())[...] = known
                return
            content = as_tensor(np.broadcast_to(known.copy(), layout.shape))
        if len(self.parts) > _MOST_PARTS:
            raise NotTraceable("it writes its result in too many pieces for a graph")
        content = shaped(content if known is not None else self._typed(content), layout.shape)
        order = layout.memory_order()
        if not layout.is_contiguous and order != sorted(order):
            layout, content = layout.with_axes(order), content.transpose(*order)
        self.parts.append(Part(layout, content, folding()))
        folding().patched.add(self)
        self.writes += 1

    def _typed(self, content: Tensor) -> Tensor:
        """A comparison's result stays floating, as its next use would make it so again."""
        dtype, step = self.array.dtype, folding().steps.get(content.value)
        if dtype.kind == "f" or content.dtype.kind != "f":
            return content.astype(dtype)
        is_mask = step is not None and isinstance(step[0], Compare)
        return content if is_mask else content.astype(INT64).astype(dtype)

    def _parts_over(self, layout: Layout) -> list[Part]:
        wanted = layout.of(self.array)
        return [part for part in self.parts if overlap(part.layout.of(self.array), wanted)]

    def _assembled(self, layout: Layout, parts: list[Part]) -> Tensor:
        """Elements from several writes: joined if those lie side by side, or else picked singly."""
        folding().fix_sizes()
        writers = np.zeros(len(self.array), np.int16)  # 0 stands for the storage's own numbers
        for number, part in enumerate(parts, 1):
            part.layout.of(writers)[...] = number
        writers = layout.of(writers)
        for axis, size in enumerate(layout.shape):
            others = tuple(other for other in range(writers.ndim) if other != axis)
            borders = (np.flatnonzero(np.diff(writers, axis=axis).any(others)) + 1).tolist()
            if 0 < len(borders) <= 2 * len(parts):
                runs = itertools.pairwise([0, *borders, size])
                pieces = [self.read(layout.narrow(axis, a, b - a)) for a, b in runs]
                return ops.concatenate(pieces, axis)
        sources, pieces, start = np.zeros(len(self.array), np.int64), [], 0
        for number in np.unique(writers).tolist():
            place = parts[number - 1].layout if number else layout
            piece = parts[number - 1].read() if number else as_tensor(layout.of(self.array))
            place.of(sources)[...] = np.arange(start, start + place.size).reshape(place.shape)
            pieces.append(piece.reshape(-1))
            start += place.size
        return ops.take(ops.concatenate(pieces, 0), as_tensor(layout.of(sources)), 0)


def shaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if examples(x.shape) == shape else x.reshape(*shape)


def converted(array: Array, dtype: np.dtype) -> Array:
    """As C converts: a fraction is dropped, and a small integer wraps around."""
    if array.dtype.kind == "f" and dtype.kind != "f":
        array = array.astype(np.int64)
    return array.astype(dtype, copy=False)


def _cut(whole: Tensor, layout: Layout) -> Tensor:
    """A view of contiguous elements: by slices, if it is a box in some grid over them."""
    axes = [a for a in layout.memory_order() if layout.shape[a] > 1 and layout.strides[a]]
    box = layout.with_axes(axes)
    steps = list(itertools.pairwise([int(whole.size), *box.strides, 1]))
    grid, sizes = [outer // inner for outer, inner in steps], [*box.shape, 1]
    is_grid = not any(outer % inner for outer, inner in steps)
    corner = list(map(int, np.unravel_index(box.offset, grid))) if is_grid else []
    if not is_grid or any(a + n > most for a, n, most in zip(corner, sizes, grid, strict=True)):
        return ops.take(whole.reshape(-1), as_tensor(layout.positions()), 0)
    rank = len(grid) - (grid[-1] == 1 and len(grid) > 1)
    part = shaped(whole, tuple(grid[:rank]))
    for axis in range(rank):
        part = part.narrow(axis, corner[axis], sizes[axis]) if sizes[axis] < grid[axis] else part
    if axes != sorted(axes):
        part = shaped(part, box.shape).transpose(*np.argsort(axes).tolist())
    part = shaped(part, tuple(n if a in axes else 1 for a, n in enumerate(layout.shape)))
    return part if examples(part.shape) == layout.shape else part.expand(*layout.shape)
