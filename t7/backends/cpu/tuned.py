"""The functions of `plain` for float32 images and sequences, on the numba kernels.

Results have Torch7's shape, (batch, channels, ...), and channels-last strides.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import channels_last, placeholder
from t7.backends.cpu.executor.routines import Work, routine
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels import pointwise, pooling, statistics
from t7.backends.cpu.kernels.convolution import Convolver, Operands, filters_for
from t7.backends.cpu.kernels.epilogue import LEAKY, Epilogue, per_channel, with_slack
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.gemm.weight_gradient import weight_gradient_job
from t7.backends.cpu.kernels.images import Lookup, as_images, lookup_for
from t7.backends.cpu.kernels.winograd import backward_weights
from t7.runtime import reference
from t7.runtime.window import Window

Array = np.ndarray
Sizes = Sequence[int]
_UNCHANGED = Epilogue()
# Products. A smaller convolution gains little from Winograd, so it keeps the exacter algorithm.
_WORTH_WINOGRAD = 50_000_000


def _readable(x: Array) -> Array:
    return x if x.strides[1] == FLOAT or x.shape[1] == 1 else _relaid(x)


@routine
def _relaid(x: Array) -> Work:
    y = channels_last(x.shape)
    return y, [pointwise.copying_job(as_images(x), as_images(y))]


# Convolution


def _vector(values: Array | None) -> Array | None:
    return None if values is None else with_slack(values, len(values))


def _operands(x: Array, y: Array, bias: Array | None) -> Operands:
    images, epilogue = as_images(x), _UNCHANGED if bias is None else Epilogue(bias=bias)
    return Operands(images, lookup_for(images), as_images(y), epilogue)


def _convolver(weight: Array, slid: Array) -> Convolver:
    """`slid` has a pixel for each position of the window."""
    return Convolver(weight.size * slid.size // slid.shape[1] >= _WORTH_WINOGRAD)


def convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    return _convolve(_readable(x), weight, _vector(bias), window, groups)


@routine
def _convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Work:
    y = channels_last((len(x), len(weight), *window.positions(x.shape[2:])))
    convolver = _convolver(weight, y)
    job = convolver.convolve(_operands(x, y, bias), filters_for(weight, groups), window.planar)
    return y, [*convolver.preparations, job]


def convolve_transposed(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int, sizes: Sizes
) -> Array:
    return _convolve_transposed(_readable(x), weight, _vector(bias), window, groups, tuple(sizes))


@routine
def _convolve_transposed(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int, sizes: Sizes
) -> Work:
    y, convolver = channels_last((len(x), weight.shape[1] * groups, *sizes)), _convolver(weight, x)
    operands, filters = _operands(x, y, bias), filters_for(weight, groups)
    jobs = convolver.convolve_transposed(operands, filters, window.planar)
    return y, [*convolver.preparations, *jobs]


def input_gradient(grad: Array, weight: Array, window: Window, groups: int, sizes: Sizes) -> Array:
    return convolve_transposed(grad, weight, None, window, groups, sizes)


def weight_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    partials = _partial_gradients(_readable(x), _readable(grad), window.planar, groups)
    total = partials[0] if len(partials) == 1 else partials.sum(0)
    return _as_filters(total, math.prod(window.size)).reshape(grad.shape[1], -1, *window.size)


@routine
def _partial_gradients(x: Array, grad: Array, window: Window, groups: int) -> Work:
    images, grads = as_images(x), as_images(grad)
    inputs, outputs = x.shape[1], grad.shape[1]
    is_large = grad.size * inputs * math.prod(window.size) >= _WORTH_WINOGRAD
    if is_large and groups == 1 and backward_weights.suits(window, inputs, outputs):
        partials, job = backward_weights.gradient_job(images, grads, window)
    else:
        patches = patches_of(images, lookup_for(images), window, grads.shape[1:3], groups)
        partials, job = weight_gradient_job(patches, grads, groups)
    return partials, [job]


@routine
def _as_filters(total: Array, taps: int) -> Work:
    groups, terms, outputs = total.shape
    by_tap = total.reshape(groups, taps, -1, outputs)
    filters = placeholder((groups, outputs, terms // taps, taps))
    # Inputs lead, so that each line that is read serves many outputs while it is in cache.
    job = pointwise.copying_job(by_tap.transpose(0, 2, 3, 1), filters.transpose(0, 2, 1, 3))
    return filters, [job]


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return _linear(_readable(x), weight, _vector(bias))


@routine
def _linear(x: Array, weight: Array, bias: Array | None) -> Work:
    y, convolver = placeholder((len(x), len(weight))), Convolver()
    job = convolver.linear(_operands(x, y, bias), weight)
    return y, [*convolver.preparations, job]


# Pooling


def max_pool(x: Array, window: Window, sizes: Sizes) -> Array:
    return _pool(_readable(x), window, tuple(sizes))


def sum_pool(x: Array, window: Window, shares: Sequence[Array]) -> Array:
    return _pool(_readable(x), window, tuple(map(len, shares)), *shares)


@routine
def _pool(x: Array, window: Window, sizes: Sizes, *shares: Array) -> Work:
    y = channels_last((*x.shape[:2], *sizes))
    images, target = as_images(x), as_images(y)
    finish, lookup = _UNCHANGED.finish(target), lookup_for(images)
    return y, [pooling.pooling_job(images, lookup, window.planar, target, finish, shares or None)]


def max_pool_gradient(x: Array, grad: Array, window: Window) -> Array:
    return _unpool(_readable(x), _readable(grad), window, x.shape[2:])


def sum_pool_gradient(grad: Array, window: Window, shares: Sequence[Array], sizes: Sizes) -> Array:
    return _unpool(None, _readable(grad), window, tuple(sizes), *shares)


@routine
def _unpool(x: Array | None, grad: Array, window: Window, sizes: Sizes, *shares: Array) -> Work:
    total = channels_last((*grad.shape[:2], *sizes))
    pooled, values, target = map(as_images, (total if x is None else x, grad, total))
    return total, [pooling.unpooling_job(pooled, values, window.planar, target, shares or None)]


# Normalisation


def _pooled_samples(x: Array, per_sample: bool) -> Array:
    """Samples without pixels become the rows of one image, so that a task can take many."""
    images = as_images(x)
    return images.swapaxes(0, 1) if not per_sample and images.shape[1] == 1 else images


def moments(x: Array, per_sample: bool) -> Array:
    return _moments(_readable(x), per_sample)


@routine
def _moments(x: Array, per_sample: bool) -> Work:
    table = placeholder((3, len(x) if per_sample else 1, x.shape[1]))
    return table[:2], statistics.moments_jobs(_pooled_samples(x, per_sample), table)


def centred_sums(x: Array, grad: Array, mean: Array) -> Array:
    partials = _partial_sums(_readable(x), _readable(grad), np.ascontiguousarray(mean))
    wanted = partials[:, :, [statistics.SUM, statistics.PRODUCT], : x.shape[1]]
    sums = wanted.sum(1 if len(mean) > 1 else (0, 1), np.float64, keepdims=True)[:, 0]
    return sums.swapaxes(0, 1).astype(np.float32)


@routine
def _partial_sums(x: Array, grad: Array, mean: Array) -> Work:
    images, grads = (_pooled_samples(array, len(mean) > 1) for array in (x, grad))
    partials, job = statistics.summing_job(images, grads, mean)
    return partials, [job]


def channel_sums(x: Array) -> Array:
    return centred_sums(x, x, np.zeros((1, x.shape[1]), np.float32))[0, 0]


def _norm(*rows: Array) -> Array:
    table = pointwise.statistics_table(len(rows), *rows[0].shape)
    table[...] = rows
    return table


def normalize(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    return _map(_readable(x), _UNCHANGED, None, _norm(mean, scale, shift))


def normalize_gradient(
    x: Array, grad: Array, mean: Array, slope: Array, shift: Array, scale: Array
) -> Array:
    return _map(_readable(x), _UNCHANGED, _readable(grad), _norm(mean, slope, shift, scale))


def local_response(x: Array, before: int, after: int, alpha: float, beta: float, k: float) -> Array:
    return _respond(_readable(x), before, after, alpha, beta, k)


@routine
def _respond(x: Array, *options: Any) -> Work:
    y = channels_last(x.shape)
    return y, [pointwise.response_job(as_images(x), as_images(y), *options)]


# Glue, for 4-D arrays


def _mapping(
    x: Array, lookup: Lookup | None, epilogue: Epilogue, residual: Any = None, norm: Any = None
) -> Work:
    y, images = (
        channels_last((*x.shape[:2], *(lookup.shape if lookup else x.shape[2:]))),
        as_images(x),
    )
    source, target = (lookup or lookup_for(images)).source(images), as_images(y)
    finish = epilogue.finish(target, None if residual is None else as_images(residual))
    return y, [pointwise.mapping_job(source, target, finish, norm)]


@routine
def _map(x: Array, epilogue: Epilogue, residual: Any = None, norm: Array | None = None) -> Work:
    return _mapping(x, None, epilogue, residual, None if norm is None else pointwise.Norm(*norm))


def _suits_vectors(x: Array) -> bool:
    """Otherwise numpy is quicker, and keeps the layout as it is."""
    return x.shape[1] >= LANES and x.strides[1] == x.itemsize


def add(a: Array, b: Array) -> Array:
    return _map(a, _UNCHANGED, _readable(b)) if a.shape == b.shape and _suits_vectors(a) else a + b


def clamp(x: Array, low: float, high: float) -> Array:
    return _clamp(x, low, low, high) if _suits_vectors(x) else reference.clamp(x, low, high)


def threshold(x: Array, level: float, value: float) -> Array:
    return _clamp(_readable(x), level, value, np.inf)


@routine
def _clamp(x: Array, low: float, below: float, high: float) -> Work:
    return _mapping(x, None, Epilogue(limits=(low, below, high)))


def leaky(x: Array, slope: Array) -> Array:
    slopes = per_channel(slope, x.shape)
    if slopes is None:
        return reference.leaky(x, slope)
    return _leak(_readable(x), with_slack(np.asarray(slopes), x.shape[1]))


@routine
def _leak(x: Array, slopes: Array) -> Work:
    return _mapping(x, None, Epilogue(activation=LEAKY, slopes=slopes))


def clamp_gradient(y: Array, grad: Array, low: float, high: float) -> Array:
    return _mask(_readable(y), _readable(grad), low, high)


@routine
def _mask(y: Array, grad: Array, low: float, high: float) -> Work:
    passed = channels_last(y.shape)
    return passed, [
        pointwise.masking_job(as_images(y), as_images(grad), as_images(passed), low, high)
    ]


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    return _concatenate(axis, *(_readable(part) for part in parts if part.size))


@routine
def _concatenate(axis: int, *parts: Array) -> Work:
    ends = np.cumsum([part.shape[axis] for part in parts])
    y = channels_last([int(ends[-1]) if i == axis else n for i, n in enumerate(parts[0].shape)])
    pairs = zip(map(as_images, parts), map(as_images, np.split(y, ends[:-1], axis)), strict=True)
    return y, [pointwise.moving_job(images, lookup_for(images), target) for images, target in pairs]


def pad(x: Array, widths: Any, mode: str, value: float) -> Array:
    if any(any(pair) for pair in widths[:2]):
        images = reference.pad(as_images(x), [widths[axis] for axis in (0, 2, 3, 1)], mode, value)
        return images.transpose(0, 3, 1, 2)
    return _pad(_readable(x), tuple(map(tuple, widths[2:])), mode, value)


@routine
def _pad(x: Array, widths: Any, mode: str, value: float) -> Work:
    return _mapping(x, Lookup(x.shape[2:]).padded(widths, mode, value), _UNCHANGED)


def repeat(x: Array, factors: Sizes) -> Array:
    if tuple(factors[:2]) != (1, 1):
        return reference.repeat(x, factors)
    return _repeat(_readable(x), *factors[2:])


@routine
def _repeat(x: Array, *factors: int) -> Work:
    return _mapping(x, Lookup(x.shape[2:]).repeated(factors), _UNCHANGED)


def copy(x: Array) -> Array:
    return reference.copy(x) if x.strides[3] == x.itemsize else _in_order(x)


@routine
def _in_order(x: Array) -> Work:
    y = placeholder(x.shape)  # filled row by row, which stays in cache
    return y, [pointwise.copying_job(x.swapaxes(1, 2), y.swapaxes(1, 2))]
