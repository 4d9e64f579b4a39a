"""Holding a module's array without seeming to be someone who might write to it.

All loans of an array together add one reference to it, so any further ones can be counted.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.runtime.storage import owner

_LARGE = 1 << 17  # bytes; less memory is read quicker than it is lent


class Loan:
    __slots__ = ("__weakref__", "array", "twin")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.twin: Callable[[], np.ndarray | None] = lambda: None

    @property
    def __array_interface__(self) -> dict[str, Any]:
        interface = self.array.__array_interface__
        return interface | {"data": (interface["data"][0], True), "strides": self.array.strides}

    def other_references(self) -> int:
        return self._count() - _UNHELD + weakref.getweakrefcount(self.array)

    def _count(self) -> int:
        return sys.getrefcount(self.array)


_UNHELD = Loan(np.empty(0))._count()  # what the counting itself adds depends on Python's version
_loans: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()


def loan_of(array: np.ndarray) -> Loan:
    return _loans.get(id(array)) or _loans.setdefault(id(array), Loan(array))


def borrowed(array: np.ndarray) -> np.ndarray:
    """A read-only twin in the same memory. It and its views refer only to the loan."""
    loan = loan_of(array)
    twin = loan.twin()
    if twin is None or layout_of(twin) != layout_of(array):
        twin = np.asarray(loan)
        loan.twin = weakref.ref(twin)
    return twin


def layout_of(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype


def borrowed_if_large(array: np.ndarray) -> np.ndarray:
    whole = array if array.base is None else owner(array)
    return borrowed(array) if whole.nbytes >= _LARGE else array
