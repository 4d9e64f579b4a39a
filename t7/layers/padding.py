"""Layers that add a border, or insert positions along one axis."""

from typing import ClassVar

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.ops.base import replaced
from t7.runtime.sizes import require


class Border(Module):
    """Pads an image or a volume in one of numpy's modes. A negative width crops."""

    mode: ClassVar[str] = "constant"

    def widths(self) -> list[tuple[int, int]]:
        raise NotImplementedError

    def compute(self, input: Tensor) -> Tensor:
        widths = self.widths()
        return ops.batched(lambda batch: ops.pad(batch, widths, self.mode), input, len(widths) + 1)


class SpatialBorder(Border):
    pad_l: int
    pad_r: int
    pad_t: int
    pad_b: int

    def __init__(
        self,
        pad_l: int,
        pad_r: int | None = None,
        pad_t: int | None = None,
        pad_b: int | None = None,
    ) -> None:
        sides = pad_l, pad_r, pad_t, pad_b
        self.pad_l, self.pad_r, self.pad_t, self.pad_b = (pad_l if s is None else s for s in sides)

    def widths(self) -> list[tuple[int, int]]:
        return [(self.pad_t, self.pad_b), (self.pad_l, self.pad_r)]


@layer("nn.SpatialZeroPadding", init=False)
class SpatialZeroPadding(SpatialBorder):
    """Adds a border of zeros to an image.

    Shapes: ([N,] C, H, W) -> ([N,] C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    """


@layer("nn.SpatialReflectionPadding", init=False)
class SpatialReflectionPadding(SpatialBorder):
    """Adds a border that mirrors the image, without repeating the edge pixel.

    Shapes: ([N,] C, H, W) -> ([N,] C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    """

    mode = "reflect"


@layer("nn.SpatialReplicationPadding", init=False)
class SpatialReplicationPadding(SpatialBorder):
    """Adds a border that repeats the image's edge pixels.

    Shapes: ([N,] C, H, W) -> ([N,] C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    """

    mode = "edge"


@layer("nn.VolumetricReplicationPadding", init=False)
class VolumetricReplicationPadding(Border):
    """Adds a border that repeats the volume's edge voxels.

    Shapes: ([N,] C, T, H, W)
        -> ([N,] C, pfront + T + pback, ptop + H + pbottom, pleft + W + pright).
    Each width is pleft unless given, and a negative one crops.
    """

    mode = "edge"
    pleft: int
    pright: int
    ptop: int
    pbottom: int
    pfront: int
    pback: int

    def __init__(
        self,
        pleft: int,
        pright: int | None = None,
        ptop: int | None = None,
        pbottom: int | None = None,
        pfront: int | None = None,
        pback: int | None = None,
    ) -> None:
        sides = pleft, pright, ptop, pbottom, pfront, pback
        self.pleft, self.pright, self.ptop, self.pbottom, self.pfront, self.pback = (
            pleft if side is None else side for side in sides
        )

    def widths(self) -> list[tuple[int, int]]:
        return [(self.pfront, self.pback), (self.ptop, self.pbottom), (self.pleft, self.pright)]


@layer("nn.Padding")
class Padding(Module):
    """Inserts |pad| slices of `value` along the 1-based `dim`: last if pad > 0, and else first.

    Shapes: (..., D, ...) -> (..., D + |pad|, ...).
    nInputDim: the dimensions of one sample. Given a batch, dim skips it.
    index: where to insert, counted from 1 at that end.
    """

    dim: int
    pad: int
    nInputDim: int | None = None
    value: float = 0
    index: int = 1

    def compute(self, input: Tensor) -> Tensor:
        require(self.dim > 0, "dimensions count from 1")
        axis = input.axis(self.dim - (self.nInputDim in (None, input.ndim)))
        count, length = abs(self.pad), input.shape[axis]
        if self.index == 1 or not count:
            ends = (0, count) if self.pad > 0 else (count, 0)
            return ops.pad(input, [ends, *[(0, 0)] * (input.ndim - axis - 1)], value=self.value)
        split = length - (self.index - 1) if self.pad > 0 else self.index - 1
        before = [input.narrow(axis, 0, split)] if split != 0 else []
        after = [input.narrow(axis, split, length - split)] if split != length else []
        filling = ops.full(replaced(input.shape, axis, count), self.value, like=input)
        return ops.concatenate([*before, filling, *after], axis)
