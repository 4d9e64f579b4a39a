"""Each shipped recipe's numbers, against those of its family's own scripts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from t7.recipes import inputs, outputs
from t7.recipes.library import read_recipe, shipped_names

RGB = np.array([0.2, 0.4, 0.8])
BGR = RGB[::-1]
GREY = RGB @ [0.299, 0.587, 0.114]
CAFFE = BGR * 255 - [103.939, 116.779, 123.68]
CAFFE_256 = BGR * 256 - [103.939, 116.779, 123.68]
IMAGENET = (RGB - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

# For a picture 75 high and 100 wide: the input's size and values, the kind of output, and for a
# picture the values that come back as the same colour.
NUMBERS = {
    "cifar10": ((32, 32), (RGB * 255 - [125.3, 123, 113.9]) / [63, 62.1, 66.7], "labels"),
    "cifar100": ((32, 32), (RGB * 255 - [129.3, 124.1, 112.4]) / [68.2, 65.4, 70.4], "labels"),
    "colornet": ((75, 100), [GREY], "picture"),
    "cyclegan": ((192, 256), BGR * 2 - 1, BGR * 2 - 1),
    "dcgan": ((1, 1), RGB * 2 - 1, RGB * 2 - 1),
    "enet": ((512, 1024), RGB, "mask"),
    "fast-neural-style": ((576, 768), CAFFE, CAFFE),
    "fast-neural-style-resnet": ((576, 768), IMAGENET, IMAGENET),
    "fb-resnet": ((224, 224), IMAGENET, "labels"),
    "hourglass": ((256, 256), RGB, "keypoints"),
    "loadcaffe": ((224, 224), CAFFE, None),
    "loadcaffe-alexnet": ((227, 227), CAFFE, None),
    "loadcaffe-age": ((227, 227), BGR * 255 - [78.426, 87.769, 114.896], None),
    "loadcaffe-gender": ((227, 227), BGR * 255 - [78.426, 87.769, 114.896], None),
    "mnist": ((75, 100), [(GREY * 255 - 33.32) / 78.57], "labels"),
    "mnist-bytes": ((75, 100), [GREY * 255], "labels"),
    "openface": ((96, 96), RGB, "array"),
    "pix2pix": ((256, 256), BGR * 2 - 1, BGR * 2 - 1),
    "pix2pix-colour": ((256, 256), [45.031 / 50 - 1], "picture"),
    "sketch": ((80, 104), [GREY], np.array([GREY])),
    "spynet": ((75, 100), [*IMAGENET, 0, 0], "array"),
    "texture-nets": ((75, 100), RGB, CAFFE),
    "texture-nets-noise": ((96, 128), [*RGB, 0, 0, 0], CAFFE_256),
    "texture-nets-texture": ((256, 256), RGB, CAFFE_256),
    "vdsr": ((150, 200), RGB - 0.5, RGB - 0.5),
    "waifu2x": ((89, 114), RGB, RGB),
}


def filled(values, size):
    return np.broadcast_to(np.float32(values)[:, None, None], (len(values), *size))


def test_every_recipe_has_its_numbers():
    assert sorted(NUMBERS) == shipped_names()


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers(name):
    recipe, (size, values, output) = read_recipe(name), NUMBERS[name]
    sample = inputs.prepare(recipe, filled(RGB, (75, 100)))
    assert sample.shape == (len(values), *size)
    assert_allclose(sample[:, size[0] // 2, size[1] // 2], values, rtol=1e-5, atol=1e-5)
    if isinstance(output, np.ndarray):
        picture = outputs.to_picture(recipe, filled(output, (5, 5)), None)
        assert_allclose(picture[:, 0, 0], RGB if len(output) == 3 else GREY, atol=1e-6)
    assert recipe.output == ("picture" if isinstance(output, np.ndarray) else output)


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("dropout", "cyclegan pix2pix pix2pix-colour"),
        (
            "batch_statistics",
            "cyclegan dcgan pix2pix pix2pix-colour texture-nets-noise texture-nets-texture",
        ),
        ("residual", "vdsr"),
        ("chroma", "vdsr waifu2x"),
    ],
)
def test_switches(setting, names):
    assert [name for name in NUMBERS if getattr(read_recipe(name), setting)] == names.split()


@pytest.mark.parametrize(
    ("name", "count", "first", "last"),
    [
        ("cifar10", 10, "airplane", "truck"),
        ("cifar100", 100, "apple", "worm"),
        ("enet", 20, "unlabeled", "bicycle"),
        ("fb-resnet", 1000, "tench", "toilet"),
        ("loadcaffe", 1000, "tench", "toilet"),
        ("hourglass", 16, "right ankle", "left wrist"),
        ("mnist", 10, "0", "9"),
        ("mnist-bytes", 10, "1", "0"),
    ],
)
def test_class_names(name, count, first, last):
    labels = read_recipe(name).labels
    assert (len(labels), labels[0][: len(first)], labels[-1][: len(last)]) == (count, first, last)


def test_fb_resnet_rounds_its_crop_up():
    columns = np.broadcast_to(np.arange(341, dtype=np.float32), (3, 256, 341))
    assert inputs.framed(read_recipe("fb-resnet"), columns)[0, 0, [0, -1]].tolist() == [59, 282]
    assert read_recipe("fb-resnet").resample == read_recipe("vdsr").resample == "bicubic"


def test_fast_neural_style_takes_an_unpadded_median():
    planes = filled(CAFFE, (5, 6)).copy()
    planes[:, 2, 2] = 1000
    picture = outputs.to_picture(read_recipe("fast-neural-style"), planes, None)
    assert_allclose(picture, filled(RGB, (3, 4)), atol=1e-6)


def test_the_page_of_recipes_lists_each(request):
    page = (request.config.rootpath / "docs/recipes.md").read_text(encoding="utf-8")
    settings = vars(read_recipe("vdsr"))
    assert [name for name in [*NUMBERS, *settings] if f"`{name}`" not in page] == []
