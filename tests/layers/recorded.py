"""The cases recorded from real Torch7 that the repository holds."""

import functools
from pathlib import Path

import pytest

from t7.regression.cases import read_cases

CASES = Path(__file__).parent / "cases"


@functools.cache
def recorded_cases(pattern):
    """The cases of each file under cases/ that matches. Copy a model before running it."""
    paths = sorted(CASES.glob(pattern))
    assert paths, f"nothing matches {pattern} in {CASES}"
    return [case for path in paths for case in read_cases(path)]


def as_parameters(cases):
    return [pytest.param(case, id=f"{case.path.stem}: {case.name}") for case in cases]
