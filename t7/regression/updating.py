"""Refreshing baselines from their stored inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.loaders.loading import Loaded
from t7.regression import recording, running
from t7.regression.cases import Case, amend_cases
from t7.regression.checking import check_case
from t7.regression.layers import Detail
from t7.regression.models import Models
from t7.regression.results import CaseResult
from t7.regression.statements import restated
from t7.runtime.module import Module
from t7.runtime.nested import map_nested

Changes = dict[str, Any]
"""New values for some fields of a case. None removes one."""


def update_all(
    found: Iterable[Case | CaseResult], models: Models, **options: Any
) -> Iterator[CaseResult]:
    """A result for each case. A file is written once, before its results are given."""
    for _, cases in itertools.groupby(found, key=lambda case: case.path):
        yield from _update_file(list(cases), models, options)


def _update_file(
    cases: list[Case | CaseResult], models: Models, options: Mapping[str, Any]
) -> list[CaseResult]:
    results, amended = [], {}
    for case in cases:
        result, changes = (
            update_case(case, models, **options) if isinstance(case, Case) else (case, {})
        )
        results.append(result)
        if isinstance(case, Case) and changes:
            amended[case.position] = changes
    try:
        if amended and cases[0].path:
            amend_cases(cases[0].path, amended)
    except T7Error as error:
        for result in results:
            if result.status == "updated":
                result.refuse(str(error))
    return results


def update_case(
    case: Case, models: Models, *, overwrite: bool = False, **options: Any
) -> tuple[CaseResult, Changes]:
    """How the case fares now, and what would make it the baseline of the model under test."""
    result = check_case(case, models, **options)
    result.output = None
    if result.status not in ("pass", "fail"):
        return result, {}
    if result.passed and not (case.is_recorded_by_t7 and (result.layer or _is_stale(case, models))):
        return result, {}
    try:
        if not (case.is_recorded_by_t7 or overwrite):
            raise T7Error("t7 did not record it; to replace it, give t7 check --update --overwrite")
        changes = _changes(case, models, result)
    except T7Error as error:
        result.refuse(str(error))
        return result, {}
    result.status = "updated"
    return result, changes


def _is_stale(case: Case, models: Models) -> bool:
    """Whether it speaks of another file than the one under test, though the results agree."""
    if case.test or not models.other:
        return models.has_changed(case)
    source = _source(case, models, models.under_test(case))
    return any(value != getattr(case, name) for name, value in source.items() if name != "model")


def _changes(case: Case, models: Models, result: CaseResult) -> Changes:
    if case.criterion is not None:
        return dict(running.computed_fields(running.prepared(case.criterion, case), case))
    loaded = models.under_test(case)
    changes = _source(case, models, loaded) | restated(case, loaded, models)
    if changes.get("modelFile", case.modelFile) != case.modelFile:
        result.notes.append(f"it now names the model {changes['modelFile']}")
    if "input" in changes:
        result.notes.append("its input was scaled anew, as the file now states")
    return changes | new_results(replace(case, **changes), loaded.model)


def _source(case: Case, models: Models, loaded: Loaded) -> Changes:
    """The fields that say which model the results are from."""
    if case.test or not case.path or (case.model is not None and not models.other):
        return {}
    source: Changes = {"modelHash": models.hash_under_test(case)}
    if case.model is not None:
        return source | {"model": _embedded(loaded.model, case)}
    if models.other:
        source |= recording.naming_fields(models.other, loaded.key, case.path)
    return source | {"key": loaded.key}


def _embedded(model: Module, case: Case) -> Module:
    """Cases that state their mode can share one copy in the file."""
    return running.in_mode_of(case, model) if case.mode is None else model


def new_results(case: Case, model: Module) -> Changes:
    """Each kind of result that the case holds, as this model gives it."""
    fresh = recording.record(case, model, _detail(case))
    changes: Changes = {"output": fresh.output, "layers": fresh.layers}
    if case.gradOutput is not None or case.modelAfter is not None:
        if case.gradOutput is not None and _shapes(case.gradOutput) != _shapes(fresh.output):
            fresh.gradOutput = changes["gradOutput"] = recording.random_gradient(fresh)
        after = running.prepared(model, case)
        with running.seeded(case.seed):
            computed = dict(running.computed_fields(after, fresh)) | {"modelAfter": after}
        changes |= {name: new for name, new in computed.items() if getattr(case, name) is not None}
        changes["output"] = fresh.output
    if recording.is_finite(case) and not recording.is_finite(replace(case, **changes)):
        raise T7Error("the new results hold NaN or infinity, which prove little")
    return changes


def _shapes(nested: Any) -> Any:
    return map_nested(np.shape, nested)


def _detail(case: Case) -> Detail:
    if not case.layers:
        return "none"
    return "whole" if case.layers[0].fingerprint is None else "fingerprints"
