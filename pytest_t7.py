"""The pytest plugin of t7.

pytest loads this file for every suite in the environment, so it stands outside the t7 package and
imports that, and numpy with it, only for a test that needs them.
"""

from __future__ import annotations  # pytest 6 lacks some of these names

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("t7").addoption(
        "--t7-update", action="store_true", help="write or refresh t7's baselines and case files"
    )
    parser.addini(
        "t7_cases",
        "patterns of the Torch7 case files to collect as tests",
        type="args",
        default=["*.cases.t7", "*.expected.t7"],
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".t7":
        return None
    patterns = parent.config.getini("t7_cases")
    if not parent.session.isinitpath(file_path) and not any(map(file_path.match, patterns)):
        return None
    from t7.regression.testing import CaseFile

    return CaseFile.from_parent(parent, path=file_path)


if not hasattr(pytest, "version_tuple"):  # before 7, pytest would refuse the hook's arguments
    del pytest_collect_file


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if not terminalreporter.config.getoption("--t7-update"):
        return
    reports = (report for group in terminalreporter.stats.values() for report in group)
    calls = (report for report in reports if getattr(report, "when", None) == "call")
    updates = [text for call in calls for name, text in call.user_properties if name == "t7_update"]
    if updates:
        terminalreporter.section("updated by t7")
        terminalreporter.line("\n".join(updates))


@pytest.fixture
def t7_baseline(request: pytest.FixtureRequest) -> Callable[..., object]:
    """`t7_baseline(model, input)` compares the output with a baseline that --t7-update writes."""
    from t7.regression.testing import Baseline

    return Baseline(request.node, update=request.config.getoption("--t7-update"))
