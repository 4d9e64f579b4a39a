"""What the pytest plugin does once a test uses it."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pytest

from t7.errors import T7Error
from t7.regression import recording, updating
from t7.regression.cases import Case, amend_cases, read_cases, write_cases
from t7.regression.checking import check_case
from t7.regression.compare import Tolerances, compare, is_single
from t7.regression.models import Models, load_as_stored
from t7.regression.replay import replay
from t7.regression.results import CaseResult
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.text import printable

_LONGEST_NAME = 100
_RECORDED = (
    "test",
    "seed",
    "input",
    "output",
    "layers",
    "gradOutput",
    "gradInput",
    "gradParameters",
)


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)


def _report_update(test: pytest.Item, path: Path, lines: list[str]) -> None:
    """For the plugin's summary. A property also comes back from a worker of pytest-xdist."""
    test.user_properties.append(("t7_update", "\n  ".join([printable(str(path)), *lines])))


class CaseFile(pytest.File):
    changes: dict[int, updating.Changes]

    def setup(self) -> None:
        self.changes = {}

    def teardown(self) -> None:
        if self.changes:
            amend_cases(self.path, self.changes)

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = read_cases(self.path)
        except T7Error as error:
            raise self.CollectError(str(error)) from None
        models = Models()
        for case in cases:
            yield CaseItem.from_parent(self, name=printable(case.name), case=case, models=models)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, models: Models, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case, self.models = case, models

    def runtest(self) -> None:
        updates = self.config.getoption("--t7-update")
        result = self._update() if updates else check_case(self.case, self.models)
        if result.status == "updated":
            return
        if result.status == "skip":
            pytest.skip(str(result.reason))
        if not result.passed:
            _fail(str(result))
        if result.known:
            pytest.xfail(str(result))

    def _update(self) -> CaseResult:
        result, changes = updating.update_case(self.case, self.models)
        if changes and hasattr(self.config, "workerinput"):
            result.refuse("workers would write the file at once; run --t7-update without -n")
        elif changes and isinstance(self.parent, CaseFile):
            self.parent.changes[self.case.position] = changes
            _report_update(self, self.path, [f"{self.name}:", *result.explanation()])
        return result

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Baseline:
    """The `t7_baseline` fixture. Each call in a test has its own file under baselines/."""

    def __init__(self, test: pytest.Item, update: bool) -> None:
        self._test, self._update, self._calls = test, update, 0

    def __call__(
        self,
        model: Module | str | os.PathLike[str],
        input: Any,
        *,
        gradients: bool = False,
        seed: int = 0,
        tolerance: float | None = None,
    ) -> Any:
        """Compare a copy of the model, in its present mode, with the baseline. Gives its output."""
        __tracebackhide__ = True
        network = model if isinstance(model, Module) else load_as_stored(Path(model)).model
        path = self._next_path()
        if self._update:
            case = Case(self._test.name, input, None, seed=seed, test=self._test.nodeid)
            case = recording.record(case, network, "fingerprints", gradients=gradients)
            if lines := _write(path, case, network, tolerance):
                _report_update(self._test, path, lines)
            return case.output
        if not path.exists():
            _fail(f"{path} is missing; run pytest --t7-update to write it")
        case = read_cases(path)[0]
        if change := _changed_request(case, input, gradients, seed):
            _fail(f"{path} was recorded with {change}; run pytest --t7-update to write it again")
        result = replay(case, network, tolerances=Tolerances(tolerance))
        if not result.passed:
            _fail(f"{result}\nif the change is intended, run pytest --t7-update to rewrite {path}")
        return result.output

    def _next_path(self) -> Path:
        self._calls += 1
        name = self._test.nodeid.partition("::")[2].replace("::", ".")
        safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_LONGEST_NAME]
        if safe != name:  # two tests must never share a file
            safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
        call = f"+{self._calls}" if self._calls > 1 else ""
        return self._test.path.parent / "baselines" / self._test.path.stem / f"{safe}{call}.t7"


def _write(path: Path, new: Case, network: Module, tolerance: float | None) -> list[str]:
    """Make it the baseline, and say what changed. One that still holds is left as it is."""
    if not path.exists():
        write_cases(path, [new])
        return ["recorded for the first time"]
    if not recording.is_baseline(path):
        _fail(f"{path} is not a baseline that t7 wrote; move it away first")
    try:
        old = read_cases(path)[0]
    except T7Error as error:
        _fail(str(error))
    if change := _changed_request(old, new.input, new.gradOutput is not None, new.seed or 0):
        lines = [f"it was recorded with {change}"]
    else:
        result = replay(old, network, tolerances=Tolerances(tolerance))
        if result.passed and not result.layer and old.test == new.test:
            return []
        lines = result.explanation()
    amend_cases(path, {0: {name: getattr(new, name) for name in _RECORDED}})
    return lines


def _changed_request(case: Case, input: Any, gradients: bool, seed: int) -> str | None:
    """What the test now asks for that its baseline does not answer."""
    given = map_nested(np.asarray, input)
    tolerance = Tolerances().for_outputs(is_single([case.input, given]))
    if not (difference := compare("input", case.input, given, tolerance)).passed:
        return f"another input ({difference})"
    if gradients != (case.gradOutput is not None):
        return f"gradients={not gradients}"
    return None if seed == case.seed else f"seed={case.seed}"
