"""Running a case again, and comparing what comes out with what was recorded."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.regression.cases import Case
from t7.regression.compare import Difference, Tolerances, compare
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.text import printable

# Torch7's backward pass of these is wrong by mistake. t7 computes the true derivative.
WRONG_UPSTREAM = {
    "nn.SpatialSymmetricPadding",
    "nn.SpatialCircularPadding",
    "nn.MaskZero",
    "nn.LookupTableMaskZero",
}
_GRADIENTS = ("gradInput", "gradParameters")


@dataclass(eq=False)
class Result:
    case: Case
    differences: list[Difference] = field(default_factory=list)
    """One for each field that was compared."""
    known: list[Difference] = field(default_factory=list)
    """Gradients that differ because Torch7's are wrong. They neither pass nor fail."""
    problem: str | None = None
    """Why the model could not finish."""
    output: Any = None

    @property
    def passed(self) -> bool:
        return self.problem is None and all(item.passed for item in self.differences)

    def __str__(self) -> str:
        lines = [f"{'pass' if self.passed else 'FAIL'} {self.case.name}"]
        lines += [self.problem] if self.problem else []
        lines += [str(item) for item in self.differences if not item.passed]
        lines += [f"known difference: {item}" for item in self.known]
        return "\n  ".join(map(printable, lines))


def replay(
    case: Case,
    model: Module | None = None,
    *,
    float32: bool = False,
    tolerances: Tolerances = Tolerances(),  # noqa: B008
) -> Result:
    """Run a copy of the case's model or criterion, or of `model`, and compare every field."""
    subject = copy.deepcopy(next(s for s in (case.criterion, model, case.model) if s is not None))
    input, target = case.input, case.target
    if float32:
        subject, input, target = subject.float(), _single(input), _single(target)
    result, got = Result(case), {}
    try:
        is_loss = case.criterion is not None
        for name, value in (
            _loss(case, subject, input, target) if is_loss else _passes(case, subject, input)
        ):
            got[name] = value
    except T7Error as error:
        result.problem = str(error)
    result.output = got.get("output")
    single = _is_single([case.output, result.output, input if is_loss else None])
    excused = case.notDerivative and not is_loss and _wrong_upstream(subject)
    for name, value in got.items():
        is_gradient = name in _GRADIENTS
        tolerance = (tolerances.for_gradients if is_gradient else tolerances.for_outputs)(single)
        expected = _statistics(case.modelAfter) if name == "modelAfter" else getattr(case, name)
        if expected is not None:
            difference = compare(name, expected, value, tolerance)
            is_known = excused and is_gradient and tolerance < difference.error < math.inf
            (result.known if is_known else result.differences).append(difference)
    return result


def assert_passes(case: Case, model: Module | None = None, *, float32: bool = False) -> Result:
    """Replay a case in a test."""
    __tracebackhide__ = True
    result = replay(case, model, float32=float32)
    if not result.passed:
        raise AssertionError(str(result))
    return result


def _loss(case: Case, criterion: Any, input: Any, target: Any) -> Iterator[tuple[str, Any]]:
    yield "output", criterion.forward(input, target)
    if case.gradInput is not None:
        yield "gradInput", criterion.backward(input, target)


def _passes(case: Case, model: Module, input: Any) -> Iterator[tuple[str, Any]]:
    yield "output", model.forward(input)
    if case.gradOutput is not None:
        model.zeroGradParameters()
        yield "gradInput", model.backward(input, case.gradOutput)
        yield "gradParameters", model.parameters()[1]
    yield "modelAfter", _statistics(model)


def _statistics(model: Module | None) -> dict[str, Any] | None:
    if model is None:
        return None
    return {
        f"{path}.{name}": vars(module)[name]
        for path, module in walk(model)
        for name in ("running_mean", "running_var")
        if name in vars(module)
    }


def _wrong_upstream(model: Module) -> bool:
    return any(module.typename in WRONG_UPSTREAM for module in model.listModules())


def _single(nested: Any) -> Any:
    def cast(leaf: Any) -> Any:
        return leaf.astype(np.float32) if getattr(leaf, "dtype", None) == np.float64 else leaf

    return map_nested(cast, nested)


def _is_single(nested: Any) -> bool:
    return any(getattr(leaf, "dtype", None) in ("float32", "float16") for leaf in leaves(nested))
