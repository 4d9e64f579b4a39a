"""Losses of a table of two inputs. A target of 1 calls them alike, or in order, and -1 not."""

from typing import Any

from t7.layers.conventions import items_of
from t7.layers.criteria.base import Criterion, Reduced, shaped_like
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor


def _both(input: Any) -> tuple[Tensor, Tensor]:
    first, second = items_of(input, 2)
    return first, shaped_like(first, second)


@layer("nn.CosineEmbeddingCriterion")
class CosineEmbeddingCriterion(Reduced):
    margin: float = 0
    sizeAverage = False

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        cosine = (a * b).sum(-1) / ops.sqrt(((a**2).sum(-1) + 1e-12) * ((b**2).sum(-1) + 1e-12))
        alike = shaped_like(cosine, target) > 0
        return self.total(ops.where(alike, 1 - cosine, ops.relu(cosine - self.margin)))


@layer("nn.L1HingeEmbeddingCriterion")
class L1HingeEmbeddingCriterion(Criterion):
    margin: float = 1

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        distance = abs(a - b).sum()
        unlike = ops.equal(shaped_like(distance, target), -1)
        return ops.where(unlike, ops.larger(self.margin - distance, 0), distance)


@layer("nn.MarginRankingCriterion")
class MarginRankingCriterion(Reduced):
    margin: float = 1
    sizeAverage = False

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        terms = ops.larger(self.margin - (a - b) * shaped_like(a, target), 0)
        return self.total(terms, target.shape[0] if target.ndim else 1)


@layer("nn.DistanceRatioCriterion")
class DistanceRatioCriterion(Reduced):
    """Takes the distances within like pairs and within unlike ones, and no target."""

    sizeAverage: bool = True

    def loss(self, input: Any, target: Any) -> Tensor:
        near, far = _both(input)
        return self.total(ops.softplus(near - far), near.shape[0])
