"""One rule for each op: how it becomes jobs for the kernels. Eager mode and plans share them."""

from t7.backends.cpu.rules import (
    convolution,
    indexing,
    layout,
    normalization,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
)
from t7.backends.cpu.rules.base import RULES, Rule, rule
from t7.runtime.ops import custom, sources
from t7.runtime.ops.indexing import ArgMax, ArgSort, Gather, Offset
from t7.runtime.ops.layout import Alias

__all__ = [
    "RULES",
    "convolution",
    "indexing",
    "layout",
    "normalization",
    "pointwise",
    "pooling",
    "products",
    "recurrent",
    "reductions",
    "resampling",
]


@rule(
    Alias,
    ArgMax,
    ArgSort,
    Gather,
    Offset,
    custom.CustomGradient,
    sources.Count,
    sources.Fill,
    sources.Noise,
)
class ByReference(Rule):
    """These have no kernel."""

    ranks = ()
