"""The one source of randomness: initial weights, dropout masks and noise."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_generator: "np.random.Generator | None" = None


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout masks and noise repeatable from here on."""
    global _generator
    _generator = np.random.default_rng(seed)


def generator() -> "np.random.Generator":
    global _generator
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator


@contextmanager
def rewinding() -> Iterator[None]:
    """Whatever is drawn inside will be drawn again."""
    bits = generator().bit_generator
    state = bits.state
    try:
        yield
    finally:
        bits.state = state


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
