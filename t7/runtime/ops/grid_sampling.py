"""Reading images at points that are themselves computed, as a spatial transformer does."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from t7.runtime.ops.base import Along, Array, Gradients, Op, Reach, Saved, op
from t7.runtime.ops.dispatch import run
from t7.runtime.sizes import Shape, examples, require, require_same


class _Neighbour(NamedTuple):
    """The pixel on one side of each point, along one axis."""

    position: Array  # 0 where it is outside the image
    is_inside: Array
    weight: Array
    slope: float  # of the weight, by the point's coordinate


@op
class GridSample(Op):
    """Bilinear. Takes images (samples, channels, height, width) and a grid (samples, h, w, 2).

    A point is (y, x), with -1 and 1 at the centres of the corner pixels. Outside lie zeros.
    """

    def shape(self, images: Shape, grid: Shape) -> Shape:
        fits = len(images) == len(grid) == 4 and min(examples(images[2:])) > 0
        require(fits, f"cannot sample shape {images} on a grid of shape {grid}")
        require_same(grid, (images[0], *grid[1:3], 2), "a grid")
        return (*images[:2], *grid[1:3])

    def evaluate(self, images: Array, grid: Array) -> Array:
        pixels = _pixels(images)
        total = np.zeros((*grid.shape[:3], images.shape[1]), images.dtype)
        for rows, y, x in _corners(images.shape, grid):
            total += pixels.take(rows, 0) * (y.weight * x.weight)[..., None]
        return total.transpose(0, 3, 1, 2)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        images, grid = saved.inputs
        return [
            run(GradientToImages(images.shape[2:]), grad, grid) if saved.wanted[0] else None,
            run(GradientToGrid(), grad, grid, images) if saved.wanted[1] else None,
        ]

    def reach(self, along: Along) -> Reach | None:
        return Reach() if along.axis == 0 or along.input == 1 else None


@op
class GradientToImages(Op):
    sizes: tuple[int, ...]  # the images' height and width
    is_traced = False

    def shape(self, grad: Shape, grid: Shape) -> Shape:
        return (*grad[:2], *self.sizes)

    def evaluate(self, grad: Array, grid: Array) -> Array:
        (samples, channels), by_point = grad.shape[:2], grad.transpose(0, 2, 3, 1)
        total = np.zeros((samples * math.prod(self.sizes) + 1, channels), grad.dtype)
        for rows, y, x in _corners((samples, channels, *self.sizes), grid):
            np.add.at(total, rows, by_point * (y.weight * x.weight)[..., None])
        return total[:-1].reshape(samples, *self.sizes, channels).transpose(0, 3, 1, 2)


@op
class GradientToGrid(Op):
    is_traced = False

    def shape(self, grad: Shape, grid: Shape, images: Shape) -> Shape:
        return grid

    def evaluate(self, grad: Array, grid: Array, images: Array) -> Array:
        pixels, total = _pixels(images), np.zeros_like(grid)
        for rows, y, x in _corners(images.shape, grid):
            to_weight = np.vecdot(pixels.take(rows, 0), grad.transpose(0, 2, 3, 1))
            total[..., 0] += to_weight * x.weight * y.slope
            total[..., 1] += to_weight * y.weight * x.slope
        return total


def _pixels(images: Array) -> Array:
    """A row for each pixel, and a last one of zeros."""
    samples, channels, height, width = images.shape
    rows = images.transpose(0, 2, 3, 1).reshape(samples * height * width, channels)
    return np.concatenate([rows, np.zeros((1, channels), images.dtype)])


def _corners(shape: tuple[int, ...], grid: Array) -> Iterator[tuple[Array, _Neighbour, _Neighbour]]:
    """Each of the four pixels around the points, with its row in `_pixels`."""
    samples, _, height, width = shape
    top = np.arange(samples)[:, None, None] * height
    for y, x in product(_neighbours(grid[..., 0], height), _neighbours(grid[..., 1], width)):
        yield np.where(y.is_inside & x.is_inside, (top + y.position) * width + x.position, -1), y, x


def _neighbours(coordinates: Array, size: int) -> Iterator[_Neighbour]:
    scale = (size - 1) / 2
    exact = (coordinates + 1) * scale
    before = np.floor(exact)
    past = exact - before
    for position, weight, slope in (before, 1 - past, -scale), (before + 1, past, scale):
        is_inside = (position >= 0) & (position < size)
        whole = np.where(is_inside, position, 0).astype(np.int64)
        yield _Neighbour(whole, is_inside, weight, slope)
