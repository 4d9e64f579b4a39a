import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import t7
from t7 import nn
from tests.recipes.networks import chain, colour_picture, pass_through

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return run


def test_adain_gives_the_photo_the_statistics_of_the_style(example):
    later = nn.MulConstant(0)  # Beyond relu4_1, so it must not run.
    t7.save("encoder.t7", chain(pass_through(), *(nn.Identity() for _ in range(30)), later))
    t7.save("decoder.t7", chain(pass_through()))
    halves = np.zeros((512, 512, 3), np.uint8)
    Image.fromarray(halves + np.uint8(np.arange(512) < 256)[:, None] * 200).save("photo.png")
    halves[:256], halves[256:] = (90, 20, 200), (30, 60, 100)
    Image.fromarray(halves).save("style.png")
    example("adain.py", "encoder.t7", "decoder.t7", "photo.png", "style.png", "painted.png")
    assert_allclose(
        np.asarray(Image.open("painted.png"))[0, [0, -1]], [[90, 60, 200], [30, 20, 100]]
    )


def test_comparing_faces_gives_the_squared_distance(example):
    t7.save("net.t7", chain(nn.SpatialAveragePooling(96, 96), nn.View(3), nn.Normalize(2)))
    colour_picture((50, 50), (255, 0, 0)).save("red.png")
    colour_picture((120, 100), (30, 40, 0)).save("olive.png")
    assert example("compare_faces.py", "net.t7", "red.png", "red.png") == "0.000\n"
    assert example("compare_faces.py", "net.t7", "red.png", "olive.png") == "0.800\n"


def test_neural_style_brings_the_photo_to_the_styles_colours(example):
    t7.manual_seed(0)
    first, second = (nn.SpatialConvolution(planes, 8, 3, 3, 1, 1, 1, 1) for planes in (3, 8))
    t7.save("vgg.t7", chain(first, nn.ReLU(True), second, nn.ReLU(True), nn.Linear(3, 3)))
    colour_picture((16, 12), (150, 120, 100)).save("photo.png")
    colour_picture((12, 16), (20, 40, 230)).save("style.png")
    flags = ["--size", "16", "--steps", "30", "--content-relus", "2", "--style-relus", "1", "2"]
    words = example("neural_style.py", "vgg.t7", "photo.png", "style.png", "o.png", *flags).split()
    assert float(words[3]) < float(words[1]) / 20
    red, _, blue = np.asarray(Image.open("o.png")).mean((0, 1))
    assert blue > red + 100
