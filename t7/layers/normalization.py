"""Batch and response normalisation."""

from typing import ClassVar

import numpy as np

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.BatchNormalization", init=False)
class BatchNormalization(Module):
    sample_rank: ClassVar[int] = 1
    running_mean: np.ndarray
    running_var: np.ndarray
    weight: np.ndarray | None = None
    bias: np.ndarray | None = None
    eps: float = 1e-5
    momentum: float = 0.1

    def __init__(
        self, nOutput: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        self.eps, self.momentum, self.affine, self.train = eps, momentum, affine, True
        self.running_mean = np.zeros(nOutput, np.float32)
        self.running_var = np.ones(nOutput, np.float32)
        if affine:
            self.weight = random.generator().random(nOutput, np.float32)
            self.bias = np.zeros(nOutput, np.float32)

    def compute(self, input: Tensor) -> Tensor:
        if not self.train or self.frozen:
            return ops.batched(self._by_running_moments, input, self.sample_rank)
        rank = self.sample_rank + 1
        require(
            input.ndim == rank, f"training needs a batch of {rank} dimensions, got {input.shape}"
        )
        output, moments = ops.standardize(input, self.weight, self.bias, self.eps, per_sample=False)
        count = ops.full((), input.size // input.shape[1], like=moments)
        mean, variance = moments.select(0, 0), moments.select(0, 1)
        unbiased = variance * count / ops.larger(count - 1, 1)
        for state, seen in ((self.running_mean, mean), (self.running_var, unbiased)):
            ops.assign(state, seen * self.momentum + ops.tensor(state) * (1 - self.momentum))
        return output

    def _by_running_moments(self, batch: Tensor) -> Tensor:
        moments = self.running_mean, self.running_var
        return ops.normalize(batch, *moments, self.weight, self.bias, self.eps)

    def summary(self) -> str:
        return ", ".join(filter(None, [str(self.running_mean.size), super().summary()]))


@layer("nn.SpatialBatchNormalization", init=False)
class SpatialBatchNormalization(BatchNormalization):
    sample_rank = 3


@layer("nn.VolumetricBatchNormalization", init=False)
class VolumetricBatchNormalization(BatchNormalization):
    sample_rank = 4


@layer("nn.SpatialCrossMapLRN")
class SpatialCrossMapLRN(Module):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1

    def compute(self, input: Tensor) -> Tensor:
        options = self.size, self.alpha, self.beta, self.k
        return ops.batched(lambda batch: ops.local_response(batch, *options), input, 3)


@layer("nn.Normalize")
class Normalize(Module):
    """Gives each row a p-norm of 1."""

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
