"""The LLVM instructions behind `intrinsics`. Importing this teaches them to numba."""

from t7.backends.cpu.jit.emitters import arithmetic, bfloat16, memory, threads

__all__ = ["arithmetic", "bfloat16", "memory", "threads"]
