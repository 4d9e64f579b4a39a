"""Volumes as images: the frames lie one under another, and a window reaches across them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.kernels.images import OUTSIDE, Lookup, tap_positions
from t7.runtime.window import Axis, Window


def stacked(array: np.ndarray) -> np.ndarray:
    """A (batch, [depth,] height, width, channels) array as images."""
    return np.reshape(array, (len(array), -1, *array.shape[-2:]), copy=False)


def stacked_rows(frames: np.ndarray, rows: np.ndarray, height: int) -> np.ndarray:
    """The numbers of these rows of these frames, which broadcast."""
    return np.where((frames < 0) | (rows < 0), OUTSIDE, frames * height + rows)


def unfolded(window: Window, sizes: Sequence[Any], counts: Sequence[Any]) -> tuple[Lookup, Window]:
    """A window of any rank as a planar one, with its taps in the same order.

    `sizes` are the input's, and `counts` the output's. On a volume, the lookup lists for each row
    of the output the rows that it reads in one frame after another.
    """
    if len(window.size) < 3:
        return Lookup((1, *map(int, sizes))[-2:]), window.planar
    (depth, height, width), (deep, down, across) = map(int, sizes), window.axes()
    frames, rows = tap_positions(deep, depth, counts[0]), tap_positions(down, height, counts[1])
    table = stacked_rows(frames[:, None, :, None], rows[:, None, :], height).ravel()
    taps = deep.size * down.size
    return Lookup((depth * height, width), (table, None)), Window.along(Axis(taps, taps), across)
