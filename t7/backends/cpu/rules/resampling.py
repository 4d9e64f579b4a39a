"""Ops that change the spatial size."""

from functools import reduce
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import channels_last, placeholder
from t7.backends.cpu.kernels import grid_sampling as sampling
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.resampling import resizing_job
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain
from t7.backends.cpu.rules.base import Eagerly, Rule, rule
from t7.runtime.ops import grid_sampling, resampling
from t7.runtime.ops.resampling import ABSENT, Taps
from t7.runtime.recording import FLOAT32


@rule(resampling.Shuffle)
class Shuffle(Rule):
    """A copy between two views with an axis for each of a block's sides."""

    eagerly = Eagerly.IF_LARGE

    def lower(self, chain: Chain, op: resampling.Shuffle, builder: Builder) -> None:
        x, side = builder.array(chain.source), op.factor
        batch, _, height, width = x.shape
        blocks = x.reshape(batch, -1, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
        target = builder.written_like(chain.result, x).reshape(blocks.shape)
        builder.add(chain, "shuffle", copying_job(blocks, target))


@rule(resampling.Resize, resampling.ResizeGradient)
class Resize(Rule):
    """A volume's frames lie one below the other, as one tall image."""

    ranks = 3, 4, 5

    def defers(self, node: Any) -> bool:
        is_enlarging = type(node.op) is resampling.Resize and node.op.mode == "nearest"
        return is_enlarging and len(node.result.shape) == 4

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        x, y = chain.source, chain.result
        if self.defers(chain.nodes[0]):
            origin, lookup = builder.lookup(x)
            builder.deferred[y] = origin, lookup.repeated(op.factors(x.shape))
            return
        if x.shape == y.shape:  # a tap of weight 0 would spread a NaN
            builder.add(
                chain, "copy", copying_job(same := builder.array(x), builder.written_like(y, same))
            )
            return
        if (source := _tall_images(builder.array(x))) is None:
            builder.move(x, copied := channels_last(x.shape))
            source = _tall_images(copied)
        is_at_home = _tall_images(builder.target(y)) is not None
        target = builder.places[y] = builder.target(y) if is_at_home else channels_last(y.shape)
        *others, across = op.taps(x.shape, FLOAT32)
        one_row = Taps(np.zeros((1, 1), np.int64), np.ones((1, 1), FLOAT32))
        down = reduce(_combined, zip(others, x.shape[2:], strict=False), one_row)
        job = resizing_job(source, _tall_images(target), down, across)
        builder.add(chain, "resize", job)


def _tall_images(array: np.ndarray) -> Any:
    """None if the kernel cannot read or write the array where it is."""
    pixels = np.moveaxis(array, 1, -1)
    try:
        images = np.reshape(pixels, (len(pixels), -1, *pixels.shape[-2:]), copy=False)
    except ValueError:
        return None
    is_suited = images.shape[3] == 1 or images.strides[3] == images.itemsize
    return images if is_suited and images.strides[1] >= 0 else None


def _combined(slow: Taps, fast_and_length: tuple[Taps, Any]) -> Taps:
    """The taps of two axes that are merged into one."""
    fast, length = fast_and_length
    first, second = slow.indices[:, None, :, None], fast.indices[:, None]
    indices = np.where((first == ABSENT) | (second == ABSENT), ABSENT, first * length + second)
    weights = slow.weights[:, None, :, None] * fast.weights[:, None]
    positions = len(slow.indices) * len(fast.indices)
    return Taps(indices.reshape(positions, -1), weights.reshape(positions, -1))


@rule(grid_sampling.GridSample)
class GridSample(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        images, grid = chain.nodes[0].inputs
        arrays = builder.images(images), builder.array(grid), builder.written(chain.result)
        builder.add(chain, "sample", sampling.sampling_job(*arrays))


@rule(grid_sampling.GradientToImages)
class GradientToImages(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        grad, grid = chain.nodes[0].inputs
        arrays = builder.images(grad), builder.array(grid), builder.written(chain.result)
        builder.add(chain, "sample", sampling.image_gradient_job(*arrays))


@rule(grid_sampling.GradientToGrid)
class GradientToGrid(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        grad, grid, images = chain.nodes[0].inputs
        arrays = builder.images(grad), builder.array(grid), builder.images(images)
        target = builder.places[chain.result] = placeholder(grid.shape)
        builder.add(chain, "sample", sampling.grid_gradient_job(*arrays, target))
