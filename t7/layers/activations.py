"""Transfer functions."""

import numpy as np

from t7.layers.conventions import in_place_if
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.Threshold")
class Threshold(Module):
    threshold: float = 1e-6
    val: float = 0
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.threshold(input, self.threshold, self.val))


@layer("nn.ReLU", init=False)
class ReLU(Threshold):
    threshold: float = 0

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 0, inplace)


@layer("nn.LeakyReLU")
class LeakyReLU(Module):
    negval: float = 0.01
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.leaky_relu(input, self.negval))


@layer("nn.PReLU")
class PReLU(Module):
    nOutputPlane: int = 0  # 0 shares one slope between all planes

    def __post_init__(self) -> None:
        self.weight = np.full(max(self.nOutputPlane, 1), 0.25, np.float32)

    def compute(self, input: Tensor) -> Tensor:
        slope = ops.tensor(self.weight)
        if self.nOutputPlane == 0:
            return ops.leaky_relu(input, slope.reshape())
        axis = min(1, input.ndim - 1)
        fits = input.shape[axis] == self.nOutputPlane
        require(fits, f"expected {self.nOutputPlane} input planes, got shape {input.shape}")
        trailing = (1,) * (input.ndim - axis - 1)
        return ops.leaky_relu(input, slope.reshape(self.nOutputPlane, *trailing))


@layer("nn.Tanh")
class Tanh(Module):
    def compute(self, input: Tensor) -> Tensor:
        return ops.tanh(input)


@layer("nn.Sigmoid")
class Sigmoid(Module):
    def compute(self, input: Tensor) -> Tensor:
        return ops.sigmoid(input)


@layer("nn.HardTanh")
class HardTanh(Module):
    min_val: float = -1
    max_val: float = 1
    inplace: bool = False

    def __init__(self, min_value: float = -1, max_value: float = 1, inplace: bool = False) -> None:
        require(min_value < max_value, f"the range {min_value}..{max_value} is empty")
        self.min_val, self.max_val, self.inplace = min_value, max_value, inplace

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.clamp(input, self.min_val, self.max_val))


@layer("nn.Clamp")
class Clamp(HardTanh):
    def __init__(self, min_value: float = -1, max_value: float = 1) -> None:
        super().__init__(min_value, max_value)


@layer("nn.SoftPlus")
class SoftPlus(Module):
    beta: float = 1
    threshold: float = 20  # above it, the function is taken to be the identity

    def __init__(self, beta: float = 1) -> None:
        self.beta, self.threshold = beta, 20

    def compute(self, input: Tensor) -> Tensor:
        scaled = input * self.beta
        return ops.where(scaled > self.threshold, input, ops.softplus(scaled) / self.beta)
