"""Functions of arrays and numbers, in two forms with the same names: `plain` and `tuned`.

The plain form is numpy. It serves float64 and volumes, and is the tuned form's test oracle.
The tuned form is imported only once it is needed.
"""

import importlib
from functools import cache
from types import ModuleType

import numpy as np

from t7.runtime import reference

_SMALLEST_TUNED_GLUE = 1 << 14  # elements; numpy finishes less before a kernel has started


@cache
def _tuned() -> ModuleType:
    return importlib.import_module("t7.backends.cpu.tuned")


def thread_count() -> int:
    return importlib.import_module("t7.backends.cpu.executor.thread_count").get_num_threads()


def for_work(x: np.ndarray) -> ModuleType:
    """The form that convolves, pools or normalises x."""
    return _tuned() if x.dtype == np.float32 and x.ndim <= 4 else reference


def for_glue(x: np.ndarray) -> ModuleType:
    """The form that does cheap work on x, and keeps a batch of images channels-last."""
    return for_work(x) if x.ndim == 4 and x.size >= _SMALLEST_TUNED_GLUE else reference
