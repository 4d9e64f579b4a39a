"""Style transfer: fast-neural-style, texture_nets, CycleGAN and AdaIN-style."""

from typing import Any

import numpy as np

from t7.layers.conventions import items_of
from t7.layers.registry import Fields, layer
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require

CAFFE_MEANS = (103.939, 116.779, 123.68)


def _require_planes(batch: Tensor, planes: int) -> None:
    fits = batch.ndim == 4 and batch.shape[1] == planes
    require(fits, f"expected images of {planes} planes, got shape {batch.shape}")


@layer("nn.InstanceNormalization", init=False)
class InstanceNormalization(Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each plane of each sample.

    Training and evaluation compute the same.
    Shapes: ([N,] nOutput, H, W) -> the same.
    affine: learn the weight and the bias. momentum: is only stored.
    """

    output_role = "features"
    nOutput: int
    eps: float = 1e-5
    disabled: bool = False
    weight: np.ndarray | None = None
    bias: np.ndarray | None = None

    def __init__(
        self, nOutput: int, eps: float = 1e-5, momentum: float = 0, affine: bool = True
    ) -> None:
        self._initialise(nOutput, eps, affine)
        # Unused here. With them, texture_nets' class can run a saved copy too.
        self.momentum, self.prev_batch_size = momentum, -1
        self.running_mean = np.zeros(nOutput, np.float32)
        self.running_var = np.ones(nOutput, np.float32)

    def _initialise(self, nOutput: int, eps: float, affine: bool) -> None:
        self.nOutput, self.eps, self.affine, self.prev_N = nOutput, eps, affine, -1
        if affine:
            self.weight = random.generator().random(nOutput, np.float32)
            self.bias = np.zeros(nOutput, np.float32)

    def compute(self, input: Tensor) -> Tensor:
        return input.copy() if self.disabled else ops.batched(self._normalize, input, 3)

    def _normalize(self, batch: Tensor) -> Tensor:
        _require_planes(batch, self.nOutput)
        return ops.standardize(batch, self.weight, self.bias, self.eps, per_sample=True)[0]


def _from_adain(fields: Fields) -> bool:
    return "affine" in fields and "running_mean" not in fields


@layer("nn.InstanceNormalization", when=_from_adain, init=False)
class AdaINInstanceNormalization(InstanceNormalization):
    """InstanceNormalization, with the arguments that it has in AdaIN-style.

    Shapes: ([N,] nOutput, H, W) -> the same.
    disabled: give the input unchanged. eps: is added to the variance.
    affine: learn a weight and a bias.
    """

    def __init__(
        self, nOutput: int, disabled: bool = False, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self._initialise(nOutput, eps, affine)
        self.disabled = disabled


@layer("nn.AdaptiveInstanceNormalization")
class AdaptiveInstanceNormalization(Module):
    """Gives each plane of the content the mean and the deviation of that plane of the style.

    Shapes: [content, style], each ([N,] nOutput, H, W) with its own H and W
        -> the content's shape, always as a batch.
    disabled: give the content unchanged. eps: is added to the content's variance.
    """

    output_role = "features"
    nOutput: int
    disabled: bool = False
    eps: float = 1e-5

    def __post_init__(self) -> None:
        self.batchSize = -1

    def compute(self, input: Any) -> Tensor:
        if self.disabled:
            return items_of(input, 2)[0]
        content, style = (x.unsqueeze(0) if x.ndim == 3 else x for x in items_of(input, 2))
        _require_planes(content, self.nOutput)
        _require_planes(style, self.nOutput)
        mean = style.mean((2, 3), keepdims=True)
        deviation = ops.sqrt(((style - mean) ** 2).mean((2, 3), keepdims=True))
        return ops.standardize(content, None, None, self.eps, per_sample=True)[0] * deviation + mean


@layer("nn.ShaveImage")
class ShaveImage(Module):
    """Cuts `size` pixels from each side of an image.

    Shapes: (N, C, H, W) -> (N, C, H - 2 * size, W - 2 * size).
    """

    size: int

    def compute(self, input: Tensor) -> Tensor:
        return ops.pad(input, [(-self.size, -self.size)] * 2)


@layer("nn.GramMatrix")
class GramMatrix(Module):
    """The dot product of each pair of planes.

    Shapes: ([N,] C, H, W) -> ([N,] C, C).
    normalize: divide by C * H * W.
    """

    normalize: bool = True

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self._gram, input, 3)

    def _gram(self, batch: Tensor) -> Tensor:
        samples, planes, height, width = batch.shape
        rows = batch.reshape(samples, planes, height * width)
        gram = rows @ rows.swapaxes(1, 2)
        return gram / (planes * height * width) if self.normalize else gram


@layer("nn.TotalVariation")
class TotalVariation(Module):
    """The identity, whose backward pass adds a pull towards a smooth image.

    That is `strength` times the gradient of half the squared steps between neighbouring pixels.
    Shapes: ([N,] C, H, W) -> the same.
    """

    strength: float

    def compute(self, input: Tensor) -> Tensor:
        strength = self.strength
        if not strength:
            return input
        return ops.with_gradient(input, input, lambda grad, x: grad + _roughness(x) * strength)


def _roughness(x: Tensor) -> Tensor:
    """The gradient of half the squared steps from each pixel to the right and downwards."""
    if x.shape[-1] < 2 or x.shape[-2] < 2:
        return x * 0
    here, right, below = [(0, -1), (0, -1)], [(0, -1), (-1, 0)], [(-1, 0), (0, -1)]
    across, down = (ops.pad(x, here) - ops.pad(x, neighbour) for neighbour in (right, below))
    return (
        ops.pad(across + down, [(0, 1), (0, 1)])
        - ops.pad(across, [(0, 1), (1, 0)])
        - ops.pad(down, [(1, 0), (0, 1)])
    )


@layer("nn.TVLoss")
class TVLoss(TotalVariation):
    """TotalVariation by another name: the identity, whose gradient smooths by `strength`.

    Shapes: ([N,] C, H, W) -> the same.
    """


@layer("nn.DummyGradOutput")
class DummyGradOutput(Module):
    """The identity, whose backward pass gives zeros.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.stop_gradient(input)


@layer("nn.VGG_postprocess")
class VGG_postprocess(Module):
    """From a generator's -1..1 to a Caffe network's input: (x + 1) * 127.5 - the BGR means.

    Shapes: ([N,] 3, H, W) -> the same, in place.
    """

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim >= 3 and input.shape[-3] == 3, f"expected 3 planes, got {input.shape}")
        return input.overwrite((input + 1) * 127.5 - np.reshape(CAFFE_MEANS, (3, 1, 1)))


@layer("nn.GradNormalization")
class GradNormalization(Module):
    """The identity, whose backward pass scales the gradient to an L1 norm of 1.

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.with_gradient(input, input, lambda grad, x: grad / abs(grad).sum())
