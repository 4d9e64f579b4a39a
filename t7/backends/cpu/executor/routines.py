"""Eager calls of the kernels. Their jobs are kept, as making them takes longer than many run."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Job, addresses_in
from t7.backends.cpu.executor.placeholders import (
    Buffer,
    MovableProgram,
    Placeholder,
    strided_placeholder,
)
from t7.backends.cpu.executor.thread_count import get_num_threads
from t7.backends.cpu.jit.target import FLOAT

Work = tuple[Any, Sequence[Job]]  # a placeholder, and the jobs that fill it


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Routine(NamedTuple):
    program: MovableProgram
    new_shapes: list[tuple[int]]  # of the regions that follow the arguments'
    result: Placeholder


@lru_cache(1024)
def _made(describe: Callable[..., Work], threads: int, *key: Any) -> _Routine:
    arguments = []
    regions: list[Buffer] = []
    for argument in key:
        if isinstance(argument, _Layout):
            argument = strided_placeholder(*argument, region=len(regions))
            regions.append(argument.buffer)
        arguments.append(argument)
    given, (result, jobs) = len(regions), describe(*arguments)
    for job in jobs:
        for _, address in addresses_in(job.record):
            if isinstance(address.array, Placeholder) and address.array.buffer not in regions:
                address.array.buffer.region = len(regions)
                regions.append(address.array.buffer)
    return _Routine(MovableProgram(jobs), [(b.size // FLOAT,) for b in regions[given:]], result)


def routine(describe: Callable[..., Work]) -> Callable[..., np.ndarray]:
    """Turns a description of work on placeholders into a function of float32 arrays.

    Its other arguments must be hashable.
    """

    @wraps(describe)
    def run(*arguments: Any) -> np.ndarray:
        regions = [a for a in arguments if isinstance(a, np.ndarray)]
        assert all(array.dtype == np.float32 for array in regions)
        key = [_Layout(a.shape, a.strides) if isinstance(a, np.ndarray) else a for a in arguments]
        program, new_shapes, result = _made(describe, get_num_threads(), *key)
        regions += map(buffers.empty, new_shapes)
        program(program.moved(regions))
        return result.within(regions)

    return run
