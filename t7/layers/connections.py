"""Convolutions that join only the planes listed in a connection table."""

import math
from typing import ClassVar, Self

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.layers.windowed import Windowed
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.connections import Connections
from t7.runtime.functions import Tensor
from t7.runtime.sizes import require


class tables:
    """Connection tables: a row of 1-based (input plane, output plane) for each kernel."""

    @staticmethod
    def full(nin: int, nout: int) -> np.ndarray:
        return _table(np.tile(np.arange(nin), (nout, 1)))

    @staticmethod
    def oneToOne(nfeat: int) -> np.ndarray:
        return _table(np.arange(nfeat)[:, None])

    @staticmethod
    def random(nin: int, nout: int, nto: int) -> np.ndarray:
        """Each output gets `nto` different inputs, and the inputs are dealt out evenly."""
        if not 0 < nto <= nin:
            raise T7Error(f"cannot choose {nto} of {nin} input planes")
        hands = nin // nto
        deals = [random.generator().permutation(nin)[: hands * nto] for _ in range(0, nout, hands)]
        return _table(np.reshape(deals, (-1, nto))[:nout])


def _table(inputs_by_output: np.ndarray) -> np.ndarray:
    outputs = np.indices(inputs_by_output.shape)[0]
    return np.column_stack([inputs_by_output.ravel(), outputs.ravel()]).astype(np.float32) + 1


class ConnectedConvolution(Windowed, Weighted):
    output_role = "convolution"
    connTable: np.ndarray
    nInputPlane: int
    nOutputPlane: int
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1
    _extra: ClassVar[tuple[int, int] | None] = None  # the output adjustment, if it is transposed

    def __init__(self, conMatrix: np.ndarray, kW: int, kH: int, dW: int = 1, dH: int = 1) -> None:
        self.connTable = np.asarray(conMatrix, np.float32)
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW or 1, dH or 1
        self.nInputPlane, self.nOutputPlane = map(int, self.connTable.max(0))
        self.initialise((len(self.connTable), kH, kW), self.nOutputPlane)

    def fan_in(self) -> int:
        return self.kW * self.kH

    def reset(self, stdv: float | None = None) -> Self:
        super().reset(stdv)
        if stdv is None:  # each output has a number of inputs of its own
            outputs = self._connections()[1]
            spread = np.sqrt(np.bincount(outputs, minlength=self.nOutputPlane).clip(1))
            self.weight /= spread[outputs, None, None]
            if self.bias is not None:
                self.bias /= spread
        return self

    def _connections(self) -> np.ndarray:
        pairs, planes = self.connTable.astype(np.int64) - 1, (self.nInputPlane, self.nOutputPlane)
        fits = pairs.size and pairs.shape[1:] == (2,) and np.all((pairs >= 0) & (pairs < planes))
        require(fits, "the connection table must hold pairs of an input and an output plane")
        return pairs.T

    def convolve_densely(self, planes: Tensor, filters: Tensor, groups: int) -> Tensor:
        """`filters` is (outputs, inputs / groups, h, w)."""
        raise NotImplementedError

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim >= 3 and input.shape[-3] >= self.nInputPlane
        require(fits, f"expected {self.nInputPlane} or more planes, got shape {input.shape}")
        planes = input.narrow(-3, 0, self.nInputPlane)  # a random table may leave the last out
        (inputs, outputs), counts = self._connections(), (self.nInputPlane, self.nOutputPlane)
        kernels, pairs = ops.tensor(self.weight), outputs * self.nInputPlane + inputs
        if len(pairs) == math.prod(counts) == len(np.unique(pairs)):
            dense = np.argsort(pairs).reshape(self.nOutputPlane, self.nInputPlane)
            return self.convolve_densely(planes, ops.take(kernels, dense, 0), 1)
        kernels = kernels.unsqueeze(1)
        if set(counts) == {len(pairs)} and np.all([inputs, outputs] == np.arange(len(pairs))):
            return self.convolve_densely(planes, kernels, len(pairs))
        table = Connections.of(*counts, inputs, outputs)
        return ops.connected_convolution(
            planes, kernels, self.bias, self.window(), table, self._extra
        )

    def _summary(self) -> str:
        planes = f"{self.nInputPlane} -> {self.nOutputPlane}"
        return f"{planes}, {self.window()}, {len(self.connTable)} connections"


@layer("nn.SpatialConvolutionMap", init=False)
class SpatialConvolutionMap(ConnectedConvolution):
    """A convolution with a kernel only for the listed pairs of planes, plus a bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'), where H' = (H - kH) // dH + 1.
    conMatrix: a row of 1-based (input plane, output plane) for each kernel; see `nn.tables`.
    kW, kH: the window's size. dW, dH: its stride.
    """

    def convolve_densely(self, planes: Tensor, filters: Tensor, groups: int) -> Tensor:
        return ops.convolution(planes, filters, self.bias, self.window(), groups)


@layer("nn.SpatialFullConvolutionMap", init=False)
class SpatialFullConvolutionMap(ConnectedConvolution):
    """A transposed convolution with a kernel only for the listed pairs of planes, plus a bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'), where H' = (H - 1) * dH + kH.
    conMatrix: a row of 1-based (input plane, output plane) for each kernel; see `nn.tables`.
    kW, kH: the window's size. dW, dH: its stride.
    """

    _extra = 0, 0

    def convolve_densely(self, planes: Tensor, filters: Tensor, groups: int) -> Tensor:
        by_input = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        filters = by_input.reshape(self.nInputPlane, *by_input.shape[2:])
        return ops.transposed_convolution(planes, filters, self.bias, self.window(), (0, 0), groups)
