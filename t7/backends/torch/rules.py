"""Each op in PyTorch, with Torch7's gradient at the kinks."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from t7.backends.torch.standard import is_native
from t7.runtime.ops import (
    connected,
    convolution,
    grid_sampling,
    indexing,
    layout,
    normalization,
    pointwise,
    pooling,
    reductions,
    resampling,
    sources,
)
from t7.runtime.ops.base import Op, replaced

Rule = TypeVar("Rule", bound=Callable[..., Tensor])

# A rule takes the op and its inputs. That of a source takes the op and the device.
RULES: dict[type[Op], Callable[..., Tensor]] = {}


def rule(kind: type[Op]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[kind] = function
        return function

    return register


def torch_type(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


# Each element alone


def _abs(x: Tensor) -> Tensor:
    return torch.where(x < 0, -x, x) if x.requires_grad else x.abs()


def _sqrt(x: Tensor) -> Tensor:
    return (x.masked_fill(x == 0, 1).sqrt() * (x != 0)) if x.requires_grad else x.sqrt()


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": _abs,
    "elu": F.elu,
    "sqrt": _sqrt,
    "softplus": lambda x: F.softplus(x, threshold=40),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "maximum": lambda a, b: torch.where((a < b) | b.isnan(), b, a),
    "minimum": lambda a, b: torch.where((a > b) | b.isnan(), b, a),
    "equal": torch.eq,
}


def _binary(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return _BINARY.get(name) or getattr(torch, name)


RULES[pointwise.Unary] = lambda op, x: (_UNARY.get(op.function) or getattr(torch, op.function))(x)
RULES[pointwise.Binary] = lambda op, a, b: _binary(op.operator)(a, b)
RULES[pointwise.Compare] = lambda op, a, b: _binary(op.relation)(a, b).to(a.dtype)
RULES[pointwise.Power] = lambda op, x: x**op.exponent
RULES[pointwise.Add] = lambda op, a, b: a + b
RULES[pointwise.Where] = lambda op, condition, a, b: torch.where(condition != 0, a, b)
RULES[pointwise.Threshold] = lambda op, x: F.threshold(x, op.threshold, op.value)
RULES[pointwise.Cast] = lambda op, x: x.to(torch_type(op.dtype))


@rule(pointwise.Clamp)
def _clamp(op: pointwise.Clamp, x: Tensor) -> Tensor:
    return x.relu() if (op.low, op.high) == (0, math.inf) else F.hardtanh(x, op.low, op.high)


@rule(pointwise.Leaky)
def _leaky(op: pointwise.Leaky, x: Tensor, slope: Tensor) -> Tensor:
    per_channel = x.ndim >= 2 and slope.ndim == x.ndim - 1 and slope.numel() == slope.shape[0]
    if slope.ndim == 0 or per_channel:
        return F.prelu(x, slope.reshape(-1))
    return torch.where(x > 0, x, x * slope)


# Layout and indexing

RULES[layout.Reshape] = lambda op, x: x.reshape(op.sizes)
RULES[layout.Transpose] = lambda op, x: x.permute(op.axes)
RULES[layout.Slice] = lambda op, x: x[op.index]
RULES[layout.Flip] = lambda op, x: x.flip(op.axis)
RULES[layout.Expand] = lambda op, x: x.expand(op.sizes)
RULES[layout.Concatenate] = lambda op, *parts: torch.cat(parts, op.axis)
RULES[indexing.Gather] = lambda op, x, indices: x.gather(op.axis, indices)
RULES[indexing.Offset] = lambda op, indices: indices + op.amount
RULES[indexing.ArgMax] = lambda op, x: x.argmax(op.axis, keepdim=True)
RULES[indexing.ArgSort] = lambda op, x: x.argsort(dim=op.axis, stable=True)

_NATIVE_PADDING = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def _last_first(widths: Any) -> list[int]:
    return [width for pair in reversed(list(widths)) for width in pair]


def _suits_image_functions(x: Tensor, leading: Sequence[Any], idle: Any) -> bool:
    """Whether PyTorch's own image functions apply: they leave the batch and channels alone."""
    return 3 <= x.ndim <= 5 and x.is_floating_point() and all(item == idle for item in leading)


@rule(layout.Pad)
def _pad(op: layout.Pad, x: Tensor) -> Tensor:
    if op.mode == "constant":
        return F.pad(x, _last_first(op.widths), value=op.value)
    if op.mode in _NATIVE_PADDING and _suits_image_functions(x, op.widths[:2], (0, 0)):
        return F.pad(x, _last_first(op.widths[2:]), _NATIVE_PADDING[op.mode])
    for axis, (before, after) in enumerate(op.widths):
        if before or after:
            size: Any = x.shape[axis]
            positions = torch.arange(-before, size + after, device=x.device)
            x = x.index_select(axis, _padding_sources(positions, size, op.mode))
    return x


def _padding_sources(positions: Tensor, size: int, mode: str) -> Tensor:
    if mode == "edge":
        return positions.clamp(0, size - 1)
    if mode == "wrap":
        return positions % size
    repeat = int(mode == "symmetric")  # whether the border itself is mirrored
    positions = torch.maximum(positions, -positions - repeat)
    return torch.minimum(positions, 2 * size - 2 + repeat - positions)


@rule(indexing.Take)
def _take(op: indexing.Take, x: Tensor, indices: Tensor) -> Tensor:
    shape: Any = replaced(x.shape, op.axis, *indices.shape)
    return x.index_select(op.axis, indices.reshape(-1)).reshape(shape)


@rule(indexing.ScatterAdd)
def _scatter_add(op: indexing.ScatterAdd, values: Tensor, indices: Tensor) -> Tensor:
    shape: Any = replaced(values.shape, op.axis, op.size)
    return values.new_zeros(shape).scatter_add(op.axis, indices, values)


# Resampling

RULES[resampling.Shuffle] = lambda op, x: F.pixel_shuffle(x, op.factor)

_INTERPOLATIONS = {  # by the mode and the number of spatial axes
    ("linear", 1): "linear",
    ("linear", 2): "bilinear",
    ("linear", 3): "trilinear",
    ("cubic", 2): "bicubic",
}


@rule(resampling.Resize)
def _resize(op: resampling.Resize, x: Tensor) -> Tensor:
    sizes: Any = op.sizes
    if op.mode == "nearest":
        if x.ndim <= 5 and x.is_floating_point():
            return F.interpolate(x, sizes, mode="nearest-exact")
        for axis, size in enumerate(sizes, 2):
            x = x.repeat_interleave(size // x.shape[axis], axis)
        return x
    mode = _INTERPOLATIONS.get((op.mode, len(sizes)))
    if mode and x.dtype != torch.float64:  # Torch7 places samples in float32, in any model
        return F.interpolate(x, sizes, mode=mode, align_corners=True)
    for axis, taps in enumerate(op.taps(x.shape, np.dtype(np.float64)), 2):
        gathered = x.movedim(axis, -1)[..., torch.from_numpy(taps.indices)]
        x = (gathered * x.new_tensor(taps.weights)).sum(-1).movedim(-1, axis)
    return x


@rule(grid_sampling.GridSample)
def _grid_sample(op: grid_sampling.GridSample, images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid.flip(3), align_corners=True)  # its points are (x, y)


# Sums

RULES[reductions.Linear] = lambda op, *inputs: F.linear(*inputs)
RULES[reductions.MatMul] = lambda op, a, b: a @ b
RULES[reductions.Softmax] = lambda op, x: (x.log_softmax if op.log else x.softmax)(op.axis)


@rule(reductions.Sum)
def _sum(op: reductions.Sum, x: Tensor) -> Tensor:
    return (x.mean if op.average else x.sum)(op.axes, keepdim=True) if op.axes else x


def _spatial_function(name: str, x: Tensor) -> Any:
    return getattr(F, f"{name}{x.ndim - 2}d")


@rule(convolution.Convolution)
def _convolve(op: convolution.Convolution, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    window = op.window
    return _spatial_function("conv", x)(
        x, weight, bias, window.stride, window.padding, window.dilation, op.groups
    )


@rule(convolution.TransposedConvolution)
def _convolve_transposed(
    op: convolution.TransposedConvolution, x: Tensor, weight: Tensor, bias: Any
) -> Tensor:
    window = op.window
    return _spatial_function("conv_transpose", x)(
        x, weight, bias, window.stride, window.padding, op.extra, op.groups, window.dilation
    )


@rule(connected.ConnectedConvolution)
def _convolve_connected(
    op: connected.ConnectedConvolution, x: Tensor, weight: Tensor, bias: Any
) -> Tensor:
    table, planewise = op.connections, op.planewise(op.connections.count)
    sources, slots = (
        torch.tensor(planes.tolist(), device=x.device)
        for planes in (table.sources, table.by_target() % (table.count + 1))
    )
    terms = RULES[type(planewise)](planewise, x[:, sources], weight, None)
    sums = F.pad(terms, [0, 0] * len(op.window.size) + [0, 1])[:, slots].sum(2)
    return sums if bias is None else sums + bias.reshape(-1, *[1] * len(op.window.size))


# Pooling


def _margins(op: pooling.Pool) -> list[int]:
    return _last_first(zip(op.window.padding, op.end_padding(), strict=True))


def _maxima(op: pooling.Pool, x: Tensor, **options: bool) -> Any:
    window, pool = op.window, _spatial_function("max_pool", x)
    if is_native(op):
        ceil = op.rounding != "floor"
        return pool(x, window.size, window.stride, window.padding, window.dilation, ceil, **options)
    padded = F.pad(x, _margins(op), value=-math.inf)
    return pool(padded, window.size, window.stride, 0, window.dilation, **options)


@rule(pooling.MaxPool)
def _max_pool(op: pooling.MaxPool, x: Tensor) -> Tensor:
    # Without indices, the function for one dimension ties an export to the input's length.
    return _maxima(op, x, return_indices=True)[0] if x.ndim == 3 else _maxima(op, x)


@rule(pooling.MaxUnpool)
def _max_unpool(op: pooling.MaxUnpool, values: Tensor, pooled: Tensor) -> Tensor:
    _, places = _maxima(op, pooled.detach(), return_indices=True)
    margins = [] if is_native(op) else _margins(op)
    zeros = F.pad(torch.zeros_like(pooled, dtype=values.dtype), margins)
    spread = zeros.flatten(2).scatter(2, places.flatten(2), values.flatten(2))
    return F.pad(spread.reshape(zeros.shape), [-margin for margin in margins])


@rule(pooling.AveragePool)
def _average_pool(op: pooling.AveragePool, x: Tensor) -> Tensor:
    window, pool = op.window, _spatial_function("avg_pool", x)
    overhangs = x.ndim == 5 and any(map(operator.gt, window.size, x.shape[2:]))
    if is_native(op) and not overhangs:  # in three dimensions the window must fit the input
        ceil = op.rounding != "floor"
        return pool(x, window.size, window.stride, window.padding, ceil, bool(op.count_padding))
    counted, margins = torch.ones_like(x[:1, :1]), _margins(op)
    own = [width * op.count_padding for width in reversed(window.padding) for _ in range(2)]
    counted = F.pad(F.pad(counted, own, value=1), list(map(int.__sub__, margins, own)))
    share = pool(counted, window.size, window.stride).clamp(min=1 / math.prod(window.size))
    return pool(F.pad(x, margins), window.size, window.stride) / share


# Normalisation. The functions of torch.nn.functional refuse what Torch7 allows: a single value.


@rule(normalization.Moments)
def _moments(op: normalization.Moments, x: Tensor) -> Tensor:
    rows = x.detach().reshape(*x.shape[:2], -1)
    moments = torch.var_mean(rows, 2 if op.per_sample else (0, 2), correction=0, keepdim=True)
    return torch.stack(moments[::-1]).squeeze(3)


@rule(normalization.Standardize)
def _standardize(
    op: normalization.Standardize, x: Tensor, moments: None, weight: Any, bias: Any
) -> Tensor:
    normalize = torch.instance_norm if op.per_sample else torch.batch_norm
    return normalize(x, weight, bias, None, None, True, 0.0, op.eps, True)


@rule(normalization.Normalize)
def _normalize(
    op: normalization.Normalize, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any
) -> Tensor:
    return torch.batch_norm(x, weight, bias, mean, variance, False, 0.0, op.eps, True)


@rule(normalization.LocalResponse)
def _local_response(op: normalization.LocalResponse, x: Tensor) -> Tensor:
    squares = F.pad(x.square().reshape(*x.shape[:2], -1), (0, 0, *op.neighbours))
    means = F.avg_pool2d(squares.unsqueeze(1), (op.size, 1), 1).reshape(x.shape)
    return x * (op.k + op.alpha * means) ** -op.beta


# Sources


@rule(sources.Fill)
def _fill(op: Any, device: torch.device) -> Tensor:
    return torch.full(op.sizes, op.value, dtype=torch_type(op.dtype), device=device)


@rule(sources.Count)
def _count(op: Any, device: torch.device) -> Tensor:
    return torch.arange(op.sizes[0], dtype=torch_type(op.dtype), device=device)


@rule(sources.Noise)
def _noise(op: Any, device: torch.device) -> Tensor:
    draw = torch.randn if op.normal else torch.rand
    return draw(op.sizes, dtype=torch_type(op.dtype), device=device)
