"""Transfer functions."""

from typing import Any

import numpy as np

from t7.layers.arithmetic import MulConstant
from t7.layers.containers import ConcatTable, Sequential
from t7.layers.conventions import WithLambda, axis_of, in_place_if
from t7.layers.registry import layer
from t7.layers.shapes import Identity
from t7.layers.tables import JoinTable
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import example, require


@layer("nn.Threshold")
class Threshold(Module):
    """x where x > threshold, and `val` elsewhere.

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    output_role = "features"
    threshold: float = 1e-6
    val: float = 0
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.threshold(input, self.threshold, self.val))


@layer("nn.ReLU", init=False)
class ReLU(Threshold):
    """max(x, 0).

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    threshold: float = 0

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 0, inplace)


@layer("nn.LeakyReLU")
class LeakyReLU(Module):
    """x where x > 0, and negval * x elsewhere.

    Shapes: any -> the same.
    inplace: write the result over the input, unless negval is negative.
    """

    output_role = "features"
    negval: float = 0.01
    inplace: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.negval, bool):  # nn.LeakyReLU(true), meant as nn.ReLU(true) is
            self.negval = 0.01
        self.inplace = self.inplace and self.negval >= 0

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.leaky_relu(input, self.negval))


@layer("nn.PReLU")
class PReLU(Module):
    """x where x > 0, and weight * x elsewhere. The slopes are learned, and start at 0.25.

    Shapes: (N, nOutputPlane, ...) or (nOutputPlane,) -> the same.
    nOutputPlane: the number of slopes. With 0, one slope serves an input of any shape.
    """

    output_role = "features"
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
    """The hyperbolic tangent of each element.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.tanh(input)


@layer("nn.Sigmoid")
class Sigmoid(Module):
    """1 / (1 + exp(-x)).

    Shapes: any -> the same.
    """

    output_role = "sigmoid"

    def compute(self, input: Tensor) -> Tensor:
        return ops.sigmoid(input)


@layer("nn.HardTanh")
class HardTanh(Module):
    """x, held between `min_value` and `max_value`.

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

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
    """x, held between `min_value` and `max_value`: a HardTanh that is never in place.

    Shapes: any -> the same.
    """

    def __init__(self, min_value: float = -1, max_value: float = 1) -> None:
        super().__init__(min_value, max_value)


@layer("nn.SoftPlus")
class SoftPlus(Module):
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x > 20.

    Shapes: any -> the same.
    """

    beta: float = 1
    threshold: float = 20  # above it, the function is taken to be the identity

    def __init__(self, beta: float = 1) -> None:
        self.beta, self.threshold = beta, 20

    def compute(self, input: Tensor) -> Tensor:
        scaled = input * self.beta
        return ops.where(scaled > self.threshold, input, ops.softplus(scaled) / self.beta)


@layer("nn.ReLU6")
class ReLU6(Module):
    """min(max(x, 0), 6).

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    output_role = "features"
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return in_place_if(self.inplace, input, ops.clamp(input, 0, 6))


@layer("nn.RReLU")
class RReLU(Module):
    """A leaky ReLU whose slopes are random while training, and their mean in evaluation.

    Shapes: any -> the same.
    lower, upper: the range from which each element's slope is drawn.
    inplace: write the result over the input.
    """

    output_role = "features"
    lower: float = 1 / 8
    upper: float = 1 / 3
    inplace: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.lower <= self.upper, f"cannot draw slopes in {self.lower}..{self.upper}")
        self.train = True

    def compute(self, input: Tensor) -> Tensor:
        share = ops.uniform(input.shape, input) if self.train else 0.5
        slope = share * (self.upper - self.lower) + self.lower
        return in_place_if(self.inplace, input, ops.leaky_relu(input, slope))


@layer("nn.CReLU")
class CReLU(Sequential):
    """ReLU(x) and ReLU(-x), joined on a sample's first dimension.

    Shapes: ([N,] C, ...) -> ([N,] 2 * C, ...).
    nInputDims: the dimensions of one sample. inplace: is passed to the inner ReLU.
    """

    nInputDims: int

    def __init__(self, nInputDims: int, inplace: bool = False) -> None:
        super().__init__()
        self.nInputDims, self.inplace = nInputDims, inplace
        self.add(ConcatTable().add(Identity()).add(MulConstant(-1)))
        self.add(JoinTable(2)).add(ReLU(inplace))

    def compute(self, input: Any) -> Tensor:
        axis, shape = axis_of(input, 1, self.nInputDims), list(input.shape)
        rows = super().compute(input.view(shape[0] if axis else 1, -1))
        shape[axis] *= 2
        return rows.view(*shape)


@layer("nn.ELU")
class ELU(Module):
    """x where x > 0, and alpha * (exp(x) - 1) elsewhere.

    Shapes: any -> the same.
    inplace: write the result over the input.
    """

    output_role = "features"
    alpha: float = 1
    inplace: bool = False

    def compute(self, input: Tensor) -> Tensor:
        output = ops.elu(input)
        scaled = output if self.alpha == 1 else ops.leaky_relu(output, self.alpha)
        return in_place_if(self.inplace, input, scaled)


@layer("nn.LogSigmoid")
class LogSigmoid(Module):
    """-log(1 + exp(-x)).

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return -ops.softplus(-input)


@layer("nn.SoftSign")
class SoftSign(Module):
    """x / (1 + |x|).

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return input / (abs(input) + 1)


@layer("nn.HardShrink")
class HardShrink(WithLambda):
    """x where |x| > lambda_, and 0 elsewhere. lambda_ is 0.5 unless given.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.where(abs(input) > self.lambda_, input, 0)


@layer("nn.SoftShrink")
class SoftShrink(WithLambda):
    """Moves x towards 0 by `lambda_` (0.5 unless given), and stops at 0.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.relu(input - self.lambda_) - ops.relu(-self.lambda_ - input)


@layer("nn.TanhShrink")
class TanhShrink(Module):
    """x - tanh(x).

    Shapes: any -> the same.
    """

    def __init__(self) -> None:
        self.tanh = Tanh()  # for Torch7, which calls it

    def compute(self, input: Tensor) -> Tensor:
        return input - ops.tanh(input)


@layer("nn.GatedLinearUnit")
class GatedLinearUnit(Module):
    """a * sigmoid(b), where a and b are the halves of the input along a dimension.

    Shapes: (..., 2 * D, ...) -> (..., D, ...).
    dim: that dimension, from 1; the last unless given.
    """

    dim: int | None = None

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, -1 if self.dim is None else self.dim)
        even = example(input.shape[axis]) % 2 == 0
        require(even, f"cannot halve dimension {axis + 1} of shape {input.shape}")
        half = input.shape[axis] // 2
        return input.narrow(axis, 0, half) * ops.sigmoid(input.narrow(axis, half, half))


@layer("nn.Rack")
class Rack(Module):
    """A sawtooth on top of the identity, with one tooth every `alpha`.

    With r = fmod(x, alpha): x + r up to two thirds of alpha, and x + 2 * (alpha - r) beyond.
    Shapes: any -> the same.
    """

    alpha: float = 1

    def compute(self, input: Tensor) -> Tensor:
        rest = ops.fmod(input, self.alpha)
        return input + ops.where(rest <= 0.66666 * self.alpha, rest, 2 * (self.alpha - rest))
