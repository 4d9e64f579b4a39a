"""Dropout and noise."""

from typing import ClassVar, Self

from t7.errors import T7Error
from t7.layers.conventions import in_place_if
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import passes
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import Shape, require


class Dropping(Module):
    """A layer that zeroes a share `p` of its input."""

    output_role = "unchanged"
    train_effect = "dropout"
    p: float = 0.5
    stochastic_inference: bool = False

    def setp(self, p: float) -> Self:
        self.p = p
        return self

    def is_random(self) -> bool:
        return bool(self.train or self.stochastic_inference)

    def mask(self, shape: Shape, like: Tensor) -> Tensor:
        return ops.uniform(shape, like) >= self.p


@layer("nn.Dropout")
class Dropout(Dropping):
    """While training, zeroes each element with probability `p`, and divides the rest by 1 - p.

    Shapes: any -> the same.
    v1: do not divide, but multiply by 1 - p in evaluation.
    inplace: write the result over the input. stochasticInference: drop in evaluation too.
    """

    v2: bool = False  # scale while training, so that evaluating is the identity
    inplace: bool = False
    # Element-Research's rnn adds these two.
    mono: bool = False  # one mask for the whole batch
    lazy: bool = False  # one mask for every step of a sequence

    def __init__(
        self,
        p: float = 0.5,
        v1: bool = False,
        inplace: bool = False,
        stochasticInference: bool = False,
    ) -> None:
        if not 0 <= p < 1:
            raise T7Error(f"a dropout rate must be at least 0 and below 1, got {p}")
        self.p, self.v2, self.inplace = p, not v1, inplace
        self.train, self.stochastic_inference = True, stochasticInference

    def compute(self, input: Tensor) -> Tensor:
        if self.p <= 0 or (self.v2 and not self.is_random()):
            return input if self.inplace else input.copy()
        factor = self._noise(input) if self.is_random() else 1 - self.p
        return in_place_if(self.inplace, input, input * factor)

    def _noise(self, x: Tensor) -> Tensor:
        noise = passes.read_note(self) if self.lazy else None
        if noise is None:
            noise = self.mask((1, *x.shape[1:]) if self.mono else x.shape, x)
            noise = noise / (1 - self.p) if self.v2 else noise
        if self.lazy:
            passes.leave_note(self, noise)
        return noise

    def _summary(self) -> str:
        return f"{self.p:g}" if self.v2 else f"{self.p:g}, v1"


@layer("nn.SpatialDropout")
class SpatialDropout(Dropping):
    """While training, zeroes whole planes with probability `p`. Evaluation multiplies by 1 - p.

    Shapes: ([N,] C, H, W) -> the same.
    stochasticInference: evaluate as in training.
    """

    plane_rank: ClassVar[int] = 2

    def __init__(self, p: float = 0.5, stochasticInference: bool = False) -> None:
        self.p, self.train, self.stochastic_inference = p, True, stochasticInference

    def compute(self, input: Tensor) -> Tensor:
        if not self.is_random():
            return input * (1 - self.p)
        rank = self.plane_rank
        expected = f"expected {rank + 1} or {rank + 2} dimensions, got shape {input.shape}"
        require(input.ndim - rank in (1, 2), expected)
        return input * self.mask((*input.shape[:-rank], *(1,) * rank), input)

    def _summary(self) -> str:
        return f"{self.p:g}"


@layer("nn.VolumetricDropout", init=False)
class VolumetricDropout(SpatialDropout):
    """While training, zeroes whole planes with probability `p`. Evaluation multiplies by 1 - p.

    Shapes: ([N,] C, T, H, W) -> the same.
    stochasticInference: evaluate as in training.
    """

    plane_rank: ClassVar[int] = 3


@layer("nn.WhiteNoise")
class WhiteNoise(Module):
    """While training, adds normal noise of the given `mean` and `std`. Evaluation adds the mean.

    Shapes: any -> the same.
    """

    mean: float = 0
    std: float = 0.1
    train = True  # Torch7 adds noise unless this is present and false

    def compute(self, input: Tensor) -> Tensor:
        noise = ops.normal(input.shape, input) * self.std if self.train else 0
        return input + (noise + self.mean)
