"""Lookup tables and one-hot vectors. With kernels, they do not break a plan's one call in two."""

from typing import Any

from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.kernels.indexing import casting_job, indexing_job
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import IndexCheck
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.ops import indexing, pointwise
from t7.runtime.recording import FLOAT32, INT64, Value


class _OnIndices(Rule):
    dtypes = FLOAT32, INT64
    ranks = range(1, 6)
    eagerly = Eagerly.NEVER


def _in_order(value: Value, builder: Builder) -> Any:
    place = builder.place(value)
    if isinstance(place, Value) or not place.flags.c_contiguous:
        builder.move(value, place := placeholder(value.shape, value.dtype))
    return place


@rule(pointwise.Cast)
class Cast(_OnIndices):
    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        return None if node.inputs[0].dtype == node.result.dtype else Fusable.NOTHING

    def lower(self, chain: Chain, op: pointwise.Cast, builder: Builder) -> None:
        x = _in_order(chain.source, builder)
        target = builder.places[chain.result] = placeholder(x.shape, op.dtype)
        builder.add(chain, "cast", casting_job(x, target))


@rule(indexing.Take, indexing.ScatterAdd)
class Rows(_OnIndices):
    """Take along the first axis of a table, and ScatterAdd along the last."""

    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        x, takes = node.inputs[0], isinstance(node.op, indexing.Take)
        fits = (node.op.axis, len(x.shape)) == (0, 2) if takes else node.op.axis == len(x.shape) - 1
        return Fusable.NOTHING if fits and x.dtype == FLOAT32 and all(x.shape) else None

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        x, indices = (_in_order(value, builder) for value in chain.nodes[0].inputs)
        target = builder.places[chain.result] = placeholder(chain.result.shape)
        scatters = isinstance(op, indexing.ScatterAdd)
        rows = (array.reshape(-1, array.shape[-1]) for array in (x, target))
        job, faults = indexing_job(next(rows), indices, next(rows), scatters)
        builder.add(chain, "scatter" if scatters else "look up", job)
        builder.steps.append(
            IndexCheck(chain.nodes, "check", faults, op.size if scatters else len(x))
        )
