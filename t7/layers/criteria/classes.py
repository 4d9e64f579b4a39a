"""Losses whose targets are class numbers, which count from 1."""

import numpy as np

from t7.errors import T7Error
from t7.layers.criteria.base import Criterion, Reduced, fit_to_input
from t7.layers.criteria.elementwise import MSECriterion
from t7.layers.registry import layer
from t7.layers.softmax import LogSoftMax
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require


def _rows(scores: Tensor) -> Tensor:
    scores = ops.tensor(scores)
    require(scores.ndim in (1, 2), f"expected 1 or 2 dimensions, got shape {scores.shape}")
    return scores.reshape(-1, scores.shape[-1])


def _classes_for(scores: Tensor, target: Tensor) -> Tensor:
    """The target, shaped as the scores are with one class."""
    return fit_to_input(scores.narrow(1, 0, 1), target)


def _weights_of(indices: Tensor, weights: np.ndarray | None, scores: Tensor) -> Tensor | float:
    if weights is None:
        return 1
    count = scores.shape[1]
    require(weights.shape == (count,), f"expected {count} class weights, got {weights.shape}")
    return ops.take(weights, indices, 0)


class NegativeLogLikelihood(Reduced):
    weights: np.ndarray | None = None
    ignoreIndex = -100

    def of_batch(self, scores: Tensor, target: Tensor) -> Tensor:
        classes = _classes_for(scores, target)
        counted = 1 - ops.equal(classes, self.ignoreIndex)
        indices = (classes - 1) * counted
        weights = counted * _weights_of(indices, self.weights, scores)
        terms = ops.where(counted, -ops.gather(scores, indices, 1) * weights, 0)
        total_weight = weights.sum()
        return self.total(terms.squeeze(1), total_weight + ops.equal(total_weight, 0))


@layer("nn.ClassNLLCriterion")
class ClassNLLCriterion(NegativeLogLikelihood):
    """The negative log-likelihood of each sample's class: -weights[y] * x[y].

    Shapes: log-probabilities ([N,] C), and a class from 1 to C for each sample -> a number.
    weights: a weight for each class. sizeAverage: divide the sum by that of the weights used.
    ignoreIndex: a target whose samples do not count.
    reduce: if false, give the losses without adding them up.
    """

    weights: np.ndarray | None = None
    sizeAverage: bool = True
    ignoreIndex: int = -100

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        return self.of_batch(_rows(input), target)


@layer("nn.SpatialClassNLLCriterion")
class SpatialClassNLLCriterion(NegativeLogLikelihood):
    """The negative log-likelihood of each pixel's class: -weights[y] * x[y].

    Shapes: log-probabilities (N, C, H, W), and classes from 1 to C, (N, H, W) -> a number.
    weights: a weight for each class. sizeAverage: divide the sum by that of the weights used.
    reduce: if false, give the losses without adding them up.
    """

    weights: np.ndarray | None = None
    sizeAverage: bool = True

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        fits = input.ndim == 4 and target.shape == (input.shape[0], *input.shape[2:])
        require(fits, f"expected NxCxHxW and NxHxW, got {input.shape} and {target.shape}")
        return self.of_batch(input, target)


@layer("nn.CrossEntropyCriterion", init=False)
class CrossEntropyCriterion(Criterion):
    """LogSoftMax, then ClassNLLCriterion: weights[y] * (log(sum(exp(x))) - x[y]).

    Shapes: scores ([N,] C), and a class from 1 to C for each sample -> a number.
    weights: a weight for each class. sizeAverage: divide the sum by that of the weights used.
    reduce: if false, give the losses without adding them up.
    """

    child_names = ("nll",)
    sizeAverage: bool | None = None
    oldSizeAverage: bool | None = None

    def __init__(
        self, weights: np.ndarray | None = None, sizeAverage: bool = True, *, reduce: bool = True
    ) -> None:
        self.lsm, self.nll = LogSoftMax(), ClassNLLCriterion(weights, sizeAverage, reduce=reduce)
        self.sizeAverage = self.oldSizeAverage = sizeAverage

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        if self.sizeAverage != self.oldSizeAverage:  # scripts set it here or on `nll`
            self.oldSizeAverage = self.nll.sizeAverage = bool(self.sizeAverage)
        if input.ndim > 2:
            input = input.reshape(*(size for size in input.shape if size != 1))
        return self.nll.call([ops.softmax(input, -1, log=True), target])


@layer("nn.MultiMarginCriterion")
class MultiMarginCriterion(Reduced):
    """A hinge loss: max(0, margin - x[y] + x[i]) ** p, summed over the wrong classes i, over C.

    Shapes: scores ([N,] C), and a class from 1 to C for each sample -> the samples' mean loss.
    p: 1 or 2. weights: a weight for each true class.
    reduce: if false, give the losses without adding them up.
    """

    p: int = 1
    weights: np.ndarray | None = None
    margin: float = 1

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        require(self.p in (1, 2), f"p must be 1 or 2, not {self.p}")
        scores = _rows(input)
        indices = _classes_for(scores, target) - 1
        others = 1 - ops.equal(ops.arange(scores.shape[1], like=scores), indices)
        shortfall = ops.relu(self.margin - ops.gather(scores, indices, 1) + scores) * others
        return self.total((shortfall**self.p * _weights_of(indices, self.weights, scores)).mean(1))


@layer("nn.MultiLabelMarginCriterion")
class MultiLabelMarginCriterion(Reduced):
    """max(0, 1 - x[j] + x[i]), summed over each true class j and each wrong class i, over C.

    Shapes: scores ([N,] C), and a target of that shape
        -> the samples' mean loss. Each row of the target lists its 1-based classes, up to the first
        0.
    reduce: if false, give the losses without adding them up.
    """

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        scores = _rows(input)
        classes = fit_to_input(scores, target).numpy()
        listed = np.cumprod(classes > 0, axis=1)
        longest = max(1, listed.sum(1).max())
        listed = listed[:, :longest].astype(scores.dtype)
        indices = (classes[:, :longest] - 1) * listed
        others = ops.equal(ops.scatter_add(ops.tensor(listed), indices, 1, scores.shape[1]), 0)
        shortfall = ops.relu(1 - ops.gather(scores, indices, 1).unsqueeze(2) + scores.unsqueeze(1))
        return self.total((shortfall * listed[:, :, None] * others.unsqueeze(1)).sum(1).mean(1))


@layer("nn.ClassSimplexCriterion", init=False)
class ClassSimplexCriterion(MSECriterion):
    """The mean squared difference from the class's corner of a regular simplex.

    Shapes: ([N,] nClasses), and a 1-based class for each sample -> a number.
    reduce: if false, give the losses without adding them up.
    """

    def __init__(self, nClasses: int, *, reduce: bool = True) -> None:
        if nClasses < 2:
            raise T7Error(f"a simplex needs 2 or more classes, not {nClasses}")
        super().__init__(reduce=reduce)
        self.nClasses, self.simplex = nClasses, _simplex(nClasses)

    def loss(self, input: Tensor, target: Tensor) -> Tensor:
        return super().loss(input, ops.take(self.simplex, target - 1, 0))

    def getPredictions(self, input: np.ndarray) -> np.ndarray:
        return np.atleast_2d(input) @ self.simplex.T

    def getTopPrediction(self, input: np.ndarray) -> np.ndarray:
        return self.getPredictions(input).argmax(-1) + 1


def _simplex(count: int) -> np.ndarray:
    """Unit vectors at equal angles, in lower triangular form. They sum to zero."""
    cosines = (np.eye(count - 1) * count - 1) / (count - 1)
    corners = np.linalg.cholesky(cosines)
    return np.pad(np.vstack([corners, -corners.sum(0)]), [(0, 0), (0, 1)])
