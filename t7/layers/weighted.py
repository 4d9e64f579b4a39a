"""What the layers with a weight and a bias share."""

import math
from typing import Self

import numpy as np

from t7.runtime import random
from t7.runtime.module import Module


class Weighted(Module):
    """A layer with a weight and an optional bias, drawn evenly from ±1/sqrt(fan_in)."""

    weight: np.ndarray
    bias: np.ndarray | None = None

    def initialise(self, shape: tuple[int, ...], outputs: int, fan_in: int) -> None:
        bound = 1 / math.sqrt(fan_in)
        self.weight, self.bias = random.uniform(bound, *shape), random.uniform(bound, outputs)

    def noBias(self) -> Self:
        self.bias = self.gradBias = None
        return self
