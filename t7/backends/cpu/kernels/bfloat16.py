"""Products of bfloat16 numbers, summed in float32.

Two of them take a float32's place: channel c is paired with channel c + half the channels. So
patches, panels and epilogues stay as they are, on half as many channels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    Address,
    Allocator,
    Job,
    ceil_div,
    items_per_task,
    round_up,
)
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit import target as cpu
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    first_of_pairs,
    fma,
    lane_sum,
    load,
    load_before,
    pairs_of,
    read_record,
    second_of_pairs,
    store_before,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.kernels.epilogue import Finish, finish_vector
from t7.backends.cpu.kernels.filtering import Filtering, Operands
from t7.backends.cpu.kernels.gemm import direct, microkernel, packing
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.images import Image, has_adjacent_channels, image_of, pixel

Array = np.ndarray
_FEWEST_INPUTS = 16  # with fewer, patches are too short for the microkernel to be the limit
_FEWEST_USES = 32  # products for each input value, to pay for the pass that narrows it
_FEWEST_OUTPUTS = 8  # fewer are quicker with the sum across the lanes
_MOST_CACHED = 1 << 20  # bytes; a Linear with more waits for memory, and so gains on any CPU
_MOST_SAMPLES, _STREAMS = 4, 4  # of a matrix-vector product: its inputs, and rows read together


@dataclass
class Bfloat16Convolver(Convolver):
    """Narrows each layer that gains by it, and leaves the others in float32."""

    narrows: bool = True

    def as_in_forward(self, is_large: bool) -> Convolver:
        return replace(super().as_in_forward(is_large), narrows=False)  # type: ignore[call-arg]

    def _direct_jobs(self, filtering: Filtering) -> list[Job]:
        if self._direct_speedup(filtering) == 1:
            return super()._direct_jobs(filtering)
        (x, lookup, target, epilogue, residual), window = filtering.planar()
        pairs, narrowing = _narrowed(x, placeholder)
        patches = patches_of(pairs, lookup, window, target.shape[1:3], 1)
        packed = self._prepare(filtering.filters, "direct bfloat16", _pack)
        finish, multiplier = epilogue.finish(target, residual), microkernel.bfloat16_microkernel
        return [narrowing, direct.convolution_job(patches, packed, target, finish, multiplier)]

    def _direct_speedup(self, filtering: Filtering) -> float:
        groups, outputs, inputs = filtering.filters.shape[:3]
        x, _, target, _, _ = filtering.operands
        is_wide = groups == 1 and inputs >= _FEWEST_INPUTS and outputs >= _FEWEST_OUTPUTS
        pays = is_wide and filtering.filters.size * target[..., 0].size >= _FEWEST_USES * x.size
        return 2 if self.narrows and cpu.MULTIPLIES_BFLOAT16 and pays else 1

    def linear(self, operands: Operands, weight: Array) -> list[Job]:
        x, _, target, epilogue, residual = operands
        waits_for_memory = len(x) <= _MOST_SAMPLES and weight.nbytes > _MOST_CACHED
        if not (self.narrows and waits_for_memory and has_adjacent_channels(weight)):
            return super().linear(operands, weight)
        pairs = self._prepare(weight[:, None, None], "rows bfloat16", _narrowed)
        per_task = round_up(items_per_task(len(weight), ceil_div(weight.shape[1], 8)), 16)
        finish = epilogue.finish(target, residual)
        record = _Rows(image_of(x), image_of(target), finish, Address.of(pairs), per_task)
        return [Job(_multiply_rows, record, ceil_div(len(weight), per_task), LANES * FLOAT)]


def rounded(x: Array) -> Array:
    """The float32 numbers that bfloat16 can hold: the nearest, and of two such the even one."""
    bits = x.view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(x), np.float32(np.nan), nearest)


def _pack(filters: Array, allocate: Allocator) -> tuple[Array, Job]:
    bits, half = rounded(filters).view(np.uint32), ceil_div(filters.shape[2], 2)
    pairs = bits[:, :, :half] >> 16
    pairs[:, :, : filters.shape[2] - half] |= bits[:, :, half:]
    return packing.pack(pairs.view(np.float32), allocate)


class _Narrowing(NamedTuple):
    source: Image
    pairs: Image
    rows_per_task: int


@kernel_in("bfloat16")
def _narrow(address: int, task: int, scratch: int) -> None:
    job = read_record(_Narrowing, address)
    source, half, first = job.source, job.pairs.channels, task * job.rows_per_task
    for row in range(first, min(first + job.rows_per_task, source.batch * source.height)):
        sample, y = divmod(row, source.height)
        for x in range(source.width):
            origin, place = pixel(source, sample, y, x), pixel(job.pairs, sample, y, x)
            for c in range(0, half, LANES):
                second = load_before(origin, half + c, source.channels)
                store_before(place, c, half, pairs_of(load_before(origin, c, half), second))


def _narrowed(images: Array, allocate: Allocator) -> tuple[Array, Job]:
    batch, height, width, channels = images.shape
    pairs = allocate((batch, height, width, ceil_div(channels, 2)))
    rows = items_per_task(batch * height, width * channels)
    record = _Narrowing(image_of(images), image_of(pairs), rows)
    return pairs, Job(_narrow, record, ceil_div(batch * height, rows))


class _Rows(NamedTuple):
    source: Image  # (batch, 1, 1, inputs), in float32
    target: Image
    finish: Finish
    pairs: Address  # (outputs, half the inputs)
    outputs_per_task: int


@inlined
def _add_products(first: Vector, second: Vector, pairs: Vector, total: Vector) -> Vector:
    return total + fma(first, first_of_pairs(pairs), second * second_of_pairs(pairs))


@kernel_in("bfloat16")
def _multiply_rows(address: int, task: int, scratch: int) -> None:
    job = read_record(_Rows, address)
    inputs, start = job.source.channels, task * job.outputs_per_task
    half, end = ceil_div(inputs, 2), min(start + job.outputs_per_task, job.target.channels)
    for output in range(start, end, _STREAMS):
        row0 = job.pairs + output * half * FLOAT
        row1 = job.pairs + min(output + 1, end - 1) * half * FLOAT
        row2 = job.pairs + min(output + 2, end - 1) * half * FLOAT
        row3 = job.pairs + min(output + 3, end - 1) * half * FLOAT
        for sample in range(job.source.batch):
            origin = pixel(job.source, sample, 0, 0)
            a = b = c = d = zeros(LANES)
            for term in range(0, half, LANES):
                first = load_before(origin, term, half)
                second = load_before(origin, half + term, inputs)
                a = _add_products(first, second, load_before(row0, term, half), a)
                b = _add_products(first, second, load_before(row1, term, half), b)
                c = _add_products(first, second, load_before(row2, term, half), c)
                d = _add_products(first, second, load_before(row3, term, half), d)
            for index, total in enumerate((a, b, c, d)):
                write(scratch, index, lane_sum(total))
            place = pixel(job.target, sample, 0, 0)
            residual = pixel(job.finish.residual, sample, 0, 0)
            stop = min(output + _STREAMS, end)
            finish_vector(job.finish, load(scratch, 0), place, residual, output, stop)
