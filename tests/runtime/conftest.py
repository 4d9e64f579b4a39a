import numpy as np
import pytest

from t7.backends.cpu import eager
from t7.backends.cpu.executor import buffers, pool
from t7.backends.cpu.kernels import images
from tests.runtime.guard_bands import GuardedMemory


@pytest.fixture
def guarded(monkeypatch):
    """Gives the kernels guarded buffers, and scratch memory of exactly the size they asked for."""
    memory, scratch = GuardedMemory(), []

    def working_memory(size):
        scratch.append(memory.empty([size // 4]))
        return scratch[-1].ctypes.data

    def table(*arguments, unguarded=images._table):
        return memory.copy(unguarded(*arguments).view(np.float32)).view(np.int64)

    monkeypatch.setattr(buffers, "block", memory.block)
    monkeypatch.setattr(buffers, "zeros", lambda length: memory.copy(np.zeros(length)))
    monkeypatch.setattr(buffers, "filled", lambda value, n: memory.copy(np.full(n, value)))
    monkeypatch.setattr(images, "_table", table)
    monkeypatch.setattr(pool, "_working_memory", working_memory)
    eager.routine_for.cache_clear()  # its jobs hold buffers that have no guards
    yield memory
    memory.assert_intact()
