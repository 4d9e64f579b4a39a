"""A few hundred numbers that stand for a tensor of any size.

None of them can move further than the element that moves most. So a fingerprint never shows a
larger error than the whole tensor would, and the same tolerance serves both.

These rules are part of the stored format: changing them needs a new `cases.VERSION`.
"""

import math
from typing import Any

import numpy as np

from t7.errors import FormatError
from t7.regression.compare import Difference, compare
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array

Fingerprint = dict[str, Array]

_BLOCKS, _SHORTEST_BLOCK, _SAMPLES = 64, 16, 64
_GOLDEN_RATIO = 2654435769  # in 32-bit fixed point: its multiples never line up with rows or planes
_FIELDS = {"shape", "range", "means", "rms", "samples"}


def fingerprint(array: Array) -> Fingerprint:
    """The shape, the range, the mean and RMS of each block in row-major order, and a sample.

    Blocks are what notice one changed plane among hundreds, which a sample would miss.
    """
    flat = array.astype(float).ravel() if array.size else np.zeros(1)
    count = min(_BLOCKS, math.ceil(flat.size / _SHORTEST_BLOCK))
    edges = np.arange(count + 1) * flat.size // count
    with np.errstate(all="ignore"):
        numbers = {
            "range": np.array([flat.min(), flat.max()]),
            "means": np.add.reduceat(flat, edges[:-1]) / np.diff(edges),
            "rms": np.sqrt(np.add.reduceat(flat * flat, edges[:-1]) / np.diff(edges)),
            "samples": flat[_sample_positions(flat.size)],
        }
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    shape = np.array(array.shape, np.int64)
    return {"shape": shape} | {name: values.astype(dtype) for name, values in numbers.items()}


def _sample_positions(size: int) -> list[int]:
    if size <= _SAMPLES:
        return list(range(size))
    return [step * _GOLDEN_RATIO % 2**32 * size >> 32 for step in range(_SAMPLES)]


def checked(stored: Any) -> Any:
    """`stored`, if it is a fingerprint or a nested list of them."""
    for item in leaves(stored):
        if not isinstance(item, dict) or set(item) != _FIELDS:
            raise FormatError(f"a fingerprint must have the fields {', '.join(sorted(_FIELDS))}")
        if not all(isinstance(value, np.ndarray) and value.ndim == 1 for value in item.values()):
            raise FormatError("the fields of a fingerprint must be vectors")
    return map_nested(dict, stored)


def compare_fingerprints(field: str, expected: Any, arrays: Any, tolerance: float) -> Difference:
    """`compare`, for a tensor or a list of which only fingerprints were kept."""
    wanted = map_nested(lambda item: tuple(item["shape"].tolist()), expected)
    found = map_nested(np.shape, arrays)
    if wanted != found:
        detail = f"expected shape {wanted}, got shape {found}"
        return Difference(field, math.inf, tolerance, field, detail)
    numbers = map_nested(lambda item: item | {"shape": None}, expected)
    return compare(field, numbers, map_nested(fingerprint, arrays), tolerance)
