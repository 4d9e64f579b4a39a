"""The cost model that chooses between direct convolution and each of Winograd's schemes.

Its unit is one row of a GEMM: a multiply-add with each weight. The constants are empirical.
"""

from t7.backends.cpu.executor.jobs import ceil_div
from t7.backends.cpu.kernels.gemm.microkernel import FEWER_ROWS
from t7.backends.cpu.kernels.winograd.tiles import MOST_POINTS, Scheme, scheme_of, tile_count
from t7.runtime.window import Window

# The transforms work on whole vectors of channels, and the widest register holds so many.
_FEWEST_CHANNELS = 16
# The multiply-adds that take as long as transforming one value, with its loads and stores.
_TRANSFORM_COST = 12
# So many weights (160 kB) stay in a core's L2 cache beside the inputs.
_CACHED_WEIGHTS = 40_000
# More come from further away, which takes as long as so many rows: a GEMM of fewer is memory-bound.
_ROWS_PER_FETCH = 16
# Winograd's many small GEMMs run further below the peak rate than direct convolution's large one.
_SMALL_GEMM_PENALTY = 1.15


def best_scheme(
    window: Window, inputs: int, target: tuple[int, ...], weight_cost: float
) -> Scheme | None:
    """The quickest for an output of this shape, or None for direct convolution.

    Packing and storing the weights counts as `weight_cost` rows more.
    """
    outputs, stride = target[3], window.stride[0]
    taps = ceil_div(max(window.size), stride)
    is_regular = window.stride == (stride, stride) and window.dilation == (1, 1)
    if not is_regular or min(inputs, outputs) < _FEWEST_CHANNELS:
        return None

    def cost(scheme: Scheme | None) -> float:
        """For one pair of an input and an output channel."""
        weights, rows = window.size[0] * window.size[1], float(tile_count(target, 1))
        if scheme:
            weights = (scheme.points * stride) ** 2
            # All the inputs share an output's transform, and all the outputs an input's.
            transforms = _TRANSFORM_COST * (1 / inputs / stride**2 + 1 / outputs)
            rows = tile_count(target, scheme.size) * (1 + transforms)
        is_cached = weights * inputs * outputs <= _CACHED_WEIGHTS
        rows = max(rows, FEWER_ROWS if is_cached else _ROWS_PER_FETCH)
        return weights * (rows + weight_cost) * (_SMALL_GEMM_PENALTY if scheme else 1)

    schemes = [scheme_of(points, taps, stride) for points in (4, MOST_POINTS) if 1 < taps < points]
    return min([None, *schemes], key=cost)
