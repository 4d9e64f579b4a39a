"""Normalisation, and the sums that its gradient needs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import Placeholder, placeholder
from t7.backends.cpu.kernels import pointwise, statistics
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import Place
from t7.backends.cpu.rules.base import Constants, Rule, are_constant, exact, rule
from t7.backends.cpu.rules.pointwise import scale_finitely
from t7.runtime.graph import Node
from t7.runtime.ops import normalization
from t7.runtime.recording import Value

Array = np.ndarray
_AFTER_A_TABLE = Fusable.EPILOGUE & ~Fusable.AFFINE


def _summed_images(x: Value, per_sample: bool, builder: Builder) -> Array:
    """Samples without pixels become the rows of one image, so that a task can take many."""
    images = builder.images(x)
    return images.swapaxes(0, 1) if not per_sample and images.shape[1] == 1 else images


def _map(chain: Chain, builder: Builder, norm: pointwise.Norm, *before: Any) -> None:
    operands = builder.operands(chain, follows_lookup=False, is_pointwise=True)
    x, lookup, target, epilogue, residual = operands
    finish = epilogue.finish(target, residual)
    job = pointwise.mapping_job(lookup.source(x), target, finish, norm)
    builder.add(chain, "normalise", *before, job)


def _map_by_table(
    chain: Chain, builder: Builder, size: Sequence[Any], function: Callable, inputs: list[Place]
) -> None:
    """A ChannelAffine whose table, of so many rows and samples, numpy makes."""
    shape = size[0], size[1], int(chain.result.shape[1])
    if any(isinstance(place, Placeholder | Value) for place in inputs):
        table = pointwise.table_placeholder(*shape)
        builder.compute(function, inputs, table)
    else:
        table = pointwise.statistics_table(*shape)
        with np.errstate(all="ignore"):
            table[...] = function(*inputs)
    _map(chain, builder, pointwise.Norm(*table))


@rule(normalization.Normalize)
class Normalize(Rule):
    def join(self, chain: Chain, node: Any, x: Value, constants: Constants) -> bool:
        if not are_constant(node.inputs[1:], constants):
            return False
        given = (value and exact(value, constants, 0) for value in node.inputs[1:])
        mean, scale, bias = node.op.table(*given)[:, 0]
        return scale_finitely(chain, scale, bias - mean * scale)

    def accepts(self, node: Node, constants: Constants) -> Fusable:
        return _AFTER_A_TABLE

    def lower(self, chain: Chain, op: normalization.Normalize, builder: Builder) -> None:
        inputs = list(map(builder.place, chain.nodes[0].inputs[1:]))
        _map_by_table(chain, builder, (3, 1), op.table, inputs)


@rule(normalization.Standardize)
class Standardize(Rule):
    def accepts(self, node: Node, constants: Constants) -> Fusable:
        return Fusable.EPILOGUE if self._is_one_step(node, constants) else _AFTER_A_TABLE

    @staticmethod
    def _is_one_step(node: Node, constants: Constants) -> bool:
        return node.inputs[1] is None and are_constant(node.inputs[2:], constants)

    def lower(self, chain: Chain, op: normalization.Standardize, builder: Builder) -> None:
        (x, moments, weight, bias), constants = chain.nodes[0].inputs, builder.constants
        size, epilogue = (3, x.shape[0] if op.per_sample else 1), chain.epilogue
        table = pointwise.table_placeholder(*size, x.shape[1])
        images = _summed_images(x, op.per_sample, builder)
        if self._is_one_step(chain.nodes[0], constants) and not chain.decides:
            scale = exact(weight, constants, 1.0) * epilogue.scale
            offset = exact(bias, constants, -0.0) * epilogue.scale + epilogue.bias
            chain.epilogue = dataclasses.replace(epilogue, bias=offset)
            measuring = statistics.moments_jobs(images, table, scale, op.eps)
            _map(chain, builder, pointwise.Norm(table[0], table[2]), *measuring)
            return
        if moments is None:
            builder.add(chain, "moments", *statistics.moments_jobs(images, table))
        inputs = [builder.place(moments) if moments else table, *map(builder.place, (weight, bias))]
        _map_by_table(chain, builder, size, lambda m, w, b: op.table(m[0], m[1], w, b), inputs)


@rule(normalization.ChannelAffine)
class ChannelAffine(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        _, table, chain.residual = chain.nodes[0].inputs
        _map_by_table(chain, builder, table.shape[:2], np.asarray, [builder.place(table)])


@rule(normalization.Moments)
class Moments(Rule):
    def lower(self, chain: Chain, op: normalization.Moments, builder: Builder) -> None:
        table = placeholder((3, *chain.result.shape[1:]))
        images = _summed_images(chain.source, op.per_sample, builder)
        builder.add(chain, "moments", *statistics.moments_jobs(images, table))
        builder.places[chain.result] = table[:2]


@rule(normalization.CentredSums)
class CentredSums(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        *summed, mean = chain.nodes[0].inputs
        per_sample, channels = mean.shape[0] > 1, mean.shape[1]
        x, grad = (_summed_images(value, per_sample, builder) for value in summed)
        pivots = placeholder(mean.shape)
        builder.move(mean, pivots)
        partials, job = statistics.summing_job(x, grad, pivots)
        builder.add(chain, "sums", job)

        def combined(partials: Array) -> Array:
            wanted = partials[:, :, [statistics.SUM, statistics.PRODUCT], :channels]
            sums = wanted.sum(1 if per_sample else (0, 1), np.float64, keepdims=True)
            return sums[:, 0].swapaxes(0, 1)

        builder.places[chain.result] = placeholder(chain.result.shape)
        builder.compute(combined, [partials], builder.places[chain.result])


@rule(normalization.LocalResponse)
class LocalResponse(Rule):
    def lower(self, chain: Chain, op: normalization.LocalResponse, builder: Builder) -> None:
        arrays = builder.images(chain.source), builder.written(chain.result)
        job = pointwise.response_job(*arrays, *op.neighbours, op.alpha / op.size, op.beta, op.k)
        builder.add(chain, "local response", job)
