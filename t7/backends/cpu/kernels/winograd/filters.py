"""The filter transform: weights as one set of GEMM panels for each of Winograd's points."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    Address,
    Allocator,
    Job,
    ceil_div,
    even_share,
)
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_less,
    lane_sum,
    read,
    read_record,
    store,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, plan_kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import (
    Filters,
    filters_of,
    output_lanes,
    packed_width,
    panel_width,
)
from t7.backends.cpu.kernels.winograd.tiles import (
    Scheme,
    odd_lines,
)
from t7.backends.cpu.kernels.winograd.transforms import filter_line

_VECTOR = LANES * FLOAT
_INPUTS_PER_TASK = 32
# The transform mixes a filter's taps, so a huge one spoils the outputs at which it meets a zero.
# Trained weights stay far below this norm, and at it the error is under 1e-4 of the input.
_LARGEST_NORM = 64.0


class _Packing(NamedTuple):
    filters: Filters
    packed: Address
    point_stride: int
    outliers: Address
    scheme: Scheme
    inputs_per_task: int


@inlined
def _load_filters(job: _Packing, channel: int, output: int, taps: int) -> Vector:
    """Copy a vector of filters' taps for one input channel, and give their sums of squares.

    The channels count the offsets within a stride too.
    """
    filters, side, stride = job.filters, job.scheme.taps, job.scheme.stride
    offset, channel = divmod(channel, filters.inputs)
    plane = filters.address + channel * filters.input_stride
    energy = zeros(LANES)
    for y in range(side):
        for x in range(side):
            row, column = y * stride + offset // stride, x * stride + offset % stride
            value = zeros(LANES)
            if row < filters.height and column < filters.width:
                tap = plane + row * filters.row_stride + column * filters.column_stride
                value = output_lanes(filters, tap, output)
            store(taps, (y * side + x) * LANES, value)
            energy = fma(value, value, energy)
    return energy


@plan_kernel
def _pack(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    points, taps = job.scheme.points, job.scheme.taps
    inputs, halfway = job.filters.inputs * job.scheme.stride**2, scratch + taps * taps * _VECTOR
    panel, chunk = divmod(task, ceil_div(inputs, job.inputs_per_task))
    first, start = panel * WIDE, chunk * job.inputs_per_task
    width, outliers = panel_width(job.filters.outputs - first), zeros(LANES)
    for channel in range(start, min(start + job.inputs_per_task, inputs)):
        for lane in range(0, width, LANES):
            energy = _load_filters(job, channel, first + lane, scratch)
            outliers = outliers + if_less(energy, _LARGEST_NORM**2, 0.0, 1.0)
            for y in range(taps):
                row = scratch + y * taps * _VECTOR
                filter_line(points, taps, row, _VECTOR, halfway + y * _VECTOR, taps * _VECTOR)
            place = job.packed + (first * inputs + channel * width + lane) * FLOAT
            for x in range(points):
                column, target = halfway + x * taps * _VECTOR, place + x * points * job.point_stride
                filter_line(points, taps, column, _VECTOR, target, job.point_stride)
    write(job.outliers, task, lane_sum(outliers))


def _layout(array: np.ndarray, scheme: Scheme) -> tuple[int, int, int]:
    """The floats in a point's panels, the inputs that a task packs, and the number of tasks."""
    outputs, inputs = array.shape[1], array.shape[2] * scheme.stride**2
    chunk = even_share(inputs, _INPUTS_PER_TASK)
    return packed_width(outputs) * inputs, chunk, ceil_div(outputs, WIDE) * ceil_div(inputs, chunk)


def pack(array: np.ndarray, allocate: Allocator, scheme: Scheme) -> tuple[np.ndarray, Job]:
    """One set of panels for each point, and the job that fills them."""
    floats, chunk, tasks = _layout(array, scheme)
    packed = allocate((scheme.points**2, odd_lines((floats + tasks) * FLOAT) // FLOAT))
    record = _Packing(filters_of(array), *weights_of(array, packed, scheme)[:3], scheme, chunk)
    return packed, Job(_pack, record, tasks, (scheme.taps + scheme.points) * scheme.taps * _VECTOR)


class Weights(NamedTuple):
    """What `pack` made, as a kernel reads it."""

    panels: Address
    point_stride: int
    outliers: Address  # how many filters each of the packing's tasks found too large, or NaN
    tasks: int


def weights_of(array: np.ndarray, packed: np.ndarray, scheme: Scheme) -> Weights:
    floats, _, tasks = _layout(array, scheme)
    return Weights(Address.of(packed), packed.strides[0], Address.of(packed[0, floats:]), tasks)


@inlined
def has_outliers(weights: Weights) -> bool:
    count = 0.0
    for task in range(weights.tasks):
        count += read(weights.outliers, task)
    return count > 0
