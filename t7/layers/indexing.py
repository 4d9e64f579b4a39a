"""Layers that take indices or masks, and those that ignore their input's values."""

from typing import Any

import numpy as np

from t7.layers.conventions import axis_of, items_of, shaped_like
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.recording import current
from t7.runtime.sizes import require


@layer("nn.Index")
class Index(Module):
    """Takes the slices at the given indices along `dimension`. Both count from 1.

    Shapes: [(..., D, ...), indices (K,)] -> (..., K, ...).
    """

    dimension: int

    def compute(self, input: Any) -> Tensor:
        source, indices = items_of(input, 2)
        require(indices.ndim == 1, f"expected a vector of indices, got shape {indices.shape}")
        return ops.take(source, indices - 1, axis_of(source, self.dimension))


@layer("nn.MaskedSelect")
class MaskedSelect(Module):
    """The elements of a tensor at which a mask is not zero.

    Shapes: [x, mask], with equal numbers of elements -> a vector.
    """

    def compute(self, input: Any) -> Tensor:
        source, mask = items_of(input, 2)
        return ops.take(source.reshape(-1), np.flatnonzero(shaped_like(mask, source).numpy()), 0)


@layer("nn.OneHot")
class OneHot(Module):
    """Each 1-based index becomes zeros with a 1 at that position.

    Shapes: (...) -> (..., outputSize).
    """

    outputSize: int

    def compute(self, input: Tensor) -> Tensor:
        indices = input.unsqueeze(-1) - 1
        return ops.scatter_add(ops.full(indices.shape, 1, indices), indices, -1, self.outputSize)


@layer("nn.Constant")
class Constant(Module):
    """Gives `value`, an array or a number, whatever the input holds.

    Shapes: any -> the value's shape.
    nInputDim: the dimensions of one sample. Given more, the value is repeated for each sample.
    """

    value: np.ndarray
    nInputDim: int | None = None

    def __init__(self, value: np.ndarray | float, nInputDim: int | None = None) -> None:
        self.value = value if isinstance(value, np.ndarray) else np.array([value], np.float32)
        self.nInputDim = nInputDim

    def compute(self, input: Any) -> Tensor:
        value = ops.tensor(self.value).astype(current().dtype)
        if self.nInputDim is not None and input.ndim > self.nInputDim:
            return value.expand(input.shape[0], *value.shape)
        return value
