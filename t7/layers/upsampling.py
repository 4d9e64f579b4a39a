"""Layers that enlarge sequences, images and volumes."""

from collections.abc import Mapping
from typing import ClassVar

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import Size, require

_SIZE_FIELDS = ("odepth", "oheight", "owidth")


def _checked_factor(scale: float) -> int:
    if scale < 1 or scale != int(scale):
        raise T7Error(f"the scale factor must be a whole number of at least 1, not {scale}")
    return int(scale)


class NearestUpSampling(Module):
    rank: ClassVar[int]
    scale_factor: int

    def __init__(self, scale: int) -> None:
        self.scale_factor = _checked_factor(scale)

    def compute(self, input: Tensor) -> Tensor:
        factors = [self.scale_factor] * self.rank
        return ops.batched(lambda batch: ops.repeat(batch, factors), input, self.rank + 1)


class Interpolation(Module):
    """Built from a whole scale factor, or from a dict of `owidth`, `oheight` and `odepth`."""

    rank: ClassVar[int]
    scale_factor: int | None = None
    odepth: int | None = None
    oheight: int | None = None
    owidth: int | None = None

    def __init__(self, params: int | Mapping[str, int]) -> None:
        if isinstance(params, Mapping):
            vars(self).update({name: params[name] for name in _SIZE_FIELDS if name in params})
        else:
            self.scale_factor = _checked_factor(params)

    def output_sizes(self, batch: Tensor) -> list[Size]:
        if self.scale_factor is not None:
            return [size * self.scale_factor for size in batch.shape[2:]]
        names = _SIZE_FIELDS[2 - batch.ndim :]
        require(all(getattr(self, name) for name in names), f"it needs {' and '.join(names)}")
        return [getattr(self, name) for name in names]

    def resize(self, batch: Tensor) -> Tensor:
        return ops.resize(batch, self.output_sizes(batch))

    def compute(self, input: Tensor) -> Tensor:
        return ops.batched(self.resize, input, self.rank + 1)


@layer("nn.TemporalUpSamplingNearest", init=False)
class TemporalUpSamplingNearest(NearestUpSampling):
    """Repeats each frame `scale` times. Unlike TemporalConvolution, it takes planes by frames.

    Shapes: ([N,] C, T) -> ([N,] C, T * scale).
    """

    rank = 1


@layer("nn.SpatialUpSamplingNearest", init=False)
class SpatialUpSamplingNearest(NearestUpSampling):
    """Repeats each pixel `scale` times along both axes.

    Shapes: ([N,] C, H, W) -> ([N,] C, H * scale, W * scale).
    """

    rank = 2


@layer("nn.VolumetricUpSamplingNearest", init=False)
class VolumetricUpSamplingNearest(NearestUpSampling):
    """Repeats each voxel `scale` times along all three axes.

    Shapes: ([N,] C, T, H, W) -> ([N,] C, T * scale, H * scale, W * scale).
    """

    rank = 3


@layer("nn.TemporalUpSamplingLinear", init=False)
class TemporalUpSamplingLinear(Interpolation):
    """Resizes a sequence of planes by frames by linear interpolation, with the ends aligned.

    Shapes: ([N,] C, T) -> ([N,] C, owidth).
    params: a whole scale factor, or a dict of "owidth".
    """

    rank = 1


@layer("nn.SpatialUpSamplingBilinear", init=False)
class SpatialUpSamplingBilinear(Interpolation):
    """Resizes an image by bilinear interpolation, with the corners aligned.

    Shapes: ([N,] C, H, W) -> ([N,] C, oheight, owidth).
    params: a whole scale factor, or a dict of "oheight" and "owidth".
    """

    rank = 2


@layer("nn.SpatialUpSamplingBicubic", init=False)
class SpatialUpSamplingBicubic(Interpolation):
    """Resizes an image by bicubic interpolation, with the corners aligned.

    Shapes: ([N,] C, H, W) -> ([N,] C, oheight, owidth).
    params: a whole scale factor, or a dict of "oheight" and "owidth".
    """

    rank = 2

    def resize(self, batch: Tensor) -> Tensor:
        return ops.resize(batch, self.output_sizes(batch), "cubic")


@layer("nn.VolumetricUpSamplingTrilinear", init=False)
class VolumetricUpSamplingTrilinear(Interpolation):
    """Resizes a volume by trilinear interpolation, with the corners aligned.

    Shapes: ([N,] C, T, H, W) -> ([N,] C, odepth, oheight, owidth).
    params: a whole scale factor, or a dict of "odepth", "oheight" and "owidth".
    """

    rank = 3


@layer("nn.UpSampling", init=False)
class UpSampling(Interpolation):
    """Enlarges a batch of images or of volumes.

    Shapes: (N, C, [T,] H, W) -> (N, C, [odepth,] oheight, owidth).
    params: a whole scale factor or, for the linear mode, a dict of those sizes.
    mode: "nearest" repeats values, and "linear" interpolates with the corners aligned.
    """

    mode: str

    def __init__(self, params: int | Mapping[str, int], mode: str = "nearest") -> None:
        super().__init__(params)
        if mode not in ("nearest", "linear", "bilinear", "trilinear"):
            raise T7Error(f"the mode must be nearest or linear, not {mode!r}")
        self.mode = "nearest" if mode == "nearest" else "linear"
        if mode == "nearest" and self.scale_factor is None:
            raise T7Error("nearest-neighbour upsampling needs a scale factor")

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim in (4, 5), f"expected 4 or 5 dimensions, got shape {input.shape}")
        if self.mode == "nearest":
            return ops.repeat(input, [self.scale_factor or 0] * (input.ndim - 2))
        return self.resize(input)


@layer("nn.PixelShuffle")
class PixelShuffle(Module):
    """Spreads each group of r * r planes over blocks of r by r pixels, for r = upscaleFactor.

    Shapes: ([N,] C * r * r, H, W) -> ([N,] C, H * r, W * r).
    """

    upscaleFactor: int

    def __post_init__(self) -> None:
        self.upscaleFactorSquared = self.upscaleFactor**2

    def compute(self, input: Tensor) -> Tensor:
        return ops.pixel_shuffle(input, self.upscaleFactor)
