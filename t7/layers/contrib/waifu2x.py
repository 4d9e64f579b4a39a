"""waifu2x's `w2nn` package."""

from typing import Any, Self

import numpy as np

from t7.layers.conventions import items_of
from t7.layers.convolution import SpatialConvolution
from t7.layers.gradients import straight_through
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require, require_same


@layer("w2nn.LeakyReLU")
class W2nnLeakyReLU(Module):
    """waifu2x's leaky ReLU: x where x > 0, and negative_scale * x elsewhere.

    Shapes: any -> the same.
    """

    output_role = "features"
    negative_scale: float = 0.333

    def compute(self, input: Tensor) -> Tensor:
        return ops.leaky_relu(input, self.negative_scale)


@layer("w2nn.InplaceClip01")
class InplaceClip01(Module):
    """Holds x between 0 and 1, in place. The gradient passes through unchanged.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return input.overwrite(straight_through(ops.clamp(input, 0, 1), input))


@layer("w2nn.ScaleTable")
class ScaleTable(Module):
    """Multiplies each plane by a scale of its own, as a squeeze-and-excitation block does.

    Shapes: [(N, C, H, W), (N, C, 1, 1)] -> (N, C, H, W).
    """

    def compute(self, input: Any) -> Tensor:
        image, scale = items_of(input, 2)
        fits = image.ndim == scale.ndim > 1 and image.shape[1] == scale.shape[1]
        require(fits, f"expected a scale for each plane of {image.shape}, got shape {scale.shape}")
        return image * scale


@layer("w2nn.AuxiliaryLossTable")
class AuxiliaryLossTable(Module):
    """Gives all its inputs while training, and in evaluation the one at the 1-based position `i`.

    Shapes: a table of tensors -> the same, or one of them.
    """

    train_effect = "extra_outputs"
    i: int = 1

    def compute(self, input: Any) -> Any:
        items = [item.copy() for item in items_of(input)]
        require(1 <= self.i <= len(items), f"cannot take item {self.i} of {len(items)}")
        return items if self.train else items[self.i - 1]


@layer("w2nn.GradWeight")
class GradWeight(Module):
    """The identity, whose backward pass multiplies the gradient by `constant_scalar`.

    Shapes: any -> the same.
    """

    constant_scalar: float

    def compute(self, input: Tensor) -> Tensor:
        factor = self.constant_scalar
        return ops.with_gradient(input, input, lambda grad, x: grad * factor)


@layer("w2nn.ShakeShakeTable")
class ShakeShakeTable(Module):
    """Adds two branches. Training weighs them at random, and their gradients by another draw.

    Shapes: two tensors (N, ...) of one shape -> that shape.
    """

    def __init__(self) -> None:
        self.train = True

    def compute(self, input: Any) -> Tensor:
        first, second = items_of(input, 2)
        require_same(second.shape, first.shape, "a second input")
        if not self.train:
            return first + second
        per_sample = first.shape[0], *[1] * (first.ndim - 1)
        alpha, beta = ops.uniform(per_sample, first), ops.uniform(per_sample, first)
        shaken = (first * (1 - alpha) + second * alpha) * 2
        return straight_through(shaken, first * beta + second * (1 - beta))


class FixedConvolution(SpatialConvolution):
    """Its filters are listed as parameters, but never get a gradient."""

    def filters(self) -> Tensor:
        return ops.stop_gradient(super().filters())


@layer("w2nn.EdgeFilter", init=False)
class EdgeFilter(FixedConvolution):
    """Each pixel minus each of its eight neighbours. The filters are never trained.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] 8 * nInputPlane, H - 2, W - 2).
    """

    def __init__(self, nInputPlane: int) -> None:
        super().__init__(nInputPlane, nInputPlane * 8, 3, 3)
        self.noBias()

    def reset(self, stdv: float | None = None) -> Self:
        taps = np.eye(9, dtype=np.float32)
        differences = taps[4] - np.delete(taps, 4, axis=0)
        self.weight[...] = np.kron(np.eye(self.nInputPlane), differences).reshape(self.weight.shape)
        return self


@layer("w2nn.RandomBinaryConvolution", init=False)
class RandomBinaryConvolution(FixedConvolution):
    """A convolution with random filters of -1, 0 and 1, which are never trained, and no bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H - kH + 1, W - kW + 1).
    kSparsity: how many places are drawn to be -1 or 1, as a share of all. Draws can repeat.
    """

    def __init__(
        self, nInputPlane: int, nOutputPlane: int, kW: int, kH: int, kSparsity: float = 0.9
    ) -> None:
        self.kSparsity = kSparsity
        super().__init__(nInputPlane, nOutputPlane, kW, kH)
        self.noBias()

    def reset(self, stdv: float | None = None) -> Self:
        draws = int(self.kSparsity * self.weight.size)
        self.weight.fill(0)
        places = random.generator().integers(self.weight.size, size=draws)
        self.weight.flat[places] = random.generator().choice([-1, 1], draws)
        return self


@layer("w2nn.Print")
class Print(Module):
    """waifu2x's debugging aid, which here only copies its input. `id` is only stored.

    Shapes: any -> the same.
    """

    id: Any = None

    def compute(self, input: Any) -> Any:
        return input.copy()


@layer("w2nn.PrintTable")
class PrintTable(Print):
    """waifu2x's debugging aid, which here only passes its input on. `id` is only stored.

    Shapes: a table -> the same.
    """

    def compute(self, input: Any) -> Any:
        return input
