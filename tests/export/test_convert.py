"""`t7 convert`, to formats other than Torch7's."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import nn
from t7.export import program_writer
from t7.export.trials import failures_of
from t7.runtime.ops import pointwise
from tests.export.checks import assert_close

PAGE = Path(__file__).parents[2] / "docs" / "export.md"


@pytest.fixture
def convert(command):
    pytest.importorskip("onnxruntime")

    def run(model, options, target="out.onnx"):
        t7.save("model.t7", model)
        return command(f"convert model.t7 {target} {options}")

    return run


def test_it_prints_the_free_sizes_and_the_error(command):
    pytest.importorskip("onnxruntime")
    result = command("convert upscale2x.t7 out.onnx --input-shape 1,3,16,16")
    assert result.status == 0
    assert "input: batch,3,height,width" in result.out
    errors = dict(re.findall(r"at ([\d,]+): error (\S+)", result.out))
    assert list(errors) == ["1,3,16,16", "2,3,32,32"]
    assert all(0 < float(error) < 1e-5 for error in errors.values())


def test_a_difference_is_status_1(convert, monkeypatch):
    from t7.export.onnx_builder import RULES

    program_writer(".onnx")
    monkeypatch.setitem(RULES, pointwise.Unary, lambda add, op, x: add("Sin", x))
    result = convert(nn.Tanh(), "--input-shape 2,3")
    assert result.status == 1
    assert "DIFFERS" in result.out


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        (nn.CAddTable(), "--input-shape 1,3 --input-shape 1,3", "1,3 and 1,3: error 0"),
        (nn.LookupTable(5, 3), "--input-shape 2,4", "2,4: error 0"),
        (nn.LookupTable(1, 3), "--input-shape 2,4", "2,4: error 0"),
        (nn.Tanh(), "--input-shape 2,3 --fixed-shape", "input: 2,3"),
        (nn.Dropout(), "--input-shape 2,3", "2,3: error 0"),
        (nn.Dropout(), "--input-shape 2,3 --recipe pix2pix", "is random"),
        (nn.View(12), "--input-shape 1,3,2,2", "drops the axis"),
        (nn.SpatialFractionalMaxPooling(2, 2, 3, 3), "--input-shape 1,2,8,8", "is random"),
        (nn.TorchRnnLSTM(3, 4).remember(), "--input-shape 1,2,3", "no recurrent state"),
    ],
)
def test_what_it_says(convert, model, options, said):
    result = convert(model, options)
    assert result.status == 0, result
    assert said in result.out + result.err


def test_sizes_that_the_other_side_cannot_follow_are_fixed(convert, monkeypatch):
    writer = program_writer(".onnx")
    serialized = writer.serialized

    def choosy(model, graph, metadata):
        with failures_of("a library"):
            assert isinstance(graph.inputs.shape[2], int), "cannot solve for the height"
        return serialized(model, graph, metadata)

    monkeypatch.setattr(writer, "serialized", choosy)
    result = convert(nn.Tanh(), "--input-shape 1,3,4,5")
    assert (result.status, result.out.splitlines()[0]) == (0, "input: batch,3,4,5")
    assert "cannot solve for the height" in result.err


def test_batch_statistics(convert):
    model, x = nn.SpatialBatchNormalization(2), np.arange(18, dtype=np.float32).reshape(1, 2, 3, 3)
    assert convert(model, "--input-shape 1,2,3,3 --batch-statistics").status == 0
    assert_close([model(x)], program_writer(".onnx").loaded(Path("out.onnx").read_bytes())([x]))


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        (nn.MaskedSelect(), "--input-shape 3 --input-shape 3", "(nn.MaskedSelect)"),
        (nn.Linear(4, 2), "--input-shape 1,5", "(nn.Linear): expected 4 inputs"),
        (nn.CAddTable(), "--input-shape 1,5", "expected a table"),
        (nn.Tanh(), "", "needs an --input-shape"),
        (nn.Tanh(), "--input-shape 2 --ascii", "only to Torch7 files"),
    ],
)
def test_a_refusal_leaves_the_old_file(convert, model, options, said):
    Path("out.onnx").write_bytes(b"old")
    result = convert(model, f"{options} --overwrite")
    assert result.status == 2
    assert said in result.err
    assert Path("out.onnx").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("extension", "package", "extra"),
    [("onnx", "onnx", "onnx"), ("pt2", "torch", "torch"), ("safetensors", "safetensors", "torch")],
)
def test_a_missing_package_names_its_extra(command, monkeypatch, extension, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    result = command(f"convert digits.t7 out.{extension} --input-shape 1,1,28,28")
    assert result.status == 2
    assert f'in a clone of t7, run: pip install ".[{extra}]"' in result.err


@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_named_weights(command, extension):
    load = np.load if extension == "npz" else pytest.importorskip("safetensors.numpy").load_file
    inner = nn.Sequential().add(nn.ReLU()).add(nn.BatchNormalization(2, affine=False))
    model = nn.Sequential().add(nn.Linear(3, 2)).add(inner)
    t7.save("model.t7", model)
    assert command(f"convert model.t7 out.{extension}").status == 0
    stored = dict(load(f"out.{extension}"))
    assert set(stored) == {"0.weight", "0.bias", "1.1.running_mean", "1.1.running_var"}
    np.testing.assert_array_equal(stored["0.weight"], model[0].weight)


def test_the_examples_of_the_manual(command):
    for package in ("onnxruntime", "torch", "safetensors", "cv2"):
        pytest.importorskip(package)
    page = PAGE.read_text(encoding="utf-8").replace("models/", "")
    for line in re.findall(r"^(?:\$ )?t7 (convert .*)", page, re.MULTILINE):
        assert command(line).status == 0
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
