"""Ops that change the spatial size of a batch: (samples, channels, *spatial axes)."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from t7.runtime.ops.base import Along, Array, Gradients, Keep, Op, Reach, Saved, op
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.layout import repeating_reach
from t7.runtime.sizes import Shape, examples, require

Mode = Literal["nearest", "linear", "cubic"]

ABSENT = -1  # the index of a tap that reads nothing

_CUBIC_SLOPE = -0.75  # of Keys' filter, at a distance of 1
_SHORT_RUN = 16  # elements
_STRIP_ELEMENTS = 1 << 16  # so that a strip's products stay in cache


class Taps(NamedTuple):
    """Along one axis, `result[i] = sum(source[indices[i]] * weights[i])`."""

    indices: Array  # (positions of the result, taps)
    weights: Array

    def transposed(self, length: int) -> "Taps":
        """The gradient's taps, for a source so long. Short rows end in ABSENT indices."""
        order = np.argsort(self.indices, axis=None, kind="stable")
        rows = self.indices.ravel()[order]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        indices = np.full((length, columns.max() + 1), ABSENT)
        weights = np.zeros(indices.shape, self.weights.dtype)
        indices[rows, columns] = order // self.indices.shape[1]
        weights[rows, columns] = self.weights.ravel()[order]
        return Taps(indices, weights)


@op
class Resize(Op):
    """Nearest enlarges by whole factors. Linear and cubic keep the corner samples in place."""

    mode: Mode
    sizes: Shape  # of the result's spatial axes
    keeps = Keep.NOTHING

    @property
    def moves_values(self) -> bool:  # type: ignore[override]
        return self.mode == "nearest"

    def factors(self, x: Sequence[int]) -> tuple[int, ...]:
        """For each spatial axis of an input of this shape, rounded down."""
        return tuple(int(size) // length for size, length in zip(self.sizes, x[2:], strict=True))

    def taps(self, x: Sequence[int], dtype: np.dtype) -> list[Taps]:
        """For each spatial axis of an input of this shape."""
        pairs = zip(x[2:], map(int, self.sizes), strict=True)
        return [_taps(self.mode, length, size, dtype) for length, size in pairs]

    def shape(self, x: Shape) -> Shape:
        lengths, sizes = examples(x[2:]), examples(self.sizes)
        fits = len(lengths) == len(sizes) > 0 and min(*lengths, *sizes) > 0
        if fits and self.mode == "nearest":
            fits = not any(size % length for size, length in zip(sizes, lengths, strict=True))
        require(fits, f"cannot resize {x[2:]} to {self.sizes}")
        return (*x[:2], *self.sizes)

    def evaluate(self, x: Array) -> Array:
        if x.shape[2:] == self.sizes:
            return x
        if self.mode == "nearest":
            for axis, factor in enumerate(self.factors(x.shape), 2):
                x = x.repeat(factor, axis)
            return x
        for axis, taps in reversed(list(enumerate(self.taps(x.shape, x.dtype), 2))):
            x = filtered(x, axis, taps)
        return x

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x = saved.shapes[0]
        return [grad if x == grad.shape else run(ResizeGradient(self.mode, x[2:]), grad)]

    def reach(self, along: Along) -> Reach | None:
        """Between fixed corners, where a sample falls depends on the whole length."""
        if along.axis < 2:
            return Reach()
        factor = self.factors(examples(along.shape))[along.axis - 2]
        return repeating_reach(factor) if self.mode == "nearest" else None


@op
class ResizeGradient(Op):
    mode: Mode
    sizes: tuple[int, ...]  # of the spatial axes before the Resize
    is_traced = False

    def taps(self, grad: Sequence[int], dtype: np.dtype) -> list[Taps]:
        pairs = zip(self.sizes, grad[2:], strict=True)
        return [_taps(self.mode, length, size, dtype).transposed(length) for length, size in pairs]

    def shape(self, grad: Shape) -> Shape:
        return (*grad[:2], *self.sizes)

    def evaluate(self, grad: Array) -> Array:
        for axis, taps in enumerate(self.taps(grad.shape, grad.dtype), 2):
            grad = filtered(grad, axis, taps)
        return grad


def _taps(mode: Mode, length: int, size: int, dtype: np.dtype) -> Taps:
    if mode == "nearest":
        return Taps(np.arange(size)[:, None] * length // size, np.ones((size, 1), dtype))
    step = np.float32(length - 1) / np.float32(max(size - 1, 1))  # Torch7's type, in any model
    fractions, before = np.modf(np.arange(size, dtype=np.float32)[:, None] * step)
    offsets = np.arange(2) if mode == "linear" else np.arange(-1, 3)
    distances = abs(offsets.astype(dtype) - fractions.astype(dtype))
    weights = 1 - distances if mode == "linear" else _cubic(distances)
    return Taps((before.astype(np.int64) + offsets).clip(0, length - 1), weights)


def _cubic(distance: Array) -> Array:
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SLOPE
    return np.where(distance <= 1, near, far)


def filtered(x: Array, axis: int, taps: Taps) -> Array:
    """Tap by tap: in a matrix product, the zeros would carry a NaN to far positions.

    The result keeps x's order in memory, so channels that came last stay last.
    """
    order = np.argsort([-abs(stride) for stride in x.strides], kind="stable")
    x, axis = np.ascontiguousarray(x.transpose(order)), order.tolist().index(axis)
    before, after, size = x.shape[:axis], x.shape[axis + 1 :], len(taps.indices)
    source = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    if 1 < (inner := source.shape[2]) < _SHORT_RUN:  # numpy is slow on short rows, so join them
        spread = taps.indices[:, None] * inner + np.arange(inner)[:, None]
        taps = Taps(spread.reshape(size * inner, -1), taps.weights.repeat(inner, 0))
        source = source.reshape(len(source), x.shape[axis] * inner, 1)
    result = np.empty((len(source), len(taps.indices), source.shape[2]), x.dtype)
    positions = max(_STRIP_ELEMENTS // max(source.shape[2], 1), 1)
    lines = max(positions // len(taps.indices), 1)
    for start in range(0, len(taps.indices), positions):
        strip = slice(start, start + positions)
        indices, weights = taps.indices[strip].T.copy(), taps.weights[strip].T.copy()
        tap, position = np.nonzero(indices <= ABSENT)
        for first in range(0, len(source), lines):
            gathered = source[first : first + lines].take(indices, 1, mode="clip")
            gathered[:, tap, position] = 0
            np.einsum("ltpc,tp->lpc", gathered, weights, out=result[first : first + lines, strip])
    return result.reshape(*before, size, *after).transpose(np.argsort(order))


@op
class Shuffle(Op):
    """Pixel shuffle: spreads each group of factor * factor planes over one larger plane."""

    factor: int
    keeps = Keep.NOTHING
    moves_values = True

    def shape(self, x: Shape) -> Shape:
        group = self.factor**2
        require(len(x) == 4 and self.factor > 0, f"cannot shuffle shape {x} by {self.factor}")
        require(x[1] % group == 0, f"expected a multiple of {group} planes, got shape {x}")
        return x[0], x[1] // group, x[2] * self.factor, x[3] * self.factor

    def evaluate(self, x: Array) -> Array:
        y = np.empty_like(x, shape=examples(self.shape(x.shape)))  # in x's order in memory
        for planes, pixels in self._places():
            y[pixels] = x[planes]
        return y

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        passed = np.empty_like(grad, shape=saved.shapes[0])
        for planes, pixels in self._places():
            passed[planes] = grad[pixels]
        return [passed]

    def reach(self, along: Along) -> Reach | None:
        return None if along.axis == 1 else repeating_reach(self.factor if along.axis else 1)

    def _places(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """The planes of the input, and the pixels of the result, for each place in a block."""
        step = self.factor
        return [
            (np.s_[:, row * step + column :: step**2], np.s_[:, :, row::step, column::step])
            for row, column in np.ndindex(step, step)
        ]
