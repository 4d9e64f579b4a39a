"""numpy's matrix products, kept to t7's number of threads. BLAS would take every core."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from t7.machine import core_count
from t7.thread_count import get_num_threads

ONE_THREAD_WORK = 2**18
"""BLAS does a product of no more multiplications than this on the caller's thread."""


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`np.matmul`, where `b` has two axes or more."""
    if a.shape[-1] * b.shape[-1] * (a.shape[-2] if a.ndim > 1 else 1) > ONE_THREAD_WORK:
        _limit_threads(get_num_threads())
    return np.matmul(a, b, out=out)


@lru_cache(1)
def _limit_threads(threads: int) -> None:
    """BLAS has one setting for the whole process, so the limit stays until the number changes."""
    if threads < core_count() or _libraries.cache_info().currsize:
        for library, own_threads in _libraries():
            library.set_num_threads(min(threads, own_threads))


@cache
def _libraries() -> list[tuple[Any, int]]:
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library, library.num_threads) for library in found]
