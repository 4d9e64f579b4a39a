"""imagine-nn's pooling over regions of interest, for Fast R-CNN."""

from typing import Any, Self

import numpy as np

from t7.layers.conventions import items_of
from t7.layers.registry import layer
from t7.limits import require_memory
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("inn.ROIPooling", init=False)
class ROIPooling(Module):
    """Cuts each region into a grid of `H` by `W` cells, and takes each cell's maximum, or 0.

    Shapes: [features (N, C, height, width), regions (R, 5)] -> (R, C, H, W). A region is its
        image's number and its corners x1, y1, x2, y2, all counted from 1.
    spatial_scale: the size of the features over that of the picture that the corners are in.
    The field `v2` rounds the cells' edges. Without it, as in older files, cells overlap as Caffe's.
    """

    W: int
    H: int
    spatial_scale: float = 1
    v2: bool = False

    def __init__(self, W: int, H: int, spatial_scale: float = 1) -> None:
        self.W, self.H, self.spatial_scale, self.v2 = W, H, spatial_scale, True

    def setSpatialScale(self, scale: float) -> Self:
        self.spatial_scale = scale
        return self

    def compute(self, input: Any) -> Tensor:
        features, regions = items_of(input, 2)
        fits = features.ndim == 4 and regions.ndim == 2 and regions.shape[1] == 5
        require(fits, f"expected images and rows of 5, got {features.shape} and {regions.shape}")
        pixels = features.transpose(0, 2, 3, 1)
        chosen = self._maxima(pixels.numpy(), regions.numpy().astype(np.float32))
        rows = ops.pad(pixels.reshape(-1, features.shape[1]), [(0, 1), (0, 0)])  # for empty cells
        pooled = ops.gather(rows, chosen.reshape(-1, features.shape[1]), 0)
        return pooled.reshape(*chosen.shape).transpose(0, 3, 1, 2)

    def _maxima(self, pixels: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """For each region, cell and plane, the number of its largest pixel, or one too many."""
        samples, height, width, planes = pixels.shape
        require(bool(np.all(abs(regions) < 2**31)), "a region's corner is NaN or out of range")
        images = regions[:, 0].astype(np.int64) - 1
        known = bool(np.all((images >= 0) & (images < samples)))
        require(known, f"a region's image must be one of 1..{samples}")
        corners = _rounded((regions[:, 1:] - 1) * np.float32(self.spatial_scale))
        shape = len(regions), self.H, self.W, planes
        require_memory(8 * len(regions) * self.H * self.W * planes, "the pooled regions")
        numbers = np.arange(samples * height * width).reshape(samples, height, width)
        chosen = np.full(shape, numbers.size)
        for cells, image, (x1, y1, x2, y2) in zip(chosen, images, corners, strict=True):
            columns = self._cells(x1, x2, self.W, width)
            for i, rows in enumerate(self._cells(y1, y2, self.H, height)):
                for j, across in enumerate(columns):
                    if (cell := pixels[image, rows, across]).size:
                        best = cell.reshape(-1, planes).argmax(0)
                        cells[i, j] = numbers[image, rows, across].ravel()[best]
        return chosen

    def _cells(self, first: int, last: int, count: int, size: int) -> list[slice]:
        """In single precision, as on the GPU: an edge can fall on either side of a pixel."""
        length = max(last - first + (not self.v2), 1)
        edges = np.arange(count + 1, dtype=np.float32) * (np.float32(length) / np.float32(count))
        starts, ends = (_rounded(edges),) * 2 if self.v2 else (np.floor(edges), np.ceil(edges))
        spans = (np.array([starts[:-1], ends[1:]], np.int64) + first).clip(0, size)
        return [slice(start, end) for start, end in spans.T]


def _rounded(values: np.ndarray) -> np.ndarray:
    """As C does: halves go away from zero."""
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values)).astype(np.int64)
