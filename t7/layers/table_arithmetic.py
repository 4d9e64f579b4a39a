"""Layers that combine the tensors of a table into one."""

import functools
import operator
from typing import Any

from t7.layers.conventions import (
    in_place_if,
    items_of,
    shaped_like,
    without_axis,
)
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require, require_same


def _aligned(input: Any) -> list[Tensor]:
    first, *others = items_of(input)
    return [first.copy(), *(shaped_like(other, first) for other in others)]


def _pair(input: Any) -> list[Tensor]:
    """The first two items. Torch7 ignores any others."""
    return _aligned(items_of(items_of(input)[:2], 2))


@layer("nn.CAddTable")
class CAddTable(Module):
    """The sum of a table's tensors, element by element.

    Shapes: a table of tensors with equal numbers of elements -> the shape of the first.
    inplace: write the result over the first.
    """

    inplace: bool = False

    def compute(self, input: Any) -> Tensor:
        total, *others = items_of(input)
        total = total if self.inplace else total.copy()
        for other in others:
            total = in_place_if(self.inplace, total, total + shaped_like(other, total))
        return total


@layer("nn.CMulTable")
class CMulTable(Module):
    """The product of a table's tensors, element by element.

    Shapes: a table of tensors with equal numbers of elements -> the shape of the first.
    """

    def compute(self, input: Any) -> Tensor:
        return functools.reduce(operator.mul, _aligned(input))


@layer("nn.CSubTable")
class CSubTable(Module):
    """a - b, element by element.

    Shapes: [a, b], with equal numbers of elements -> the shape of a.
    """

    def compute(self, input: Any) -> Tensor:
        return operator.sub(*_pair(input))


@layer("nn.CDivTable")
class CDivTable(Module):
    """a / b, element by element.

    Shapes: [a, b], with equal numbers of elements -> the shape of a.
    """

    def compute(self, input: Any) -> Tensor:
        return operator.truediv(*_pair(input))


@layer("nn.CMaxTable")
class CMaxTable(Module):
    """The largest of a table's tensors, element by element.

    Shapes: a table of tensors with equal numbers of elements -> the shape of the first.
    """

    def compute(self, input: Any) -> Tensor:
        return functools.reduce(ops.larger, _aligned(input))


@layer("nn.CMinTable")
class CMinTable(Module):
    """The smallest of a table's tensors, element by element.

    Shapes: a table of tensors with equal numbers of elements -> the shape of the first.
    """

    def compute(self, input: Any) -> Tensor:
        return functools.reduce(ops.smaller, _aligned(input))


@layer("nn.CAddTensorTable")
class CAddTensorTable(Module):
    """Adds one tensor to each of a table's.

    Shapes: [a, [b1, b2]] -> [a + b1, a + b2], each in the shape of a.
    """

    def compute(self, input: Any) -> list[Tensor]:
        one, many = items_of(input, 2)
        return [one + shaped_like(item, one) for item in items_of(many)]


@layer("nn.MixtureTable")
class MixtureTable(Module):
    """The sum of E experts, each weighted by its gate.

    Shapes: [gates ([N,] E), experts]
        -> one expert's shape. The experts are a table of E tensors, or the slices of one tensor.
    dim: the dimension of those slices, from 1; by default the first after the batch.
    """

    dim: int | None = None

    def compute(self, input: Any) -> Tensor:
        gates, experts = items_of(input, 2)
        require(gates.ndim in (1, 2), f"expected gates of 1 or 2 dimensions, got {gates.shape}")
        axis = (self.dim or gates.ndim) - 1
        if isinstance(experts, list):
            axis = gates.ndim - 1
            experts = ops.stack(_aligned(experts), axis)
        require_same(gates.shape[-1:], [experts.shape[experts.axis(axis)]], "a sample's gates")
        shape = [*gates.shape[:-1], *[1] * (experts.ndim - gates.ndim + 1)]
        shape[axis] = gates.shape[-1]
        return without_axis((experts * gates.reshape(*shape)).sum(axis, keepdims=True), axis)


def _multiplied(a: Tensor, b: Tensor) -> Tensor:
    fits = a.ndim == b.ndim and a.ndim in (2, 3)
    require(fits, f"expected two matrices or two batches, got shapes {a.shape} and {b.shape}")
    require_same(b.shape[:-2], a.shape[:-2], "a batch")
    return a @ b


def _transposed_if(transposed: bool, x: Tensor) -> Tensor:
    return x.swapaxes(-2, -1) if transposed else x


@layer("nn.MM")
class MM(Module):
    """The matrix product of a pair.

    Shapes: [([N,] I, K), ([N,] K, J)] -> ([N,] I, J).
    transA, transB: transpose the first or the second matrix beforehand.
    """

    transA: bool = False
    transB: bool = False

    def compute(self, input: Any) -> Tensor:
        a, b = items_of(input, 2)
        return _multiplied(_transposed_if(self.transA, a), _transposed_if(self.transB, b))


@layer("nn.MV")
class MV(Module):
    """The product of a matrix and a vector.

    Shapes: [([N,] I, K), ([N,] K)] -> ([N,] I).
    trans: transpose the matrix beforehand.
    """

    trans: bool = False

    def compute(self, input: Any) -> Tensor:
        matrix, vector = items_of(input, 2)
        return _multiplied(_transposed_if(self.trans, matrix), vector.unsqueeze(-1)).squeeze(-1)


def _paired_rows(input: Any) -> list[Tensor]:
    """Two batches of vectors. A single vector is a batch of one, in the output too."""
    a, b = _pair(input)
    require(a.ndim in (1, 2), f"expected 1 or 2 dimensions, got shape {a.shape}")
    return [a, b] if a.ndim == 2 else [a.unsqueeze(0), b.unsqueeze(0)]


@layer("nn.DotProduct")
class DotProduct(Module):
    """sum(a * b) for each pair of rows.

    Shapes: [a, b], each ([N,] D) -> (N,), or (1,) for two vectors.
    """

    def compute(self, input: Any) -> Tensor:
        a, b = _paired_rows(input)
        return (a * b).sum(1)


@layer("nn.CosineDistance")
class CosineDistance(Module):
    """The cosine of the angle between each pair of rows: 1 where they point the same way.

    Shapes: [a, b], each ([N,] D) -> (N,), or (1,) for two vectors.
    """

    def compute(self, input: Any) -> Tensor:
        a, b = _paired_rows(input)
        a_length, b_length = (ops.sqrt((x**2).sum(1) + 1e-12) for x in (a, b))
        return (a * b).sum(1) / (a_length * b_length)


@layer("nn.PairwiseDistance")
class PairwiseDistance(Module):
    """sum(|a - b| ** norm) ** (1 / norm) for each pair of rows.

    Shapes: [a, b], each ([N,] D) -> (N,), or (1,) for two vectors.
    """

    norm: float = 2

    def compute(self, input: Any) -> Tensor:
        a, b = _paired_rows(input)
        difference, p = a - b, self.norm

        def length(x: Tensor) -> Tensor:
            return (abs(x) ** p).sum(1) ** (1 / p)

        def gradient(grad: Tensor, x: Tensor) -> Tensor:
            scale = grad * (length(x) + 1e-6) ** (1 - p)  # Torch7's guard against dividing by 0
            return ops.sign(x) * abs(x) ** (p - 1) * scale.unsqueeze(1)

        return ops.with_gradient(length(difference), difference, gradient)
