"""How many threads the kernels use."""

import os

from t7.errors import T7Error
from t7.machine import usable_cores

_chosen: int | None = None


def set_num_threads(count: int) -> None:
    """Use so many threads, in place of T7_NUM_THREADS or else one for each usable core."""
    global _chosen
    if not isinstance(count, int) or count < 1:
        raise T7Error(f"the number of threads must be a whole number from 1 up, not {count!r}")
    _chosen = count


def get_num_threads() -> int:
    if _chosen is None:
        text = os.environ.get("T7_NUM_THREADS") or str(usable_cores())
        if not text.isdecimal() or int(text) < 1:
            raise T7Error(f"T7_NUM_THREADS must be a whole number from 1 up, not {text!r}")
        set_num_threads(int(text))
    return _chosen or 1
