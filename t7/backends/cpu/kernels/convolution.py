"""Chooses the kernel for a convolution, and prepares its weights. Eager mode and plans share it."""

import itertools
import math
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Allocator, Job
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.executor.pool import run
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels import pooling
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.gemm import direct, gemv, microkernel
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.images import Lookup, has_adjacent_channels, lookup_for
from t7.backends.cpu.kernels.sparse import forward as sparse
from t7.backends.cpu.kernels.winograd import costs, forward
from t7.backends.cpu.kernels.winograd.filters import pack as transform_filters
from t7.backends.cpu.kernels.winograd.tiles import Scheme
from t7.runtime.connections import Connections
from t7.runtime.window import Axis, Window

Array = np.ndarray
_MOST_UNPACKED_SAMPLES = 4
POINT, HALVING = Window.of((1, 1)), Window.of((2, 2), (2, 2))


class Operands(NamedTuple):
    """Arrays here are (batch, height, width, channels)."""

    x: Array
    lookup: Lookup
    target: Array
    epilogue: Epilogue
    residual: Array | None = None


@dataclass
class Prepared:
    weights: Array
    filters: Array  # holding these keeps their address, which is in the key, unique


@dataclass
class Convolver:
    """Makes the jobs of convolutions, and keeps their prepared weights."""

    allow_winograd: bool = False
    shared: MutableMapping[Any, Prepared] | None = None  # given, if they serve many passes
    weight_cost: float = 24  # in products: that of packing a weight for a single pass
    keeps_ties: bool = True  # whether equal windows must give equal outputs, to the last bit
    preparations: list[Job] = field(default_factory=list)  # to be run before the jobs made so far
    algorithm: str = ""  # of the latest job
    _prepared: dict[Any, Prepared] = field(default_factory=dict)

    def as_in_forward(self, is_large: bool) -> "Convolver":
        """One that chooses as eager mode does, and keeps its weights together with these."""
        choices: Any = {"weight_cost": Convolver.weight_cost, "keeps_ties": True}
        return replace(self, allow_winograd=self.allow_winograd and is_large, **choices)

    def _prepare(self, filters: Array, algorithm: str, prepare: Any, *options: Any) -> Array:
        key = filters.ctypes.data, filters.shape, filters.strides, algorithm, options
        prepared = self._prepared.get(key) or (self.shared or {}).get(key)
        if prepared is None:
            allocate = placeholder if self.shared is None else buffers.empty
            weights, job = prepare(filters, allocate, *options)
            self.preparations.append(job)
            prepared = Prepared(weights, filters)
        self._prepared[key], self.algorithm = prepared, algorithm
        return prepared.weights

    def prepare(self) -> list[Prepared]:
        """Run the preparations, and share the weights for as long as the caller holds them."""
        if self.preparations:
            run(*self.preparations)
        if self.shared is not None:
            self.shared.update(self._prepared)
        return list(self._prepared.values())

    def convolve(self, operands: Operands, filters: Array, window: Window) -> Job:
        """The filters are (groups, outputs, inputs, height, width)."""
        x, lookup, target, epilogue, residual = operands
        groups, outputs, inputs = filters.shape[:3]
        assert (x.shape[3], target.shape[3]) == (groups * inputs, groups * outputs)
        assert filters.shape[3:] == window.size and len(x) == len(target)
        finish = epilogue.finish(target, residual)
        has_taps = filters.size > 0  # a transposed convolution may have phases with none
        if has_narrow_groups(groups, outputs, inputs):
            connections = Connections.in_groups(groups, outputs, inputs)
            return self.convolve_sparsely(operands, filters, window, connections)
        if scheme := self._scheme(filters, window, target.shape):
            return self._winograd_job(operands, filters, window, scheme, pool=1)
        patches = patches_of(x, lookup, window, target.shape[1:3], groups)
        if groups == 1 and gemv.suits_thin(outputs, inputs) and has_taps:
            weights = self._prepare(filters, "thin", _inputs_last)
            return gemv.thin_job(patches, weights, target, finish)
        packed = self._prepare(filters, "direct", microkernel.pack)
        return direct.convolution_job(patches, packed, target, finish)

    def convolve_sparsely(
        self, operands: Operands, filters: Array, window: Window, connections: Connections
    ) -> Job:
        """The first three axes of the filters count the connections."""
        x, lookup, target, epilogue, residual = operands
        packed = self._prepare(filters, "sparse", sparse.pack, connections)
        finish = epilogue.finish(target, residual)
        return sparse.convolution_job(x, lookup, window, connections, packed, target, finish)

    def _scheme(self, filters: Array, window: Window, shape: Any) -> Scheme | None:
        if not self.allow_winograd or len(filters) > 1:
            return None
        return costs.best_scheme(window, filters.shape[2], shape, self.weight_cost)

    def _winograd_job(
        self, operands: Operands, filters: Array, window: Window, scheme: Scheme, pool: int
    ) -> Job:
        x, lookup, target, epilogue, residual = operands
        packed = self._prepare(filters, str(scheme), transform_filters, scheme)
        finish = epilogue.finish(target, residual)
        return forward.convolution_job(
            x, lookup, window, scheme, filters, packed, target, finish, pool, self.keeps_ties
        )

    def convolve_pooled(self, operands: Operands, filters: Array, window: Window) -> list[Job]:
        """Like `convolve`, but the epilogue takes only the largest of each 2x2 sums."""
        x, lookup, target, epilogue, residual = operands
        batch, height, width, outputs = target.shape
        sums, finish = (
            placeholder((batch, 2 * height, 2 * width, outputs)),
            epilogue.finish(target, residual),
        )
        scheme = self._scheme(filters, window, sums.shape)
        if scheme and scheme.size % 2 == 0:
            return [self._winograd_job(operands, filters, window, scheme, pool=2)]
        summing = self.convolve(Operands(x, lookup, sums, Epilogue()), filters, window)
        return [summing, pooling.pooling_job(sums, lookup_for(sums), HALVING, target, finish)]

    def panels(self, filters: Array) -> Array:
        """(groups, outputs, inputs) weights, for a kernel of another kind to multiply by."""
        return self._prepare(filters[..., None, None], "direct", microkernel.pack)

    def linear(self, operands: Operands, weight: Array) -> Job:
        x, _, target, epilogue, residual = operands
        if len(x) <= _MOST_UNPACKED_SAMPLES and has_adjacent_channels(weight):
            self.algorithm = "rows"
            return gemv.rows_job(x, weight, target, epilogue.finish(target, residual))
        return self.convolve(operands, weight[None, :, :, None, None], POINT)


def has_narrow_groups(groups: int, outputs: int, inputs: int) -> bool:
    """Whether a group of so many planes would leave the microkernel's lanes empty."""
    return groups > 1 and outputs <= LANES and inputs <= 4 * LANES


def phases_of(
    operands: Operands, filters: Array, window: Window
) -> Iterator[tuple[Operands, Array, Window]]:
    """A transposed convolution as ordinary ones: outputs a stride apart see the same taps."""
    phases = map(_phases, window.axes(), operands.target.shape[1:3])
    for down, across in itertools.product(*phases):
        part = np.s_[:, down.outputs, across.outputs]
        residual = None if operands.residual is None else operands.residual[part]
        phase = operands._replace(target=operands.target[part], residual=residual)
        taps = filters[..., down.taps, across.taps][..., ::-1, ::-1]
        yield phase, taps, Window.along(down.axis, across.axis)


def _inputs_last(filters: Array, allocate: Allocator) -> tuple[Array, Job]:
    """Filters of one group, as (outputs, height, width, inputs)."""
    ordered = filters[0].transpose(0, 2, 3, 1)
    copied = allocate(ordered.shape)
    return copied, copying_job(ordered, copied)


class _Phase(NamedTuple):
    outputs: slice
    taps: slice
    axis: Axis  # of the convolution with those taps, reversed; its padding may be negative


def _phases(axis: Axis, length: int) -> Iterator[_Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    step, dilation = axis.stride // common, axis.dilation // common
    for phase in range(min(axis.stride, length)):
        offsets = {tap: phase + axis.padding - tap * axis.dilation for tap in range(axis.size)}
        taps = [tap for tap, offset in offsets.items() if offset % axis.stride == 0]
        chosen = slice(taps[0], None, step) if taps else slice(0)
        padding = -offsets[taps[-1]] // axis.stride if taps else 0
        yield _Phase(slice(phase, None, axis.stride), chosen, Axis(len(taps), 1, padding, dilation))


def filters_for(weight: Array, groups: int) -> Array:
    """A layer's weight with an axis for the groups, and with two spatial axes."""
    planar = weight if weight.ndim == 4 else weight[:, :, None]
    return planar.reshape(groups, len(planar) // groups, *planar.shape[1:])
