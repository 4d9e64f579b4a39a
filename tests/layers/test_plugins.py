"""Users' own classes on the command line: `--plugin` and `--skip`."""

from pathlib import Path

import numpy as np
import pytest

import t7
from tests.loaders.stored import file_of, sequence, stored

PLUGIN = """
from __future__ import annotations

import t7
from t7 import ops


@t7.layer("lab.Wave")
class Wave(t7.nn.Module):
    rate: float = 1

    def compute(self, input: ops.Tensor) -> ops.Tensor:
        return ops.sin(input * self.rate)
"""
INPUT = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 3, 2, 4)


@pytest.fixture(autouse=True)
def files(command, scratch_registry):
    model = sequence(stored("lab.Wave", rate=3), stored("nn.Abs"), stored("lab.Wave"))
    Path("wave.t7").write_bytes(file_of(model).getvalue())
    Path("wave.py").write_text(PLUGIN, encoding="utf-8")
    np.save("input.npy", INPUT)


def test_an_unknown_class_stops_the_run_with_advice(command):
    run = command("run wave.t7 input.npy -o output.npy")
    assert run.status == 2
    assert all(word in run.err for word in ("lab.Wave", "--plugin", "--skip"))


def test_a_plugin_supplies_the_class(command):
    assert command("run wave.t7 input.npy -o output.npy --plugin wave.py").status == 0
    np.testing.assert_allclose(np.load("output.npy"), np.sin(abs(np.sin(3 * INPUT))), atol=1e-6)


def test_skipping_gives_the_identity_and_says_so(command):
    run = command("run wave.t7 input.npy -o output.npy --skip Wave")
    assert "2 places" in run.err
    np.testing.assert_array_equal(np.load("output.npy"), abs(INPUT))


def test_a_plugins_class_is_recorded_and_checked(command):
    assert command("record wave.t7 input.npy -o cases.t7 --plugin wave.py").status == 0
    assert command("check cases.t7 --plugin wave.py").status == 0
    assert command("check cases.t7 --skip Wave").status == 1


def test_a_plugins_class_is_exported(command):
    runtime = pytest.importorskip("onnxruntime")
    assert command("convert wave.t7 wave.onnx --input-shape 1,3,2,4 --plugin wave.py").status == 0
    session = runtime.InferenceSession("wave.onnx")
    (output,) = session.run(None, {session.get_inputs()[0].name: INPUT})
    np.testing.assert_allclose(output, t7.load_model("wave.t7")(INPUT), atol=1e-6)


@pytest.mark.parametrize(("text", "cause"), [("def", "SyntaxError"), ("import absent", "absent")])
def test_a_broken_plugin_is_named(command, text, cause):
    Path("wave.py").write_text(text, encoding="utf-8")
    run = command("inspect wave.t7 --plugin wave.py")
    assert run.status == 2
    assert "wave.py" in run.err
    assert cause in run.err
