"""Embeddings."""

from typing import Self

import numpy as np

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.LookupTable", init=False)
class LookupTable(Module):
    """An embedding: the rows of `weight` for indices from 1 to `nIndex`.

    Shapes: ([N,] T) -> ([N,] T, nOutput).
    paddingValue: an index whose row gets no gradient; 0 for none.
    maxNorm, normType: a row that is read is first shortened, in `weight` too, to at most maxNorm in
        the normType-norm (by default 2).
    """

    weight: np.ndarray
    paddingValue: int = 0
    maxNorm: float | None = None
    normType: float | None = None
    shouldScaleGradByFreq: bool = False

    def __init__(
        self,
        nIndex: int,
        nOutput: int,
        paddingValue: int = 0,
        maxNorm: float | None = None,
        normType: float | None = None,
    ) -> None:
        self.weight = random.normal(1, nIndex, nOutput)
        self.paddingValue, self.maxNorm, self.normType = paddingValue, maxNorm, normType

    def reset(self, stdv: float | None = None) -> Self:
        self.weight[...] = random.normal(1 if stdv is None else stdv, *self.weight.shape)
        return super().reset(stdv)

    def setPadding(self, paddingValue: int) -> Self:
        self.paddingValue = paddingValue
        return self

    def setMaxNorm(self, maxNorm: float | None) -> Self:
        self.maxNorm = maxNorm
        return self

    def setNormType(self, normType: float) -> Self:
        self.normType = normType
        return self

    def scaleGradByFreq(self) -> Self:
        self.shouldScaleGradByFreq = True
        return self

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim in (1, 2), f"expected a vector or a matrix, got shape {input.shape}")
        indices = ops.floor(ops.stop_gradient(input)) - 1
        rows = learning = ops.take(self.weight, indices, 0)
        if self.paddingValue:
            learning = learning * (1 - ops.equal(indices, self.paddingValue - 1)).unsqueeze(-1)
        if self.shouldScaleGradByFreq:
            learning = learning / ops.take(self._counts(indices), indices, 0)
        if self.maxNorm is not None:  # the stored rows shrink too
            rows, weight = self._shortened(rows, self.maxNorm), ops.tensor(self.weight)
            shortened = self._shortened(weight, self.maxNorm)
            ops.assign(self.weight, ops.where(self._counts(indices), shortened, weight))
        return rows if learning is rows else ops.with_gradient(rows, learning, lambda g, _: g)

    def _counts(self, indices: Tensor) -> Tensor:
        """How often each row is asked for, as a column."""
        column, rows = indices.reshape(-1, 1), self.weight.shape[0]
        return ops.scatter_add(ops.full(column.shape, 1, like=column), column, 0, rows)

    def _shortened(self, rows: Tensor, limit: float) -> Tensor:
        p = 2 if self.normType is None else self.normType
        require(p > 0, f"normType must be positive, not {p}")
        norms = (abs(rows) ** p).sum(-1, keepdims=True) ** (1 / p)
        return ops.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)

    def _summary(self) -> str:
        return ", ".join(filter(None, ["{} -> {}".format(*self.weight.shape), super()._summary()]))
