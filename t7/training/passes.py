"""A run's passes, on the one output of the model that is trained."""

from typing import Any

import numpy as np

from t7.backends.engine import Engine
from t7.recipes.probing import item_of
from t7.runtime.nested import map_nested
from t7.runtime.tape import NO_GRADIENT


class Passes:
    def __init__(self, engine: Engine, item: int) -> None:
        self._engine, self._item, self.seed = engine, item, engine.seed
        self._pending: Any = None

    def predict(self, input: np.ndarray) -> np.ndarray:
        return item_of(self._engine(input), self._item)

    def forward(self, input: np.ndarray) -> np.ndarray:
        outputs = self._engine.forward(input, input_gradient=False)
        self._pending = input, outputs
        return item_of(outputs, self._item)

    def backward(self, gradient: np.ndarray) -> None:
        """Add to the weights' gradients, given that of the last `forward`'s result."""
        (input, outputs), self._pending = self._pending, None
        trained = item_of(outputs, self._item)
        self._engine.backward(
            input, map_nested(lambda y: gradient if y is trained else NO_GRADIENT, outputs)
        )
