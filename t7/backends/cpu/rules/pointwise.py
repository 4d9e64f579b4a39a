"""Ops on single elements. They join the epilogue of the step before them, or else a group."""

import dataclasses
from typing import Any

import numpy as np

from t7.backends.cpu.kernels import pointwise as kernels
from t7.backends.cpu.kernels.epilogue import ELU, LEAKY, SIGMOID, TANH, is_per_channel, per_channel
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain
from t7.backends.cpu.rules.base import ANY_RANK, Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import pointwise, reductions
from t7.runtime.recording import FLOAT32, Value

_ACTIVATIONS = {"elu": ELU, "sigmoid": SIGMOID, "tanh": TANH}


@rule(
    pointwise.ClampGradient,
    pointwise.Compare,
    pointwise.LeakyGradient,
    pointwise.Power,
    pointwise.UnaryGradient,
    pointwise.Where,
    reductions.SoftmaxGradient,
)
class Elementwise(Rule):
    """It needs no `lower`: a group runs the op's reference on terms."""

    ranks = ANY_RANK
    eagerly = Eagerly.IF_LARGE_ANYHOW


class Joining(Elementwise):
    def join(self, chain: Chain, node: Node, x: Value, constants: Constants) -> bool:
        others = [value for value in node.inputs if value is not x]
        other = others[0] if others else x
        may_join = len(x.shape) > 1 and x.shape == node.result.shape
        return may_join and self.extend(chain, node, other, constants)

    def extend(self, chain: Chain, node: Any, other: Value, constants: Constants) -> bool:
        """`join`, given the input that is not the chain's result."""
        raise NotImplementedError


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
        activation = _ACTIVATIONS.get(node.op.function)
        return activation is not None and chain.activate(activation=activation, slopes=1.0)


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
        if slopes is None:
            return False
        if chain.epilogue.activation == ELU and isinstance(chain.nodes[-1].op, pointwise.Unary):
            chain.epilogue = dataclasses.replace(chain.epilogue, slopes=slopes)  # its alpha
            return True
        return chain.activate(activation=LEAKY, slopes=slopes)


def lower_pointwise(chain: Chain, builder: Builder) -> None:
    """Computes (x - centre) * scale + rest, so that a large mean costs no digits."""
    operands = builder.operands(chain, follows_lookup=True, is_pointwise=True)
    x, lookup, target, epilogue, residual = operands
    with np.errstate(all="ignore"):
        centre = np.asarray(0.0 - np.divide(epilogue.bias, epilogue.scale), FLOAT32)
    centre = np.where(abs(centre) < 1e30, centre, 0)  # a scale of 0 has no centre
    bias = epilogue.bias + centre * np.asarray(epilogue.scale, np.float64)
    rest = dataclasses.replace(epilogue, bias=bias)
    table = kernels.statistics_table(2, 1, target.shape[3])
    table[0], table[1] = centre, epilogue.scale
    finish, norm = rest.finish(target, residual), kernels.Norm(*table)
    job = kernels.mapping_job(lookup.source(x), target, finish, norm)
    builder.add(chain, "pointwise", job)
