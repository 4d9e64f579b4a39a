"""Arrays that share memory, as Torch7's tensors share storages, and must go on sharing it."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds

Array = np.ndarray


def gradient_name(name: str) -> str:
    return f"grad{name[0].upper()}{name[1:]}"


def gradient_of(fields: dict[str, Any], name: str) -> Array:
    """A parameter's gradient. One that is absent or does not fit starts again from zeros."""
    weight, grad = fields[name], fields.get(gradient_name(name))
    if not isinstance(grad, np.ndarray) or (grad.shape, grad.dtype) != (weight.shape, weight.dtype):
        grad = fields[gradient_name(name)] = np.zeros(weight.shape, weight.dtype)
    return grad


def address(array: Array) -> int:
    """What numpy's PyArray_DATA reads. `ctypes.data` would take a tenth of a small op's time."""
    assert isinstance(array, np.ndarray)
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def identity(array: Array) -> tuple[Any, ...]:
    """Equal for arrays that are the same view of the same memory."""
    return address(array), array.shape, used_strides(array)


def used_strides(array: Array) -> tuple[int, ...]:
    """All but those of axes of length 1, which are arbitrary."""
    return tuple(step for size, step in zip(array.shape, array.strides, strict=True) if size > 1)


def overlap(first: Array, second: Array) -> bool:
    return np.may_share_memory(first, second) and np.shares_memory(first, second)


def owner(array: Array) -> Array:
    """The whole storage that an array views, or the array itself."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    return base if base.flags.c_contiguous and base.dtype == array.dtype else array


def _view(
    whole: Array, offset: int, shape: Sequence[int], steps: Sequence[int], kind: type[Array]
) -> Array:
    size = whole.itemsize
    view = np.ndarray(shape, whole.dtype, whole, offset * size, [step * size for step in steps])
    return view if kind is np.ndarray else view.view(kind)


def _placement(array: Array, start: int) -> tuple[Any, ...]:
    """The arguments of `_view` that rebuild an array in a copy of the memory from `start`."""
    offset = (address(array) - start) // array.itemsize if array.size else 0
    return offset, array.shape, [step // array.itemsize for step in array.strides], type(array)


def map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """Change a field that is an array or a list of arrays; leave any other as it is."""
    if isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value):
        return list(map(function, value))
    return function(value) if isinstance(value, np.ndarray) else value


class Converter:
    """Casts floating arrays. Those that shared memory still do."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._done: dict[int, tuple[Array, Array]] = {}  # holding the original keeps its id unique

    def __call__(self, array: Array) -> Array:
        if array.dtype.kind != "f" or array.dtype == self._dtype:
            return array
        if id(array) not in self._done:
            whole = owner(array)
            if whole is array:
                with np.errstate(all="ignore"):  # gaps in a storage may hold anything
                    converted = array.astype(self._dtype, order="C")
            else:
                converted = _view(self(whole), *_placement(array, address(whole)))
            self._done[id(array)] = array, converted
        return self._done[id(array)][1]


class Zeros:
    """Makes zeros like an array. Those for arrays that share memory share it in the same way."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[Array, Array]] = {}

    def __call__(self, array: Array) -> Array:
        if id(array) not in self._done:
            whole = owner(array)
            if whole is array:
                zeros = np.zeros(array.shape, array.dtype)
            else:
                zeros = _view(self(whole), *_placement(array, address(whole)))
            self._done[id(array)] = array, zeros
        return self._done[id(array)][1]


class _PickledView:
    def __init__(self, array: Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        whole = owner(self.array)
        return _view, (whole, *_placement(self.array, address(whole)))


# Pickle's memo keeps these alive for one dump, so an array met twice is restored once.
_pickled_views: WeakValueDictionary[int, _PickledView] = WeakValueDictionary()


def for_pickle(array: Array) -> Any:
    """What to pickle or deep-copy in an array's place, so that views stay views."""
    if owner(array) is array:
        return array
    return _pickled_views.setdefault(id(array), _PickledView(array))


def flatten(slots: Sequence[tuple[dict[str, Any], str]]) -> tuple[Array, Array]:
    """Move parameters into one flat array and their gradients into another, shared parts once."""
    weights = [fields[name] for fields, name in slots]
    grads = [gradient_of(*slot) for slot in slots]
    placements, length = _lay_out(weights)
    flats = []
    for arrays, field_name in ((weights, str), (grads, gradient_name)):
        flat = _already_flat(arrays, placements, length)
        if flat is None:
            flat = np.zeros(length, np.result_type(np.float32, *{a.dtype for a in weights}))
            for (fields, name), array, placement in zip(slots, arrays, placements, strict=True):
                fields[field_name(name)] = view = _view(flat, *placement)
                view[...] = array
        flats.append(flat)
    return flats[0], flats[1]


def _lay_out(arrays: Sequence[Array]) -> tuple[list[Any], int]:
    """Give each array a placement, in order. Arrays that overlap move as one block."""
    bounds = [byte_bounds(array) for array in arrays]
    blocks: list[list[int]] = []
    end = 0
    for position in sorted(range(len(arrays)), key=bounds.__getitem__):
        if bounds[position][0] >= end:
            blocks.append([])
        blocks[-1].append(position)
        end = max(end, bounds[position][1])
    placements: list[Any] = [None] * len(arrays)
    length = 0
    for block in sorted(blocks, key=min):
        first = arrays[block[0]]
        if len({identity(arrays[position]) for position in block}) == 1:
            steps = [step // first.itemsize for step in np.empty_like(first, order="C").strides]
            for position in block:
                placements[position] = (length, first.shape, steps, np.ndarray)
            length += first.size
        else:
            start = bounds[block[0]][0]
            for position in block:
                placements[position] = _placement(arrays[position], start - length * first.itemsize)
            length += (max(bounds[position][1] for position in block) - start) // first.itemsize
    return placements, length


def _already_flat(arrays: Sequence[Array], placements: Sequence[Any], length: int) -> Array | None:
    """A second call must not leave the first one's flat arrays stale."""
    flat = owner(arrays[0]) if arrays else None
    if flat is None or flat.shape != (length,):
        return None
    pairs = zip(arrays, placements, strict=True)
    in_place = all(identity(array) == identity(_view(flat, *place)) for array, place in pairs)
    return flat if in_place else None
