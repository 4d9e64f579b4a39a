"""Arithmetic on each element, with constants or with learnt weights."""

import math
from collections.abc import Sequence

import numpy as np

from t7.layers.conventions import in_place_if, sizes_of
from t7.layers.registry import layer
from t7.layers.weighted import EvenlyDrawn, blank
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import examples, product, require, require_same


@layer("nn.MulConstant")
class MulConstant(Module):
    """x * constant_scalar.

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    constant_scalar: float
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, input * self.constant_scalar)


@layer("nn.AddConstant")
class AddConstant(Module):
    """x + constant_scalar, which is a number or a vector as long as the last dimension.

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    constant_scalar: float | np.ndarray  # a number, or one for each column
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        if isinstance(self.constant_scalar, np.ndarray):
            require_same(input.shape[-1:], (self.constant_scalar.size,), "rows")
            return in_place_if(self.inplace, input, input + self.constant_scalar.ravel())
        return in_place_if(self.inplace, input, input + self.constant_scalar)


@layer("nn.Square")
class Square(Module):
    """x ** 2.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return input**2


@layer("nn.Sqrt")
class Sqrt(Module):
    """The square root of each element.

    Shapes: any -> the same.
    eps: is only stored, as in Torch7 since 2015.
    """

    eps: float = 0  # Torch7 stores it and, since 2015, does not use it

    def compute(self, input: Tensor) -> Tensor:
        return ops.sqrt(input)


@layer("nn.Power")
class Power(Module):
    """x ** pow.

    Shapes: any -> the same.
    """

    pow: float

    def compute(self, input: Tensor) -> Tensor:
        return input**self.pow


@layer("nn.Abs")
class Abs(Module):
    """|x|.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return abs(input)


@layer("nn.Exp")
class Exp(Module):
    """exp(x).

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.exp(input)


@layer("nn.Log")
class Log(Module):
    """The natural logarithm of each element.

    Shapes: any -> the same.
    """

    output_role = "log"

    def compute(self, input: Tensor) -> Tensor:
        return ops.log(input)


def _for_each_sample(weights: np.ndarray, x: Tensor) -> Tensor:
    """Weights with an element for each of a sample's, shaped to meet a sample or a batch."""
    if weights.size == 1:
        return ops.tensor(weights).reshape()
    batched = x.ndim > 1 and product(x.shape[1:]) == weights.size
    fits = batched or math.prod(examples(x.shape)) == weights.size
    require(fits, f"expected {weights.size} values per sample, got shape {x.shape}")
    return ops.tensor(weights).reshape(*(x.shape[1:] if batched else x.shape))


def _expanded(weights: np.ndarray, x: Tensor) -> Tensor:
    """As `_for_each_sample`, but weights of the input's rank repeat along their sizes of 1."""
    pairs = zip(weights.shape, examples(x.shape), strict=False)
    if weights.ndim == x.ndim and all(own in (1, size) for own, size in pairs):
        return ops.tensor(weights)
    return _for_each_sample(weights, x)


@layer("nn.Add")
class Add(EvenlyDrawn):
    """x + bias, with a learned bias for each element of a sample.

    Shapes: ([N,] *inputSize) -> the same.
    scalar: learn one bias for all elements, of an input of any shape.
    """

    bias: np.ndarray
    scalar: bool | None = None

    def __init__(self, inputSize: int | Sequence[int], scalar: bool | None = None) -> None:
        shape = [1] if scalar else sizes_of([inputSize]).tolist()
        self.scalar, self.bias = scalar, blank(*shape)
        self.reset()

    def fan_in(self) -> int:
        return len(self.bias)

    def compute(self, input: Tensor) -> Tensor:
        return input + _for_each_sample(self.bias, input)


@layer("nn.Mul")
class Mul(EvenlyDrawn):
    """x * weight, with one learned number.

    Shapes: any -> the same.
    """

    weight: np.ndarray

    def __init__(self) -> None:
        self.weight = blank(1)
        self.reset()

    def fan_in(self) -> int:
        return 1

    def compute(self, input: Tensor) -> Tensor:
        return input * ops.tensor(self.weight).reshape()


class Componentwise(EvenlyDrawn):
    """Has one parameter, with an element for each of a sample's."""

    def __init__(self, *sizes: int | Sequence[int]) -> None:
        self.size = sizes_of(sizes)
        setattr(self, self.parameter_names[0], blank(*self.size))
        self.reset()

    def fan_in(self) -> int:
        return getattr(self, self.parameter_names[0]).size

    def _summary(self) -> str:
        return "x".join(map(str, getattr(self, self.parameter_names[0]).shape))


@layer("nn.CAdd", init=False)
class CAdd(Componentwise):
    """x + bias, with a learned bias of shape `sizes`.

    Shapes: ([N,] *sizes) -> the same. A bias of the input's rank repeats along its sizes of 1.
    """

    parameter_names = ("bias",)
    bias: np.ndarray

    def compute(self, input: Tensor) -> Tensor:
        return input + _expanded(self.bias, input)


@layer("nn.CMul", init=False)
class CMul(Componentwise):
    """x * weight, with a learned weight of shape `sizes`.

    Shapes: ([N,] *sizes) -> the same. A weight of the input's rank repeats along its sizes of 1.
    """

    parameter_names = ("weight",)
    weight: np.ndarray

    def compute(self, input: Tensor) -> Tensor:
        return input * _expanded(self.weight, input)
