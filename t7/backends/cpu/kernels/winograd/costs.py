"""The cost model that chooses between direct convolution and each of Winograd's schemes.

Its unit is one row of a GEMM: a multiply-add with each weight. The constants are empirical.
"""

import math

from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels.gemm.microkernel import FEWER_ROWS, packed_width
from t7.backends.cpu.kernels.winograd.grid import tiles_along
from t7.backends.cpu.kernels.winograd.schemes import Scheme, part_count, point_count, schemes_for
from t7.runtime.window import Window

# The transforms work on whole vectors of channels, and the widest register holds so many.
_FEWEST_CHANNELS = 16
_FEWEST_OUTPUTS = 4  # fewer are quicker with the sum across the lanes
# The multiply-adds that take as long as transforming one value, with its loads and stores.
_TRANSFORM_COST = 9
# Those that take as long as finding a tile, testing it and listing its outputs.
_TILE_COST = 3000
# So many weights (160 kB) stay in a core's L2 cache beside the inputs.
_CACHED_WEIGHTS = 40_000
# More come from further away, which takes as long as so many rows: a GEMM of fewer is memory-bound.
_ROWS_PER_FETCH = 16
# Winograd's many small GEMMs run further below the peak rate than direct convolution's large one.
_SMALL_GEMM_PENALTY = 1.15


def candidates(window: Window, inputs: int, keeps_ties: bool) -> list[Scheme]:
    """The guards see ties only among neighbours in one strip, and by whole vectors of channels.

    Where there are many ties, the tiles of a single row would be too small to convolve directly.
    """
    if not keeps_ties:
        return schemes_for(window)
    if inputs < _FEWEST_CHANNELS or max(window.dilation[-2:]) > 1:
        return []
    return [scheme for scheme in schemes_for(window) if scheme.down.points > 1]


def best_scheme(
    window: Window,
    inputs: int,
    target: tuple[int, ...],
    weight_cost: float,
    keeps_ties: bool,
    direct_speedup: float = 1,
) -> Scheme | None:
    """The quickest for an output of this shape, or None for direct convolution.

    Packing and storing the weights counts as `weight_cost` rows more.
    """
    *frames, height, width, outputs = target
    if outputs < (_FEWEST_CHANNELS if keeps_ties else _FEWEST_OUTPUTS):
        return None
    outputs, weight_cost = packed_width(outputs), weight_cost / direct_speedup

    def cost(scheme: Scheme | None) -> float:
        """For one pair of an input and an output channel."""
        weights, rows = math.prod(window.size), float(math.prod(target[:-1]))
        if scheme:
            weights = point_count(scheme) * part_count(scheme)
            tiles = map(tiles_along, window.axes()[-2:], scheme, (height, width))
            # All the inputs share an output's transform, and all the outputs an input's.
            shares = 1 / inputs / part_count(scheme) + max(LANES / inputs, 1) / outputs
            overhead = _TRANSFORM_COST * shares + _TILE_COST / (weights * inputs * outputs)
            rows = math.prod([*frames, *tiles]) * (1 + overhead)
        else:
            rows /= direct_speedup
        is_cached = weights * inputs * outputs <= _CACHED_WEIGHTS
        rows = max(rows, FEWER_ROWS if is_cached else _ROWS_PER_FETCH)
        return weights * (rows + weight_cost) * (_SMALL_GEMM_PENALTY if scheme else 1)

    return min([None, *candidates(window, inputs, keeps_ties)], key=cost)
