"""How far a node that must round as it does in eager mode can still be planned."""

from t7.backends.cpu.lowering.chain import Fusable
from t7.backends.cpu.rules.base import Eagerly, Rule
from t7.runtime.ops import pointwise
from t7.runtime.ops.base import Op

# The stages of an epilogue that round once each, so that fusing them changes no bit.
EXACT_STAGES = Fusable.RESIDUAL | Fusable.ACTIVATION
_SINGLE_OPERATIONS = pointwise.Add | pointwise.Clamp | pointwise.Threshold | pointwise.Leaky


def rounds_once(op: Op) -> bool:
    """Such an op gives the same bits from numpy as from any kernel."""
    is_product = isinstance(op, pointwise.Binary) and op.operator == "multiply"
    return is_product or isinstance(op, _SINGLE_OPERATIONS)


def rounds_as_eagerly(op: Op, rule: Rule) -> bool:
    """Whether the op's kernel gives what eager mode gives, which may call on numpy instead."""
    return op.moves_values or rounds_once(op) or rule.eagerly is Eagerly.ALWAYS
