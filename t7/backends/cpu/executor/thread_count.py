"""How many threads the kernels use."""

import os

from t7.errors import T7Error

_chosen: int | None = None


def set_num_threads(count: int) -> None:
    """Use so many threads, in place of T7_NUM_THREADS or else one for each available core."""
    global _chosen
    if not isinstance(count, int) or count < 1:
        raise T7Error(f"the number of threads must be a whole number from 1 up, not {count!r}")
    _chosen = count


def get_num_threads() -> int:
    if _chosen is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        text = os.environ.get("T7_NUM_THREADS") or str(cores or 1)
        if not text.isdecimal() or int(text) < 1:
            raise T7Error(f"T7_NUM_THREADS must be a whole number from 1 up, not {text!r}")
        set_num_threads(int(text))
    return _chosen or 1
