"""The ops as functions of Tensors: what a layer's `compute` method is written with.

Axes and indices count from 0. Arrays and numbers may stand in for Tensors.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from t7.runtime.connections import Connections
from t7.runtime.ops import (
    connected,
    indexing,
    layout,
    normalization,
    pointwise,
    pooling,
    reductions,
    sources,
)
from t7.runtime.ops import convolution as filters
from t7.runtime.ops.base import Array
from t7.runtime.ops.custom import CustomGradient, GradientRule
from t7.runtime.ops.grid_sampling import GridSample
from t7.runtime.ops.recurrent import RNN, Cell
from t7.runtime.ops.resampling import Mode, Resize, Shuffle
from t7.runtime.recording import current
from t7.runtime.sizes import Shape, Size, Symbolic, example, maximum, product, require
from t7.runtime.tensor import Operand, Tensor, apply, tensor
from t7.runtime.window import Window as Window

# Each element alone


def _unary(function: str) -> Callable[[Operand], Tensor]:
    return partial(apply, pointwise.Unary(function))


def _binary(operator: str) -> Callable[[Operand, Operand], Tensor]:
    return partial(apply, pointwise.Binary(operator))


cos, exp, floor, log = map(_unary, ("cos", "exp", "floor", "log"))
sigmoid, sign, sin, softplus = map(_unary, ("sigmoid", "sign", "sin", "softplus"))
elu, sqrt, tanh = map(_unary, ("elu", "sqrt", "tanh"))
fmod, larger, smaller = map(_binary, ("fmod", "maximum", "minimum"))


def equal(a: Operand, b: Operand) -> Tensor:
    return apply(pointwise.Compare("equal"), a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return apply(pointwise.Where(), condition, a, b)


def clamp(x: Operand, low: float = -np.inf, high: float = np.inf) -> Tensor:
    return apply(pointwise.Clamp(float(low), float(high)), x)


def relu(x: Operand) -> Tensor:
    return clamp(x, low=0)


def threshold(x: Operand, level: float, value: float) -> Tensor:
    if level == value:
        return clamp(x, low=level)
    return apply(pointwise.Threshold(float(level), float(value)), x)


def leaky_relu(x: Operand, slope: Operand) -> Tensor:
    return apply(pointwise.Leaky(), x, slope)


# Layout


def concatenate(parts: Sequence[Operand], axis: int) -> Tensor:
    require(len(parts) > 0, "expected at least one tensor to join")
    return apply(layout.Concatenate(tensor(parts[0]).axis(axis)), *parts)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([part.unsqueeze(axis) for part in parts], axis)


def flip(x: Tensor, axis: int) -> Tensor:
    return apply(layout.Flip(x.axis(axis)), x)


def strided(x: Tensor, axis: int, start: Size, stop: Size, step: int) -> Tensor:
    return apply(layout.Slice(x.axis(axis), start, stop, step), x)


def pad(
    x: Tensor, widths: Sequence[tuple[Size, Size]], mode: str = "constant", value: float = 0
) -> Tensor:
    """Pad the last axes by (before, after) in one of numpy's modes. Negative widths crop."""
    require(
        x.ndim >= len(widths), f"expected {len(widths)} or more dimensions, got shape {x.shape}"
    )
    pairs: list[tuple[Size, Size]] = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    growth = tuple((maximum(before, 0), maximum(after, 0)) for before, after in pairs)
    if not all(isinstance(width, int) and width == 0 for pair in growth for width in pair):
        x = apply(layout.Pad(growth, mode, float(value)), x)
    for axis, (before, after) in enumerate(pairs):
        if before < 0 or after < 0:
            start, cut = maximum(-before, 0), maximum(-after, 0)
            x = x.narrow(axis, start, x.shape[axis] - start - cut)
    return x.copy()


def batched(function: Callable[[Tensor], Tensor], x: Tensor, sample_rank: int) -> Tensor:
    """Apply a function of batches to a batch, or to a single sample."""
    x = tensor(x)
    ranks = f"{sample_rank} or {sample_rank + 1}"
    require(0 <= x.ndim - sample_rank <= 1, f"expected {ranks} dimensions, got shape {x.shape}")
    return function(x) if x.ndim > sample_rank else function(x.unsqueeze(0)).squeeze(0)


# Resampling


def resize(x: Tensor, sizes: Sequence[Size], mode: Mode = "linear") -> Tensor:
    """Give the last axes these sizes. Linear and cubic keep the corner samples in place."""
    require(x.ndim >= len(sizes), f"shape {x.shape} has too few dimensions")
    leading, lengths = x.shape[: -len(sizes)], x.shape[-len(sizes) :]
    resizing = Resize(mode, tuple(s if isinstance(s, Symbolic) else int(s) for s in sizes))
    if len(leading) == 2:
        return apply(resizing, x)
    return apply(resizing, x.reshape(1, product(leading), *lengths)).reshape(*leading, *sizes)


def repeat(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeat each element along the last axes."""
    require(x.ndim >= len(factors), f"shape {x.shape} has too few dimensions")
    pairs = zip(x.shape[-len(factors) :], factors, strict=True)
    return resize(x, [length * int(factor) for length, factor in pairs], "nearest")


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    """Spread each group of factor * factor planes over one larger plane."""
    return batched(partial(apply, Shuffle(int(factor))), x, 3)


def grid_sample(images: Tensor, grid: Operand) -> Tensor:
    """Read a batch of images, bilinearly, at the points (y, x) in -1..1 of a grid (n, h, w, 2)."""
    return apply(GridSample(), images, grid)


# Indexing


def take(x: Operand, indices: Operand, axis: int) -> Tensor:
    return apply(indexing.Take(tensor(x).axis(axis)), x, indices)


def gather(x: Tensor, indices: Operand, axis: int) -> Tensor:
    return apply(indexing.Gather(x.axis(axis)), x, indices)


def scatter_add(values: Tensor, indices: Operand, axis: int, size: Size) -> Tensor:
    return apply(indexing.ScatterAdd(values.axis(axis), size), values, indices)


def argmax(x: Tensor, axis: int) -> Tensor:
    """Where the first largest value lies. The axis stays, with size 1."""
    return apply(indexing.ArgMax(x.axis(axis)), x)


def offset(indices: Tensor, amount: int) -> Tensor:
    """Indices plus a number, exactly, as int64."""
    return apply(indexing.Offset(int(amount)), indices)


def argsort(x: Tensor, axis: int) -> Tensor:
    return apply(indexing.ArgSort(x.axis(axis)), x)


def largest(x: Tensor, axis: int) -> Tensor:
    """The maximum along an axis, which stays with size 1."""
    return gather(x, argmax(x, axis), axis)


# Sums and windows. Those with a window take a batch or a single sample.


def softmax(x: Tensor, axis: int, log: bool = False) -> Tensor:
    return apply(reductions.Softmax(x.axis(axis), log), x)


def linear(x: Tensor, weight: Operand, bias: Operand | None = None) -> Tensor:
    return batched(lambda rows: apply(reductions.Linear(), rows, weight, bias), x, 1)


def _windowed(
    op: filters.Convolution
    | filters.TransposedConvolution
    | connected.ConnectedConvolution
    | pooling.Pool,
    x: Tensor,
    *others: Operand | None,
) -> Tensor:
    return batched(lambda batch: apply(op, batch, *others), x, len(op.window.size) + 1)


def convolution(
    x: Tensor, weight: Operand, bias: Operand | None, window: Window, groups: int = 1
) -> Tensor:
    return _windowed(filters.Convolution(window, groups), x, weight, bias)


def transposed_convolution(
    x: Tensor, weight: Operand, bias: Operand | None, window: Window, extra: Shape, groups: int = 1
) -> Tensor:
    return _windowed(filters.TransposedConvolution(window, extra, groups), x, weight, bias)


def connected_convolution(
    x: Tensor,
    weight: Operand,
    bias: Operand | None,
    window: Window,
    connections: Connections,
    extra: Shape | None = None,
) -> Tensor:
    """With a kernel for each connection. With `extra`, it is a transposed convolution."""
    return _windowed(connected.ConnectedConvolution(window, connections, extra), x, weight, bias)


def max_pool(x: Tensor, window: Window, rounding: pooling.Rounding = "floor") -> Tensor:
    return _windowed(pooling.MaxPool(window, rounding), x)


def max_unpool(
    values: Tensor, pooled: Tensor, window: Window, rounding: pooling.Rounding = "floor"
) -> Tensor:
    """Put each value where pooling `pooled` finds its maximum."""
    batch = pooled if pooled.ndim == len(window.size) + 2 else pooled.unsqueeze(0)
    return _windowed(pooling.MaxUnpool(window, rounding), values, batch)


def average_pool(
    x: Tensor, window: Window, rounding: pooling.Rounding = "floor", count_padding: bool = True
) -> Tensor:
    return _windowed(pooling.AveragePool(window, rounding, count_padding), x)


def rnn(
    cell: Cell,
    x: Tensor,
    weight: Operand,
    feedback: Operand,
    bias: Operand,
    state: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """A standard cell along (steps, samples, inputs): its outputs, and its last state.

    A state is [hidden], or an LSTM's [hidden, cell]. `RNN` has the order of the gates.
    """
    inputs = [tensor(operand).bound for operand in (x, weight, feedback, bias, *state)]
    outputs, _, *last_cell = map(Tensor, current().apply_several(RNN(cell), inputs))
    return outputs, [outputs.select(0, outputs.shape[0] - 1), *last_cell]


# Normalisation of (batch, channels, ...)


def standardize(
    x: Tensor, weight: Operand | None, bias: Operand | None, eps: float, per_sample: bool
) -> tuple[Tensor, Tensor]:
    """Normalise each channel by its own moments. Also gives those: (2, samples or 1, channels)."""
    moments = apply(normalization.Moments(per_sample), x)
    return apply(
        normalization.Standardize(float(eps), per_sample), x, moments, weight, bias
    ), moments


def normalize(
    x: Tensor,
    mean: Array,
    variance: Array,
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
) -> Tensor:
    """Normalise each channel by stored moments."""
    return apply(normalization.Normalize(float(eps)), x, mean, variance, weight, bias)


def local_response(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    return apply(normalization.LocalResponse(size, float(alpha), float(beta), float(k)), x)


# New values, in the type of `like`


def _floating(like: Tensor) -> np.dtype:
    return like.dtype if like.dtype.kind == "f" else current().dtype


def full(shape: Sequence[Size], value: float | Size, like: Tensor) -> Tensor:
    return apply(sources.Fill(tuple(shape), _floating(like), value))


def arange(length: Size, like: Tensor) -> Tensor:
    require(example(length) > 0, f"cannot count to {length}")
    return apply(sources.Count((length,), _floating(like)))


def uniform(shape: Sequence[Size], like: Tensor) -> Tensor:
    return apply(sources.Noise(tuple(shape), _floating(like), normal=False))


def normal(shape: Sequence[Size], like: Tensor) -> Tensor:
    return apply(sources.Noise(tuple(shape), _floating(like), normal=True))


# Gradients and state


def with_gradient(y: Tensor, x: Tensor, rule: GradientRule) -> Tensor:
    """The value y, whose backward pass gives x the gradient `rule(gradOutput, x)`."""
    return apply(CustomGradient(rule), y, x)


def stop_gradient(x: Tensor) -> Tensor:
    return apply(CustomGradient(None), x, x)


def assign(state: Array, new: Tensor) -> None:
    """Overwrite an array that a layer keeps between passes."""
    current().assign(state, new.reshape(*state.shape).bound)
