"""Many inputs' outputs in one file, masks as numbers, and tensors from Torch7."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import t7
from t7 import nn
from t7.data.images import read_mask
from tests.recipes.networks import chain, noise_picture, pass_through, pixels_of

PHOTOS = [noise_picture(6, 4, seed=seed) for seed in range(3)]
NAMES = [str(Path(f"in/{number}.png")) for number in range(3)]
PIXELS = np.stack(list(map(pixels_of, PHOTOS)))


@pytest.fixture
def run(command):
    t7.save("same.t7", chain(pass_through(), nn.MulConstant(2)))
    Path("in").mkdir()
    for photo, name in zip(PHOTOS, NAMES, strict=True):
        photo.save(name)
    return lambda line: command(f"run same.t7 {line} --range 0,1 --colour rgb")


def test_an_archive_holds_the_names_and_leaves_out_what_failed(run):
    Path("in/10.png").write_text("<html>")
    noise_picture(5, 5).save("in/11.png")
    result = run("in --layer 0 -o x.npz")
    assert (result.status, "2 of 5 inputs failed" in result.err) == (2, True)
    with np.load("x.npz") as archive:
        assert archive["names"].tolist() == NAMES
        assert_allclose(archive["features"], PIXELS)


def test_several_layers(run):
    run("in --layer 1 --layer 0 -o x.npy")
    with np.load("x.npz") as archive:
        assert list(archive) == ["1", "0", "names"]
        assert_allclose(archive["1"], 2 * PIXELS)


def test_an_array_has_its_names_beside_it_under_the_overwrite_rule(run):
    for _ in range(2):  # The second run replaces the first's files, and takes neither as input.
        assert run("in --layer 0 -o in/x.npy").status == 0
    assert_allclose(np.load("in/x.npy"), PIXELS)
    assert Path("in/x.names.txt").read_text().splitlines() == NAMES
    Path("in/x.names.txt").write_text("mine")
    assert "x.names.txt exists" in run("in --layer 0 -o in/x.npy").err
    np.savez("y.npz", mine=[1])
    assert "y.npz exists" in run("in --layer 0 -o y.npz").err


def test_masks_as_class_numbers(run):
    classes = PIXELS.argmax(axis=1)
    assert run("in --as mask --class-numbers -o out").status == 0
    with Image.open("out/1.png") as image:
        assert image.mode == "L"
    assert_array_equal(read_mask("out/1.png"), classes[1])
    run("in --as mask --class-numbers -o x.npy")
    assert_array_equal(np.load("x.npy"), classes)
    assert "skipping" not in run("in --as mask -o out --skip-existing --overwrite").err
    assert "might change the class" in run("in/0.png --as mask --class-numbers -o x.jpg").err
    assert "is for masks" in run("in --class-numbers").err


def test_torch7_tensors_are_inputs(run, command):
    t7.save("x.t7", PIXELS)
    assert run("x.t7 -o x.npy").status == 0
    assert_allclose(np.load("x.npy"), 2 * PIXELS)
    t7.save("add.t7", chain(nn.CAddTable()))
    t7.save("pair.t7", [np.ones(2), np.full(2, 2.0)])
    command("run add.t7 pair.t7")
    assert np.load("add-out/pair.npy").tolist() == [3, 3]
    assert "other than a tensor" in run("digits.t7").err
