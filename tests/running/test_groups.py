"""Networks that take several pictures."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import t7
from t7 import nn
from tests.corpus import CORPUS, needs_corpus
from tests.recipes.networks import chain, classifier, noise_picture, pass_through, pixels_of

A, B = noise_picture(12, 8, seed=1), noise_picture(12, 8, seed=2)


def difference():
    return chain(nn.ParallelTable().add(pass_through()).add(pass_through()), nn.CSubTable())


@pytest.fixture
def run(command):
    t7.save("minus.t7", difference())
    A.save("a.png")
    B.save("b.png")
    return lambda line: command(f"run {line}")


def test_a_table_of_pictures(run):
    line = json.loads(run("minus.t7 a.png b.png -o x.npy --json").out)
    assert line["inputs"] == ["a.png", "b.png"]
    assert_allclose(np.load("x.npy"), pixels_of(A) - pixels_of(B), atol=1e-6)
    assert_allclose(t7.Pipeline("minus.t7")([A, "b.png"]).output, np.load("x.npy"))


@pytest.mark.parametrize("files", ["a.png", "a.png b.png a.png"])
def test_the_wrong_number_is_refused(run, files):
    result = run(f"minus.t7 {files}")
    assert (result.status, "takes 2 pictures together" in result.err) == (2, True)


@pytest.mark.parametrize(("planes", "first", "second"), [(6, 3, 3), (4, 3, 1), (2, 1, 1)])
def test_stacked_planes(run, planes, first, second):
    t7.save("stack.t7", chain(pass_through(planes)))
    assert run("stack.t7 a.png b.png").status == 0
    parts = [
        pixels_of(image) if count == 3 else t7.image.rgb2y(pixels_of(image))
        for image, count in [(A, first), (B, second)]
    ]
    assert_allclose(np.load("stack-out/a.npy"), np.concatenate(parts), atol=1e-6)
    B.resize((6, 6)).save("b.png")
    assert "12x8 and 6x6" in run("stack.t7 a.png b.png").err


def test_folders_match_by_name_and_a_file_goes_with_each(run):
    for name, image in {"l/1.png": A, "l/2.png": B, "r/1.bmp": B, "r/2.png": B}.items():
        Path(name).parent.mkdir(exist_ok=True)
        image.save(name)
    assert run("minus.t7 l r -o x.npy").status == run("minus.t7 b.png l -o y.npy").status == 0
    assert_allclose(np.load("x.npy"), [pixels_of(A) - pixels_of(B), np.zeros((3, 8, 12))])
    assert_allclose(np.load("y.npy"), -np.load("x.npy"))
    run("minus.t7 l r -o out")
    assert "skipping 2" in run("minus.t7 l r -o out --skip-existing").err
    A.save("r/2.png")
    assert "skipping 1" in run("minus.t7 l r -o out --skip-existing --overwrite").err
    assert "would overwrite the input" in run("minus.t7 l r -o r").err
    A.save("r/3.png")
    assert "3.png has no picture of its name in l" in run("minus.t7 l r -o out").err


def test_a_colouriser_gets_one_picture_twice_and_keeps_its_size_and_brightness(run):
    detail = chain(nn.SpatialConvolution(1, 2, 8, 8, 8, 8))
    whole = chain(nn.View(-1), nn.Linear(16, 8), nn.View(1, 2, 2, 2))
    colours = nn.SpatialConvolution(2, 2, 1, 1)
    colours.weight[...], colours.bias[...] = 0, [0.2, -0.2]
    branches = nn.ParallelTable().add(detail).add(whole)
    model = chain(branches, nn.CAddTable(), colours, nn.Sigmoid())
    t7.save("colour.t7", {"model": model, "mean": 0.44})
    grey = Image.linear_gradient("L").resize((50, 30)).point(lambda level: 64 + level // 2)
    grey.save("grey.png")
    result = run("colour.t7 grey.png -o x.png")
    assert result.status == 0, result.err
    assert "recipe: colornet" in result.err and "mean 0.44" in result.err
    picture = t7.image.load("x.png")
    assert_allclose(t7.image.rgb2y(picture), pixels_of(grey), atol=0.003)
    assert_allclose(t7.image.rgb2lab(picture)[1:].mean(axis=(1, 2)), [10, -10], atol=0.5)


@needs_corpus
def test_a_released_spynet_level_finds_a_shift():
    photo = Image.open(CORPUS / "wild/scikit-image+scikit-image/chelsea.png")
    frames = [photo.crop((left, 80, left + 96, 144)) for left in (100, 99)]
    flow = t7.Pipeline(CORPUS / "wild/anuragranj+spynet/modelL1_F.t7")(frames).output
    assert_allclose(np.median(flow, axis=(1, 2)), [1, 0], atol=0.25)


def test_another_fault_is_not_taken_for_a_need_of_several_pictures(run):
    t7.save("one.t7", classifier(8, 4))
    assert "works" in run("one.t7 a.png b.png a.png --size 3x3").err
    t7.save("minus.t7", {"model": difference(), "mean": np.zeros(5)})
    result = run("minus.t7 a.png b.png")
    assert (result.status, "mean" in result.err) == (2, True)
