"""Ops that work along whole axes."""

from typing import Any

from t7.backends.cpu.executor.placeholders import placeholder_like
from t7.backends.cpu.kernels import reductions as kernels
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import ANY_RANK, Constants, Eagerly, Rule, rule
from t7.runtime.ops import reductions
from t7.runtime.ops.base import replaced


class _AlongAxes(Rule):
    ranks = ANY_RANK[1:]
    eagerly = Eagerly.IF_LARGE_ANYHOW

    def reduce(self, chain: Chain, builder: Builder, axes: Any, kind: int) -> None:
        """One axis after another, from the slowest."""
        x, jobs = builder.array(chain.source), []
        *earlier, last = sorted(axes, key=lambda axis: -abs(x.strides[axis]))
        for axis in earlier:
            partial = placeholder_like(x, replaced(x.shape, axis, 1))
            jobs.append(kernels.reducing_job(x, partial, axis, kind))
            x = partial
        jobs.append(kernels.reducing_job(x, builder.written_like(chain.result, x), last, kind))
        builder.add(chain, "softmax" if kind >= kernels.SOFTMAX else "reduce", *jobs)


@rule(reductions.Softmax)
class Softmax(_AlongAxes):
    def lower(self, chain: Chain, op: reductions.Softmax, builder: Builder) -> None:
        self.reduce(chain, builder, [op.axis], kernels.LOG_SOFTMAX if op.log else kernels.SOFTMAX)


@rule(reductions.Maximum)
class Maximum(_AlongAxes):
    def lower(self, chain: Chain, op: reductions.Maximum, builder: Builder) -> None:
        self.reduce(chain, builder, [op.axis], kernels.MAXIMUM)


@rule(reductions.Sum)
class Sum(_AlongAxes):
    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        lengths = [node.inputs[0].shape[axis] for axis in node.op.axes]
        return Fusable.NOTHING if lengths and max(lengths) <= kernels.LONGEST_SUM else None

    def lower(self, chain: Chain, op: reductions.Sum, builder: Builder) -> None:
        self.reduce(chain, builder, op.axes, kernels.MEAN if op.average else kernels.SUM)
