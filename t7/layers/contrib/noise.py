"""The noise layers of texture_nets and online-neural-doodle. They are random in both modes."""

from t7.errors import T7Error
from t7.layers.gradients import straight_through
from t7.layers.registry import layer
from t7.limits import limits
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import Shape, Size, require


def _with_planes(batch: Tensor, planes: Size) -> Shape:
    require(batch.ndim >= 2, f"expected a batch, got shape {batch.shape}")
    return batch.shape[0], planes, *batch.shape[2:]


def _filled(batch: Tensor, start: Size, count: Size, scale: float) -> Tensor:
    """The batch with uniform noise in some of its planes."""
    noise = ops.uniform(_with_planes(batch, count), batch) * scale
    rest = batch.shape[1] - start - count
    require(start >= 0 and rest >= 0, f"shape {batch.shape} has too few planes for the noise")
    before = [batch.narrow(1, 0, start)] if start > 0 else []
    after = [batch.narrow(1, start + count, rest)] if rest > 0 else []
    return ops.concatenate([*before, noise, *after], 1)


@layer("nn.NoiseFill")
class NoiseFill(Module):
    """Replaces the last `num_noise_channels` planes by uniform noise from 0 to 1, in both modes.

    The gradient passes through them all the same.
    Shapes: (N, C, H, W) -> the same.
    """

    num_noise_channels: int
    mult = 1.0

    def __post_init__(self) -> None:
        self.mult = 1.0

    def compute(self, input: Tensor) -> Tensor:
        count = self.num_noise_channels
        if count == 0:
            return input.copy()
        start = input.shape[input.axis(1)] - count
        return straight_through(_filled(input, start, count, self.mult), input)


@layer("nn.NoiseFill", when=lambda fields: "n_colors" in fields)
class DoodleNoiseFill(Module):
    """Gives the colour masks, then copies of them times uniform noise, then plain noise.

    Shapes: (N, n_colors, H, W)
        -> (N, n_colors * (1 + num_mask_noise_times) + num_noise_channels, H, W).
    """

    num_noise_channels: int
    num_mask_noise_times: int
    n_colors: int

    def __post_init__(self) -> None:
        self.out_size = self.n_colors * (1 + self.num_mask_noise_times) + self.num_noise_channels
        self.mult_noise = self.mult_noise_mask = 1.0

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim == 4 and input.shape[1] == self.n_colors
        require(fits, f"expected a batch of {self.n_colors} masks, got shape {input.shape}")
        limits.check("table_entries", self.num_mask_noise_times, "num_mask_noise_times")
        parts = [input]
        for _ in range(self.num_mask_noise_times):
            parts.append(input * ops.uniform(input.shape, input) * self.mult_noise_mask)
        if self.num_noise_channels:
            shape = _with_planes(input, self.num_noise_channels)
            parts.append(ops.uniform(shape, input) * self.mult_noise)
        return ops.concatenate(parts, 1)


@layer("nn.GenNoise", init=False)
class GenNoise(Module):
    """texture_nets has three layers of this name. The field `behaviour` chooses between them.

    "generate" gives `num_planes` planes of normal noise. "overwrite" fills its input with uniform
    noise, and "fill" only planes 4 to 6 of it. Files for the last two look the same.
    Shapes: (N, C, H, W) -> (N, num_planes, H, W) when it generates, and otherwise the same.
    """

    num_planes: int | None = None
    mult: float = 1
    behaviour: str | None = None
    action: str | None = None  # "zero" silences an overwriting layer

    def __init__(self, num_planes: int | None = None) -> None:
        self.num_planes, self.mult = num_planes, 1

    def compute(self, input: Tensor) -> Tensor:
        match self.behaviour or self._only_possible_behaviour(input):
            case "generate" if self.num_planes:
                return ops.normal(_with_planes(input, self.num_planes), input) * self.mult
            case "overwrite" if self.action != "fix":
                scale = 0 if self.action == "zero" else self.mult
                return input.overwrite(ops.uniform(input.shape, input) * scale)
            case "fill":
                return input.overwrite(_filled(input, 3, 3, self.mult))
        raise T7Error(
            'it needs the behaviour "generate" (with num_planes), "fill", '
            'or "overwrite" (without the action "fix")'
        )

    def use_extra_planes(self) -> None:
        """The input has planes to spare, which settles the behaviour if the file does not."""
        if self.num_planes is None and self.behaviour is None:
            self.behaviour = "fill"

    def _only_possible_behaviour(self, input: Tensor) -> str:
        if self.num_planes is not None:
            return "generate"
        if input.shape[input.axis(1)] < 6:
            return "overwrite"
        raise T7Error(
            "the file does not say where the noise goes: set this layer's behaviour to "
            '"fill" for a stylisation model, or "overwrite" for a texture model'
        )
