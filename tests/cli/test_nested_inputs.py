"""Tables within tables, from the command line."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.cli.options import parse_shapes
from t7.data.arrays import read_input

SHAPES = "{{2x3, 2x3}, {2x3, 2x3}}"


@pytest.fixture
def pairs(command):
    t7.save("m.t7", nn.Sequential().add(nn.Sequencer(nn.CMulTable())).add(nn.CSubTable()))


def test_braces_make_tables():
    assert parse_shapes(["{{2x3, 4}, (1, 5)}", "7,8"]) == [[[(2, 3), (4,)], (1, 5)], (7, 8)]


@pytest.mark.parametrize("text", ["{", "{}", "{2}}", "{2}{3}", "{2} 3", "{{2}", "{0}", "{" * 9999])
def test_braces_that_make_none(text):
    with pytest.raises(t7.T7Error, match="--input-shape takes"):
        parse_shapes([text])


@pytest.mark.parametrize("first", [0, 1])
def test_names_give_places(command, pairs, first):
    values = {(1, 1): 2, (0, 0): 3, (0, 1): 5, (1, 0): 7}
    np.savez(
        "x.npz", **{f"{i + first}.{j + first}": np.full((2, 3), v) for (i, j), v in values.items()}
    )
    assert command("run m.t7 x.npz -o y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.full((2, 3), 3 * 5 - 7 * 2))


@pytest.mark.parametrize(("names", "cause"), [(["0", "0.0"], "both"), (["0.0", "0.2"], "gap")])
def test_names_that_give_none(tmp_path, names, cause):
    np.savez(tmp_path / "x.npz", **dict.fromkeys(names, np.ones(1)))
    with pytest.raises(t7.T7Error, match=cause):
        read_input(tmp_path / "x.npz")


@pytest.mark.parametrize("line", ["inspect m.t7", "bench m.t7 --runs 1", "record m.t7 -o c.t7"])
def test_commands_take_nested_shapes(command, pairs, line):
    assert command(line, "--input-shape", SHAPES).status == 0


def test_export(command, pairs):
    pytest.importorskip("onnxruntime")
    status, out, _ = command("convert m.t7 m.onnx --input-shape", SHAPES)
    assert (status, out.count("input: batch")) == (0, 4)
