"""Arithmetic on each element, with constants or with learnt weights."""

import numpy as np

from t7.layers.conventions import in_place_if
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require_same


@layer("nn.MulConstant")
class MulConstant(Module):
    constant_scalar: float
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, input * self.constant_scalar)


@layer("nn.AddConstant")
class AddConstant(Module):
    constant_scalar: float | np.ndarray  # a number, or one for each column
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        if isinstance(self.constant_scalar, np.ndarray):
            require_same(input.shape[-1:], (self.constant_scalar.size,), "rows")
            return in_place_if(self.inplace, input, input + self.constant_scalar.ravel())
        return in_place_if(self.inplace, input, input + self.constant_scalar)


@layer("nn.Square")
class Square(Module):
    def compute(self, input: Tensor) -> Tensor:
        return input**2


@layer("nn.Sqrt")
class Sqrt(Module):
    eps: float = 0  # Torch7 stores it and, since 2015, does not use it

    def compute(self, input: Tensor) -> Tensor:
        return ops.sqrt(input)
