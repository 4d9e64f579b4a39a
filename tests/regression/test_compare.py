import math

import numpy as np
import pytest

from t7 import T7Error
from t7.regression.compare import Tolerances, compare

NAN, INF = math.nan, math.inf


def error(expected, got):
    return compare("output", np.array(expected), np.array(got), 1e-4).error


def test_error_is_relative_to_the_largest_expected_value():
    assert error([1.0, -4.0], [1.5, -4.0]) == 0.125


def test_tiny_values_are_measured_against_a_floor():
    assert error([0.0], [1e-6]) == pytest.approx(1e-3)


def test_a_list_has_one_scale_and_the_worst_element_is_located():
    expected = [np.full(2, 10.0), [np.zeros((2, 3))]]
    got = [np.full(2, 10.5), [np.array([[0, 0, 0], [0, 0, 1.0]])]]
    difference = compare("output", expected, got, 1e-4)
    assert str(difference) == "error 0.1 > 0.0001 at output[1][0][1, 2]: expected 0, got 1"


@pytest.mark.parametrize(("gap", "passed"), [(0.25, True), (0.2500001, False)])
def test_the_tolerance_itself_passes(gap, passed):
    assert compare("output", 1.0, 1.0 + gap, 0.25).passed is passed


@pytest.mark.parametrize(
    ("expected", "got"), [(1, NAN), (NAN, 1), (1, INF), (INF, 1), (INF, -INF), (NAN, INF)]
)
def test_nan_and_infinity_never_pass_for_anything_else(expected, got):
    assert not compare("output", np.array([2.0, expected]), np.array([2.0, got]), 1e300).passed


@pytest.mark.parametrize("special", [NAN, INF, -INF])
def test_a_matching_nan_or_infinity_hides_no_other_error(special):
    assert error([special, 2.0], [special, 2.0]) == 0
    assert error([special, 2.0], [special, 3.0]) == 0.5


def test_integers_do_not_wrap_around():
    assert error(np.uint8([200]), np.uint8([100])) == 0.5
    assert error(np.int8([-128]), np.int8([0])) == 1


@pytest.mark.parametrize(
    ("expected", "got", "detail"),
    [
        (np.ones(3), np.ones((1, 3)), "expected shape (3,), got shape (1, 3)"),
        (np.ones(3), 1.0, "expected shape (3,), got a number"),
        (np.ones(0), np.ones(1), "expected shape (0,), got shape (1,)"),
        (np.ones((1, 1)), [np.ones(1)], "expected shape (1, 1), got a list of 1"),
        ([np.ones(1)], np.ones((1, 1)), "expected a list of 1, got shape (1, 1)"),
        ([1.0, 2.0], [1.0], "expected a list of 2, got a list of 1"),
        (1.0, None, "expected a number, got nothing"),
    ],
)
def test_another_shape_fails_even_where_it_would_broadcast(expected, got, detail):
    difference = compare("output", expected, got, 1e300)
    assert (difference.passed, difference.detail) == (False, detail)


def test_default_tolerances():
    tolerances = Tolerances()
    assert [tolerances.for_outputs(single) for single in (False, True)] == [1e-6, 1e-4]
    assert [tolerances.for_gradients(single) for single in (False, True)] == [1e-6, 1e-3]


def test_gradients_are_never_held_tighter_than_outputs_unless_asked():
    assert Tolerances(0.1).for_gradients(True) == 0.1
    assert Tolerances(0.1, 0).for_gradients(True) == 0


@pytest.mark.parametrize("tolerance", [-1, NAN, INF])
def test_a_meaningless_tolerance_is_refused(tolerance):
    with pytest.raises(T7Error, match="tolerance"):
        Tolerances(tolerance)
