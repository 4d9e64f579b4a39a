import numpy as np
import pytest
from numpy.testing import assert_array_equal

from t7.data.arrays import read_input
from t7.errors import LimitError, T7Error
from t7.limits import limits


def test_npy_comes_in_native_byte_order(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3, dtype=">f4"))
    array = read_input(tmp_path / "a.npy")
    assert_array_equal(array, np.arange(3, dtype=np.float32), strict=True)


def test_npz_keeps_its_order(tmp_path):
    np.savez(tmp_path / "a.npz", z=[1], a=[2, 3])
    assert [array.tolist() for array in read_input(tmp_path / "a.npz")] == [[1], [2, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [([{}], "Object arrays"), (["a"], "real numbers"), ([1j], "real numbers")],
)
def test_only_numbers_are_read(tmp_path, content, message):
    np.save(tmp_path / "a.npy", np.array(content))
    with pytest.raises(T7Error, match=message):
        read_input(tmp_path / "a.npy")


@pytest.mark.parametrize(("save", "name"), [(np.save, "a.npy"), (np.savez, "a.npz")])
@pytest.mark.parametrize("length", [0, 20, 300])
def test_a_truncated_file_is_named(tmp_path, save, name, length):
    path = tmp_path / name
    save(path, np.ones(100))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(T7Error, match=name):
        read_input(path)


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", np.zeros(1000))
    monkeypatch.setattr(limits, "unpacked_bytes", 4000)
    with pytest.raises(LimitError):
        read_input(tmp_path / "a.npz")
