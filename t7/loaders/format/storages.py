"""Find, from where arrays lie in memory, the storages that a file needs for them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from t7.errors import FormatError
from t7.loaders.format.layout import ELEMENT_TYPES
from t7.runtime.storage import address, used_strides

# Unused bytes that are worth writing to keep two views of one array in one storage.
_SLACK = 4096
_WIDER_TYPES = {"u2": np.int32, "u4": np.int64, "u8": np.int64}


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a tensor lies in its storage, counted in elements from 0."""

    elements: np.ndarray
    start: int
    strides: tuple[int, ...]


def storable(array: np.ndarray) -> np.ndarray:
    """The array if Torch7 has its type and can express its strides, or else an equal copy."""
    if np.ma.is_masked(array):
        raise FormatError("an array with masked elements cannot be saved")
    array = np.asarray(array)
    if array.dtype == np.bool_:
        array = array.view(np.uint8)
    dtype = np.dtype(_WIDER_TYPES.get(array.dtype.str[1:], array.dtype.newbyteorder("=")))
    if dtype not in ELEMENT_TYPES.values():
        raise FormatError(f"Torch7 has no tensors of {array.dtype}")
    if array.dtype.kind == "u" and array.itemsize == 8 and array.max(initial=0) >= 2**63:
        raise FormatError("an array of uint64 is too large for a LongTensor")
    width = array.itemsize
    if dtype != array.dtype or any(step < 0 or step % width for step in used_strides(array)):
        return array.astype(dtype, order="C")
    strides = tuple(width if step < 0 or step % width else step for step in array.strides)
    return array if strides == array.strides else as_strided(array, strides=strides)


def place(arrays: Iterable[np.ndarray]) -> dict[int, Placement]:
    """A placement for each storable, non-empty array, by its id."""
    placements: dict[int, Placement] = {}
    for group in _neighbours(arrays):
        placements |= _place_apart(group) if _is_better_apart(group) else _place_together(group)
    return placements


def _neighbours(arrays: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Groups of arrays of one type that overlap, or lie side by side in one allocation."""
    group: list[np.ndarray] = []
    kind, end, owner = None, 0, None
    for array in sorted(arrays, key=lambda array: (_kind(array), byte_bounds(array))):
        low, high = byte_bounds(array)
        is_near = low < end or (low <= end + _SLACK and _owner(array) is owner)
        if group and not (is_near and _kind(array) == kind):
            yield group
            group, end = [], 0
        group.append(array)
        kind, end, owner = _kind(array), max(end, high), _owner(array)
    if group:
        yield group


def _kind(array: np.ndarray) -> tuple[str, int]:
    return array.dtype.str, address(array) % array.itemsize


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _span(group: list[np.ndarray]) -> int:
    return max(byte_bounds(array)[1] for array in group) - address(group[0])


def _strides(array: np.ndarray) -> tuple[int, ...]:
    return tuple(step // array.itemsize for step in array.strides)


def _unexpanded(array: np.ndarray) -> np.ndarray:
    return array[tuple(slice(None) if step else slice(1) for step in array.strides)]


def _signature(array: np.ndarray) -> tuple[Any, ...]:
    return address(array), array.shape, array.strides


def _is_better_apart(group: list[np.ndarray]) -> bool:
    """Whether the arrays use little of their span, like a column, and have no element in common."""
    distinct = [_unexpanded(array) for array in {_signature(a): a for a in group}.values()]
    if _span(group) <= sum(2 * array.nbytes + _SLACK for array in distinct):
        return False
    addresses = np.concatenate([_addresses(array) for array in distinct])
    return len(np.unique(addresses)) == len(addresses)


def _addresses(array: np.ndarray) -> np.ndarray:
    grid: Any = np.indices(array.shape, np.int64, sparse=True)
    steps = (index * step for index, step in zip(grid, array.strides, strict=True))
    return np.ravel(sum(steps, address(array)))


def _place_together(group: list[np.ndarray]) -> dict[int, Placement]:
    first, width = group[0], group[0].itemsize
    elements = as_strided(first, [_span(group) // width], [width], writeable=False)
    return {
        id(array): Placement(elements, (address(array) - address(first)) // width, _strides(array))
        for array in group
    }


def _place_apart(group: list[np.ndarray]) -> dict[int, Placement]:
    copies = {key: _compact(array) for key, array in {_signature(a): a for a in group}.items()}
    return {id(array): copies[_signature(array)] for array in group}


def _compact(array: np.ndarray) -> Placement:
    used = _unexpanded(array)
    strides = (math.prod(used.shape[axis + 1 :]) for axis in range(array.ndim))
    kept = tuple(new if old else 0 for new, old in zip(strides, array.strides, strict=True))
    return Placement(used.ravel(), 0, kept)
