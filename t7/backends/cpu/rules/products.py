"""Products of two matrices that are known only at run time, as in attention."""

import math
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import placeholder
from t7.backends.cpu.kernels.convolution import POINT
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.gemm import direct, packing
from t7.backends.cpu.kernels.gemm.patches import patches_of
from t7.backends.cpu.kernels.images import has_adjacent_channels, lookup_for
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import reductions

# Packing the second matrix pays if so many rows meet it, or if it is quicker than a call of numpy.
_FEWEST_ROWS, _SMALL = 8, 1 << 15


@rule(reductions.MatMul)
class MatMul(Rule):
    """A convolution with a group for each pair. BLAS's threads would spin on beside the plan's."""

    ranks = (2, 3)
    eagerly = Eagerly.NEVER

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        a, b = node.inputs
        pays = a.shape[-2] >= _FEWEST_ROWS or math.prod(b.shape) <= _SMALL
        return Fusable.NOTHING if pays and a.shape[:-2] == b.shape[:-2] else None

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        a, b = (x if x.ndim == 3 else x[None] for x in map(builder.array, chain.nodes[0].inputs))
        (pairs, rows, terms), columns = a.shape, b.shape[2]
        packed, packer = packing.pack(b.swapaxes(1, 2)[..., None, None], placeholder)
        jobs, side_by_side = [packer], a.swapaxes(0, 1)
        if pairs > 1 or not has_adjacent_channels(a):
            jobs.append(copying_job(side_by_side, side_by_side := placeholder(side_by_side.shape)))
        x = np.reshape(side_by_side, (1, 1, rows, pairs * terms), copy=False)
        target = placeholder((1, 1, rows, pairs * columns))
        patches = patches_of(x, lookup_for(x), POINT, (1, rows), pairs)
        jobs.append(direct.convolution_job(patches, packed, target, Epilogue().finish(target)))
        builder.add(chain, "direct", *jobs)
        products = target.reshape(rows, pairs, columns).swapaxes(0, 1)
        builder.places[chain.result] = products.reshape(chain.result.shape)
