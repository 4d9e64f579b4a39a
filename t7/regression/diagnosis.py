"""Finding the layer behind a difference."""

from collections.abc import Callable
from typing import Any

from t7.errors import T7Error
from t7.regression import layers, running
from t7.regression.cases import Case
from t7.regression.compare import compare, is_single, scale_of
from t7.regression.layers import LayerDifference, LayerOutput
from t7.regression.results import CaseResult
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module

_ON_A_KINK = (
    "only gradients differ: on another CPU, float32 rounding at a ReLU or a maximum can do that. "
    "Record a smaller input, or raise --gradient-tolerance"
)


def diagnose(
    result: CaseResult,
    case: Case,
    model: Module,
    got: dict[str, Any],
    tolerance: float,
    original: Callable[[], Module] | None,
    strict: bool,
) -> None:
    """Add to a result the first layer that differs, or a note on why none can be named."""
    failed = {item.field: item for item in result.differences if not item.passed}
    output_failed = "output" in failed or "output" not in got
    recorded = case.layers
    if not recorded and (strict or not result.passed):
        recorded = _layers_of_original(case, model, original, tolerance)
    compared = []
    if recorded:
        with running.seeded(case.seed):
            ready = running.prepared(model, case)
            compared = layers.compare_layers(ready, case.input, recorded, tolerance)
    result.layers_compared = len(compared)
    if not result.passed:
        result.layer = layers.first_to_differ(compared) if output_failed else _over(compared)
    elif strict or not any(item.recorded_as for item in compared):
        # A converted model has other layers, which need not match for its output to be right.
        result.layer = _over(compared)
    if strict and result.passed and not recorded:
        result.notes.append("it holds no per-layer outputs to compare")
    elif strict and result.passed and recorded and len(compared) < len(recorded):
        result.notes.append(f"only {len(compared)} of its {len(recorded)} layers were found")
    only_gradients = failed and not output_failed and "modelAfter" not in failed
    if only_gradients and result.layer is None and is_single(got["output"]):
        result.notes.append(_ON_A_KINK)
    if result.layer is None and "gradParameters" in failed and not output_failed:
        result.layer = _gradient_layer(case, model, got, failed["gradParameters"].tolerance)
    if result.layer is None and "output" in failed:
        result.notes.append(_why_no_layer(recorded, compared))


def _over(compared: list[LayerDifference]) -> LayerDifference | None:
    differs = any(not item.difference.passed for item in compared)
    return layers.first_to_differ(compared) if differs else None


def _layers_of_original(
    case: Case, model: Module, original: Callable[[], Module] | None, tolerance: float
) -> list[LayerOutput] | None:
    """The layers of the model that was recorded, if it is at hand and still gives the output."""
    try:
        reference = original() if original else case.model
        if reference is None or reference is model:
            return None
        with running.seeded(case.seed):
            ready = running.prepared(reference, case)
            output, recorded = layers.capture(ready, case.input, "fingerprints")
    except T7Error:
        return None
    return recorded if compare("output", case.output, output, tolerance).passed else None


def _gradient_layer(
    case: Case, model: Module, got: dict[str, Any], tolerance: float
) -> LayerDifference | None:
    """The backward pass meets the last layer first."""
    slots, expected = list(model._parameter_slots()), case.gradParameters
    if not isinstance(expected, list) or len(expected) != len(slots):
        return None
    paths = {id(module): path for path, module in reversed(list(walk(model)))}
    triples = list(zip(slots, expected, got["gradParameters"], strict=True))
    scale = scale_of(expected)
    for (module, name), wanted, found in reversed(triples):
        difference = compare(f"the gradient of {name}", wanted, found, tolerance, scale)
        if not difference.passed:
            return LayerDifference(describe(paths[id(module)], module), difference)
    return None


def _why_no_layer(recorded: list[LayerOutput] | None, compared: list[LayerDifference]) -> str:
    if recorded:
        return (
            f"no layer can be named: all {len(compared)} that were compared match when run eagerly"
        )
    return (
        "no layer can be named: the case holds no per-layer outputs. Record them, or leave "
        "the original model in place and give the changed one as --model"
    )
