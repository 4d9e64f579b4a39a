"""Linear layers whose inputs are lists of 1-based indices and values."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from t7.layers.conventions import items_of
from t7.layers.linear import Linear
from t7.layers.registry import layer
from t7.layers.weighted import EvenlyDrawn
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.sizes import Size, require, require_same

# With `normalize`, these columns of IndexLinear's weight come before the weights proper.
_LARGEST, _INVERSE, _RATE, _SHIFT = _STATISTICS = range(4)
_BIAS_SCALE = 1e-6  # of a new bias, against a new weight


def _sum_by_sample(rows: Tensor, values: Tensor, counts: Sequence[Size]) -> Tensor:
    """Weigh each row by its value, and add up each run of so many rows."""
    lengths = list(map(int, counts))
    fits = min(lengths) >= 0 and values.size == sum(lengths)
    require(fits, f"expected sizes that add up to {values.size}")
    samples = ops.tensor(np.repeat(np.arange(len(lengths)), lengths))
    places = samples.unsqueeze(1).expand(*rows.shape)
    return ops.scatter_add(rows * values.unsqueeze(1), places, 0, len(counts))


@layer("nn.SparseLinear")
class SparseLinear(Linear):
    """A Linear whose input lists only its nonzero features, as rows of (1-based index, value).

    Shapes: (K, 2) -> (outputSize,); (N, K, 2), or a table of N such lists -> (N, outputSize).
    inputSize: the largest index. doGradInput: is only stored; the values always get a gradient.
    """

    weightDecay: float = 0

    def __init__(self, inputSize: int, outputSize: int, doGradInput: bool = False) -> None:
        super().__init__(inputSize, outputSize)
        self.doGradInput, self.weightDecay = doGradInput, 0

    def reset(self, stdv: float | None = None) -> Self:
        super().reset(stdv)
        if self.bias is not None:
            self.bias *= _BIAS_SCALE
        return self

    def compute(self, input: Any) -> Tensor:
        if isinstance(input, list):
            samples = items_of(input)
            rows, values = self._looked_up(ops.concatenate(samples, 0))
            sums = _sum_by_sample(rows, values, [sample.shape[0] for sample in samples])
        else:
            rows, values = self._looked_up(input)
            sums = (rows * values.unsqueeze(-1)).sum(-2)
        return sums if self.bias is None else sums + self.bias

    def _looked_up(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        fits = pairs.ndim in (2, 3) and pairs.shape[-1] == 2
        require(fits, f"expected rows of an index and a value, got shape {pairs.shape}")
        indices, values = ops.stop_gradient(pairs.select(-1, 0)), pairs.select(-1, 1)
        indices = ops.where(ops.equal(values, 0), ops.larger(indices, 1), indices)  # zeros may pad
        weight, decay = ops.tensor(self.weight), self.weightDecay
        if decay:
            weight = ops.with_gradient(weight, weight, lambda grad, x: grad + x * decay)
        columns = ops.take(weight, indices - 1, 1)
        return columns.transpose(*range(1, columns.ndim), 0), values


@layer("nn.IndexLinear")
class IndexLinear(EvenlyDrawn):
    """The sum of the keys' rows of `weight`, each times its value, plus a bias.

    Shapes: [keys, values], both (K,)
        -> (outputSize,). For a batch, each is a table of vectors, or both are flat and a vector of
        lengths follows them -> (N, outputSize).
    inputSize: the number of keys. keysOffset: is added to each 1-based key.
    weight, bias: arrays to use; zeros unless given.
    normalize: divide each value by the largest that its key has had in training.
    doGradInput: is only stored; the values always get a gradient.
    """

    weight: np.ndarray
    bias: np.ndarray
    offset: int = -1
    normalize: int = 0
    weightDecay: float = 0

    def __init__(
        self,
        inputSize: int,
        outputSize: int,
        doGradInput: bool = False,
        keysOffset: int = 0,
        weight: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        normalize: bool = False,
    ) -> None:
        self.normalize = len(_STATISTICS) if normalize else 0
        if weight is None:
            weight = np.zeros((inputSize, outputSize + self.normalize), np.float32)
        self.inputSize, self.outputSize = len(weight), weight.shape[1] - self.normalize
        self.weight = weight
        self.bias = np.zeros(self.outputSize, weight.dtype) if bias is None else bias
        self.doGradInput, self.offset, self.weightDecay = doGradInput, keysOffset - 1, 0

    def fan_in(self) -> int:
        return self.weight.shape[1]

    def reset(self, stdv: float | None = None) -> Self:
        super().reset(stdv)
        self.weight[:, : self.normalize] = 0
        self.bias *= _BIAS_SCALE
        return self

    def _descend(self, weight: np.ndarray, grad: np.ndarray, rate: float) -> None:
        """Only the rows that have a gradient decay, and by the same share at any rate."""
        if self.weightDecay and weight is self.weight:
            weight[grad.any(1), self.normalize :] *= 1 - self.weightDecay
        super()._descend(weight, grad, rate)

    def compute(self, input: list[Any]) -> Tensor:
        if len(items_of(input)) == 3:
            return self._weigh(input[0], input[1], input[2].numpy().reshape(-1).tolist())
        keys, values = items_of(input, 2)
        if not isinstance(keys, list):
            return self._weigh(keys, values, keys.shape).squeeze(0)
        joined = ops.concatenate(keys, 0), ops.concatenate(items_of(values, len(keys)), 0)
        return self._weigh(*joined, [part.size for part in keys])

    def _weigh(self, keys: Tensor, values: Tensor, counts: Sequence[Size]) -> Tensor:
        require(keys.ndim == 1, f"expected a vector of keys, got shape {keys.shape}")
        require_same(values.shape, keys.shape, "values")
        keys = ops.offset(keys, self.offset)  # hashes overflow float32
        rows = ops.take(self.weight, keys, 0)
        if self.normalize:
            values = self._normalized(keys, values, rows) + rows.select(1, _SHIFT)
            rows = rows.narrow(1, self.normalize, len(self.bias))
        return _sum_by_sample(rows, values, counts) + self.bias

    def _normalized(self, keys: Tensor, values: Tensor, rows: Tensor) -> Tensor:
        """Each value over the largest that its key has had in training."""
        if self.train:
            return values * self._learn_inverses(keys.numpy().astype(int), abs(values.numpy()))
        largest, inverse = (ops.stop_gradient(rows.select(1, at)) for at in (_LARGEST, _INVERSE))
        return ops.where(abs(values) > largest, ops.sign(values), values * inverse)

    def _learn_inverses(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """One over the largest size so far of each entry's key, in the order of the entries."""
        known = self.weight[keys]
        levels, ranks = np.unique(np.maximum(sizes, known[:, _LARGEST]), return_inverse=True)
        order, largest = np.argsort(keys, kind="stable"), np.empty_like(levels, shape=keys.shape)
        restarting = (keys * len(levels) + ranks)[order]  # each key starts above those before it
        largest[order] = levels[np.maximum.accumulate(restarting) % len(levels)]
        inverses = np.where(largest > known[:, _LARGEST], 1 / largest, known[:, _INVERSE])
        for column, learnt in ((_LARGEST, largest), (_INVERSE, inverses), (_RATE, 1)):
            self.weight[keys, column] = learnt  # of repeated keys, the last one stays
        return inverses

    def _summary(self) -> str:
        return f"{len(self.weight)} -> {len(self.bias)}"
