"""The one rule by which results are compared.

Shapes must be equal. The error is max |got - expected| / max(max |expected|, 1e-3), taken over the
whole list where a field is a list.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array

SMALLEST_SCALE = 1e-3


@dataclass(frozen=True)
class Tolerances:
    """The largest errors that pass. None stands for the default of the floating type."""

    output: float | None = None
    gradient: float | None = None

    def __post_init__(self) -> None:
        for tolerance in (self.output, self.gradient):
            if tolerance is not None and not 0 <= tolerance < math.inf:
                raise T7Error(f"a tolerance must be a finite number, 0 or more, not {tolerance}")

    def for_outputs(self, single: bool) -> float:
        return (1e-4 if single else 1e-6) if self.output is None else self.output

    def for_gradients(self, single: bool) -> float:
        default = max(1e-3 if single else 1e-6, self.output or 0)
        return default if self.gradient is None else self.gradient


DEFAULT_TOLERANCES = Tolerances()


def is_single(nested: Any) -> bool:
    """Whether any of these arrays has no more than float32's precision."""
    return any(getattr(leaf, "dtype", None) in ("float32", "float16") for leaf in leaves(nested))


@dataclass(frozen=True)
class Difference:
    """The worst disagreement within one field."""

    field: str
    error: float
    """Infinite where no number measures it: another shape, or NaN in place of a number."""
    tolerance: float
    where: str
    """Such as `output[1][0, 3]`: the second tensor of the list, at row 0 and column 3."""
    detail: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def severity(self) -> float:
        return self.error / (self.tolerance or sys.float_info.min)

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"{self.where}: {self.detail}"
        if self.passed:
            return f"error {self.error:.2g} <= {self.tolerance:g} at {self.where}"
        return f"error {self.error:.2g} > {self.tolerance:g} at {self.where}: {self.detail}"


class _Mismatch(Exception):
    def __init__(self, where: str, expected: Any, got: Any) -> None:
        super().__init__(f"expected {_outline(expected)}, got {_outline(got)}")
        self.where = where


def compare(
    field: str, expected: Any, got: Any, tolerance: float, scale: float | None = None
) -> Difference:
    """Compare numbers, arrays, or lists or dicts of them. None in `expected` matches anything."""
    try:
        pairs = list(paired(field, expected, got))
    except _Mismatch as mismatch:
        return Difference(field, math.inf, tolerance, mismatch.where, str(mismatch))
    scale = scale or scale_of([wanted for _, wanted, _ in pairs])
    worst = Difference(field, 0.0, tolerance, field)
    for where, wanted, found in pairs:
        gaps = distances(wanted, found)
        if gaps.size and (error := float(gaps.max()) / scale) > worst.error:
            index = np.unravel_index(gaps.argmax(), gaps.shape)
            position = str([int(i) for i in index]) if index else ""
            detail = f"expected {wanted[index]:.9g}, got {found[index]:.9g}"
            worst = Difference(field, error, tolerance, where + position, detail)
    return worst


def scale_of(expected: Any) -> float:
    """The largest finite size in nested arrays. An infinite scale would make every error zero."""
    sizes = (np.abs(leaf, dtype=float) for leaf in leaves(expected) if leaf is not None)
    largest = (float(np.max(size, where=np.isfinite(size), initial=0)) for size in sizes)
    return max([SMALLEST_SCALE, *largest])


def distances(expected: Array, got: Array) -> Array:
    """|got - expected|, where NaN and each infinity are infinitely far from all but themselves."""
    with np.errstate(all="ignore"):
        gaps = np.abs(np.subtract(got, expected, dtype=float))
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.where(same, 0.0, np.where(np.isnan(gaps), np.inf, gaps))


def paired(where: str, expected: Any, got: Any) -> Iterator[tuple[str, Array, Array]]:
    """Each expected array, after its place and before its counterpart."""
    if expected is None:
        return
    if isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            raise _Mismatch(where, expected, got)
        for position, pair in enumerate(zip(expected, got, strict=True)):
            yield from paired(f"{where}[{position}]", *pair)
    elif isinstance(expected, dict):
        for name, item in expected.items():
            yield from paired(f"{where}.{name}", item, got.get(name))
    elif got is None or isinstance(got, list | dict) or np.shape(got) != np.shape(expected):
        raise _Mismatch(where, expected, got)
    else:
        yield where, np.asarray(expected), np.asarray(got)


def _outline(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, list | dict):
        return f"a list of {len(value)}"
    return f"shape {np.shape(value)}" if np.ndim(value) else "a number"
