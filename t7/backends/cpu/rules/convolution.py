"""Convolution, Linear and the gradient of their weights."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.kernels.convolution import (
    Convolver,
    Operands,
    filters_for,
    has_narrow_groups,
    phases_of,
)
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.gemm.weight_gradient import weight_gradient_job
from t7.backends.cpu.kernels.images import lookup_for
from t7.backends.cpu.kernels.sparse import backward_weights as sparse
from t7.backends.cpu.kernels.winograd import backward_weights
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.steps import PackingStep
from t7.backends.cpu.rules.base import Constants, Rule, are_constant, exact, rule
from t7.runtime.connections import Connections
from t7.runtime.graph import Node
from t7.runtime.ops import connected, convolution, reductions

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


@rule(convolution.Convolution)
class Convolution(_Filtering):
    def accepts(self, node: Node, constants: Constants) -> Fusable:
        return super().accepts(node, constants) | Fusable.POOL

    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        geometry = filters_for(weight, op.groups), op.window.planar
        if chain.is_pooled:
            return convolver.convolve_pooled(operands, *geometry)
        return [convolver.convolve(operands, *geometry)]


@rule(convolution.TransposedConvolution)
class TransposedConvolution(_Filtering):
    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        filters = filters_for(weight, op.groups).swapaxes(1, 2)
        phases = phases_of(operands, filters, op.window.planar)
        return list(itertools.starmap(convolver.convolve, phases))


@rule(connected.ConnectedConvolution)
class ConnectedConvolution(_Filtering):
    ranks = (4,)

    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        whole = operands, weight[None], op.window
        phases = [whole] if op.extra is None else phases_of(*whole)
        return [convolver.convolve_sparsely(*phase, op.connections) for phase in phases]


@rule(reductions.Linear)
class Linear(_Filtering):
    def jobs(
        self, chain: Chain, op: Any, convolver: Convolver, operands: Operands, weight: Array
    ) -> list[Job]:
        return [convolver.linear(operands, weight)]


def _sparse_weight_gradient(chain: Chain, op: Any, table: Connections, builder: Builder) -> None:
    x, grad = map(builder.images, chain.nodes[0].inputs)
    partials, places, job = sparse.gradient_job(x, lookup_for(x), grad, op.window.planar, table)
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
        planes = groups, chain.result.shape[0] // groups, chain.result.shape[1]
        if has_narrow_groups(*planes):
            _sparse_weight_gradient(chain, op, Connections.in_groups(*planes), builder)
            return
        x, grad = map(builder.images, head.inputs)
        is_large = head.flops >= _WORTH_WINOGRAD
        if is_large and groups == 1 and backward_weights.suits(window, x.shape[3], grad.shape[3]):
            partials, job = backward_weights.gradient_job(x, grad, window)
        else:
            patches = patches_of(x, lookup_for(x), window, grad.shape[1:3], groups)
            partials, job = weight_gradient_job(patches, grad, groups)
        builder.add(chain, "weight gradient", job)
        total = partials[0]
        if len(partials) > 1:
            total = placeholder(total.shape)
            builder.compute(np.add.reduce, [partials], total)
        by_tap = total.reshape(groups, math.prod(window.size), -1, total.shape[2])
        filters = builder.places[chain.result] = placeholder(chain.result.shape)
        # Inputs lead, so that each line that is read serves many outputs while it is in cache.
        by_input = filters.reshape(groups, total.shape[2], by_tap.shape[2], -1).swapaxes(1, 2)
        builder.add(chain, "copy", copying_job(by_tap.transpose(0, 2, 3, 1), by_input))
