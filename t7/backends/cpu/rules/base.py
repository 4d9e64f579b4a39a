"""What a rule is."""

import enum
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from t7.backends.cpu.lowering.builder import IMAGE_RANKS, Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.runtime.graph import Node
from t7.runtime.ops.base import Op
from t7.runtime.recording import FLOAT32, Value

Constants = Mapping[Value, np.ndarray]
ANY_RANK = range(65)
RuleClass = TypeVar("RuleClass", bound="type[Rule]")


class Eagerly(enum.Enum):
    """When eager mode uses a rule. Starting a kernel takes as long as numpy's smallest calls."""

    ALWAYS = enum.auto()
    IF_LARGE = enum.auto()  # and already channels-last: the op costs no more than a copy
    IF_LARGE_ANYHOW = enum.auto()  # in any layout
    NEVER = enum.auto()


class Rule:
    """An op's kernel. The op's reference computes whatever its rule does not serve."""

    dtypes: ClassVar[Container[np.dtype]] = (FLOAT32,)
    ranks: ClassVar[Container[int]] = IMAGE_RANKS
    eagerly: ClassVar[Eagerly] = Eagerly.ALWAYS

    def serves(self, value: Value) -> bool:
        """Asked of the result, and of the first input that is not a constant."""
        return value.dtype in self.dtypes and len(value.shape) in self.ranks and all(value.shape)

    def join(self, chain: Chain, node: Node, x: Value, constants: Constants) -> bool:
        """Have the chain that gives the node's input x apply the node too, if it can."""
        return False

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        """What may join the chain that this node heads, or None if it cannot head one."""
        return Fusable.NOTHING

    def defers(self, node: Node) -> bool:
        """Whether the node is left to whatever reads its result, as tables of rows and columns."""
        return False

    def reserve(self, node: Node, builder: Builder) -> None:
        """Say where the node's inputs should be written, before any step is made."""

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        """Add the steps of a chain that this op heads."""
        raise NotImplementedError


RULES: dict[type[Op], Rule] = {}


def rule(*ops: type[Op]) -> Callable[[RuleClass], RuleClass]:
    def register(cls: RuleClass) -> RuleClass:
        RULES.update(dict.fromkeys(ops, cls()))
        return cls

    return register


def are_constant(values: Iterable[Value | None], constants: Constants) -> bool:
    return all(value in constants for value in values if value)


def exact(value: Value | None, constants: Constants, default: float) -> Any:
    """A constant in float64, in which factors are folded before they are rounded once."""
    return default if value is None else constants[value].astype(np.float64)
