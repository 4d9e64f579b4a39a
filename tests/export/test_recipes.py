"""A recipe goes along with an export: as metadata, or inside the graph."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import t7
from t7 import nn
from t7.recipes.recipe import Recipe
from tests.recipes.networks import chain, noise_picture, pass_through, pixels_of

PHOTO = noise_picture(12, 8)


def onnx_file(path):
    """A function that runs it, and its metadata."""
    onnx = pytest.importorskip("onnx")
    from t7.export import onnx_model

    entries = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    run = onnx_model.loaded(Path(path).read_bytes())
    return lambda batch: run([np.ascontiguousarray(batch)])[0], entries


def metadata(path):
    if path.endswith(".onnx"):
        return onnx_file(path)[1]
    if path.endswith(".safetensors"):
        return pytest.importorskip("safetensors").safe_open(path, "np").metadata()
    entries = {"recipe": "", "labels": ""}
    pytest.importorskip("torch").export.load(path, extra_files=entries)
    return entries


@pytest.mark.parametrize(
    ("name", "package"), [("x.onnx", "onnx"), ("x.pt2", "torch"), ("x.safetensors", "safetensors")]
)
def test_the_recipe_and_the_labels_are_metadata(command, name, package):
    pytest.importorskip(package)
    shape = "" if package == "safetensors" else "--input-shape 1,1,28,28 --fixed-shape"
    assert command(f"convert digits.t7 {name} {shape}").status == 0
    entries = metadata(name)
    recipe = Recipe.from_table(json.loads(entries["recipe"]))
    assert (recipe.size, recipe.colour) == ("28x28", "y")
    assert_allclose([recipe.mean, recipe.std], [[0.1307], [0.3081]], atol=1e-3)
    assert json.loads(entries["labels"]) == list(t7.load("digits.t7")["classes"])


def test_a_classifier_with_its_recipe_takes_plain_rgb(command):
    pytest.importorskip("onnx")
    assert command("convert digits.t7 x.onnx --with-recipe").status == 0
    run, entries = onnx_file("x.onnx")
    photo = noise_picture(28, 28)
    expected = t7.Pipeline("digits.t7")(photo).output
    assert_allclose(run(np.stack([pixels_of(photo)] * 3))[2], expected, atol=1e-4)
    left = json.loads(entries["recipe"])
    assert (left["colour"], left["mean"], left["std"], left["size"]) == ("rgb", [0], [1], "28x28")


@pytest.mark.parametrize(
    ("planes", "settings"),
    [
        (3, 'colour = "bgr"\nrange = [0, 255]\nmean = [104, 117, 124]\noutput_mean = [90, 80, 70]'),
        (3, 'colour = "yuv"\nstd = [0.5, 0.2, 0.3]\noutput_std = 0.4'),
        (3, "mean = 0.5\nresidual = true"),
        (1, 'colour = "y"\nrange = [-1, 1]'),
        (5, 'colour = "bgr"\nextra_channels = 2\noutput_colour = "rgb"'),
    ],
)
def test_a_picture_model_with_its_recipe_gives_what_run_gives(command, planes, settings):
    pytest.importorskip("onnx")
    t7.manual_seed(0)
    t7.save("m.t7", chain(nn.SpatialConvolution(planes, min(planes, 3), 3, 3, 1, 1, 1, 1)))
    Path("r.toml").write_text(f'output = "picture"\n{settings}')
    result = command("convert m.t7 x.onnx --recipe r.toml --with-recipe --input-shape 1,3,6,6")
    assert (result.status, result.out.splitlines()[0]) == (0, "input: batch,3,height,width")
    expected = t7.Pipeline("m.t7", recipe="r.toml")(PHOTO).picture
    assert_allclose(onnx_file("x.onnx")[0](pixels_of(PHOTO)[None])[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--colour lab", "cannot convert to lab"), ("--input-shape 3,8,8", "takes N,3,H,W")],
)
def test_what_cannot_go_into_the_graph_is_refused(command, flags, message):
    t7.save("m.t7", chain(pass_through()))
    result = command(f"convert m.t7 x.onnx --with-recipe {flags}")
    assert (result.status, message in result.err, Path("x.onnx").exists()) == (2, True, False)
