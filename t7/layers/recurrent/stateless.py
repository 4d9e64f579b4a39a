"""The layers of Element-Research's rnn package that have no state."""

from typing import Any

import numpy as np

from t7.layers.conventions import axis_of, items_of
from t7.layers.decorators import Decorator
from t7.layers.linear import Linear
from t7.layers.lookup import LookupTable
from t7.layers.registry import layer
from t7.layers.shapes import Identity
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.sizes import Shape, require


def batch_shape(input: Any, sample_rank: int) -> Shape:
    """The batch size of a table's first tensor, or () if that is a single sample."""
    first = next(leaves(input))
    ranks = f"{sample_rank} or {sample_rank + 1}"
    require(first.ndim - sample_rank in (0, 1), f"expected {ranks} dimensions, got {first.shape}")
    return first.shape[: first.ndim - sample_rank]


@layer("nn.LinearNoBias", init=False)
class LinearNoBias(Linear):
    """A Linear without a bias: x @ weight.T.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    """

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__(inputSize, outputSize, bias=False)


@layer("nn.SAdd")
class SAdd(Module):
    """x + addend, or -(x + addend) if `negate`.

    Shapes: any -> the same.
    """

    addend: float
    negate: bool = False

    def compute(self, input: Tensor) -> Tensor:
        return -self.addend - input if self.negate else input + self.addend


@layer("nn.CopyGrad")
class CopyGrad(Identity):
    """The identity. In Torch7 it also copies the gradient, to guard it from later changes.

    Shapes: any tensor or table -> the same.
    """


@layer("nn.ExpandAs")
class ExpandAs(Module):
    """Repeats the second of two tensors along its dimensions of size 1, to the first one's shape.

    Shapes: [a, b] -> [a, b in the shape of a].
    """

    def compute(self, input: Any) -> list[Tensor]:
        target, small = items_of(input, 2)
        return [target, small.expand(*target.shape)]


@layer("nn.SeqReverseSequence")
class SeqReverseSequence(Module):
    """Reverses the order along the 1-based dimension `dim`.

    Shapes: any -> the same.
    """

    dim: int

    def compute(self, input: Tensor) -> Tensor:
        return ops.flip(input, axis_of(input, self.dim))


@layer("nn.LookupTableMaskZero", init=False)
class LookupTableMaskZero(LookupTable):
    """A LookupTable in which index 0 gives zeros, and index k gives row k + 1.

    Shapes: indices from 0 to nIndex, ([N,] T) -> ([N,] T, nOutput).
    """

    def __init__(self, nIndex: int, nOutput: int) -> None:
        super().__init__(nIndex + 1, nOutput)
        self.weight[0] = 0

    def compute(self, input: Tensor) -> Tensor:
        return super().compute(input + 1) * (input >= 1).unsqueeze(-1)


@layer("nn.MaskZero", init=False)
class MaskZero(Decorator):
    """Runs `module`, and zeroes the output of each sample whose first input is all zeros.

    Shapes: those of the module.
    nInputDim: the dimensions of one sample of the first input. silent: has no effect.
    """

    nInputDim: int

    def __init__(self, module: Module, nInputDim: int, silent: bool = False) -> None:
        super().__init__(module)
        self.nInputDim = nInputDim

    def live_samples(self, input: Any) -> Tensor:
        return abs(next(leaves(input))).reshape(*batch_shape(input, self.nInputDim), -1).sum(-1) > 0

    def compute(self, input: Any) -> Any:
        return _masked(self.live_samples(input), self.get(1).call(input))


def _masked(live: Tensor, output: Any) -> Any:
    def masked(y: Tensor) -> Tensor:
        return ops.where(live.reshape(*live.shape, *[1] * (y.ndim - live.ndim)), y, 0)

    return map_nested(masked, output)


@layer("nn.TrimZero", init=False)
class TrimZero(MaskZero):
    """Like MaskZero, but `module` is given the batch without its samples of zeros.

    Shapes: those of the module.
    nInputDim: the dimensions of one sample of the first input. silent: has no effect.
    """

    def compute(self, input: Any) -> Any:
        live = self.live_samples(input)
        if live.ndim == 0:
            return super().compute(input)
        rows = np.flatnonzero(live.numpy()) if live.numpy().any() else np.zeros(1, np.int64)
        places = np.maximum(np.cumsum(live.numpy() > 0) - 1, 0)
        output = self.get(1).call(map_nested(lambda x: ops.take(x, rows, 0), input))
        return _masked(live, map_nested(lambda y: ops.take(y, places, 0), output))
