"""Third-party paddings. Negative widths crop, and the gradients are the true derivatives."""

from t7.layers.padding import SpatialBorder
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require


class CroppedFirst(SpatialBorder):
    """Unlike the borders of torch/nn, these never copy from a part that they crop."""

    def compute(self, input: Tensor) -> Tensor:
        widths = self.widths()
        cropped = ops.pad(input, [(min(before, 0), min(after, 0)) for before, after in widths])
        growth = [(max(before, 0), max(after, 0)) for before, after in widths]
        return ops.pad(cropped, growth, self.mode)


@layer("nn.SpatialCircularPadding", init=False)
class SpatialCircularPadding(CroppedFirst):
    """texture_nets' padding, which wraps around to the image's other side.

    Shapes: ([N,] C, H, W) -> ([N,] C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    """

    mode = "wrap"


@layer("nn.SpatialSymmetricPadding", init=False)
class SpatialSymmetricPadding(CroppedFirst):
    """DeepMask's padding, whose mirror image includes the edge pixel.

    Shapes: ([N,] C, H, W) -> ([N,] C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    """

    mode = "symmetric"


@layer("nn.SpatialPadding", init=False)
class SpatialPadding(SpatialBorder):
    """nnx's padding of any two dimensions, with the value `val`.

    Shapes: (C, H, W) -> (C, pad_t + H + pad_b, pad_l + W + pad_r).
    pad_l, pad_r, pad_t, pad_b: left, right, top and bottom, each pad_l unless given. A negative
        width crops.
    y_dim, x_dim: the dimensions of the height and the width, from 1.
    """

    y_dim: int = 2
    x_dim: int = 3
    val: float = 0

    def __init__(
        self,
        pad_l: int,
        pad_r: int | None = None,
        pad_t: int | None = None,
        pad_b: int | None = None,
        y_dim: int = 2,
        x_dim: int = 3,
        val: float = 0,
    ) -> None:
        super().__init__(pad_l, pad_r, pad_t, pad_b)
        self.y_dim, self.x_dim, self.val = y_dim, x_dim, val

    def compute(self, input: Tensor) -> Tensor:
        require(self.y_dim != self.x_dim, "x_dim and y_dim must differ")
        widths = [(0, 0)] * input.ndim
        widths[input.axis(self.y_dim - 1)] = self.pad_t, self.pad_b
        widths[input.axis(self.x_dim - 1)] = self.pad_l, self.pad_r
        return ops.pad(input, widths, value=self.val)
