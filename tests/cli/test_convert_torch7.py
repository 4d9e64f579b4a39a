"""`t7 convert old.t7 new.t7`."""

from pathlib import Path

import numpy as np
import pytest

import t7
from t7.loaders.format import reader
from tests.loaders.raw import dumps
from tests.loaders.stored import convolution, linear, sample, sequence, stored

IMAGE = sample(1, 2, 5, 6)


@pytest.fixture
def old(command):
    """A checkpoint as training on a GPU leaves it."""
    scratch = {"output": sample(64, 4, 20, 20), "gradInput": sample(64, 2, 20, 20)}
    filters = convolution("cudnn.SpatialConvolution", iSize=[1], lab="kept", **scratch)
    network = sequence(filters, stored("cudnn.ReLU", _type="torch.CudaTensor"))
    Path("old.t7").write_bytes(dumps({"model": network, "epoch": 3}))
    return Path("old.t7")


@pytest.mark.parametrize("flags", ["", "--ascii", "--no-gradients"])
def test_the_new_file_is_small_and_clean_and_computes_the_same(command, old, flags):
    status, out, err = command(f"convert old.t7 new.t7 {flags}")
    data = Path("new.t7").read_bytes()
    assert (status, out, err) == (0, "", f"wrote new.t7 ({len(data):,} bytes)\n")
    assert len(data) < old.stat().st_size / 100
    assert not any(word in data for word in (b"cudnn", b"Cuda", b"iSize"))
    contents = reader.read_contents("new.t7")
    (new,) = contents.values
    filters = new["model"].modules[0]
    assert (contents.ascii, new["epoch"], filters.lab) == (flags == "--ascii", 3, "kept")
    assert filters.gradWeight.size == (0 if flags == "--no-gradients" else filters.weight.size)
    np.testing.assert_array_equal(*(t7.load_model(p).double()(IMAGE) for p in (old, "new.t7")))


def test_a_key_takes_the_network_out_of_its_checkpoint(command, old):
    command("convert old.t7 new.net --key model")
    assert t7.load("new.net").typename == "nn.Sequential"


def test_a_file_can_be_cleaned_in_place(command, old):
    assert command("convert old.t7 old.t7 --overwrite").status == 0
    assert t7.load(old)["epoch"] == 3


def test_unknown_classes_are_kept_unless_skipped(command):
    Path("odd.t7").write_bytes(dumps(sequence(stored("lab.Odd", gain=2))))
    command("convert odd.t7 kept.t7")
    assert reader.read("kept.t7").modules[0].gain == 2
    assert "in 1 place" in command("convert odd.t7 skipped.t7 --skip lab.Odd").err
    assert t7.load("skipped.t7")[0].typename == "nn.Identity"


@pytest.mark.parametrize(
    "left",
    [
        sequence(stored("cudnn.LSTM")),
        sequence(stored("lab.Wrapper", inner=stored("cudnn.Novelty"))),
        stored("cudnn.VolumetricCrossEntropyCriterion"),
        stored("ccn2.SpatialMaxPooling", kW=2, dW=2),
    ],
)
def test_a_class_that_still_needs_a_gpu_is_no_success(command, left):
    Path("gpu.t7").write_bytes(dumps({"model": linear(), "other": left}))
    status, _, err = command("convert gpu.t7 all.t7")
    assert (status, "needs a GPU for c" in err) == (1, True)
    assert command("convert gpu.t7 part.t7 --key model").status == 0


def test_objects_in_a_row_stay_so_and_a_cut_one_is_told_of(command):
    Path("row.t7").write_bytes(data := dumps("first") + dumps(linear()))
    command("convert row.t7 new.t7")
    assert len(t7.load_all("new.t7")) == 2
    Path("row.t7").write_bytes(data[:-5])
    assert "only its first object could be read" in command("convert row.t7 cut.t7").err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cut.t7 digits.t7", "truncated"),
        ("old.t7 digits.t7 --key absent", "no key 'absent'"),
        ("old.t7 nowhere/new.t7", "No such file"),
        ("old.t7 new.xyz", "extension"),
    ],
)
def test_a_failure_changes_no_file(command, old, line, cause):
    Path("cut.t7").write_bytes(old.read_bytes()[:1000])
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, _, err = command(f"convert {line} --overwrite")
    assert (status, cause in err) == (2, True)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
