"""MC-CNN's layers, which match the two pictures of a stereo pair."""

import numpy as np

from t7.layers.registry import layer
from t7.limits import limits
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.Normalize2")
class Normalize2(Module):
    """Gives each pixel's features unit length: x / sqrt(sum(x ** 2) + 1e-5), over the planes.

    Shapes: (N, C, H, W) -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim == 4, f"expected a batch of images, got shape {input.shape}")
        return input / ops.sqrt((input**2).sum(1, keepdims=True) + 1e-5)


@layer("nn.StereoJoin")
class StereoJoin(Module):
    """The cost of each disparity d: -sum(left[:, y, x] * right[:, y, x - d]), or NaN where x < d.

    Shapes: the left and the right features (2, C, H, W) -> (1, disp_max, H, W).
    disp_max: how many disparities to try, from 0. Saved networks have 1: set the one you need.
    """

    disp_max: int

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim == 4 and input.shape[0] == 2
        require(fits, f"expected a batch of a left and a right image, got shape {input.shape}")
        left, right, (height, width) = input.narrow(0, 0, 1), input.narrow(0, 1, 1), input.shape[2:]

        def cost(shift: int) -> Tensor:
            if shift >= width:
                return ops.full((1, 1, height, width), np.nan, input)
            products = left.narrow(3, shift, width - shift) * right.narrow(3, 0, width - shift)
            return ops.pad(-products.sum(1, keepdims=True), [(shift, 0)], value=np.nan)

        limits.check("table_entries", self.disp_max, "the number of disparities")
        return ops.concatenate([cost(shift) for shift in range(self.disp_max)], 1)


@layer("nn.StereoJoin1")
class StereoJoin1(Module):
    """What MC-CNN trains with: each pair's dot product over the planes, at every pixel.

    Shapes: left and right features in turn (2 * N, C, H, W) -> (N, 1, H, W).
    """

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim == 4 and input.shape[0] % 2 == 0
        require(fits, f"expected a batch of pairs of images, got shape {input.shape}")
        pairs = input.reshape(input.shape[0] // 2, 2, *input.shape[1:])
        return (pairs.select(1, 0) * pairs.select(1, 1)).sum(1, keepdims=True)
