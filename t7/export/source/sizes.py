"""Free sizes, told from the shapes of the tensors that a forward pass has at hand."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from t7.runtime.recording import Value
from t7.runtime.sizes import ARITHMETIC, Size, Symbolic

_SAMPLES = 48
_DEEPEST = 6  # operators in the expression for one size

Fingerprint = tuple[int, ...]


class Sizes:
    """Two expressions are the same size if they agree at many random values of the free sizes."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._free: dict[str, Fingerprint] = {}
        self._canonical: dict[Fingerprint, Size] = {}
        self._known: dict[Symbolic, Fingerprint] = {}

    def of(self, size: Size) -> Fingerprint:
        pending = [size]  # a deep network gives an expression too deep to recurse on
        while pending:
            top = pending.pop()
            if not isinstance(top, Symbolic) or top in self._known:
                continue
            missing = [s for s in top.operands if isinstance(s, Symbolic) and s not in self._known]
            if missing:
                pending += [top, *missing]
            else:
                self._known[top] = self._computed(top)
        return self._known[size] if isinstance(size, Symbolic) else (int(size),) * _SAMPLES

    def _computed(self, size: Symbolic) -> Fingerprint:
        if not size.operands:
            if size.rule not in self._free:
                limits = [4] * 8 + [64] * 8 + [4096] * (_SAMPLES - 16)
                drawn = self._generator.integers(0, limits) + size.example
                self._free[size.rule] = tuple(drawn.tolist())
            return self._free[size.rule]
        rule, pairs = ARITHMETIC[size.rule], zip(*map(self.of, size.operands), strict=True)
        return tuple(0 if size.rule in ("//", "%") and not b else rule(a, b) for a, b in pairs)

    def fixed(self, size: Size) -> int | None:
        """The number that it always is, if there is one."""
        first, *others = self.of(size)
        return first if all(other == first for other in others) else None

    def canonical(self, size: Size) -> Size:
        """One object for all the sizes that are the same, and a number where that will do."""
        number = self.fixed(size)
        return self._canonical.setdefault(self.of(size), size) if number is None else number

    def same(self, first: Sequence[Size], second: Sequence[Size]) -> bool:
        return list(map(self.of, first)) == list(map(self.of, second))

    def spelt(
        self, size: Size, values: Iterable[Value], name: Callable[[Value], str], depth: int = 0
    ) -> str | None:
        """An expression in the shapes of these values, of which the earlier ones are preferred."""
        if (number := self.fixed(size)) is not None:
            return f"({number})"
        assert isinstance(size, Symbolic)
        for value in values:
            for axis, known in enumerate(value.shape):
                if isinstance(known, Symbolic) and self.of(known) == self.of(size):
                    return f"{name(value)}.shape[{axis}]"
        if not size.operands or depth >= _DEEPEST:
            return None
        left, right = (self.spelt(each, values, name, depth + 1) for each in size.operands)
        if left is None or right is None:
            return None
        is_call = size.rule.isalpha()
        return f"{size.rule}({left}, {right})" if is_call else f"({left} {size.rule} {right})"
