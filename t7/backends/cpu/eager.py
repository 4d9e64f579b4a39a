"""Single ops, as they come. Their steps are kept, as making them takes longer than many run."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from t7.runtime.ops.base import Op
from t7.thread_count import get_num_threads

if TYPE_CHECKING:
    from t7.backends.cpu.routine import Routine

_LARGE = 1 << 14  # elements; numpy finishes a cheap op on fewer before a kernel has started


def evaluate(op: Op, *arrays: Any) -> Any:
    """By the op's rule, if that serves these arrays and is worth starting."""
    kind: Any = type(op)
    if not arrays or arrays[0].dtype == np.float64 or not _is_worth_a_kernel(kind, arrays):
        return op.evaluate(*arrays)
    arrays = tuple(array if array is None else np.asarray(array) for array in arrays)
    layouts = [
        array if array is None else (array.shape, array.strides, array.dtype) for array in arrays
    ]
    routine = routine_for(kind, tuple(vars(op).values()), get_num_threads(), *layouts)
    return routine(arrays) if routine else op.evaluate(*arrays)


@cache
def _condition(kind: Any) -> tuple[float, bool]:
    """The least size, and whether the first input must be channels-last."""
    from t7.backends.cpu.rules.base import RULES, Eagerly  # slow, and `import t7` must not be

    rule = RULES.get(kind)
    return {
        Eagerly.ALWAYS: (0, False),
        Eagerly.IF_LARGE: (_LARGE, True),
        Eagerly.IF_LARGE_ANYHOW: (_LARGE, False),
        Eagerly.NEVER: (np.inf, True),
    }[rule.eagerly if rule and rule.ranks else Eagerly.NEVER]


def _is_worth_a_kernel(kind: Any, arrays: tuple[Any, ...]) -> bool:
    least, wants_channels_last = _condition(kind)
    if wants_channels_last:
        x = arrays[0]
        return x.size >= least and x.ndim > 1 and x.strides[1] == x.itemsize
    return not least or max([array.size for array in arrays]) >= least


@lru_cache(1024)
def routine_for(kind: Any, options: tuple, threads: int, *layouts: Any) -> Routine | None:
    from t7.backends.cpu.routine import lowered

    return lowered(kind(*options), layouts)
