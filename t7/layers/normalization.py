"""Batch, response and row normalisation."""

import math
from typing import ClassVar, Self

import numpy as np

from t7.layers.arithmetic import Add, CMul, MulConstant
from t7.layers.containers import ConcatTable, Sequential
from t7.layers.reductions import Mean
from t7.layers.registry import layer
from t7.layers.shapes import Identity, Replicate
from t7.layers.table_arithmetic import CSubTable
from t7.layers.weighted import blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import Size, require


@layer("nn.BatchNormalization", init=False)
class BatchNormalization(Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each feature.

    Training uses the batch's mean and variance, and evaluation the running ones.
    Shapes: (N, nOutput) -> the same.
    eps: is added to the variance. momentum: the share of each batch in the running values.
    affine: learn a weight and a bias.
    """

    output_role = "features"
    train_effect = "batch_statistics"
    sample_rank: ClassVar[int] = 1
    running_mean: np.ndarray
    running_var: np.ndarray
    weight: np.ndarray | None = None
    bias: np.ndarray | None = None
    eps: float = 1e-5
    momentum: float = 0.1
    track_running_stats: bool = True  # without them, it uses the batch's in both modes

    def __init__(
        self, nOutput: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        self.eps, self.momentum, self.affine, self.train = eps, momentum, affine, True
        self.running_mean, self.running_var = blank(nOutput), blank(nOutput)
        if affine:
            self.weight, self.bias = blank(nOutput), blank(nOutput)
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        self.running_mean[...], self.running_var[...] = 0, 1
        if self.weight is not None and self.bias is not None:
            self.weight[...] = random.generator().random(self.weight.shape, np.float32)
            self.bias.fill(0)
        return super().reset(stdv)

    def compute(self, input: Tensor) -> Tensor:
        learns = self.train and not self.frozen
        # A single sample comes out as a batch of one, as in Torch7.
        batch = input.unsqueeze(0) if input.ndim == self.sample_rank and not learns else input
        rank = self.sample_rank + 1
        require(
            batch.ndim == rank, f"expected a batch of {rank} dimensions, got shape {input.shape}"
        )
        affine = self.weight, self.bias, self.eps
        if self.track_running_stats and not learns:
            return ops.normalize(batch, self.running_mean, self.running_var, *affine)
        output, moments = ops.standardize(batch, *affine, per_sample=False)
        if self.track_running_stats:
            self._track(moments, batch.size // batch.shape[1])
        return output

    def _track(self, moments: Tensor, samples: Size) -> None:
        count = ops.full((), samples, like=moments)
        mean, variance = moments.select(0, 0), moments.select(0, 1)
        unbiased = variance * count / ops.larger(count - 1, 1)
        for state, seen in ((self.running_mean, mean), (self.running_var, unbiased)):
            ops.assign(state, seen * self.momentum + ops.tensor(state) * (1 - self.momentum))

    def _summary(self) -> str:
        return ", ".join(filter(None, [str(self.running_mean.size), super()._summary()]))


@layer("nn.SpatialBatchNormalization", init=False)
class SpatialBatchNormalization(BatchNormalization):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each plane.

    Training uses the batch's mean and variance, and evaluation the running ones.
    Shapes: (N, nOutput, H, W) -> the same.
    eps: is added to the variance. momentum: the share of each batch in the running values.
    affine: learn a weight and a bias.
    """

    sample_rank = 3


@layer("nn.VolumetricBatchNormalization", init=False)
class VolumetricBatchNormalization(BatchNormalization):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each plane of a volume.

    Training uses the batch's mean and variance, and evaluation the running ones.
    Shapes: (N, nOutput, T, H, W) -> the same.
    eps: is added to the variance. momentum: the share of each batch in the running values.
    affine: learn a weight and a bias.
    """

    sample_rank = 4


@layer("nn.SpatialCrossMapLRN")
class SpatialCrossMapLRN(Module):
    """x / (k + alpha * sum(x ** 2) / size) ** beta, with the sum over `size` neighbouring planes.

    Shapes: ([N,] C, H, W) -> the same.
    """

    output_role = "features"
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1

    def compute(self, input: Tensor) -> Tensor:
        options = self.size, self.alpha, self.beta, self.k
        return ops.batched(lambda batch: ops.local_response(batch, *options), input, 3)


@layer("nn.Normalize")
class Normalize(Module):
    """Gives each row a p-norm of 1: x / (sum(|x| ** p) + eps) ** (1 / p). p may be infinite.

    Shapes: ([N,] D) -> the same.
    """

    output_role = "embedding"
    p: float
    eps: float = 1e-10

    def compute(self, input: Tensor) -> Tensor:
        require(self.p > 0, f"there is no {self.p}-norm")
        return ops.batched(lambda rows: rows / self._norms(rows), input, 1)

    def _norms(self, rows: Tensor) -> Tensor:
        if self.p == np.inf:
            return ops.largest(abs(rows), 1) + self.eps
        powers = rows**self.p if self.p % 2 == 0 else abs(rows) ** self.p
        if self.p < 2:  # eps gives the slope at 0 the value 0, as in Torch7
            powers = ops.with_gradient(powers, rows, self._softened_slope)
        return (powers.sum(1, keepdims=True) + self.eps) ** (1 / self.p)

    def _softened_slope(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * self.p * x * (abs(x) + self.eps) ** (self.p - 2)


@layer("nn.LayerNormalization")
class LayerNormalization(Sequential):
    """Gives each sample a mean of 0 and a variance of 1 over its features.

    Shapes: ([N,] nOutput) -> the same.
    eps: is added to the sum of squares.
    affine: then apply a learned gain, which starts at 1, and shift, which starts at `bias`.
    """

    def __init__(
        self, nOutput: int, bias: float = 0, eps: float = 1e-10, affine: bool = True
    ) -> None:
        mean = Sequential().add(Mean(1, 1)).add(Replicate(nOutput, 1, 1))
        centring = ConcatTable().add(Identity()).add(mean), CSubTable()
        self.modules = [*centring, Normalize(2, eps), MulConstant(math.sqrt(nOutput))]
        if affine:
            gain, shift = CMul(nOutput), Add(nOutput)
            gain.weight[...], shift.bias[...] = 1, bias
            self.add(gain).add(shift)
