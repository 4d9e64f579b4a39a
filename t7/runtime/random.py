"""The one source of randomness: initial weights, dropout masks and noise."""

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


def uniform(bound: float, *shape: int) -> np.ndarray:
    """Initial weights, spread evenly over -bound..bound."""
    weights = generator().random(shape, np.float32)
    weights -= 0.5
    weights *= 2 * bound
    return weights
