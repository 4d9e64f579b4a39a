"""Running a case again, and comparing what comes out with what was recorded."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.backends.engine import Engine
from t7.errors import T7Error
from t7.regression import running
from t7.regression.cases import Case
from t7.regression.compare import DEFAULT_TOLERANCES, Tolerances, compare, is_single
from t7.regression.diagnosis import diagnose
from t7.regression.results import CaseResult
from t7.runtime.module import Module
from t7.runtime.nested import leaves

# Gives another way to run a model in its present mode, as `t7.compile` does. If that has `forward`
# and `backward`, gradients are compared too.
EngineFactory = Callable[[Module], Engine]

# Torch7's backward pass of these is wrong by mistake. t7 computes the true derivative.
WRONG_UPSTREAM = {
    "nn.SpatialSymmetricPadding",
    "nn.SpatialCircularPadding",
    "nn.MaskZero",
    "nn.LookupTableMaskZero",
}


def replay(
    case: Case,
    model: Module | None = None,
    *,
    float32: bool = False,
    tolerances: Tolerances = DEFAULT_TOLERANCES,
    strict: bool = False,
    prepare: EngineFactory | None = None,
    original: Callable[[], Module] | None = None,
) -> CaseResult:
    """Run a copy of the case's criterion or model, or of `model`, and compare every field.

    `strict` fails a case for a layer that differs even if the output does not. `original` gives the
    model that was recorded, to compare layers with where the case holds none.
    """
    case = running.in_float32(case) if float32 else case
    subject = next((s for s in (case.criterion, model, case.model) if s is not None), None)
    if subject is None:
        raise T7Error("the case holds no model")
    if not any(map(np.size, leaves(case.output))):
        raise T7Error("the expected output is empty, so there is nothing to compare")
    result = CaseResult(case.name, case.path)
    if prepare and case.criterion is not None:
        return CaseResult(case.name, case.path, status="skip", reason="a loss only runs eagerly")
    with running.seeded(case.seed) as has_drawn:
        got = _run(running.prepared(subject, case), case, prepare, result)
        if prepare and not has_drawn() and running.draws_noise(subject, case):
            reason = "its dropout or noise comes from another generator here"
            return CaseResult(case.name, case.path, status="skip", reason=reason)
    single = is_single([case.output, got.get("output"), case.criterion and case.input])
    _compare_fields(got, case, subject, tolerances, single, result)
    if result.reason or not all(item.passed for item in result.differences):
        result.status = "fail"
    if case.criterion is None:
        diagnose(result, case, subject, got, tolerances.for_outputs(single), original, strict)
    if strict and result.layer:
        result.status = "fail"
    return result


def _run(
    model: Module, case: Case, prepare: EngineFactory | None, result: CaseResult
) -> dict[str, Any]:
    """The fields that the model gives before it finishes or fails."""
    got = {}
    try:
        for name, value in running.computed_fields(model, case, prepare and prepare(model)):
            got[name] = value
    except T7Error as error:
        result.reason = str(error)
    result.output = got.get("output")
    return got


def _compare_fields(
    got: dict[str, Any],
    case: Case,
    model: Module,
    tolerances: Tolerances,
    single: bool,
    result: CaseResult,
) -> None:
    excused = case.notDerivative and any(m.typename in WRONG_UPSTREAM for m in model.listModules())
    for name, value in got.items():
        if (expected := getattr(case, name)) is None:
            continue
        is_gradient = name.startswith("grad")
        tolerance = (tolerances.for_gradients if is_gradient else tolerances.for_outputs)(single)
        expected = running.running_statistics(expected) if name == "modelAfter" else expected
        difference = compare(name, expected, value, tolerance)
        is_known = excused and is_gradient and tolerance < difference.error < math.inf
        (result.known if is_known else result.differences).append(difference)
