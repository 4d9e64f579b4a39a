"""Laying filters out as the microkernel's panels."""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Allocator, Job, ceil_div, items_per_task
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    gather,
    load,
    prefetch,
    read_record,
    store,
    transpose_square,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import FLOAT, LANES, SQUARE, WIDE
from t7.backends.cpu.kernels.gemm.microkernel import packed_width, panel_width

_PLANES_AHEAD = 4


class Filters(NamedTuple):
    """A (groups, outputs, inputs, [depth,] height, width) array with any strides, in bytes."""

    address: Address
    groups: int
    outputs: int
    inputs: int
    height: int  # of all the frames, one under another
    width: int
    frame_height: int
    group_stride: int
    output_stride: int
    input_stride: int
    frame_stride: int
    row_stride: int
    column_stride: int


def filters_of(array: np.ndarray) -> Filters:
    assert array.dtype == np.float32
    deep = array if array.ndim == 6 else array[:, :, :, None]
    *planes, depth, height, width = deep.shape
    sizes = *planes, depth * height, width, height
    return Filters(Address.of(array), *sizes, *deep.strides)


@inlined
def row_offset(filters: Filters, y: int) -> int:
    frame, row = (0, y) if y < filters.frame_height else divmod(y, filters.frame_height)
    return frame * filters.frame_stride + row * filters.row_stride


@inlined
def output_lanes(filters: Filters, address: int, output: int) -> Vector:
    """One tap of the filters from `output` on. Lanes past the last filter repeat it."""
    first = min(output, filters.outputs - 1)
    address += first * filters.output_stride
    if filters.output_stride == FLOAT and filters.outputs - first >= LANES:
        return load(address, 0)
    return gather(address, filters.output_stride, filters.outputs - first)


@inlined
def fetch_filters(filters: Filters, plane: int, output: int) -> None:
    """A vector of filters a few planes on. Theirs are strides that the CPU does not foresee."""
    for index in range(output, output + LANES):
        prefetch(plane + _PLANES_AHEAD * filters.input_stride + index * filters.output_stride)


class _Packing(NamedTuple):
    filters: Filters
    packed: Address
    group_size: int  # floats
    inputs_per_task: int


@inlined
def _lies_in_rows(filters: Filters) -> bool:
    return filters.height * filters.width == 1 and filters.input_stride == FLOAT


@inlined
def _transpose_rows(
    filters: Filters, origin: int, panel: int, width: int, start: int, end: int
) -> None:
    """Several times as quick as gathering. The last square overlaps the one before."""
    for output in range(0, width, SQUARE):
        for channel in range(start, end, SQUARE):
            term = min(channel, end - SQUARE)
            source = origin + output * filters.output_stride + term * FLOAT
            target = panel + (term * width + output) * FLOAT
            rows = source, filters.output_stride, SQUARE
            transpose_square(rows, (target, width * FLOAT, SQUARE))


@kernel
def _pack(address: int, task: int, scratch: int) -> None:
    job = read_record(_Packing, address)
    filters = job.filters
    panels = ceil_div(filters.outputs, WIDE)
    chunks = ceil_div(filters.inputs, job.inputs_per_task)
    group, first = task // chunks // panels, task // chunks % panels * WIDE
    start = task % chunks * job.inputs_per_task
    width, terms = (
        panel_width(filters.outputs - first),
        filters.height * filters.width * filters.inputs,
    )
    panel = job.packed + (group * job.group_size + first * terms) * FLOAT
    end = min(start + job.inputs_per_task, filters.inputs)
    origin = filters.address + group * filters.group_stride
    if _lies_in_rows(filters) and first + width <= filters.outputs and end - start >= SQUARE:
        _transpose_rows(filters, origin + first * filters.output_stride, panel, width, start, end)
        return
    for channel in range(start, end):
        plane = origin + channel * filters.input_stride
        for lane in range(0, width, LANES):
            fetch_filters(filters, plane, first + lane)
            for y in range(filters.height):
                row = plane + row_offset(filters, y)
                for x in range(filters.width):
                    tap = row + x * filters.column_stride
                    term = (y * filters.width + x) * filters.inputs + channel
                    store(panel, term * width + lane, output_lanes(filters, tap, first + lane))


def pack(array: np.ndarray, allocate: Allocator) -> tuple[np.ndarray, Job]:
    """Panels for an array of Filters, and the job that fills them."""
    filters = filters_of(array)
    taps = filters.height * filters.width
    packed = allocate((filters.groups, packed_width(filters.outputs) * taps * filters.inputs))
    panels = filters.groups * ceil_div(filters.outputs, WIDE)
    chunk = items_per_task(filters.inputs * panels, max(taps, 1) * WIDE)
    record = _Packing(filters, Address.of(packed), packed.shape[1], chunk)
    return packed, Job(_pack, record, panels * ceil_div(filters.inputs, chunk))
