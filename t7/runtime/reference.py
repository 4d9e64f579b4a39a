"""The kernels' twins in numpy, for any type and rank. Arrays are (batch, channels, *spatial)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from t7.runtime import blas
from t7.runtime.window import Window

Array = np.ndarray
Sizes = Sequence[int]
Index = tuple[Any, ...]


def _taps(window: Window, image: Sizes, counts: Sizes) -> Iterator[tuple[Index, Index, Index]]:
    """Each tap that meets the image: its place in the window, its inputs and its outputs."""
    per_axis = []
    for axis, length, count in zip(window.axes(), image, counts, strict=True):
        lowest = max(0, -(((count - 1) * axis.stride - axis.padding) // axis.dilation))
        beyond = min(axis.size, (length - 1 + axis.padding) // axis.dilation + 1)
        meeting = []
        for tap in range(lowest, beyond):
            offset = tap * axis.dilation - axis.padding
            first = max(0, -(offset // axis.stride))
            last = min(count - 1, (length - 1 - offset) // axis.stride)
            if first <= last:
                start, stop = offset + first * axis.stride, offset + last * axis.stride + 1
                meeting.append((tap, slice(start, stop, axis.stride), slice(first, last + 1)))
        per_axis.append(meeting)
    for combination in itertools.product(*per_axis):
        tap, source, target = zip(*combination, strict=True)
        yield (..., *tap), (..., *source), (..., *target)


def _matrices(x: Array, groups: int) -> Array:
    """(batch, groups, channels per group, pixels)"""
    return x.reshape(len(x), groups, x.shape[1] // groups, -1)


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(values.shape + (1,) * (x.ndim - 2))


def biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + _per_channel(bias, y)


def convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    y = np.zeros((len(x), len(weight), *window.positions(x.shape[2:])), x.dtype)
    for tap, source, target in _taps(window, x.shape[2:], y.shape[2:]):
        mixing = weight[tap].reshape(groups, -1, weight.shape[1])
        y[target] += blas.matmul(mixing, _matrices(x[source], groups)).reshape(y[target].shape)
    return biased(y, bias)


def convolve_transposed(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int, sizes: Sizes
) -> Array:
    y = np.zeros((len(x), weight.shape[1] * groups, *sizes), x.dtype)
    for tap, target, source in _taps(window, sizes, x.shape[2:]):
        mixing = weight[tap].reshape(groups, -1, weight.shape[1]).mT
        y[target] += blas.matmul(mixing, _matrices(x[source], groups)).reshape(y[target].shape)
    return biased(y, bias)


def weight_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    total = np.zeros((grad.shape[1], x.shape[1] // groups, *window.size), x.dtype)
    for tap, source, target in _taps(window, x.shape[2:], grad.shape[2:]):
        products = blas.matmul(_matrices(grad[target], groups), _matrices(x[source], groups).mT)
        total[tap] = products.sum(0).reshape(total.shape[:2])
    return total


def max_pool(x: Array, window: Window, sizes: Sizes) -> Array:
    y = np.full((*x.shape[:2], *sizes), -np.inf, x.dtype)
    for _, source, target in _taps(window, x.shape[2:], sizes):
        np.maximum(y[target], x[source], out=y[target])
    return y


def _maxima(x: Array, window: Window, sizes: Sizes) -> Iterator[tuple[Index, Index, Array]]:
    """For each tap, which windows have their first maximum there."""
    best = max_pool(x, window, sizes)
    unclaimed = np.ones(best.shape, bool)
    for _, source, target in _taps(window, x.shape[2:], sizes):
        wins = unclaimed[target] & ((x[source] == best[target]) | np.isnan(x[source]))
        unclaimed[target] &= ~wins
        yield source, target, wins


def max_pool_gradient(x: Array, grad: Array, window: Window) -> Array:
    total = np.zeros_like(x)
    for source, target, wins in _maxima(x, window, grad.shape[2:]):
        total[source] += np.where(wins, grad[target], 0)
    return total


def max_unpool(x: Array, values: Array, window: Window) -> Array:
    y = np.zeros_like(x)
    # A later window reaches a shared pixel through an earlier tap.
    for source, target, wins in reversed(list(_maxima(x, window, values.shape[2:]))):
        np.copyto(y[source], values[target], where=wins)
    return y


def take_at_maxima(x: Array, values: Array, window: Window, sizes: Sizes) -> Array:
    y = np.zeros((*x.shape[:2], *sizes), x.dtype)
    for source, target, wins in _maxima(x, window, sizes):
        np.copyto(y[target], values[source], where=wins)
    return y


def _outer(shares: Sequence[Array]) -> Array:
    return math.prod(np.ix_(*shares))  # type: ignore[return-value]


def sum_pool(x: Array, window: Window, shares: Sequence[Array]) -> Array:
    """Each window's sum, times its share along each axis."""
    y = np.zeros((*x.shape[:2], *map(len, shares)), x.dtype)
    for _, source, target in _taps(window, x.shape[2:], y.shape[2:]):
        y[target] += x[source]
    return y * _outer(shares)


def sum_pool_gradient(grad: Array, window: Window, shares: Sequence[Array], sizes: Sizes) -> Array:
    total, grad = np.zeros((*grad.shape[:2], *sizes), grad.dtype), grad * _outer(shares)
    for _, source, target in _taps(window, sizes, grad.shape[2:]):
        total[source] += grad[target]
    return total


def _sums(x: Array, per_sample: bool) -> Array:
    sums = x.sum(tuple(range(2, x.ndim)), np.float64)
    return sums if per_sample else sums.sum(0, keepdims=True)


def moments(x: Array, per_sample: bool) -> Array:
    count = math.prod(x.shape[2:]) * (1 if per_sample else len(x))
    mean = _sums(x, per_sample) / count
    variance = _sums(np.square(x - _per_channel(mean, x)), per_sample) / count
    return np.stack([mean, variance]).astype(x.dtype)


def centred_sums(x: Array, grad: Array, mean: Array) -> Array:
    terms = (grad, grad * (x - _per_channel(mean, x)))
    return np.stack([_sums(term, per_sample=len(mean) > 1) for term in terms]).astype(x.dtype)


def channel_affine(x: Array, table: Array, other: Array | None = None) -> Array:
    centre, scale, shift, *rest = _per_channel(table, x)
    y = (x - centre) * scale + shift
    return y if other is None else y + other * rest[0]


def sum_neighbours(x: Array, before: int, after: int) -> Array:
    """Each channel plus so many before and after it."""
    total = x.copy(order="K")
    for distance in range(1, min(before + 1, x.shape[1])):
        total[:, distance:] += x[:, :-distance]
    for distance in range(1, min(after + 1, x.shape[1])):
        total[:, :-distance] += x[:, distance:]
    return total
