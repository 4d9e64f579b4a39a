"""One rule for each op: how it becomes jobs for the kernels. Eager mode and plans share them."""

from t7.backends.cpu.rules import convolution, layout, normalization, pointwise, pooling
from t7.backends.cpu.rules.base import RULES, Rule, rule
from t7.runtime.ops import custom, grid_sampling, indexing, reductions, sources
from t7.runtime.ops import layout as layout_ops
from t7.runtime.ops import pointwise as pointwise_ops

__all__ = ["RULES", "convolution", "layout", "normalization", "pointwise", "pooling"]


@rule(
    custom.CustomGradient,
    indexing.ArgMax,
    indexing.ArgSort,
    indexing.Gather,
    indexing.ScatterAdd,
    indexing.Take,
    layout_ops.Alias,
    layout_ops.Expand,
    pointwise_ops.Cast,
    pointwise_ops.Compare,
    pointwise_ops.Power,
    pointwise_ops.Where,
    reductions.MatMul,
    grid_sampling.GridSample,
    sources.Count,
    sources.Fill,
    sources.Noise,
)
class ByReference(Rule):
    """These have no kernel."""

    ranks = ()
