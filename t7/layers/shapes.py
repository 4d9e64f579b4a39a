"""Layers that rearrange a tensor, or take a part of it."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from t7.layers.conventions import (
    axis_of,
    position_of,
    sizes_of,
    without_axis,
)
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import Size, example, product, require


@layer("nn.Identity")
class Identity(Module):
    """Gives its input.

    Shapes: any tensor or table -> the same.
    """

    output_role = "unchanged"

    def compute(self, input: Any) -> Any:
        return input


@layer("nn.Contiguous")
class Contiguous(Identity):
    """Gives its input. Torch7 needs it to put a tensor's elements in order in memory.

    Shapes: any -> the same.
    """


class SampleRanked(Module):
    """A layer that can be told how many dimensions one sample has, to tell a batch from it."""

    numInputDims: int | None = None

    def setNumInputDims(self, numInputDims: int | None) -> Self:
        self.numInputDims = numInputDims
        return self

    def batch_rank(self, x: Tensor) -> int:
        """How many leading dimensions are not the sample's."""
        rank = x.ndim if self.numInputDims is None else self.numInputDims
        require(x.ndim >= rank, f"expected {rank} or more dimensions, got shape {x.shape}")
        return x.ndim - rank


@layer("nn.View")
class View(SampleRanked):
    """The same elements in the shape `sizes`, of which one may be -1 to take up the rest.

    Shapes: any
        -> sizes, or (N, *sizes) if the input holds N times as many elements. After
        `setNumInputDims`, the dimensions before a sample's are the batch.
    """

    output_role = "unchanged"
    size: np.ndarray

    def __init__(self, *sizes: int | Sequence[int]) -> None:
        self.resetSize(*sizes)

    def resetSize(self, *sizes: int | Sequence[int]) -> Self:
        size = sizes_of(sizes)
        require(size[size < 0].sum() >= -1, "sizes must be positive, but for one that may be -1")
        self.size, self.numElements = size, int(size[size >= 0].prod())
        return self

    def compute(self, input: Tensor) -> Tensor:
        size, leading = sizes_of(self.size).tolist(), self.batch_rank(input)
        batch, sample = product(input.shape[:leading]), product(input.shape[leading:])
        known = abs(math.prod(size))
        fits = known > 0 and example(sample) % known == 0
        require(fits, f"cannot view shape {input.shape} as {tuple(size)}")
        if -1 not in size:
            batch = batch * (sample // known)
        return input.view(batch, *size) if leading or batch != 1 else input.view(*size)

    def _summary(self) -> str:
        return ", ".join(map(str, self.size))


@layer("nn.Reshape")
class Reshape(Module):
    """The same elements in the shape `sizes`.

    Shapes: ([N,] ...) -> ([N,] *sizes).
    batchMode: whether the first dimension is a batch. Unless given, the count of elements decides.
    """

    output_role = "unchanged"
    size: np.ndarray
    batchMode: bool | None = None

    def __init__(self, *sizes: int | Sequence[int], batchMode: bool | None = None) -> None:
        if sizes and isinstance(sizes[-1], bool):
            sizes, batchMode = sizes[:-1], bool(sizes[-1])
        self.size, self.batchMode = sizes_of(sizes), batchMode
        self.nelement, self.batchsize = int(self.size.prod()), np.insert(self.size, 0, 0)

    def compute(self, input: Tensor) -> Tensor:
        size, batched = sizes_of(self.size).tolist(), self.batchMode
        if batched is None:
            batched = self._looks_batched(input, math.prod(size))
        return input.view(input.shape[0], *size) if batched else input.view(*size)

    @staticmethod
    def _looks_batched(x: Tensor, elements: int) -> bool:
        # The first test settles it for every batch size, so a trace is not tied to one.
        return bool(product(x.shape[1:]) == elements or x.size != elements)

    def _summary(self) -> str:
        return "x".join(map(str, self.size))


@layer("nn.Transpose")
class Transpose(SampleRanked):
    """Swaps pairs of dimensions, one pair after another.

    Shapes: (A, B, C) -> (B, A, C), for the pair [1, 2].
    permutations: the pairs, which count from 1. After `setNumInputDims`, they skip the batch.
    """

    permutations: list[list[int]]

    def __init__(self, *permutations: Sequence[int]) -> None:
        self.permutations = [list(pair) for pair in permutations]

    def compute(self, input: Tensor) -> Tensor:
        axes = list(range(input.ndim))
        offset = input.ndim - (self.numInputDims or input.ndim)
        for pair in self.permutations:
            first, second = (axis_of(input, dimension + offset) for dimension in pair[:2])
            axes[first], axes[second] = axes[second], axes[first]
        return input.transpose(*axes)

    def _summary(self) -> str:
        return ", ".join(f"{pair[0]} <-> {pair[1]}" for pair in self.permutations)


@layer("nn.Squeeze")
class Squeeze(SampleRanked):
    """Drops every dimension of size 1 or, given the 1-based `dim`, only that one.

    Shapes: (A, 1, B) -> (A, B).
    numInputDims: the dimensions of one sample. Given one more, the batch is left alone.
    """

    output_role = "unchanged"
    dim: int | None = None

    def __init__(self, dim: int | None = None, numInputDims: int | None = None) -> None:
        self.dim, self.numInputDims = dim, numInputDims

    def compute(self, input: Tensor) -> Tensor:
        batched = self.numInputDims is not None and input.ndim == self.numInputDims + 1
        axes: Sequence[int] = range(batched, input.ndim)
        if self.dim is not None:
            axes = [axis_of(input, self.dim, self.numInputDims)]
        kept = [size for axis, size in enumerate(input.shape) if axis not in axes or size != 1]
        if batched and self.dim is None and len(kept) == 1 and kept[0] == 1:
            kept.append(1)  # Torch7 has no tensor of 0 dimensions to put the batch axis before
        return input.view(*kept or [1])


@layer("nn.Unsqueeze")
class Unsqueeze(SampleRanked):
    """Inserts a dimension of size 1 at the 1-based position `pos`.

    Shapes: (A, B) -> (A, 1, B), for position 2.
    numInputDims: the dimensions of one sample. The position then skips those before them.
    """

    pos: int

    def __init__(self, pos: int, numInputDims: int | None = None) -> None:
        self.pos, self.numInputDims = pos, numInputDims

    def compute(self, input: Tensor) -> Tensor:
        axis = self.pos - 1 + self.batch_rank(input)
        require(0 <= axis <= input.ndim, f"shape {input.shape} has no position {axis + 1}")
        return input.view(*input.shape[:axis], 1, *input.shape[axis:])


@layer("nn.Replicate")
class Replicate(Module):
    """Repeats the input `nfeatures` times along a new dimension at the 1-based position `dim`.

    Shapes: (A, B) -> (A, nfeatures, B), for position 2.
    ndim: the dimensions of one sample. Given more, the position skips the batch.
    """

    nfeatures: int
    dim: int = 1
    ndim: int | None = None

    def compute(self, input: Tensor) -> Tensor:
        require(self.dim > 0, "dimensions count from 1")
        axis = self.dim - 1 + (self.ndim is not None and input.ndim > self.ndim)
        shape = (*input.shape[:axis], self.nfeatures, *input.shape[axis:])
        return input.unsqueeze(axis).expand(*shape)


@layer("nn.Narrow")
class Narrow(Module):
    """`length` slices along `dimension`, starting at `offset`. Both of those count from 1.

    A negative length tells where to stop: -1 is the last slice.
    Shapes: (..., D, ...) -> (..., length, ...).
    """

    dimension: int
    index: int
    length: int = 1

    def __init__(self, dimension: int, offset: int, length: int = 1) -> None:
        self.dimension, self.index, self.length = dimension, offset, length

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, self.dimension)
        size = input.shape[axis]
        length: Size = self.length if self.length >= 0 else size - self.index + self.length + 2
        if self.index < 0:  # Torch7 then drops `length` positions from the end, whatever the index
            return input.narrow(axis, 0, size - length)
        return input.narrow(axis, self.index - 1, length)


@layer("nn.Select")
class Select(Module):
    """The slice at `index` along `dimension`. Both count from 1, or from the end if negative.

    Shapes: (..., D, ...) -> (..., ...).
    """

    dimension: int
    index: int

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, self.dimension)
        part = input.narrow(axis, position_of(self.index, input.shape[axis]), 1)
        return without_axis(part, axis)


@layer("nn.Collapse")
class Collapse(Module):
    """Flattens each sample, which has `nInputDim` dimensions, into a vector.

    Shapes: ([N,] C, H, W) -> ([N,] C * H * W), for 3.
    """

    nInputDim: int

    def compute(self, input: Tensor) -> Tensor:
        return input.view(input.shape[0], -1) if input.ndim > self.nInputDim else input.view(-1)
