"""Convolutions that join only the planes listed in a connection table."""

from typing import Self

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.layers.windowed import Windowed
from t7.runtime import functions as ops
from t7.runtime import random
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
        fits = pairs.shape[1:] == (2,) and np.all((pairs >= 0) & (pairs < planes))
        require(fits, "the connection table must hold pairs of an input and an output plane")
        return pairs.T

    def filter_planes(self, batch: Tensor, filters: Tensor, groups: int) -> Tensor:
        """The convolution itself, with no bias. `filters` is (outputs, inputs / groups, h, w)."""
        raise NotImplementedError

    def compute(self, input: Tensor) -> Tensor:
        fits = input.ndim >= 3 and input.shape[-3] >= self.nInputPlane
        require(fits, f"expected {self.nInputPlane} or more planes, got shape {input.shape}")
        planes = input.narrow(-3, 0, self.nInputPlane)  # a random table may leave the last out
        output = ops.batched(self._connect, planes, 3)
        return output if self.bias is None else output + ops.tensor(self.bias).reshape(-1, 1, 1)

    def _connect(self, batch: Tensor) -> Tensor:
        """Not by dense filters, whose zeros would carry a NaN to planes that are not connected."""
        inputs, outputs = self._connections()
        kernels, pairs = ops.tensor(self.weight), outputs * self.nInputPlane + inputs
        if np.array_equal(np.sort(pairs), np.arange(self.nInputPlane * self.nOutputPlane)):
            dense = np.argsort(pairs).reshape(self.nOutputPlane, self.nInputPlane)
            return self.filter_planes(batch, ops.take(kernels, dense, 0), 1)
        if np.array_equal(self.connTable, tables.oneToOne(len(pairs))):
            return self.filter_planes(batch, kernels.unsqueeze(1), len(pairs))
        by_input, slots = _rows_by_plane(inputs, self.nInputPlane)
        filters = _take_or_zero(kernels.unsqueeze(0), by_input.reshape(-1, 1)).squeeze(0)
        terms = self.filter_planes(batch, filters, self.nInputPlane)  # a plane for each slot
        by_output, _ = _rows_by_plane(outputs, self.nOutputPlane)
        return _take_or_zero(terms, np.append(slots, by_input.size)[by_output]).sum(2)

    def _summary(self) -> str:
        planes = f"{self.nInputPlane} -> {self.nOutputPlane}"
        return f"{planes}, {self.window()}, {len(self.connTable)} connections"


def _rows_by_plane(planes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The table's row numbers in a line of slots for each plane, and the slot of each row.

    A spare slot holds the number of rows.
    """
    order, ranks = np.argsort(planes, kind="stable"), np.empty_like(planes)
    ranks[order] = np.arange(len(order)) - np.searchsorted(planes[order], planes[order])
    rows = np.full((count, ranks.max() + 1), len(order))
    rows[planes, ranks] = np.arange(len(order))
    return rows, planes * rows.shape[1] + ranks


def _take_or_zero(batch: Tensor, planes: np.ndarray) -> Tensor:
    """The plane after the last is zeros."""
    if int(planes.max()) == batch.shape[1]:
        batch = ops.pad(batch, [(0, 1), (0, 0), (0, 0)])
    return ops.take(batch, planes, 1)


@layer("nn.SpatialConvolutionMap", init=False)
class SpatialConvolutionMap(ConnectedConvolution):
    """A convolution with a kernel only for the listed pairs of planes, plus a bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'), where H' = (H - kH) // dH + 1.
    conMatrix: a row of 1-based (input plane, output plane) for each kernel; see `nn.tables`.
    kW, kH: the window's size. dW, dH: its stride.
    """

    def filter_planes(self, batch: Tensor, filters: Tensor, groups: int) -> Tensor:
        return ops.convolution(batch, filters, None, self.window(), groups)


@layer("nn.SpatialFullConvolutionMap", init=False)
class SpatialFullConvolutionMap(ConnectedConvolution):
    """A transposed convolution with a kernel only for the listed pairs of planes, plus a bias.

    Shapes: ([N,] nInputPlane, H, W) -> ([N,] nOutputPlane, H', W'), where H' = (H - 1) * dH + kH.
    conMatrix: a row of 1-based (input plane, output plane) for each kernel; see `nn.tables`.
    kW, kH: the window's size. dW, dH: its stride.
    """

    def filter_planes(self, batch: Tensor, filters: Tensor, groups: int) -> Tensor:
        by_input = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        filters = by_input.reshape(self.nInputPlane, *by_input.shape[2:])
        return ops.transposed_convolution(batch, filters, None, self.window(), (0, 0), groups)
