"""Rows that are read or written at indices, and the casts that make those indices.

A kernel cannot raise an error. Each task leaves a word: an index that was out of range, or 0.
"""

from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import INT, Address, Job, ceil_div, items_per_task
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.jit.intrinsics import (
    load_before,
    read,
    read_int,
    read_record,
    store_before,
    write,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES

_LEAST_INTEGER = -(2**63)  # which no index can be


class _Casting(NamedTuple):
    source: Address
    target: Address
    size: int
    per_task: int
    to_float: int


@kernel_in("indexing")
def _cast(address: int, task: int, scratch: int) -> None:
    job = read_record(_Casting, address)
    for index in range(task * job.per_task, min((task + 1) * job.per_task, job.size)):
        if job.to_float:
            write(job.target, index, read_int(job.source, index))
        else:
            number = read(job.source, index)
            write_int(job.target, index, int(number) if abs(number) < 2.0**63 else _LEAST_INTEGER)


def casting_job(x: np.ndarray, target: np.ndarray) -> Job:
    """Between float32 and int64."""
    assert x.flags.c_contiguous and target.flags.c_contiguous
    per_task = items_per_task(x.size, 1)
    record = _Casting(Address.of(x), Address.of(target), x.size, per_task, target.itemsize == FLOAT)
    return Job(_cast, record, ceil_div(x.size, per_task))


class _Indexing(NamedTuple):
    source: Address
    indices: Address
    target: Address
    faults: Address
    rows: int  # of the target
    width: int
    per_task: int
    source_rows: int
    source_width: int


@kernel_in("indexing")
def _take(address: int, task: int, scratch: int) -> None:
    job = read_record(_Indexing, address)
    write_int(job.faults, task, 0)
    for row in range(task * job.per_task, min((task + 1) * job.per_task, job.rows)):
        index = read_int(job.indices, row)
        if not 0 <= index < job.source_rows:
            write_int(job.faults, task, index)
            index = 0
        origin, place = job.source + index * job.width * FLOAT, job.target + row * job.width * FLOAT
        for column in range(0, job.width, LANES):
            store_before(place, column, job.width, load_before(origin, column, job.width))


@kernel_in("indexing")
def _scatter_add(address: int, task: int, scratch: int) -> None:
    job = read_record(_Indexing, address)
    write_int(job.faults, task, 0)
    for row in range(task * job.per_task, min((task + 1) * job.per_task, job.rows)):
        place = job.target + row * job.width * FLOAT
        for column in range(0, job.width, LANES):
            store_before(place, column, job.width, zeros(LANES))
        for at in range(row * job.source_width, (row + 1) * job.source_width):
            index = read_int(job.indices, at)
            if 0 <= index < job.width:
                write(place, index, read(place, index) + read(job.source, at))
            else:
                write_int(job.faults, task, index)


def indexing_job(
    source: np.ndarray, indices: np.ndarray, target: np.ndarray, scatters: bool
) -> tuple[Job, np.ndarray]:
    """Takes the source's rows, or scatters each within a row. Also gives the tasks' words."""
    assert all(array.flags.c_contiguous for array in (source, indices, target))
    assert indices.itemsize == INT and indices.size == (source.size if scatters else len(target))
    per_task = items_per_task(*target.shape)
    faults = placeholder([ceil_div(len(target), per_task)], indices.dtype)
    addresses = tuple(map(Address.of, (source, indices, target, faults)))
    record = _Indexing._make((*addresses, *target.shape, per_task, *source.shape))
    return Job(_scatter_add if scatters else _take, record, len(faults)), faults
