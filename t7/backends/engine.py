"""What every back end gives for a model."""

from typing import Any, Literal

import numpy as np

from t7.runtime import random

Precision = Literal["float32", "bfloat16"]


class Engine:
    """Computes a model on numpy arrays. The model stays the one home of its weights and modes."""

    has_gradients = True

    def __call__(self, input: Any) -> Any:
        """The output, with nothing kept for a backward pass."""
        raise NotImplementedError

    def pieces(self, input: np.ndarray) -> Any:
        """The output a tile at a time, or None unless it is one array and computed in tiles."""

    def forward(self, input: Any, *, input_gradient: bool = True) -> Any:
        """The output, with what `backward` needs kept. It updates running statistics."""
        raise NotImplementedError

    def backward(self, input: Any, gradOutput: Any) -> Any:
        """Add to the model's gradients, and give the input's. `input` is the last `forward`'s."""
        raise NotImplementedError

    def seed(self, seed: int) -> None:
        """Decide the dropout masks and the noise of the passes to come."""
        random.manual_seed(seed)
