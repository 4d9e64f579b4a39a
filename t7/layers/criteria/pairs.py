"""Losses of a table of two inputs. A target of 1 calls them alike, or in order, and -1 not."""

from typing import Any

from t7.layers.conventions import items_of
from t7.layers.criteria.base import Criterion, Reduced, fit_to_input
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor


def _both(input: Any) -> tuple[Tensor, Tensor]:
    first, second = items_of(input, 2)
    return first, fit_to_input(first, second)


@layer("nn.CosineEmbeddingCriterion")
class CosineEmbeddingCriterion(Reduced):
    """1 - cos(a, b) for like pairs, and max(0, cos(a, b) - margin) for unlike ones.

    Shapes: [a, b], each ([N,] D), and 1 (like) or -1 for each pair -> the mean over the pairs.
    reduce: if false, give the losses without adding them up.
    """

    margin: float = 0
    sizeAverage = False

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        cosine = (a * b).sum(-1) / ops.sqrt(((a**2).sum(-1) + 1e-12) * ((b**2).sum(-1) + 1e-12))
        alike = fit_to_input(cosine, target) > 0
        return self.total(ops.where(alike, 1 - cosine, ops.relu(cosine - self.margin)))


@layer("nn.L1HingeEmbeddingCriterion")
class L1HingeEmbeddingCriterion(Criterion):
    """The distance d = sum(|a - b|) for a like pair, and max(0, margin - d) for an unlike one.

    Shapes: one pair [a, b], and the target 1 (like) or -1 -> a number.
    """

    margin: float = 1

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        distance = abs(a - b).sum()
        unlike = ops.equal(fit_to_input(distance, target), -1)
        return ops.where(unlike, ops.larger(self.margin - distance, 0), distance)


@layer("nn.MarginRankingCriterion")
class MarginRankingCriterion(Reduced):
    """max(0, margin - y * (a - b)): a target of 1 wants a to be the larger, and -1 wants b.

    Shapes: [a, b] and a target y, each (N,) -> the mean over the pairs.
    reduce: if false, give the losses without adding them up.
    """

    margin: float = 1
    sizeAverage = False

    def loss(self, input: Any, target: Tensor) -> Tensor:
        a, b = _both(input)
        terms = ops.larger(self.margin - (a - b) * fit_to_input(a, target), 0)
        return self.total(terms, target.shape[0] if target.ndim else 1)


@layer("nn.DistanceRatioCriterion")
class DistanceRatioCriterion(Reduced):
    """log(1 + exp(near - far)), for the distances within like pairs and within unlike ones.

    Shapes: [near, far], each (N,), and no target -> a number.
    sizeAverage: take the mean, not the sum.
    reduce: if false, give the losses without adding them up.
    """

    sizeAverage: bool = True

    def loss(self, input: Any, target: Any) -> Tensor:
        near, far = _both(input)
        return self.total(ops.softplus(near - far), near.shape[0])
