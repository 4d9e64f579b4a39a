"""Ops on single elements or pixels. Most have no kernel of their own: they join a chain."""

import dataclasses
from typing import Any

import numpy as np

from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels import pointwise as kernels
from t7.backends.cpu.kernels.convolution import Operands
from t7.backends.cpu.kernels.epilogue import LEAKY, is_per_channel, per_channel
from t7.backends.cpu.kernels.images import lookup_for
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import pointwise, reductions
from t7.runtime.recording import FLOAT32, Value


class Joining(Rule):
    eagerly = Eagerly.IF_LARGE

    def join(self, chain: Chain, node: Node, x: Value, constants: Constants) -> bool:
        others = [value for value in node.inputs if value is not x]
        other = others[0] if others else x
        return x.shape == node.result.shape and self.extend(chain, node, other, constants)

    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        """`join`, given the input that is not the chain's result."""
        raise NotImplementedError

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        return None


def scale_finitely(chain: Chain, scale: Any, bias: Any) -> bool:
    """Folding an infinity or a NaN into other factors would not give what the ops give in turn."""
    return bool(np.isfinite(np.float32(scale + bias)).all()) and chain.scale(scale, bias)


def _channels(value: Value, node: Node, constants: Constants) -> Any:
    """A constant as a number or one for each of the result's channels, or else None."""
    if value not in constants or not is_per_channel(value.shape, node.result.shape):
        return None
    return np.asarray(per_channel(constants[value]), np.float64)


@rule(pointwise.Add)
class Add(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        bias = _channels(other, node, constants)
        if bias is not None and scale_finitely(chain, 1.0, bias):
            return True
        return other.shape == node.result.shape and chain.add(other)


@rule(pointwise.Binary)
class Binary(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        number, is_second = _channels(other, node, constants), node.inputs[1] is other
        if number is None:
            return False
        affine = {
            "multiply": (number, -0.0),
            "subtract": (1.0, -number) if is_second else (-1.0, number),
            "divide": (1 / number, -0.0) if is_second else None,
        }.get(node.op.operator)
        return affine is not None and scale_finitely(chain, *affine)


@rule(pointwise.Unary)
class Unary(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        return node.op.function in kernels.FUNCTIONS and chain.apply(node.op.function)


@rule(pointwise.Clamp)
class Clamp(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        return chain.activate(limits=(node.op.low, node.op.low, node.op.high))


@rule(pointwise.Threshold)
class Threshold(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        return chain.activate(limits=(node.op.threshold, node.op.value, np.inf))


@rule(pointwise.Leaky)
class Leaky(Joining):
    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        slopes = _channels(node.inputs[1], node, constants)
        return slopes is not None and chain.activate(activation=LEAKY, slopes=slopes)

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        x, slopes = node.inputs
        return Fusable.FUNCTION if is_per_channel(slopes.shape, x.shape) else None

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        """With slopes that are known only at run time."""
        slopes = builder.vector(chain.nodes[0].inputs[1], int(chain.result.shape[1]))
        chain.epilogue = dataclasses.replace(chain.epilogue, activation=LEAKY, slopes=slopes)
        lower_pointwise(chain, builder)


@rule(pointwise.ClampGradient)
class ClampGradient(Rule):
    eagerly = Eagerly.IF_LARGE

    def lower(self, chain: Chain, op: pointwise.ClampGradient, builder: Builder) -> None:
        values, grad = map(builder.images, chain.nodes[0].inputs)
        target = builder.written(chain.result)
        builder.add(chain, "mask", kernels.masking_job(values, grad, target, op.low, op.high))


@rule(reductions.Softmax)
class Softmax(Rule):
    eagerly = Eagerly.IF_LARGE

    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        return Fusable.NOTHING if node.op.axis == 1 else None

    def lower(self, chain: Chain, op: reductions.Softmax, builder: Builder) -> None:
        x, target = builder.images(chain.source), builder.written(chain.result)
        builder.add(chain, "softmax", kernels.softmax_job(x, target, op.log))


def lower_pointwise(chain: Chain, builder: Builder) -> None:
    """Computes (x - centre) * scale + rest, so that a large mean costs no digits."""
    operands = builder.operands(chain, follows_lookup=True, is_pointwise=True)
    x, lookup, target, epilogue, residual = _with_long_pixels(operands)
    with np.errstate(all="ignore"):
        centre = np.asarray(0.0 - np.divide(epilogue.bias, epilogue.scale), FLOAT32)
    centre = np.where(abs(centre) < 1e30, centre, 0)  # a scale of 0 has no centre
    rest = dataclasses.replace(epilogue, bias=epilogue.bias + centre * np.float64(epilogue.scale))
    table = kernels.statistics_table(2, 1, target.shape[3])
    table[0], table[1] = centre, epilogue.scale
    finish, norm = rest.finish(target, residual), kernels.Norm(*table)
    job = kernels.mapping_job(lookup.source(x), target, finish, norm, chain.function)
    builder.add(chain, "pointwise", job)


def _with_long_pixels(operands: Operands) -> Operands:
    """Where a few channels are all treated alike, a whole row becomes one pixel and fills lanes."""
    x, lookup, target, epilogue, residual = operands
    is_uniform = not any(map(np.ndim, (epilogue.scale, epilogue.bias, epilogue.slopes)))
    arrays = [x, target] if residual is None else [x, target, residual]
    is_dense = lookup.is_plain and all(images.flags.c_contiguous for images in arrays)
    if not (is_uniform and is_dense and x.shape[3] < LANES):
        return operands
    x, target, *added = (images.reshape(*images.shape[:2], 1, -1) for images in arrays)
    return Operands(x, lookup_for(x), target, epilogue, *added)
