"""stnbhwd's spatial transformer. Images are channels-last, and points are (y, x) in -1..1."""

from typing import Any

import numpy as np

from t7.layers.conventions import items_of
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.AffineTransformMatrixGenerator", init=False)
class AffineTransformMatrixGenerator(Module):
    """Makes the matrix of an affine transform from its parameters.

    Shapes: ([N,] P) -> ([N,] 2, 3).
    useRotation, useScale, useTranslation: the input holds an angle, a scale, and two shifts, in
        that order. With none of them, it holds the matrix's six entries.
    """

    useRotation: bool = False
    useScale: bool = False
    useTranslation: bool = False

    def __init__(
        self, useRotation: bool = False, useScale: bool = False, useTranslation: bool = False
    ) -> None:
        self.useRotation, self.useScale, self.useTranslation = useRotation, useScale, useTranslation
        self.fullMode = not (useRotation or useScale or useTranslation)

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self._matrices, input, 1)

    def _matrices(self, rows: Tensor) -> Tensor:
        used = [self.useRotation, self.useScale, self.useTranslation, self.useTranslation]
        count = sum(map(bool, used)) or 6
        require(rows.shape[1] == count, f"expected {count} parameters, got shape {rows.shape}")
        if not any(used):
            return rows.reshape(-1, 2, 3)
        columns = (rows.select(1, index) for index in range(count))
        angle, scale, down, right = (
            next(columns) if is_used else ops.full(rows.shape[:1], neutral, rows)
            for is_used, neutral in zip(used, (0, 1, 0, 0), strict=True)
        )
        cos, sin = ops.cos(angle) * scale, ops.sin(angle) * scale
        entries = [cos, -sin, cos * down - sin * right, sin, cos, sin * down + cos * right]
        return ops.stack(entries, 1).reshape(-1, 2, 3)


@layer("nn.AffineGridGeneratorBHWD")
class AffineGridGeneratorBHWD(Module):
    """Applies an affine transform to an even grid of points (y, x) that spans -1..1.

    Shapes: ([N,] 2, 3) -> ([N,] height, width, 2).
    """

    height: int
    width: int

    def __post_init__(self) -> None:  # Torch7 reads these
        y, x = np.linspace(-1, 1, self.height)[:, None], np.linspace(-1, 1, self.width)
        self.baseGrid = np.stack(np.broadcast_arrays(y, x, 1), -1).astype(np.float32)
        self.batchGrid = self.baseGrid[None].copy()

    def compute(self, input: Tensor) -> Tensor:
        require(input.shape[-2:] == (2, 3), f"expected 2x3 matrices, got shape {input.shape}")
        require(min(self.height, self.width) > 1, "the grid must be at least 2x2")
        return ops.batched(self._grids, input, 2)

    def _grids(self, matrices: Tensor) -> Tensor:
        y, x = (ops.arange(n, matrices) * (2 / (n - 1)) - 1 for n in (self.height, self.width))
        per_y, per_x, shift = (matrices.select(2, i).reshape(-1, 1, 1, 2) for i in range(3))
        return per_y * y.reshape(-1, 1, 1) + shift + per_x * x.reshape(-1, 1)


@layer("nn.BilinearSamplerBHWD")
class BilinearSamplerBHWD(Module):
    """Reads images at the points (y, x) of a grid, by bilinear interpolation.

    An image spans -1..1, and outside it lie zeros.
    Shapes: [images ([N,] H, W, C), grids ([N,] H', W', 2)] -> ([N,] H', W', C).
    """

    def compute(self, input: Any) -> Tensor:
        images, grids = items_of(input, 2)
        fits = images.shape[:-3] == grids.shape[:-3] and grids.shape[-1:] == (2,)
        fits = fits and images.ndim == grids.ndim
        require(fits, f"expected a grid of points for each of {images.shape}, got {grids.shape}")
        grids = grids if grids.ndim == 4 else grids.unsqueeze(0)

        def sample(batch: Tensor) -> Tensor:
            return ops.grid_sample(batch.transpose(0, 3, 1, 2), grids).transpose(0, 2, 3, 1)

        return ops.batched(sample, images, 3)
