"""What the layers with weights share."""

import math
from typing import Self

import numpy as np

from t7.runtime import random
from t7.runtime.module import Module
from t7.runtime.sizes import require


def blank(*shape: int) -> np.ndarray:
    require(all(size > 0 for size in shape), f"a layer cannot have weights of shape {shape}")
    return np.zeros(shape, np.float32)


class EvenlyDrawn(Module):
    """A layer whose weight and bias start evenly spread over ±1/sqrt(fan_in)."""

    def fan_in(self) -> int:
        raise NotImplementedError

    def reset(self, stdv: float | None = None) -> Self:
        bound = self.fan_in() ** -0.5 if stdv is None else stdv * math.sqrt(3)
        for array in map(vars(self).get, ("weight", "bias")):
            if array is not None:
                array[...] = random.uniform(bound, *array.shape)
        return super().reset(stdv)


class Weighted(EvenlyDrawn):
    """A layer with a weight and an optional bias."""

    weight: np.ndarray
    bias: np.ndarray | None = None

    def initialise(self, shape: tuple[int, ...], *bias_shape: int) -> None:
        self.weight, self.bias = blank(*shape), blank(*bias_shape)
        self.reset()

    def noBias(self) -> Self:
        self.bias = self.gradBias = None
        return self
