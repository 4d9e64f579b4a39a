"""Sizes that may be symbolic, so that one trace can serve many batch and image sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from t7.errors import ShapeError

ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1}


def _arithmetic(rule: str, reflected: bool = False) -> Callable[[Symbolic, Size], Size]:
    def method(self: Symbolic, other: Size) -> Size:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return _combine(rule, other, self) if reflected else _combine(rule, self, other)

    return method


def _comparison(rule: str) -> Callable[[Symbolic, object], Any]:
    def method(self: Symbolic, other: object) -> Any:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        if other is self:
            return COMPARISONS[rule](0, 0)
        return Condition(rule, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Symbolic:
    """A free size, or arithmetic on free sizes, with the value that it has in this trace."""

    example: int
    guards: list[Guard]  # shared by all the sizes of a trace
    rule: str  # a key of ARITHMETIC, or the name of a free size
    operands: tuple[Size, ...] = ()

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", reflected=True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __hash__ = object.__hash__

    def __neg__(self) -> Size:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        """Code that needs a plain int pins the size to its example."""
        self.guards.append(Guard(Condition("==", self, self.example), True))
        return self.example

    def __repr__(self) -> str:
        return f"~{self.example}" if self.operands else self.rule


Size = int | Symbolic
Shape = tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Condition:
    """A comparison of sizes. Branching on it records a guard."""

    rule: str
    left: Symbolic
    right: Size

    @property
    def example(self) -> bool:
        return COMPARISONS[self.rule](self.left.example, example(self.right))

    def __bool__(self) -> bool:
        self.left.guards.append(Guard(self, self.example))
        return self.example


@dataclass(frozen=True, eq=False)
class Guard:
    """A branch that a trace took: its graph is right only for sizes that take the same one."""

    condition: Condition
    outcome: bool

    def holds(self, free_sizes: Mapping[str, int]) -> bool:
        left, right = evaluate((self.condition.left, self.condition.right), free_sizes)
        return COMPARISONS[self.condition.rule](left, right) == self.outcome


def _combine(rule: str, left: Size, right: Size) -> Size:
    value = ARITHMETIC[rule](example(left), example(right))
    if isinstance(right, int) and right == _RIGHT_IDENTITIES.get(rule):
        return left
    if isinstance(left, int) and rule in "+*" and left == _RIGHT_IDENTITIES[rule]:
        return right
    if left is right and rule in ("min", "max"):
        return left
    if (cancelled := _cancelled(rule, left, right)) is not None:
        return cancelled
    for size in (left, right):
        if isinstance(size, Symbolic):
            return Symbolic(value, size.guards, rule, (left, right))
    return value


def offset_form(size: Size) -> tuple[Symbolic | None, int]:
    """The size as a symbolic part plus a number."""
    if not isinstance(size, Symbolic):
        return None, size
    match size.rule, size.operands:
        case ("+", (Symbolic() as part, int(number)) | (int(number), Symbolic() as part)):
            inner, offset = offset_form(part)
            return inner, offset + number
        case ("-", (Symbolic() as part, int(number))):
            inner, offset = offset_form(part)
            return inner, offset - number
    return size, 0


def _cancelled(rule: str, left: Size, right: Size) -> Size | None:
    """A simpler form, by which a size that comes back to itself is known for the same one."""
    if rule in ("+", "-") and isinstance(left, Symbolic):
        (part, offset), (other, number) = offset_form(left), offset_form(right)
        total = ARITHMETIC[rule](offset, number)
        if other is part and rule == "-":
            return total
        if other is None and part is not None and part is not left:
            return part + total
    if rule == "//" and isinstance(left, Symbolic) and left.rule == "*":
        for factor, rest in (left.operands, left.operands[::-1]):
            if factor is right or (type(factor) is type(right) is int and factor == right):
                return rest
    return None


def example(size: Size) -> int:
    return size.example if isinstance(size, Symbolic) else size


def examples(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(map(example, shape)) if Symbolic in map(type, shape) else tuple(shape)  # type: ignore[arg-type]


def evaluate(sizes: Sequence[Size], free_sizes: Mapping[str, int]) -> tuple[int, ...]:
    """The values of these sizes when the free ones are as given."""
    known: dict[int, int] = {}

    def value(size: Size) -> int:
        return known[id(size)] if isinstance(size, Symbolic) else size

    pending = list(sizes)  # a deep network gives an expression too deep to recurse on
    while pending:
        size = pending.pop()
        if not isinstance(size, Symbolic) or id(size) in known:
            continue
        missing = [s for s in size.operands if isinstance(s, Symbolic) and id(s) not in known]
        if missing:
            pending += [size, *missing]
        elif size.operands:
            known[id(size)] = ARITHMETIC[size.rule](*map(value, size.operands))
        else:
            known[id(size)] = free_sizes[size.rule]
    return tuple(map(value, sizes))


def minimum(left: Size, right: Size) -> Size:
    """Like `min`, without a guard."""
    return _combine("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    """Like `max`, without a guard."""
    return _combine("max", left, right)


def product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def same_size(first: Size, second: Size) -> bool:
    """Whether two sizes are known to be equal. Asking leaves no guard."""
    both_fixed = not isinstance(first, Symbolic) and not isinstance(second, Symbolic)
    return bool(first == second) if both_fixed else first is second


def same_shape(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


def require(condition: object, message: str) -> None:
    """Refuse bad sizes. This is no guard: sizes that fail it have no right result."""
    if not (condition.example if isinstance(condition, Condition) else condition):
        raise ShapeError(message)


def require_same(left: Sequence[Size], right: Sequence[Size], what: str) -> None:
    if examples(left) != examples(right):
        raise ShapeError(f"expected {what} of shape {tuple(right)}, got shape {tuple(left)}")


def broadcast(*shapes: Shape) -> Shape:
    """The shape that numpy's broadcasting gives."""
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            known = result[axis]
            if example(known) == example(size):
                result[axis] = size if isinstance(known, int) and known == 1 else known
            elif example(known) == 1 and known == 1:
                result[axis] = size
            elif size != 1:
                raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not fit together")
    return tuple(result)
