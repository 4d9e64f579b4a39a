"""Chooses the kernel for a convolution, and prepares its weights. Eager mode and plans share it."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Allocator, Job
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.executor.pool import run
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels import pooling
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.filtering import Filtering, Operands
from t7.backends.cpu.kernels.gemm import direct, gemv, packing
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.images import has_adjacent_channels, lookup_for
from t7.backends.cpu.kernels.sparse import depthwise, narrow_groups
from t7.backends.cpu.kernels.sparse import forward as sparse
from t7.backends.cpu.kernels.volumes import stacked
from t7.backends.cpu.kernels.winograd import costs, forward
from t7.backends.cpu.kernels.winograd.filters import pack as transform_filters
from t7.backends.cpu.kernels.winograd.schemes import Scheme
from t7.runtime import storage
from t7.runtime.connections import Connections
from t7.runtime.window import Window

Array = np.ndarray
_MOST_UNPACKED_SAMPLES = 4
_MOST_WINOGRAD_GROUPS = 8  # each is a job of its own
POINT, HALVING = Window.of((1, 1)), Window.of((2, 2), (2, 2))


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
        key = storage.address(filters), filters.shape, filters.strides, algorithm, options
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

    def convolve(self, filtering: Filtering) -> list[Job]:
        (x, _, target, _, _), filters, window = filtering
        groups, outputs, inputs = filters.shape[:3]
        assert (x.shape[-1], target.shape[-1]) == (groups * inputs, groups * outputs)
        assert filters.shape[3:] == window.size and len(x) == len(target)
        along_rows = filtering.turned() if filtering.is_upright else filtering
        if scheme := self._scheme(along_rows, along_rows.operands.target.shape):
            return self._winograd_jobs(along_rows, scheme, pool=1)
        return self._direct_jobs(along_rows if target.shape[-2] == 1 else filtering)

    def _direct_jobs(self, filtering: Filtering) -> list[Job]:
        return [self._convolve_directly(filtering)]

    def _convolve_directly(self, filtering: Filtering) -> Job:
        filters, (groups, outputs, inputs) = filtering.filters, filtering.filters.shape[:3]
        (x, lookup, target, epilogue, residual), window = filtering.planar()
        finish = epilogue.finish(target, residual)
        has_taps = filters.size > 0  # a transposed convolution may have phases with none
        if depthwise.suits(groups, outputs, inputs) and has_taps:
            weights = self._prepare(filters.swapaxes(0, 2), "depthwise", _inputs_last)
            return depthwise.convolution_job(x, lookup, window, weights, target, finish)
        if narrow_groups.suits(groups, outputs, inputs) and has_taps:
            packed = self._prepare(filters, "narrow groups", narrow_groups.pack)
            return narrow_groups.convolution_job(x, lookup, window, inputs, packed, target, finish)
        if has_narrow_groups(groups, outputs, inputs) and has_taps:
            return self.convolve_sparsely(filtering, Connections.in_groups(groups, outputs, inputs))
        patches = patches_of(x, lookup, window, target.shape[1:3], groups)
        if groups == 1 and gemv.suits_thin(outputs, patches.run_length) and has_taps:
            weights = self._prepare(filters, "thin", _inputs_last)
            return gemv.thin_job(patches, weights, target, finish)
        packed = self._prepare(filters, "direct", packing.pack)
        return direct.convolution_job(patches, packed, target, finish)

    def convolve_sparsely(
        self, filtering: Filtering, connections: Connections, repairs: bool = False
    ) -> Job:
        """The first three axes of the filters count the connections."""
        (x, lookup, target, epilogue, residual), window = filtering.planar()
        packed = self._prepare(filtering.filters, "sparse", sparse.pack, connections)
        finish = epilogue.finish(target, residual)
        return sparse.convolution_job(
            x, lookup, window, connections, packed, target, finish, repairs
        )

    def _scheme(self, filtering: Filtering, shape: tuple[int, ...]) -> Scheme | None:
        groups, outputs, inputs = filtering.filters.shape[:3]
        if not self.allow_winograd or groups > _MOST_WINOGRAD_GROUPS:
            return None
        target, speedup = (*shape[:-1], outputs), self._direct_speedup(filtering)
        return costs.best_scheme(
            filtering.window, inputs, target, self.weight_cost, self.keeps_ties, speedup
        )

    def _direct_speedup(self, filtering: Filtering) -> float:
        """Over direct convolution in float32."""
        return 1

    def _winograd_jobs(self, filtering: Filtering, scheme: Scheme, pool: int) -> list[Job]:
        jobs = []
        for group in map(filtering.group, range(len(filtering.filters))):
            packed = self._prepare(group.filters, str(scheme), transform_filters, scheme)
            jobs.append(forward.convolution_job(group, scheme, packed, pool, self.keeps_ties))
        return jobs

    def convolve_pooled(self, filtering: Filtering) -> list[Job]:
        """Like `convolve`, but the epilogue takes only the largest of each 2x2 sums."""
        x, lookup, target, _, _ = filtering.operands
        *frames, height, width, outputs = target.shape
        sums = placeholder((*frames, 2 * height, 2 * width, outputs))
        scheme = (
            self._scheme(filtering, sums.shape) if max(filtering.window.dilation) == 1 else None
        )
        if scheme and scheme.down.size % 2 == scheme.across.size % 2 == 0:
            return self._winograd_jobs(filtering, scheme, pool=2)
        summing = self.convolve(filtering._replace(operands=Operands(x, lookup, sums, Epilogue())))
        sums, (_, _, target, epilogue, residual) = (
            stacked(sums),
            filtering.operands.viewed(stacked, stacked),
        )
        finish = epilogue.finish(target, residual)
        return [*summing, pooling.pooling_job(sums, lookup_for(sums), HALVING, target, finish)]

    def panels(self, filters: Array) -> Array:
        """(groups, outputs, inputs) weights, for a kernel of another kind to multiply by."""
        return self._prepare(filters[..., None, None], "direct", packing.pack)

    def linear(self, operands: Operands, weight: Array) -> list[Job]:
        x, _, target, epilogue, residual = operands
        if len(x) <= _MOST_UNPACKED_SAMPLES and has_adjacent_channels(weight):
            self.algorithm = "rows"
            return [gemv.rows_job(x, weight, target, epilogue.finish(target, residual))]
        return self._direct_jobs(Filtering(operands, weight[None, :, :, None, None], POINT))


def has_narrow_groups(groups: int, outputs: int, inputs: int) -> bool:
    """Whether a group of so many planes would leave the microkernel's lanes empty."""
    return groups > 1 and outputs <= LANES and inputs <= 4 * LANES


def _inputs_last(filters: Array, allocate: Allocator) -> tuple[Array, Job]:
    """Filters of one group, as (outputs, *window, inputs)."""
    ordered = np.moveaxis(filters[0], 1, -1)
    copied = allocate(ordered.shape)
    return copied, copying_job(ordered, copied)


def filters_for(weight: Array, groups: int) -> Array:
    """A layer's weight with an axis for the groups, and with at least two spatial axes."""
    planar = weight if weight.ndim > 3 else weight[:, :, None]
    return planar.reshape(groups, len(planar) // groups, *planar.shape[1:])
