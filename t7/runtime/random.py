"""The one source of randomness: initial weights, dropout masks and noise."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_generator: "np.random.Generator | None" = None
_private: "ContextVar[np.random.Generator]" = ContextVar("generator")


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout masks and noise repeatable from here on."""
    global _generator
    _generator = np.random.default_rng(seed)


def generator() -> "np.random.Generator":
    global _generator
    if private := _private.get(None):
        return private
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator


@contextmanager
def drawing_from(seed: int) -> "Iterator[np.random.Generator]":
    """Give this thread a stream of its own. The shared one, which others may be using, stays."""
    token = _private.set(np.random.default_rng(seed))
    try:
        yield _private.get()
    finally:
        _private.reset(token)


def uniform(bound: float, *shape: int) -> np.ndarray:
    """Initial weights, spread evenly over -bound..bound."""
    weights = generator().random(shape, np.float32)
    weights -= 0.5
    weights *= 2 * bound
    return weights


def normal(deviation: float, *shape: int) -> np.ndarray:
    weights = generator().standard_normal(shape, np.float32)
    weights *= deviation
    return weights
