"""The filter transform: weights as one set of GEMM panels for each of Winograd's points."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import (
    Address,
    Allocator,
    Job,
    ceil_div,
    even_share,
    odd_lines,
)
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_less,
    lane_sum,
    prefetch,
    read,
    read_record,
    store,
    write,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, plan_kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import packed_width, panel_width
from t7.backends.cpu.kernels.gemm.packing import (
    Filters,
    fetch_filters,
    filters_of,
    output_lanes,
    row_offset,
)
from t7.backends.cpu.kernels.winograd.schemes import Scheme, part_count, part_start, point_count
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

    The channels count those of all the parts.
    """
    filters, (down, across) = job.filters, job.scheme
    part, channel = divmod(channel, filters.inputs)
    top, left = part_start(down, part // across.parts), part_start(across, part % across.parts)
    plane, energy = filters.address + channel * filters.input_stride, zeros(LANES)
    fetch_filters(filters, plane, output)
    for y in range(down.taps):
        row = top + y * down.stride
        origin = plane + row_offset(filters, row)
        for x in range(across.taps):
            column, value = left + x * across.stride, zeros(LANES)
            if row < filters.height and column < filters.width:
                value = output_lanes(filters, origin + column * filters.column_stride, output)
            store(taps, (y * across.taps + x) * LANES, value)
            energy = fma(value, value, energy)
    return energy


@inlined
def _transform(scheme: Scheme, taps: int, target: int, stride: int) -> None:
    down, across = scheme
    halfway, line = taps + down.taps * across.taps * _VECTOR, down.taps * _VECTOR
    if down.points == 1:
        halfway, line = target, stride
    for y in range(down.taps):
        row = taps + y * across.taps * _VECTOR
        filter_line(across.points, across.taps, row, _VECTOR, halfway + y * _VECTOR, line)
    for x in range(across.points if down.points > 1 else 0):
        place = target + x * down.points * stride
        filter_line(down.points, down.taps, halfway + x * line, _VECTOR, place, stride)


@plan_kernel
def _pack(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    inputs = job.filters.inputs * part_count(job.scheme)
    panel, chunk = divmod(task, ceil_div(inputs, job.inputs_per_task))
    first, start = panel * WIDE, chunk * job.inputs_per_task
    width, outliers = panel_width(job.filters.outputs - first), zeros(LANES)
    for channel in range(start, min(start + job.inputs_per_task, inputs)):
        for lane in range(0, width, LANES):
            energy = _load_filters(job, channel, first + lane, scratch)
            outliers = outliers + if_less(energy, _LARGEST_NORM**2, 0.0, 1.0)
            place = job.packed + (first * inputs + channel * width + lane) * FLOAT
            for point in range(point_count(job.scheme)):
                prefetch(place + point * job.point_stride + 2 * width * FLOAT)
            _transform(job.scheme, scratch, place, job.point_stride)
    write(job.outliers, task, lane_sum(outliers))


def _layout(array: np.ndarray, scheme: Scheme) -> tuple[int, int, int]:
    """The floats in a point's panels, the inputs that a task packs, and the number of tasks."""
    outputs, inputs = array.shape[1], array.shape[2] * part_count(scheme)
    chunk = even_share(inputs, _INPUTS_PER_TASK)
    return packed_width(outputs) * inputs, chunk, ceil_div(outputs, WIDE) * ceil_div(inputs, chunk)


def interleaved(array: np.ndarray) -> Filters:
    """With a volume's rows in the order of its `tiled_window`."""
    return filters_of(array.swapaxes(3, 4) if array.ndim == 6 else array)


def pack(array: np.ndarray, allocate: Allocator, scheme: Scheme) -> tuple[np.ndarray, Job]:
    """One set of panels for each point, and the job that fills them."""
    (floats, chunk, tasks), (down, across) = _layout(array, scheme), scheme
    packed = allocate((point_count(scheme), odd_lines((floats + tasks) * FLOAT) // FLOAT))
    record = _Packing(interleaved(array), *weights_of(array, packed, scheme)[:3], scheme, chunk)
    return packed, Job(_pack, record, tasks, (across.taps + across.points) * down.taps * _VECTOR)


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
