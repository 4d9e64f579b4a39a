import pytest

from t7.backends.cpu.executor import buffers, pool
from tests.runtime.guard_bands import GuardedMemory


@pytest.fixture
def guarded(monkeypatch):
    """Gives the kernels guarded buffers, and scratch memory of exactly the size they asked for."""
    memory, scratch = GuardedMemory(), []

    def working_memory(size):
        scratch.append(memory.empty([size // 4]))
        return scratch[-1].ctypes.data

    monkeypatch.setattr(buffers, "empty", memory.empty)
    monkeypatch.setattr(pool, "_working_memory", working_memory)
    yield memory
    memory.assert_intact()
