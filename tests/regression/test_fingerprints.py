import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t7.regression.compare import compare
from t7.regression.fingerprints import compare_fingerprints, fingerprint


def test_the_stored_numbers():
    found = fingerprint(np.arange(32.0).reshape(2, 16))
    assert found["shape"].tolist() == [2, 16]
    assert found["range"].tolist() == [0, 31]
    assert found["means"].tolist() == [7.5, 23.5]
    assert found["rms"][0] == pytest.approx(77.5**0.5)
    assert found["samples"].tolist() == list(range(32))
    assert fingerprint(np.arange(1000))["samples"][:4].tolist() == [0, 618, 236, 854]


def test_it_stays_small_and_takes_no_notice_of_strides():
    array = np.random.default_rng(0).random((8, 100, 100), np.float32)
    found = fingerprint(array)
    assert sum(numbers.nbytes for numbers in found.values()) < 1000
    assert compare_fingerprints("output", found, np.asfortranarray(array), 0).passed


@pytest.mark.parametrize("plane", [0, 137, 511])
def test_one_plane_in_512_that_moves_by_five_percent_shows(plane):
    array = np.random.default_rng(0).standard_normal((1, 512, 14, 14), np.float32)
    before = fingerprint(array)
    array[0, plane] *= 1.05
    assert not compare_fingerprints("output", before, array, 1e-4).passed


@given(st.integers(1, 3000), st.integers(0, 1000), st.floats(1e-6, 10))
def test_it_never_overstates_the_error(size, seed, spread):
    array, noise = np.random.default_rng(seed).standard_normal((2, size))
    moved = array + spread * noise
    error = compare_fingerprints("output", fingerprint(array), moved, 0).error
    assert 0 < error <= compare("output", array, moved, 0).error * (1 + 1e-6)


def test_one_nan_anywhere_shows():
    array = np.ones(5000)
    before = fingerprint(array)
    array[1234] = np.nan
    assert not compare_fingerprints("output", before, array, 1e300).passed


def test_the_same_numbers_in_another_shape_differ():
    difference = compare_fingerprints("output", fingerprint(np.ones((2, 3))), np.ones((3, 2)), 1)
    assert str(difference) == "output: expected shape (2, 3), got shape (3, 2)"


def test_empty_tensors_and_numbers():
    arrays = [np.zeros(0), np.array(2.0)]
    assert compare_fingerprints("output", [fingerprint(a) for a in arrays], arrays, 0).passed
