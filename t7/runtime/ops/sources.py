"""Ops that make values from sizes alone."""

import numpy as np

from t7.runtime import random
from t7.runtime.ops.base import Array, Op, op
from t7.runtime.sizes import Shape, Size, examples, require


@op
class Source(Op):
    sizes: Shape
    dtype: np.dtype
    differentiable = False

    def shape(self) -> Shape:
        require(min(examples(self.sizes), default=0) >= 0, f"cannot make shape {self.sizes}")
        return self.sizes

    def result_type(self, input_type: np.dtype) -> np.dtype:
        return self.dtype


@op
class Fill(Source):
    value: float | Size

    def evaluate(self) -> Array:
        return np.full(examples(self.sizes), self.value, self.dtype)


@op
class Count(Source):
    """0, 1, 2... along the one axis."""

    def evaluate(self) -> Array:
        return np.arange(int(self.sizes[0]), dtype=self.dtype)


@op
class Noise(Source):
    normal: bool  # standard normal, or else uniform in [0, 1)
    is_pure = False

    def evaluate(self) -> Array:
        draw = random.generator().standard_normal if self.normal else random.generator().random
        # Always drawn as float32, so that a seed gives a model the same noise in either type.
        return np.asarray(draw(examples(self.sizes), np.float32), self.dtype)
