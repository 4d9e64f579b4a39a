"""Passing over zeros changes no bit of a convolution, whatever their share."""

import numpy as np
import pytest

from t7.backends.cpu.kernels.gemm import direct, skipping
from t7.backends.cpu.rules import convolution as rules
from t7.runtime.ops.convolution import Convolution
from t7.runtime.window import Window
from tests.runtime.test_kernels import Problem, assert_twins_agree, by_kernels


@pytest.fixture
def skips(monkeypatch):
    """The jobs that may skip."""
    jobs = []

    def noting(*given):
        jobs.append(given)
        return skipping.skipping_for(*given)

    monkeypatch.setattr(direct, "skipping_for", noting)
    monkeypatch.setattr(direct, "get_num_threads", lambda: 1)
    monkeypatch.setattr(rules, "_WORTH_WINOGRAD", np.inf)
    return jobs


def drawn(seed, memory):
    problem = Problem(seed, memory)
    pick = problem.rng.choice
    groups, size = int(pick([1, 1, 2])), int(pick([1, 1, 2, 3]))
    inputs = int(pick([33, 48, 64, 97, 130, 400]))
    outputs = 2 * skipping.SPAN + int(pick([0, 0, 1, 70]))
    window = Window.of((size, size), (problem.number(1, 2), 1), (size // 2, 0))
    x = problem.images(problem.number(1, 2), groups * inputs, problem.number(8, 14), 7)
    x *= problem.rng.random(x.shape) < pick([0, 0.02, 0.3, 0.55, 0.65])
    weight = problem.array(groups * outputs, inputs, size, size)
    return Convolution(window, groups), x, weight, problem.array(len(weight))


def assert_as_dense(problem, skips, monkeypatch):
    sparse = by_kernels(*problem)
    assert skips
    monkeypatch.setattr(direct, "suits_skipping", lambda *_: False)
    assert np.array_equal(sparse, by_kernels(*problem), equal_nan=True)


@pytest.mark.parametrize("seed", range(20))
def test_the_bits_are_those_of_the_dense_product(seed, guarded, skips, monkeypatch):
    problem = drawn(seed, guarded)
    assert_twins_agree(*problem)
    assert_as_dense(problem, skips, monkeypatch)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [1, 2])
def test_what_is_not_finite_spreads_alike(seed, value, operand, guarded, skips, monkeypatch):
    problem = drawn(seed, guarded)
    problem[operand][0, -1, :2, -1] = value
    assert not np.isfinite(by_kernels(*problem)).all()
    assert_as_dense(problem, skips, monkeypatch)
