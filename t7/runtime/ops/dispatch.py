"""How an op meets its numbers in eager mode. The runtime knows no back end: one is installed."""

from collections.abc import Callable
from typing import Any

from t7.runtime.ops.base import Array, Op

Evaluator = Callable[..., Any]


def _by_reference(op: Op, *arrays: Array | None) -> Any:
    return op.evaluate(*arrays)


_evaluator: Evaluator = _by_reference


def install(evaluator: Evaluator) -> None:
    global _evaluator
    _evaluator = evaluator


def run(op: Op, *arrays: Array | None) -> Any:
    """What `op.evaluate` gives, but quicker and perhaps with other strides."""
    return _evaluator(op, *arrays)
