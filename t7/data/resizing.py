"""Resizing as torch/image does it. Old models were trained behind it, and it is not Pillow's.

Positions are worked out in float32 on purpose: Torch7 does so, and it decides which pixel is read.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.limits import limits, require_memory
from t7.runtime.blas import ONE_THREAD_WORK
from t7.runtime.ops.resampling import ABSENT, Taps, filtered

Size = tuple[int, int]
"""Height, width."""

_Taps = tuple[np.ndarray, np.ndarray]
"""For each output pixel, a row of the source pixels that it reads and a row of their weights."""

_Band = tuple[slice, slice, np.ndarray]
"""Some output pixels, the source pixels that they read, and the matrix between the two."""

MODES = ("simple", "bilinear", "bicubic")

_ROWS_IN_BAND, _COLUMNS_IN_BAND, _ROWS_IN_STRIP = 4, 16, 128
_SIZE_RULE = re.compile(
    r"(?P<width>\d{1,9})x(?P<height>\d{1,9})"
    r"|(?P<side>[*^wh]?)(?P<amount>\d{1,9}|\d{0,9}\.\d+)(?:/(?P<divisor>[1-9]\d{0,8}))?"
)
# Rows: the powers 0..3 of the offset. Columns: the four pixels around the position.
_CATMULL_ROM = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2


def scaled_size(rule: str | int, size: Size) -> Size:
    """The size that a rule of torch/image gives to an image of `size`.

    `N` fixes the longer side and `^N` the shorter, `WxH` fixes both, `*F` and `*N/D` multiply.
    `wN` and `hN`, which torch/image lacks, fix the width or the height.
    """
    parts = _SIZE_RULE.fullmatch(str(rule).strip().lower())
    if not parts or not all(float(n) for n in parts.group("width", "height", "amount") if n):
        raise T7Error(
            f"{rule!r} is not a size: give WxH, N (longer side), ^N (shorter side) or *F (factor)"
        )
    if parts["width"]:
        return int(parts["height"]), int(parts["width"])
    sides = {"": max(size), "^": min(size), "*": 1, "h": size[0], "w": size[1]}
    divisor = sides[parts["side"]] * int(parts["divisor"] or 1)
    height, width = (max(1, int(side * float(parts["amount"]) / divisor)) for side in size)
    return height, width


def scale(image: np.ndarray, size: Size | str | int, mode: str = "bilinear") -> np.ndarray:
    """A new array with the last two axes resized to (height, width), or by a `scaled_size` rule.

    `simple` keeps any type, so it suits masks. The others give floats, and bicubic may overshoot.
    """
    if mode not in MODES:
        raise T7Error(f"unknown resampling mode {mode!r}: choose from {', '.join(MODES)}")
    if image.ndim < 2 or not image.size:
        raise ShapeError(f"an array of shape {image.shape} is not an image that can be resized")
    source = image.shape[-2], image.shape[-1]
    height, width = scaled_size(size, source) if isinstance(size, str | int) else size
    if height < 1 or width < 1:
        raise ShapeError(f"cannot resize an image to {width}x{height}")
    dtype = image.dtype if mode == "simple" else np.result_type(image.dtype, np.float32)
    pixel_bytes = image[..., 0, 0].size * dtype.itemsize
    limits.check("tensor_bytes", pixel_bytes * height * width, "the resized image's size in bytes")
    # The order with the smaller intermediate; but whole rows are quicker to shrink than columns.
    halfway = height * source[1], source[0] * width
    rows_first = halfway[0] <= halfway[1] * (2 if height < source[0] else 1)
    require_memory(pixel_bytes * (halfway[not rows_first] + height * width), "resizing the picture")

    if mode == "simple":
        rows, columns = _nearest(source[0], height), _nearest(source[1], width)
        return image.take(rows, axis=-2).take(columns, axis=-1)
    if source == (height, width):
        return image.astype(dtype, order="C")
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        image = _tap_by_tap(image.astype(dtype, copy=False), (height, width), mode)
    elif rows_first:
        image = _with_width(_with_height(image, height, mode, dtype), width, mode, dtype)
    else:
        image = _with_height(_with_width(image, width, mode, dtype), height, mode, dtype)
    return np.ascontiguousarray(image)


def _tap_by_tap(image: np.ndarray, size: Size, mode: str) -> np.ndarray:
    """Slower than a matrix, but with no zeros to carry a NaN to pixels that do not cover it."""
    for axis, target in enumerate(size, image.ndim - 2):
        if (source := image.shape[axis]) != target:
            pixels, weights = _filter(source, target, mode)(source, target)
            pixels = np.where(weights == 0, ABSENT, pixels.clip(0, source - 1))
            image = filtered(image, axis, Taps(pixels, weights.astype(image.dtype)))
    return image


# The weights along one axis form a banded matrix, so these two multiply by it a band at a time.
# Each product is too small for BLAS to wake its threads, which would fight the model's. Integer
# samples become floats a strip at a time, in the cache.


def _with_height(image: np.ndarray, height: int, mode: str, dtype: np.dtype) -> np.ndarray:
    if image.shape[-2] == height:
        return image
    if image.ndim == 3 and np.moveaxis(image, 0, -1).flags.c_contiguous:  # as a decoder leaves it
        rows = np.moveaxis(image, 0, -1).reshape(image.shape[1], -1)
        resized = _with_height(rows, height, mode, dtype)
        return np.moveaxis(resized.reshape(height, -1, len(image)), -1, 0)
    result = np.empty((*image.shape[:-2], height, image.shape[-1]), dtype)
    for written, read, matrix in _bands(image.shape[-2], height, mode, dtype, _ROWS_IN_BAND):
        step = max(ONE_THREAD_WORK // matrix.size, 1)
        for left in range(0, image.shape[-1], step):
            block = np.asarray(image[..., read, left : left + step], dtype)
            np.matmul(matrix, block, out=result[..., written, left : left + step])
    return result


def _with_width(image: np.ndarray, width: int, mode: str, dtype: np.dtype) -> np.ndarray:
    if image.shape[-1] == width:
        return image
    result = np.empty((*image.shape[:-1], width), dtype)
    bands = _bands(image.shape[-1], width, mode, dtype, _COLUMNS_IN_BAND)
    step = min(max(ONE_THREAD_WORK // max(matrix.size for *_, matrix in bands), 1), _ROWS_IN_STRIP)
    for top in range(0, image.shape[-2], step):
        strip = np.ascontiguousarray(image[..., top : top + step, :], dtype)
        for written, read, matrix in bands:
            np.matmul(strip[..., read], matrix.T, out=result[..., top : top + step, written])
    return result


@lru_cache(maxsize=16)
def _bands(source: int, target: int, mode: str, dtype: np.dtype, length: int) -> list[_Band]:
    require_memory(256 * max(source, target), "resizing the picture")
    pixels, weights = _filter(source, target, mode)(source, target)
    pixels = pixels.clip(0, source - 1)
    bands = []
    for start in range(0, target, length):
        written = slice(start, start + length)
        read = slice(pixels[written].min(), pixels[written].max() + 1)
        columns = pixels[written] - read.start
        matrix = np.zeros((len(columns), read.stop - read.start))
        np.add.at(matrix, (np.arange(len(columns))[:, None], columns), weights[written])
        bands.append((written, read, matrix.astype(dtype)))
    return bands


def _filter(source: int, target: int, mode: str) -> Callable[[int, int], _Taps]:
    if mode == "bicubic" and source > 1:
        return _cubic
    return _linear if target > source else _area


def _steps(count: int, span: int, parts: int) -> np.ndarray:
    step = np.float32(span) / np.float32(parts)
    return (np.arange(count, dtype=np.float32) * step).astype(np.float64)


def _nearest(source: int, target: int) -> np.ndarray:
    return np.minimum(_steps(target, source, target).astype(np.intp), source - 1)


def _corner_aligned(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """The source pixel left of each output pixel, and the offset from it."""
    positions = _steps(target, source - 1, max(target - 1, 1))
    positions[-1] = source - 1
    left = np.minimum(positions.astype(np.intp), max(source - 2, 0))
    return left[:, None], (positions - left)[:, None]


def _linear(source: int, target: int) -> _Taps:
    left, offset = _corner_aligned(source, target)
    return left + np.arange(2), np.hstack([1 - offset, offset])


def _cubic(source: int, target: int) -> _Taps:
    left, offset = _corner_aligned(source, target)
    weights = offset ** np.arange(4) @ _CATMULL_ROM
    # The pixel beyond each border continues the straight line through the two inside it.
    before = np.where(left == 0, weights[:, :1], 0) * [-1, 2, -1, 0]
    after = np.where(left == source - 2, weights[:, 3:], 0) * [0, -1, 2, -1]
    return left + np.arange(-1, 3), weights + before + after


def _area(source: int, target: int) -> _Taps:
    """What torch/image calls bilinear when it shrinks: the mean over each pixel's footprint."""
    edges = np.minimum(_steps(target + 1, source, target), source)[:, None]
    pixels = edges[:-1].astype(np.intp) + np.arange(source // target + 2)
    overlap = (np.minimum(pixels + 1, edges[1:]) - np.maximum(pixels, edges[:-1])).clip(0)
    return pixels, overlap / overlap.sum(axis=1, keepdims=True)
