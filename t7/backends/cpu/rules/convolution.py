"""Convolution, Linear and the gradient of their weights."""

import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.executor.placeholders import Placeholder, placeholder
from t7.backends.cpu.kernels.convolution import (
    Convolver,
    filters_for,
    has_narrow_groups,
)
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.filtering import Filtering, Operands
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.gemm.weight_gradient import weight_gradient_job
from t7.backends.cpu.kernels.images import Lookup
from t7.backends.cpu.kernels.sparse import backward_weights as sparse
from t7.backends.cpu.kernels.volumes import unfolded
from t7.backends.cpu.kernels.winograd import backward_weights
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import PackingStep
from t7.backends.cpu.rules.base import Constants, Rule, are_constant, exact, rule
from t7.runtime.connections import Connections
from t7.runtime.graph import Node
from t7.runtime.ops import connected, convolution, reductions
from t7.runtime.recording import Value
from t7.runtime.window import Window

Array = np.ndarray
# FLOPs. Where the weights are transformed for a single pass, less gains little from Winograd.
_WORTH_WINOGRAD = 100_000_000


class _Filtering(Rule):
    def accepts(self, node: Node, constants: Constants) -> Fusable:
        has_known_bias = are_constant(node.inputs[2:], constants)
        return Fusable.EPILOGUE if has_known_bias else Fusable.RESIDUAL | Fusable.ACTIVATION

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        head, epilogue = chain.nodes[0], chain.epilogue
        _, weight, bias = head.inputs
        if are_constant([bias], builder.constants):
            offset = exact(bias, builder.constants, -0.0) * epilogue.scale + epilogue.bias
        else:
            offset = builder.vector(bias, bias.shape[0])
        chain.epilogue = dataclasses.replace(epilogue, bias=offset)
        convolver, filters = builder.convolver, builder.array(weight)
        if chain.decides or weight not in builder.constants:
            convolver = convolver.as_in_forward(head.flops >= _WORTH_WINOGRAD)
        if packs_each_run := weight not in builder.constants:
            convolver = Convolver(convolver.allow_winograd)
        operands = builder.operands(chain, follows_lookup=True, is_pointwise=False)
        jobs = self.jobs(chain, op, convolver, operands, filters)
        if packs_each_run and convolver.preparations:
            builder.steps.append(PackingStep((), "pack", convolver.preparations, filters))
        builder.add(chain, convolver.algorithm, *jobs)

    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        raise NotImplementedError


def _with_depth(images: Array, value: Value) -> Array:
    """Undo the stacking of a volume's frames."""
    is_volume = len(value.shape) == 5
    return images.reshape(len(images), *value.shape[2:], -1) if is_volume else images


def _filtering(chain: Chain, op: Any, operands: Operands, filters: Array) -> Filtering:
    views = (partial(_with_depth, value=value) for value in (chain.source, chain.result))
    return Filtering(operands.viewed(*views), filters, op.window.planar)


@rule(convolution.Convolution)
class Convolution(_Filtering):
    def accepts(self, node: Node, constants: Constants) -> Fusable:
        return super().accepts(node, constants) | Fusable.POOL

    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        convolve = convolver.convolve_pooled if chain.is_pooled else convolver.convolve
        return convolve(_filtering(chain, op, operands, filters_for(weight, op.groups)))


@rule(convolution.TransposedConvolution)
class TransposedConvolution(_Filtering):
    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        whole = _filtering(chain, op, operands, filters_for(weight, op.groups).swapaxes(1, 2))
        return [job for phase in whole.transposed_phases() for job in convolver.convolve(phase)]


@rule(connected.ConnectedConvolution)
class ConnectedConvolution(_Filtering):
    """A table with many of the pairs is quicker as dense filters.

    Their zeros spread a NaN or an infinity, so the sparse kernel then repairs what is near one.
    """

    ranks = (4,)

    def accepts(self, node: Node, constants: Constants) -> Fusable:
        """The repair would find a residual overwritten."""
        return super().accepts(node, constants) & ~Fusable.RESIDUAL

    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        def phases(filters: Array) -> Iterable[Filtering]:
            whole = Filtering(operands, filters[None], op.window)
            return [whole] if op.extra is None else whole.transposed_phases()

        table, jobs = op.connections, []
        # Winograd's guards would look for ties in all planes, and not just the connected ones.
        may_tile = convolver.allow_winograd and not convolver.keeps_ties and table.inputs >= 8
        is_dense = table.count >= (0.3 if may_tile else 0.5) * table.inputs * table.outputs
        if is_dense and not (isinstance(weight, Placeholder) or chain.decides):
            dense = dataclasses.replace(convolver, allow_winograd=may_tile)
            jobs = [job for part in phases(table.dense(weight)) for job in dense.convolve(part)]
        repairs = bool(jobs)
        jobs += [convolver.convolve_sparsely(part, table, repairs) for part in phases(weight)]
        if repairs:
            convolver.algorithm = dense.algorithm
        return jobs


@rule(reductions.Linear)
class Linear(_Filtering):
    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        return convolver.linear(operands, weight)


def _unfolded(chain: Chain, op: Any) -> tuple[Lookup, Window]:
    x, grad = chain.nodes[0].inputs
    return unfolded(op.window, x.shape[2:], grad.shape[2:])


def _sparse_weight_gradient(chain: Chain, op: Any, table: Connections, builder: Builder) -> None:
    x, grad = map(builder.images, chain.nodes[0].inputs)
    lookup, window = _unfolded(chain, op)
    partials, places, job = sparse.gradient_job(x, lookup, grad, window, table)
    builder.add(chain, "weight gradient", job)
    total = builder.places[chain.result] = placeholder(chain.result.shape)
    builder.compute(lambda sums: sums.sum(0)[places], [partials], total.reshape(places.shape))


@rule(connected.ConnectedWeightGradient)
class ConnectedWeightGradient(Rule):
    ranks = (4,)

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        _sparse_weight_gradient(chain, op, op.connections, builder)


@rule(convolution.WeightGradient)
class WeightGradient(Rule):
    def lower(self, chain: Chain, op: convolution.WeightGradient, builder: Builder) -> None:
        head, window, groups = chain.nodes[0], op.window.planar, op.groups
        planes = groups, int(chain.result.shape[0]) // groups, int(chain.result.shape[1])
        if has_narrow_groups(*planes):
            _sparse_weight_gradient(chain, op, Connections.in_groups(*planes), builder)
            return
        x, grad = images = list(map(builder.images, head.inputs))
        is_large = head.flops >= _WORTH_WINOGRAD
        if is_large and groups == 1 and backward_weights.suits(window, x.shape[3], grad.shape[3]):
            x, grad = map(_with_depth, images, head.inputs)
            parts = backward_weights.gradient_jobs(x, grad, window)
        else:
            patches = patches_of(x, *_unfolded(chain, op), grad.shape[1:3], groups)
            parts = [weight_gradient_job(patches, grad, groups)]
        filters = builder.places[chain.result] = placeholder(chain.result.shape)
        by_part = filters.reshape(*planes, len(parts), -1)
        for index, (partials, job) in enumerate(parts):
            builder.add(chain, "weight gradient", job)
            total = partials[0]
            if len(partials) > 1:
                total = placeholder(total.shape)
                builder.compute(np.add.reduce, [partials], total)
            by_tap = total.reshape(groups, -1, planes[2], planes[1]).swapaxes(1, 3)
            builder.add(chain, "copy", copying_job(by_tap, by_part[..., index, :]))
