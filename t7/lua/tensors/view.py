"""What Lua calls a tensor: a view of a storage, which can be resized, or pointed at another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.limits import limits, require_memory
from t7.lua.tensors.folding import folding
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.storage import Storage
from t7.runtime.ops.base import Array
from t7.runtime.sizes import examples, require
from t7.runtime.tape import as_tensor
from t7.runtime.tensor import NotTraceable, Tensor

TYPES = {
    name: np.dtype(code)
    for name, code in zip(
        ["Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"],
        ["u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"],
        strict=True,
    )
}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


def type_named(name: str) -> np.dtype:
    """The type of "torch.LongTensor". A GPU's types stay on the CPU, its floats as the model's."""
    kind = name.removeprefix("torch.").removesuffix("Tensor").removesuffix("Storage")
    if kind in ("", "Cuda", "CudaHalf", "Cl"):
        return folding().dtype
    if kind.removeprefix("Cuda") not in TYPES:
        raise T7Error(f"{name} is not a type of tensor")
    return TYPES[kind.removeprefix("Cuda")]


class View:
    __slots__ = ("__weakref__", "layout", "storage")

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage, self.layout = storage, layout

    @classmethod
    def zeros(cls, shape: Sequence[int], dtype: np.dtype) -> View:
        layout = Layout.contiguous(shape)
        return cls(Storage.zeros(layout.size, dtype), layout)

    @classmethod
    def holding(cls, content: Tensor | Array, dtype: np.dtype | None = None) -> View:
        """A new tensor with a copy of these numbers."""
        content = as_tensor(content) if isinstance(content, np.ndarray) else content
        folding().note_sizes(content)
        return cls.zeros((), dtype or content.dtype).become(content)

    @classmethod
    def whole(cls, storage: Storage) -> View:
        return cls(storage, Layout.contiguous(storage.array.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.storage.array.dtype

    def axis(self, dimension: float) -> int:
        """The axis for one of Lua's dimensions, which count from 1."""
        if not 1 <= dimension <= len(self.shape):
            raise ShapeError(f"shape {self.shape} has no dimension {dimension}")
        return int(dimension) - 1

    def seen_as(self, layout: Layout) -> View:
        return View(self.storage, layout)

    def point_at(self, storage: Storage, layout: Layout) -> View:
        require(min((layout.offset, *layout.strides)) >= 0, "offsets and strides must be positive")
        size = layout.size * storage.array.itemsize
        limits.check("tensor_bytes", size, "a tensor's size in bytes")
        storage.reserve(layout.end if layout.shape else 0)
        self.storage, self.layout = storage, layout
        return self

    def resize(self, shape: Sequence[int]) -> View:
        if tuple(shape) == self.shape:
            return self
        return self.point_at(self.storage, Layout.contiguous(shape, self.layout.offset))

    def read(self) -> Tensor:
        return self.storage.read(self.layout)

    def numbers(self) -> Array:
        folding().fix_sizes()
        return numbers(self.read())

    def write(self, content: Tensor | float) -> View:
        """Take one number for all the elements, or as many elements in any shape."""
        if not isinstance(content, Tensor):
            content = as_tensor(np.array(content, np.float64))
        elif (shape := examples(content.shape)) != self.shape:
            fits = Layout.contiguous(shape).size == self.layout.size
            require(fits, f"shapes {self.shape} and {shape} differ in their number of elements")
        if self.shape:
            self.storage.write(self.layout, content)
        return self

    def become(self, content: Tensor) -> View:
        return self.resize(examples(content.shape)).write(content)

    def converted(self, dtype: np.dtype) -> View:
        return self if dtype == self.dtype else View.holding(self.read(), dtype)


def is_traced(value: Any) -> bool:
    return isinstance(value, View) and bool(value.storage.parts)


def numbers(x: Tensor) -> Array:
    array = x.bound[1]
    if array is None:
        raise NotTraceable("it reads numbers out of its input, which a graph cannot")
    require_memory(array.nbytes, "reading a tensor's numbers")
    return array


def sizes_in(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Sizes that are given one by one, or as a storage."""
    if arguments and isinstance(arguments[0], Storage):
        arguments = arguments[0].array.tolist()
    return tuple(map(int, arguments))
