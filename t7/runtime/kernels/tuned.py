"""The functions of `plain` for float32 images and sequences, on the numba kernels.

Results have Torch7's shape, (batch, channels, ...), and channels-last strides.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.runtime.kernels import buffers, plain, pointwise, pooling, statistics
from t7.runtime.kernels.convolution import Convolver, Operands, filters_for
from t7.runtime.kernels.executor import run
from t7.runtime.kernels.finishing import CLAMP, LEAKY, Epilogue, per_channel
from t7.runtime.kernels.images import Lookup, as_images, has_adjacent_channels, lookup_for
from t7.runtime.kernels.patches import patches_of
from t7.runtime.kernels.target import LANES
from t7.runtime.kernels.weight_gradient import weight_gradient_job
from t7.runtime.kernels.window import Window

Array = np.ndarray
Sizes = Sequence[int]
_UNCHANGED = Epilogue()


def empty(shape: Sizes) -> Array:
    """An array of this shape, stored channels-last."""
    return np.moveaxis(buffers.empty((shape[0], *shape[2:], shape[1])), -1, 1)


def _readable(x: Array) -> Array:
    images = as_images(x)
    if has_adjacent_channels(images):
        return images
    copied = buffers.empty(images.shape)
    run(pointwise.copying_job(images, copied))
    return copied


# Convolution


def _operands(x: Array, y: Array, bias: Array | None) -> Operands:
    images = _readable(x)
    epilogue = _UNCHANGED if bias is None else Epilogue(bias=bias)
    return Operands(images, lookup_for(images), as_images(y), epilogue)


def convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    y, convolver = empty((len(x), len(weight), *window.positions(x.shape[2:]))), Convolver()
    job = convolver.convolve(_operands(x, y, bias), filters_for(weight, groups), window.planar)
    run(*convolver.preparations, job)
    return y


def convolve_transposed(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    sizes: Sizes,
    winograd: bool = False,
) -> Array:
    y, convolver = empty((len(x), weight.shape[1] * groups, *sizes)), Convolver(winograd)
    operands, filters = _operands(x, y, bias), filters_for(weight, groups)
    jobs = convolver.convolve_transposed(operands, filters, window.planar)
    run(*convolver.preparations, *jobs)
    return y


def input_gradient(grad: Array, weight: Array, window: Window, groups: int, sizes: Sizes) -> Array:
    return convolve_transposed(grad, weight, None, window, groups, sizes, winograd=True)


def weight_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    images, grads, flat = _readable(x), _readable(grad), window.planar
    patches = patches_of(images, lookup_for(images), flat, grads.shape[1:3], groups)
    partials, job = weight_gradient_job(patches, grads, groups)
    run(job)
    total = partials[0] if len(partials) == 1 else partials.sum(0)
    by_tap = total.reshape(groups, -1, patches.channels, total.shape[2])
    result = buffers.empty((groups, total.shape[2], patches.channels, by_tap.shape[1]))
    # Inputs lead, so that each line that is read serves many outputs while it is in cache.
    run(pointwise.copying_job(by_tap.transpose(0, 2, 3, 1), result.transpose(0, 2, 1, 3)))
    return result.reshape(grad.shape[1], patches.channels, *window.size)


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    y, convolver = empty((len(x), len(weight))), Convolver()
    job = convolver.linear(_operands(x, y, bias), weight)
    run(*convolver.preparations, job)
    return y


# Pooling


def _pool(x: Array, window: Window, sizes: Sizes, shares: Sequence[Array] | None) -> Array:
    images, y = _readable(x), empty((*x.shape[:2], *sizes))
    target = as_images(y)
    finish = _UNCHANGED.finish(target)
    run(pooling.pooling_job(images, lookup_for(images), window.planar, target, finish, shares))
    return y


def max_pool(x: Array, window: Window, sizes: Sizes) -> Array:
    return _pool(x, window, sizes, None)


def sum_pool(x: Array, window: Window, shares: Sequence[Array]) -> Array:
    return _pool(x, window, list(map(len, shares)), shares)


def max_pool_gradient(x: Array, grad: Array, window: Window) -> Array:
    total = empty(x.shape)
    run(pooling.unpooling_job(_readable(x), _readable(grad), window.planar, as_images(total)))
    return total


def sum_pool_gradient(grad: Array, window: Window, shares: Sequence[Array], sizes: Sizes) -> Array:
    total = empty((*grad.shape[:2], *sizes))
    target = as_images(total)
    run(pooling.unpooling_job(target, _readable(grad), window.planar, target, shares))
    return total


# Normalisation


def _pooled_samples(images: Array, per_sample: bool) -> Array:
    """Samples without pixels become the rows of one image, so that a task can take many."""
    return images.swapaxes(0, 1) if not per_sample and images.shape[1] == 1 else images


def moments(x: Array, per_sample: bool) -> Array:
    table = np.empty((3, len(x) if per_sample else 1, x.shape[1]), np.float32)
    run(*statistics.moments_jobs(_pooled_samples(_readable(x), per_sample), table))
    return table[:2]


def centred_sums(x: Array, grad: Array, mean: Array) -> Array:
    per_sample = len(mean) > 1
    images, grads = (_pooled_samples(_readable(array), per_sample) for array in (x, grad))
    partials, job = statistics.summing_job(images, grads, np.ascontiguousarray(mean))
    run(job)
    wanted = partials[:, :, [statistics.SUM, statistics.PRODUCT], : x.shape[1]]
    sums = wanted.sum(1 if per_sample else (0, 1), np.float64, keepdims=True)[:, 0]
    return sums.swapaxes(0, 1).astype(np.float32)


def channel_sums(x: Array) -> Array:
    return centred_sums(x, x, np.zeros((1, x.shape[1]), np.float32))[0, 0]


def _norm(*rows: Array) -> pointwise.Norm:
    table = pointwise.statistics_table(len(rows), *rows[0].shape)
    table[...] = rows
    return pointwise.Norm(*table)


def normalize(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    return _mapped(x, norm=_norm(mean, scale, shift))


def normalize_gradient(
    x: Array, grad: Array, mean: Array, slope: Array, shift: Array, scale: Array
) -> Array:
    return _mapped(x, residual=grad, norm=_norm(mean, slope, shift, scale))


def local_response(x: Array, before: int, after: int, alpha: float, beta: float, k: float) -> Array:
    y = empty(x.shape)
    run(pointwise.response_job(_readable(x), as_images(y), before, after, alpha, beta, k))
    return y


# Glue, for 4-D arrays


def _mapped(
    x: Array,
    epilogue: Epilogue = _UNCHANGED,
    residual: Array | None = None,
    norm: pointwise.Norm | None = None,
    lookup: Lookup | None = None,
) -> Array:
    images = _readable(x)
    y = empty((*x.shape[:2], *(lookup.shape if lookup else x.shape[2:])))
    target = as_images(y)
    finish = epilogue.finish(target, None if residual is None else _readable(residual))
    run(pointwise.mapping_job((lookup or lookup_for(images)).source(images), target, finish, norm))
    return y


def _suits_vectors(x: Array) -> bool:
    """Otherwise numpy is quicker, and keeps the layout as it is."""
    return x.shape[1] >= LANES and x.strides[1] == x.itemsize


def add(a: Array, b: Array) -> Array:
    return _mapped(a, residual=b) if a.shape == b.shape and _suits_vectors(a) else a + b


def clamp(x: Array, low: float, high: float) -> Array:
    if not _suits_vectors(x):
        return plain.clamp(x, low, high)
    return _mapped(x, Epilogue(activation=CLAMP, limits=(low, low, high)))


def threshold(x: Array, level: float, value: float) -> Array:
    return _mapped(x, Epilogue(activation=CLAMP, limits=(level, value, np.inf)))


def leaky(x: Array, slope: Array) -> Array:
    slopes = per_channel(slope, x.shape)
    if slopes is None:
        return plain.leaky(x, slope)
    return _mapped(x, Epilogue(activation=LEAKY, slopes=slopes))


def clamp_gradient(y: Array, grad: Array, low: float, high: float) -> Array:
    passed = empty(y.shape)
    run(pointwise.masking_job(_readable(y), _readable(grad), as_images(passed), low, high))
    return passed


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    ends = np.cumsum([part.shape[axis] for part in parts])
    y = empty([int(ends[-1]) if i == axis else size for i, size in enumerate(parts[0].shape)])
    jobs = []
    for part, place in zip(parts, np.split(y, ends[:-1], axis), strict=True):
        if part.size:
            images, target = _readable(part), as_images(place)
            source = lookup_for(images).source(images)
            jobs.append(pointwise.mapping_job(source, target, _UNCHANGED.finish(target)))
    run(*jobs)
    return y


def pad(x: Array, widths: Any, mode: str, value: float) -> Array:
    if any(any(pair) for pair in widths[:2]):
        images = plain.pad(as_images(x), [widths[axis] for axis in (0, 2, 3, 1)], mode, value)
        return images.transpose(0, 3, 1, 2)
    return _mapped(x, lookup=Lookup(x.shape[2:]).padded(widths[2:], mode, value))


def repeat(x: Array, factors: Sizes) -> Array:
    if tuple(factors[:2]) != (1, 1):
        return plain.repeat(x, factors)
    return _mapped(x, lookup=Lookup(x.shape[2:]).repeated(factors[2:]))


def copy(x: Array) -> Array:
    if x.strides[3] == x.itemsize:
        return plain.copy(x)
    y = np.empty(x.shape, np.float32)
    run(
        pointwise.copying_job(x.swapaxes(1, 2), y.swapaxes(1, 2))
    )  # row by row, which stays in cache
    return y
