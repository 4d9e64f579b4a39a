"""The recording that Lua runs under: it computes what it can, and leaves the rest to a trace."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from t7.runtime.ops import layout, pointwise, sources
from t7.runtime.ops.base import Op
from t7.runtime.recording import Bound, Recording, Value, current
from t7.runtime.sizes import Symbolic
from t7.runtime.tape import Eager
from t7.runtime.tensor import NotTraceable, Tensor

Step = tuple[Op, Sequence[Any]]  # an op and its operands


class Folding(Eager):
    """Its `dtype` is that of `torch.Tensor`. Without a trace, it computes everything."""

    def __init__(self, dtype: np.dtype, trace: Recording | None = None) -> None:
        super().__init__(dtype)
        self.trace = trace
        self.steps: dict[Value, Step] = {}  # what made each traced value
        self.patched: set[Any] = set()  # the storages that hold traced values
        self.private: set[Any] = set()  # those whose numbers neither a graph nor a module has
        self.found_state = False
        self._free_sizes: list[Symbolic] = []

    def apply(self, op: Op, inputs: Sequence[Bound | None]) -> Bound:
        if self.trace is None:
            return super().apply(op, inputs)
        if not isinstance(op, pointwise.Elementwise):
            self.fix_sizes()
        if all(x[1] is not None for x in inputs if x) and not isinstance(op, sources.Noise):
            return super().apply(op, inputs)
        op, inputs = self._as_rectifier(op, inputs) or (op, inputs)
        result = self.trace.apply(op, [x and self.in_trace(x) for x in inputs])
        self.steps[result[0]] = op, inputs
        return result

    def in_trace(self, bound: Bound) -> Bound:
        """Known numbers become a constant. It is a copy, since Lua may write to them later."""
        value, array = bound
        if array is None or self.trace is None:
            return bound
        if array.ndim:
            self.fix_sizes()
        distinct = np.array(array[tuple(slice(None if step else 1) for step in array.strides)])
        constant = self.trace.bind(distinct, None, None)
        if distinct.shape == value.shape:
            return constant
        return self.trace.apply(layout.Expand(value.shape), [constant])

    def arithmetic(self) -> list[str]:
        """The traced functions of each element, with their numbers: enough to tell passes apart."""
        return [
            f"{op} {[_number(x) for x in inputs]}"
            for op, inputs in self.steps.values()
            if isinstance(op, pointwise.Elementwise)
        ]

    def clean_up(self) -> None:
        """Clear the buffers that Lua keeps outside its modules, unless they are its state."""
        for storage in () if self.found_state else self.patched:
            storage.parts = []

    # Lua's sizes are plain numbers. A trace's stay free for as long as nothing depends on them.

    def note_sizes(self, tensor: Tensor) -> None:
        self._free_sizes += [size for size in tensor.shape if isinstance(size, Symbolic)]

    def fix_sizes(self) -> None:
        while self._free_sizes:
            int(self._free_sizes.pop())

    # Lua spells a rectifier in several steps. As one op, it fuses with the layer before it.

    def _as_rectifier(self, op: Op, inputs: Sequence[Any]) -> Step | None:
        if isinstance(op, pointwise.Where):  # x[x:le(level)] = value
            mask, value, x = inputs[0], _number(inputs[1]), inputs[2]
            match self.steps.get(mask[0]):
                case pointwise.Compare(relation=relation), [left, right] if left[0] is x[0]:
                    level = _number(right)
                    if level is not None and level == value and relation != "equal":
                        return pointwise.Clamp(level, np.inf), [x]
                    if level is not None and value is not None and relation == "less_equal":
                        return pointwise.Threshold(level, value), [x]
        elif isinstance(op, pointwise.Binary):
            for x in filter(None, self._rectified(op.operator, *inputs)):
                zero = np.zeros((), x[0].dtype)  # as a slope, it makes NaN of -inf, as they do
                return pointwise.Leaky(), [x, (self.leaf(zero, None, None), zero)]
        return None

    def _rectified(self, operator: str, a: Bound, b: Bound) -> list[Bound | None]:
        if (operator, _number(b)) in (("divide", 2), ("multiply", 0.5)):  # (x:abs() + x) / 2
            match self.steps.get(a[0]):
                case pointwise.Add(), [left, right]:
                    return [self._if_abs(left, right), self._if_abs(right, left)]
        elif operator == "multiply":  # x:cmul(x:gt(0))
            return [self._if_positive(a, b), self._if_positive(b, a)]
        return []

    def _if_abs(self, x: Bound, other: Bound) -> Bound | None:
        match self.steps.get(other[0]):
            case pointwise.Unary(function="abs"), [source] if source[0] is x[0]:
                return x
        return None

    def _if_positive(self, x: Bound, other: Bound) -> Bound | None:
        match self.steps.get(other[0]):
            case pointwise.Compare(relation="less" | "less_equal"), [level, source]:
                return x if source[0] is x[0] and _number(level) == 0 else None
        return None


def _number(bound: Bound) -> float | None:
    return None if bound[1] is None or bound[1].ndim else float(bound[1])


def folding() -> Folding:
    return cast(Folding, current())


def refuse_trace(reason: str) -> None:
    if folding().trace is not None:
        raise NotTraceable(reason)
