"""Layers that compare the input with learnt vectors."""

import math
from typing import Self

import numpy as np

from t7.layers.registry import layer
from t7.layers.weighted import EvenlyDrawn, blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


def _lengths(rows: Tensor) -> Tensor:
    return ops.sqrt((rows**2).sum(-1, keepdims=True))


def _differences(rows: Tensor, columns: Tensor) -> Tensor:
    """(rows, features, columns)"""
    features = columns.shape[0]
    fits = rows.ndim == 2 and rows.shape[1] == features
    require(fits, f"expected {features} inputs per sample, got shape {rows.shape}")
    return rows.unsqueeze(2) - columns


@layer("nn.Cosine")
class Cosine(EvenlyDrawn):
    """The cosine of the angle between the input and each of `outputSize` learned vectors.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    """

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self.weight = blank(outputSize, inputSize)
        self.reset()

    def fan_in(self) -> int:
        return len(self.weight)

    def compute(self, input: Tensor) -> Tensor:
        rows, prototypes = (x / (_lengths(x) + 1e-12) for x in (input, ops.tensor(self.weight)))
        return ops.linear(rows, prototypes)

    def _summary(self) -> str:
        return "{1} -> {0}".format(*self.weight.shape)


@layer("nn.Euclidean")
class Euclidean(EvenlyDrawn):
    """The distance from the input to each of `outputSize` learned centres.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    """

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self.weight, self.fastBackward = blank(inputSize, outputSize), True
        self.reset()

    def fan_in(self) -> int:
        return len(self.weight)

    def differences(self, rows: Tensor) -> Tensor:
        return _differences(rows, ops.tensor(self.weight))

    def compute(self, input: Tensor) -> Tensor:
        squares = ops.batched(lambda rows: (self.differences(rows) ** 2).sum(1), input, 1)
        return ops.with_gradient(
            ops.sqrt(squares), squares, lambda grad, x: grad / (2 * (ops.sqrt(x) + 1e-7))
        )

    def _summary(self) -> str:
        return "{} -> {}".format(*self.weight.shape)


@layer("nn.WeightedEuclidean")
class WeightedEuclidean(Euclidean):
    """The length of diagCov[:, j] * (x - weight[:, j]), for each learned centre j and its scales.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    """

    parameter_names = ("weight", "diagCov")

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self.weight, self.diagCov = blank(inputSize, outputSize), blank(inputSize, outputSize)
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        self.diagCov.fill(1)
        return super().reset(stdv)

    def differences(self, rows: Tensor) -> Tensor:
        return super().differences(rows) * self.diagCov


@layer("nn.Kmeans")
class Kmeans(Module):
    """The 1-based number of the nearest of `k` learned centres, for each row.

    The backward pass ignores gradOutput, and pulls each centre towards the mean of its rows.
    Shapes: (N, dim) -> (N,).
    scale: a factor for that pull.
    """

    k: int
    dim: int
    scale: float | None = None

    def __post_init__(self) -> None:
        self.weight = random.uniform(1, self.k, self.dim)
        self.clusterSampleCount = np.zeros(self.k, np.float32)  # Torch7's backward needs it

    def reset(self, stdv: float | None = None) -> Self:
        self.weight[...] = random.uniform(1 if stdv is None else stdv, *self.weight.shape)
        return super().reset(stdv)

    def initRandom(self, input: np.ndarray) -> Self:
        self.weight[...] = random.generator().choice(input, self.k, replace=False)
        return self

    def initKmeansPlus(self, input: np.ndarray, p: float = 0.95) -> Self:
        """Draw each centre from the share 1 - p of the rows that lie furthest from the others."""
        candidates, distances = np.arange(len(input)), np.full(len(input), np.inf)
        for centre in self.weight:
            centre[...] = input[random.generator().choice(candidates)]
            distances = np.minimum(distances, np.square(input - centre).sum(1))
            candidates = np.argsort(-distances)[: max(1, math.ceil((1 - p) * len(input)))]
        return self

    def compute(self, input: Tensor) -> Tensor:
        centres = ops.tensor(self.weight).swapaxes(0, 1)
        squares = (_differences(ops.stop_gradient(input), centres) ** 2).sum(1)
        nearest = ops.argmax(-squares, 1)
        members = ops.equal(ops.arange(self.k, like=squares), nearest)
        shares = members / (members.sum(0) + 1e-7)
        pull = (squares * shares).sum() * ((self.scale or 1) / 2)
        labels = nearest.squeeze(1).astype(squares.dtype) + 1
        return ops.with_gradient(labels, pull, lambda _, x: ops.full((), 1, like=x))
