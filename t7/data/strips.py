"""Working on a picture a few rows at a time, so that temporaries stay small and in the cache."""

from collections.abc import Callable

import numpy as np

from t7.limits import require_memory

_STRIP_PIXELS = 2**16


def in_strips(function: Callable[[slice], np.ndarray], height: int, width: int) -> np.ndarray:
    """What `function` gives for each strip of rows, joined along the second axis from the end."""
    step = max(_STRIP_PIXELS // max(width, 1), 8)
    first = function(slice(0, min(step, height)))
    if height <= step:
        return first
    require_memory(first.nbytes // step * height, "the picture")
    whole = np.empty((*first.shape[:-2], height, first.shape[-1]), first.dtype)
    whole[..., :step, :] = first
    for top in range(step, height, step):
        rows = slice(top, min(top + step, height))
        whole[..., rows, :] = function(rows)
    return whole
