"""A tensor's sizes and type, and other views of its storage."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from t7.lua.tensors.calls import METHODS, method
from t7.lua.tensors.folding import folding
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import TYPE_NAMES, TYPES, View, sizes_in, type_named
from t7.runtime.ops.base import replaced
from t7.runtime.sizes import require

# Sizes


def _measure(names: str, pattern: str, function: Callable[..., Any]) -> None:
    """Declare a function whose answer depends on sizes, which a trace must then keep to."""

    def call(*arguments: Any) -> Any:
        folding().fix_sizes()
        return function(*arguments)

    method(names, pattern)(call)


def _one_or_all(x: View, values: tuple[int, ...], dimension: int | None = None) -> Any:
    return Storage(np.array(values, np.int64)) if dimension is None else values[x.axis(dimension)]


def _is_set_to(x: View, other: View) -> bool:
    return bool(x.shape) and x.storage is other.storage and x.layout == other.layout


method("dim nDimension", "T")(lambda x: len(x.shape))
method("elementSize", "T")(lambda x: x.dtype.itemsize)
method("isContiguous", "T")(lambda x: x.layout.is_contiguous)
method("isSetTo", "TT")(_is_set_to)
_measure("size", "Tn?", lambda x, *dimension: _one_or_all(x, x.shape, *dimension))
_measure("stride", "Tn?", lambda x, *dimension: _one_or_all(x, x.layout.strides, *dimension))
_measure("nElement numel", "T", lambda x: x.layout.size)
_measure("isSameSizeAs", "TT", lambda x, other: x.shape == other.shape)
_measure("isSize", "TS", lambda x, sizes: x.shape == sizes_in([sizes]))
_measure("storage", "T", lambda x: x.storage if len(x.storage.array) else None)
_measure("storageOffset", "T", lambda x: x.layout.offset + 1)


def _strided(offset: int, sizes: Storage, strides: Storage | None = None) -> Layout:
    """An absent or negative stride is that of a contiguous tensor."""
    shape = Layout.contiguous(sizes_in([sizes])).shape
    steps = list(sizes_in([strides]))[: len(shape)] if strides else [-1] * len(shape)
    require(len(steps) == len(shape), "expected a stride for each size")
    for axis in reversed(range(len(shape))):
        if steps[axis] < 0:
            steps[axis] = steps[axis + 1] * shape[axis + 1] if axis + 1 < len(shape) else 1
    return Layout(offset, shape, tuple(steps))


@method("resize", "T(SS?|n+)")
def resize(x: View, *sizes: Any) -> View:
    if len(sizes) == 2 and isinstance(sizes[1], Storage):
        return x.point_at(x.storage, _strided(x.layout.offset, *sizes))
    return x.resize(sizes_in(sizes))


@method("resizeAs", "TT")
def resize_as(x: View, other: View) -> View:
    return x.resize(other.shape)


@method("set", "TT?|TS(n(SS?|n*))?")
def set_view(x: View, source: Any = None, start: int = 1, *sizes: Any) -> View:
    if source is None:
        return x.point_at(Storage.zeros(0, x.dtype), Layout())
    if isinstance(source, View):
        return x.point_at(source.storage, source.layout)
    if not sizes:
        return x.point_at(source, Layout.contiguous([len(source.array) - start + 1], start - 1))
    if not isinstance(sizes[0], Storage):  # each size is followed by its stride
        pairs = np.array([*sizes, -1][: (len(sizes) + 1) // 2 * 2], np.int64)
        sizes = Storage(pairs[::2]), Storage(pairs[1::2])
    return x.point_at(source, _strided(int(start) - 1, *sizes))


# Types


@method("type", "Ts?")
def type_of(x: View, name: str | None = None) -> View | str:
    return x.converted(type_named(name)) if name else f"torch.{TYPE_NAMES[x.dtype]}Tensor"


for _name in TYPES:
    METHODS[_name.lower()] = METHODS[f"cuda{_name}"] = partial(View.converted, dtype=TYPES[_name])

method("cuda cudaHalf cl real", "T")(lambda x: x.converted(folding().dtype))
method("typeAs", "TT")(lambda x, other: x.converted(other.dtype))
method("getDevice", "T")(lambda x: 1)


@method("clone", "T")
def clone(x: View) -> View:
    return View.holding(x.read(), x.dtype)


@method("contiguous", "T")
def contiguous(x: View) -> View:
    return x if x.layout.is_contiguous else clone(x)


# Views


def _viewing(name: str, pattern: str) -> Callable[[Callable[..., Layout]], Callable[..., Layout]]:
    """Declare a view by its layout. A tensor that is to become that view may come first."""

    def declare(function: Callable[..., Layout]) -> Callable[..., Layout]:
        def call(*arguments: Any) -> View:
            tensors = sum(isinstance(argument, View) for argument in arguments)
            has_result = tensors > 1 + pattern.count("T")
            x, *options = arguments[has_result:]
            result = arguments[0] if has_result else x.seen_as(x.layout)
            layout = function(x, *options)
            if layout != x.layout and name not in ("viewAs", "expandAs"):
                folding().fix_sizes()
            return result.point_at(x.storage, layout)

        method(name, f"T?T({pattern})")(call)
        return function

    return declare


@_viewing("narrow", "nnn")
def narrow(x: View, dimension: int, first: int, length: int) -> Layout:
    return x.layout.narrow(x.axis(dimension), int(first) - 1, int(length))


def select(x: View, dimension: int, index: int) -> View | float:
    """A slice or, of a vector, a number."""
    layout = x.layout.select(x.axis(dimension), int(index) - 1)
    return x.seen_as(layout) if layout.shape else element(x.storage, layout.offset)


_measure("select", "Tnn", select)


def element(storage: Storage, position: int) -> float:
    if storage.parts:
        return View(storage, Layout(position, (1,), (1,))).numbers().item()
    return storage.array.item(position)


def span(layout: Layout, axis: int, first: float, last: float) -> Layout:
    """Both ends belong to it. A negative one counts from the back."""
    start, stop = (int(end + layout.shape[axis] + 1 if end < 0 else end) for end in (first, last))
    return layout.narrow(axis, start - 1, stop - start + 1)


@_viewing("sub", "(nn)+")
def sub(x: View, *ends: int) -> Layout:
    layout = x.layout
    for dimension, pair in enumerate(zip(ends[::2], ends[1::2], strict=True), 1):
        layout = span(layout, x.axis(dimension), *pair)
    return layout


@_viewing("permute", "n+")
def permute(x: View, *dimensions: int) -> Layout:
    axes = list(map(x.axis, dimensions))
    require(sorted(axes) == list(range(len(x.shape))), f"cannot order {x.shape} as {dimensions}")
    return x.layout.with_axes(axes)


@_viewing("transpose", "nn")
def transpose(x: View, first: int, second: int) -> Layout:
    swaps = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.layout.with_axes([swaps.get(axis, axis) for axis in range(len(x.shape))])


@_viewing("t", "")
def transpose_matrix(x: View) -> Layout:
    require(len(x.shape) == 2, f"expected a matrix, got shape {x.shape}")
    return transpose(x, 1, 2)


@_viewing("view", "S|n+")
def view(x: View, *sizes: Any) -> Layout:
    shape = sizes_in(sizes)
    if shape.count(-1) == 1 and (known := -int(np.prod(shape, dtype=object))) > 0:
        shape = replaced(shape, shape.index(-1), x.layout.size // known)  # type: ignore[assignment]
    layout = Layout.contiguous(shape, x.layout.offset)
    require(x.layout.is_contiguous, "expected a contiguous tensor")
    require(layout.size == x.layout.size, f"cannot view shape {x.shape} as {sizes_in(sizes)}")
    return layout


@_viewing("expand", "S|n+")
def expand(x: View, *sizes: Any) -> Layout:
    shape = sizes_in(sizes)
    fits = len(shape) == len(x.shape) and min(shape, default=1) > 0
    fits = fits and all(old in (1, new) for old, new in zip(x.shape, shape, strict=True))
    require(fits, f"cannot expand shape {x.shape} to {shape}")
    steps = zip(x.shape, x.layout.strides, strict=True)
    return Layout(x.layout.offset, shape, tuple(step * (size > 1) for size, step in steps))


_viewing("viewAs", "T")(lambda x, other: view(x, *other.shape))
_viewing("expandAs", "T")(lambda x, other: expand(x, *other.shape))


@_viewing("unfold", "nnn")
def unfold(x: View, dimension: int, size: int, step: int) -> Layout:
    axis, size, step = x.axis(dimension), int(size), int(step)
    offset, shape, strides = x.layout
    require(0 < size <= shape[axis] and step > 0, f"cannot unfold shape {shape} by {size}")
    windows = (*shape[:axis], (shape[axis] - size) // step + 1, *shape[axis + 1 :], size)
    steps = (*strides[:axis], strides[axis] * step, *strides[axis + 1 :], strides[axis])
    return Layout(offset, windows, steps)


def squeeze(*arguments: Any) -> View | float:
    """Without a dimension, a tensor of one element gives its number."""
    has_result = len(arguments) > 1 and isinstance(arguments[1], View)
    x, *dimension = arguments[has_result:]
    chosen = list(map(x.axis, dimension)) or range(len(x.shape))
    kept = [axis for axis, size in enumerate(x.shape) if size > 1 or axis not in chosen]
    layout = x.layout.with_axes(kept or range(len(x.shape))[:1])
    result = arguments[0].point_at(x.storage, layout) if has_result else x.seen_as(layout)
    is_number = layout.size == 1 and (not dimension or len(x.shape) == 1)
    return element(x.storage, layout.offset) if is_number else result


def split(x: View, size: int, dimension: int = 1) -> list[View]:
    axis, size = x.axis(dimension), int(size)
    require(size > 0, f"cannot split into parts of {size}")
    parts = ((start, min(size, x.shape[axis] - start)) for start in range(0, x.shape[axis], size))
    return [x.seen_as(x.layout.narrow(axis, *part)) for part in parts]


def chunk(x: View, count: int, dimension: int = 1) -> list[View]:
    return split(x, -(-x.shape[x.axis(dimension)] // count), dimension)


_measure("squeeze", "TT?n?", squeeze)
_measure("split", "Tnn?", split)
_measure("chunk", "Tnn?", chunk)
