"""`t7 check --model` with an ONNX or a PyTorch export."""

from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import nn
from tests.regression.networks import classifier, edit, pictures
from tests.regression.test_commands import RECORD, damage_digits
from tests.runtime.test_module import chain

pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_an_export_is_held_to_the_baseline(command, suffix):
    pytest.importorskip("torch" if suffix == "pt2" else "onnx")
    command(f"{RECORD} --gradients")
    damage_digits("changed.t7")
    for name in ("digits", "changed"):
        command(f"convert {name}.t7 {name}.{suffix} --input-shape 1,1,28,28")
    assert command(f"check cases digits.expected.t7 --model digits.{suffix}").status == 0
    Path("digits.t7").unlink()
    assert command(f"check cases --model digits.{suffix}").status == 0
    run = command(f"check cases --model changed.{suffix}")
    assert run.status == 1 and "at output[0, 8]: expected" in run.out
    Path(f"broken.{suffix}").write_bytes(b"no model")
    run = command(f"check cases --model broken.{suffix}")
    assert run.status == 2 and f"broken.{suffix}" in run.err


@pytest.mark.parametrize("flags", ["", "--range 0,255 --mean 9"])
@pytest.mark.parametrize("model", ["digits", "upscale2x"])
def test_an_export_with_its_recipe_gets_pixels(command, model, flags):
    command(f"record {model}.t7 samples/digit-7.png -o c.t7 {flags}")
    assert command(f"convert {model}.t7 x.onnx --with-recipe {flags}").status == 0
    assert command("check c.t7 --model x.onnx").status == 0
    command(f"convert {model}.t7 y.onnx --with-recipe --mean 0.7")
    assert command("check c.t7 --model y.onnx").status == 1


def test_metadata_that_would_mislead_fails(command):
    command(RECORD)
    edit("digits.t7", "b.t7", lambda file: file.update(mean=0.5, classes=list("abcdefghij")))
    command("convert b.t7 b.onnx --input-shape 1,1,28,28")
    run = command("check cases --model b.onnx")
    assert run.status == 1 and "labels was 0,1,2" in run.out and "and is 0.5" in run.out


def test_tables_float64_and_a_sample_without_a_batch_axis(command):
    t7.save("net.t7", nn.ParallelTable().add(nn.Linear(3, 2)).add(nn.Tanh()).double())
    command("record net.t7 --input-shape 3 --input-shape 4 -o c.t7")
    command("convert net.t7 net.onnx --input-shape 1,3 --input-shape 1,4 --fixed-shape")
    assert command("check c.t7 --model net.onnx").status == 0
    run = command("check digits.expected.t7 --model net.onnx")
    assert run.status == 1 and "ONNX Runtime" in run.out


def test_noise_is_skipped_only_if_both_draw_it(command):
    t7.save("net.t7", chain(classifier()))
    np.save("x.npy", pictures())
    for name, flag in (("plain", ""), ("noisy", "--dropout")):
        command(f"record net.t7 x.npy -o {name}.t7 {flag}")
        command(f"convert net.t7 {name}.onnx --input-shape 2,3,5,5 {flag}")
    assert "SKIP" in command("check noisy.t7 --model noisy.onnx").out
    assert command("check plain.t7 --model noisy.onnx").status == 1
    assert command("check noisy.t7 --model plain.onnx").status == 1
