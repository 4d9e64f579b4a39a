"""One rule for each op: how it becomes jobs for the kernels. Eager mode and plans share them."""

from t7.backends.cpu.rules import (
    convolution,
    layout,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resampling,
)
from t7.backends.cpu.rules.base import RULES, Rule, rule
from t7.runtime.ops import custom, indexing, sources
from t7.runtime.ops.layout import Alias
from t7.runtime.ops.pointwise import Cast
from t7.runtime.ops.reductions import MatMul

__all__ = [
    "RULES",
    "convolution",
    "layout",
    "normalization",
    "pointwise",
    "pooling",
    "recurrent",
    "reductions",
    "resampling",
]


@rule(
    Alias,
    Cast,
    MatMul,
    custom.CustomGradient,
    indexing.ArgMax,
    indexing.ArgSort,
    indexing.Gather,
    indexing.ScatterAdd,
    indexing.Take,
    sources.Count,
    sources.Fill,
    sources.Noise,
)
class ByReference(Rule):
    """These have no kernel."""

    ranks = ()
