"""Models that other people trained, on real pictures, with at most a recipe's name."""

import gzip

import numpy as np
import pytest
from PIL import Image

import t7
from tests.corpus import CORPUS, MODELS, needs_corpus
from tests.recipes.networks import pixels_of

pytestmark = [needs_corpus, pytest.mark.filterwarnings("ignore:some batch normalisation")]


def wild(name):
    return CORPUS / "wild" / name


@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        (MODELS / "digits.t7", None),
        ("1byxero+MNIST/mnistcnn.t7", "mnist-bytes"),
        ("SHIMONSHEIBA+DL_HW1/ClassifierModel.t7", "mnist"),
    ],
)
def test_mnist(model, recipe):
    images, labels = (
        np.frombuffer(gzip.decompress(wild(f"fgnt+mnist/t10k-{name}.gz").read_bytes()), np.uint8)
        for name in ("images-idx3-ubyte", "labels-idx1-ubyte")
    )
    pictures = map(Image.fromarray, images[-1000 * 28 * 28 :].reshape(-1, 28, 28))
    answers = [
        int(one.top[0].label) for one in t7.Pipeline(wild(model), recipe=recipe).map(pictures)
    ]
    assert np.mean(answers == labels[-1000:]) >= 0.98


@pytest.mark.parametrize(
    ("model", "recipe", "decibels"),
    [(MODELS / "upscale2x.t7", None, 31.5), ("bloc97+Torch-VDSR/nn8000.cv", "vdsr", 31)],
)
def test_enlarging_beats_bicubic(model, recipe, decibels):
    photo = Image.open(wild("scikit-image+scikit-image/astronaut.png"))
    error = t7.Pipeline(wild(model), recipe=recipe)(photo.reduce(2)).picture - pixels_of(photo)
    assert -10 * np.log10(np.mean(error**2)) >= decibels


def test_enet_finds_the_road_the_sky_and_a_car():
    pipeline = t7.Pipeline(wild("ishacusp+ARGO_Labs/enet-model.net"))
    mask = pipeline(wild("ishacusp+ARGO_Labs/gsv_0.jpg")).mask
    assert [mask[500, 400], mask[120, 40], mask[349, 406]] == [1, 11, 14]


def grain(pixels):
    """How much of a picture's variation lies at each of several scales."""
    grey = pixels.mean(axis=0)
    return np.array([np.abs(grey[step:] - grey[:-step]).mean() for step in (1, 2, 4, 8)])


@pytest.mark.parametrize(
    ("model", "photo", "style"),
    [("mosaic_style.t7", "bird.jpg", "mosaic.jpg"), ("bricks.png_model.t7", None, "bricks.png")],
)
def test_texture_nets_take_on_their_styles_colour_and_grain(model, photo, style):
    folder = wild("DmitryUlyanov+texture_nets")
    t7.manual_seed(0)
    picture = t7.Pipeline(folder / model)(photo and folder / photo).picture
    wanted = pixels_of(Image.open(folder / style).convert("RGB"))
    assert picture.mean(axis=(1, 2)) == pytest.approx(wanted.mean(axis=(1, 2)), abs=0.06)
    assert grain(picture) == pytest.approx(grain(wanted), rel=0.25)


def test_a_baseline_of_a_texture_net_replays(command):
    model = wild("DmitryUlyanov+texture_nets/starry_style.t7")
    command("record -o starry.cases.t7", model, "samples/lake.png")
    assert command("check starry.cases.t7").status == 0
