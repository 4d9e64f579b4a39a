"""Pooling, unpooling and their gradients."""

from typing import Any

from t7.backends.cpu.executor.placeholders import channels_last
from t7.backends.cpu.kernels import pooling as kernels
from t7.backends.cpu.kernels.convolution import HALVING
from t7.backends.cpu.kernels.images import as_images
from t7.backends.cpu.kernels.volumes import unfolded
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import Constants, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import pooling
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.window import Axis, Window


class _Pooling(Rule):
    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        """No bias, which would have to cancel a pool's mean in float32."""
        return Fusable.RESIDUAL | Fusable.ACTIVATION

    def pool(self, chain: Chain, builder: Builder, window: Window, shares: Any = None) -> None:
        operands = builder.operands(chain, follows_lookup=False, is_pointwise=False)
        lookup, window = unfolded(window, chain.source.shape[2:], chain.result.shape[2:])
        operands = operands._replace(lookup=lookup)
        if not shares and operands.target.shape[2] == window.size[1] == 1:  # long rows are quicker
            operands, window = operands.turned(), Window.along(*window.axes()[::-1])
        x, lookup, target, epilogue, residual = operands
        finish = epilogue.finish(target, residual)
        job = kernels.pooling_job(x, lookup, window, target, finish, shares)
        builder.add(chain, "pool", job)


@rule(pooling.MaxPool)
class MaxPool(_Pooling):
    def join(self, chain: Chain, node: Any, x: Value, constants: Constants) -> bool:
        """If it halves each frame."""
        *deep, down, across = node.op.window.planar.axes()
        halves = Window.along(down, across) == HALVING and deep in ([], [Axis(1)])
        rounds_down = node.result.shape[2:] == node.op.window.positions(x.shape[2:])
        return halves and rounds_down and chain.pool()

    def lower(self, chain: Chain, op: pooling.MaxPool, builder: Builder) -> None:
        self.pool(chain, builder, op.window)


@rule(pooling.AveragePool)
class AveragePool(_Pooling):
    def lower(self, chain: Chain, op: pooling.AveragePool, builder: Builder) -> None:
        self.pool(chain, builder, op.window, op.shares(chain.source.shape, FLOAT32))


def _unpool(chain: Chain, op: Any, builder: Builder, shares: Any = None) -> None:
    values, *pooled = map(builder.images, chain.nodes[0].inputs)
    # The kernel clears whole rows, so it cannot write inside a concatenation.
    builder.places[chain.result] = channels_last(chain.result.shape)
    target = as_images(builder.places[chain.result])
    lookup, window = unfolded(op.window, chain.result.shape[2:], chain.source.shape[2:])
    job = kernels.unpooling_job(
        pooled[0] if pooled else target, lookup, values, window, target, shares
    )
    builder.add(chain, "unpool", job)


@rule(pooling.MaxPoolGradient)
class MaxPoolGradient(Rule):
    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        _unpool(chain, op, builder)


@rule(pooling.MaxUnpool)
class MaxUnpool(MaxPoolGradient):
    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        """Where windows share a maximum, the kernel would add their values."""
        return None if node.op.window.overlaps else Fusable.NOTHING


@rule(pooling.AveragePoolGradient)
class AveragePoolGradient(Rule):
    def lower(self, chain: Chain, op: pooling.AveragePoolGradient, builder: Builder) -> None:
        _unpool(chain, op, builder, op.shares(FLOAT32))
