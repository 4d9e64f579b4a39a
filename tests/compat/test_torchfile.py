"""The drop-in for the torchfile package."""

import pickle

import numpy as np
import pytest

import t7
from t7.compat import torchfile
from t7.regression.diffing import changes_between
from tests.corpus import MODELS

DIGITS = str(MODELS / "digits.t7")


def test_a_module_is_read_by_attribute_or_by_item():
    checkpoint = torchfile.load(DIGITS, force_8bytes_long=True)
    first = checkpoint.model.modules[0]
    assert first._typename == first.torch_typename() == b"nn.SpatialConvolution"
    assert first.weight is first["weight"] is first[b"weight"] is first._obj[b"weight"]
    np.testing.assert_array_equal(first.weight, t7.load(DIGITS)["model"][0].weight)
    assert first.name is first["name"] is checkpoint.absent is None and "weight" in dir(first)
    assert checkpoint["classes"][7] == b"7" and "mean" in checkpoint
    assert pickle.loads(pickle.dumps(first)).nOutputPlane == first.nOutputPlane
    assert changes_between(t7.from_torchfile(checkpoint), t7.load(DIGITS)) == []


def plain(value):
    if hasattr(type(value), "torch_typename"):
        return value._typename, value._version_number, plain(value._obj)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return list(map(plain, value)) if isinstance(value, list) else (type(value), value)


@pytest.mark.parametrize(
    "options",
    [{}, {"use_list_heuristic": False, "use_int_heuristic": False}, {"utf8_decode_strings": True}],
)
def test_it_gives_what_the_package_gives(tmp_path, options):
    package = pytest.importorskip("torchfile")
    content = {"list": [1, 2.5, "é", True], "none": {}, 3: np.eye(2), "net": t7.nn.Linear(2, 1)}
    t7.save(path := tmp_path / "file.t7", content)
    assert plain(torchfile.load(path, **options)) == plain(package.load(path, **options))


def test_a_reader_takes_objects_in_a_row(tmp_path):
    with (tmp_path / "file.t7").open("w+b") as file:
        t7.save(file, [np.ones(2), np.zeros(2)])
        t7.save(file, "next")
        file.seek(0)
        reader = torchfile.T7Reader(file)
        assert (len(reader.read_obj()), reader.read_obj()) == (2, b"next")
