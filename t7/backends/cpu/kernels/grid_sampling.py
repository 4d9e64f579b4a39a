"""Bilinear sampling at the points of a grid, and its two gradients."""

from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Address, Job
from t7.backends.cpu.jit.intrinsics import (
    fma,
    lane_sum,
    load_before,
    read,
    read_record,
    store_before,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.images import Image, Rows, divide, image_of, pixel, rows_of, writable


class _Sampling(NamedTuple):
    images: Image  # or their gradient
    grid: Image
    coordinate_stride: int
    outside: Address  # a pixel of zeros
    points: Rows  # the samples, or their gradient
    grid_gradient: Image


@inlined
def _between(coordinate: float, size: int) -> tuple[int, Any]:
    """The position before a point, or -2 if both sides lie outside, and how far it is past that."""
    exact = (coordinate + np.float32(1)) * np.float32((size - 1) / 2)
    before = np.floor(exact)
    return int(before) if -1 <= before < size else -2, exact - before


@inlined
def _neighbour(job: _Sampling, sample: int, y: int, x: int) -> int:
    is_inside = (y >= 0) & (y < job.images.height) & (x >= 0) & (x < job.images.width)
    return pixel(job.images, sample, y, x) if is_inside else job.outside


@inlined
def _corners(job: _Sampling, sample: int, y: int, x: int) -> tuple[Any, Any]:
    """The four pixels around a point, and the weights of the top, bottom, left and right ones."""
    point, one = pixel(job.grid, sample, y, x), np.float32(1)
    row, bottom = _between(read(point, 0), job.images.height)
    column, right = _between(read(point + job.coordinate_stride, 0), job.images.width)
    above = _neighbour(job, sample, row, column), _neighbour(job, sample, row, column + 1)
    below = _neighbour(job, sample, row + 1, column), _neighbour(job, sample, row + 1, column + 1)
    return above + below, (one - bottom, bottom, one - right, right)


@kernel_in("sampling")
def _sample(address: int, task: int, scratch: int) -> None:
    job = read_record(_Sampling, address)
    target, channels = job.points.target, job.images.channels
    for line in rows_of(job.points, task):
        sample, y = line // target.height, line % target.height
        for x in range(target.width):
            (a, b, c, d), (top, bottom, left, right) = _corners(job, sample, y, x)
            place, end = pixel(target, sample, y, x), writable(target, x)
            for i in range(0, channels, LANES):
                total = load_before(a, i, channels) * (top * left)
                total = fma(load_before(b, i, channels), top * right, total)
                total = fma(load_before(c, i, channels), bottom * left, total)
                store_before(place, i, end, fma(load_before(d, i, channels), bottom * right, total))


@kernel_in("sampling gradient")
def _pass_to_images(address: int, sample: int, scratch: int) -> None:
    """Any point may touch any pixel, so one task has a whole sample."""
    job = read_record(_Sampling, address)
    grad, channels = job.points.target, job.images.channels
    size = job.images.height * job.images.width * channels
    for i in range(0, size, LANES):
        store_before(pixel(job.images, sample, 0, 0), i, size, zeros(LANES))
    for point in range(grad.height * grad.width):
        y, x = point // grad.width, point % grad.width
        places, weights = _corners(job, sample, y, x)
        for corner in range(4):
            place, weight = places[corner], weights[corner // 2] * weights[2 + corner % 2]
            for i in range(0, channels if place != job.outside else 0, LANES):
                passed = load_before(pixel(grad, sample, y, x), i, channels)
                store_before(
                    place, i, channels, fma(passed, weight, load_before(place, i, channels))
                )


@kernel_in("sampling gradient")
def _pass_to_grid(address: int, task: int, scratch: int) -> None:
    job = read_record(_Sampling, address)
    grad, channels = job.points.target, job.images.channels
    for line in rows_of(job.points, task):
        sample, y = line // grad.height, line % grad.height
        for x in range(grad.width):
            pixels, (top, bottom, left, right) = _corners(job, sample, y, x)
            down, across = zeros(LANES), zeros(LANES)
            for i in range(0, channels, LANES):
                a, b = load_before(pixels[0], i, channels), load_before(pixels[1], i, channels)
                c, d = load_before(pixels[2], i, channels), load_before(pixels[3], i, channels)
                passed = load_before(pixel(grad, sample, y, x), i, channels)
                down = fma(fma(c - a, left, (d - b) * right), passed, down)
                across = fma(fma(b - a, top, (d - c) * bottom), passed, across)
            place = pixel(job.grid_gradient, sample, y, x)
            write(place, 0, lane_sum(down) * (job.images.height - 1) / 2)
            write(place, 1, lane_sum(across) * (job.images.width - 1) / 2)


def _record(
    images: np.ndarray,
    grid: np.ndarray,
    points: np.ndarray,
    grid_gradient: np.ndarray | None = None,
) -> tuple[_Sampling, int]:
    """The grid is (batch, height, width, 2), with any strides."""
    rows, tasks = divide(points, effort=4)
    outside = Address.of(buffers.filled(0.0, images.shape[3]))
    sources = image_of(images), image_of(grid[..., :1]), grid.strides[3], outside
    return _Sampling(*sources, rows, image_of(grid_gradient)), tasks


def sampling_job(images: np.ndarray, grid: np.ndarray, target: np.ndarray) -> Job:
    return Job(_sample, *_record(images, grid, target))


def image_gradient_job(grad: np.ndarray, grid: np.ndarray, target: np.ndarray) -> Job:
    assert target.flags.c_contiguous
    return Job(_pass_to_images, _record(target, grid, grad)[0], len(target))


def grid_gradient_job(
    grad: np.ndarray, grid: np.ndarray, images: np.ndarray, target: np.ndarray
) -> Job:
    return Job(_pass_to_grid, *_record(images, grid, grad, target))
