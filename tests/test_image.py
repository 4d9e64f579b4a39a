"""`t7.image`, against calls that were recorded in Torch7."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import t7
from t7 import image
from tests.data.torch_image import INPUT, recorded
from tests.recipes.networks import noise_picture, pixels_of

GRID = np.arange(20.0).reshape(4, 5)


@pytest.mark.parametrize("name", ["scale", "rgb2y", "rgb2yuv", "yuv2rgb", "rgb2lab"])
def test_recorded_calls(name):
    assert recorded(name)
    for arguments, expected in recorded(name):
        got = getattr(t7.image, name)(INPUT, *arguments)
        assert got.shape == expected.shape
        assert_allclose(got, expected, atol=1e-5)


def test_scale_takes_a_size_and_a_mode_and_keeps_bytes():
    assert_array_equal(image.scale(INPUT, "7x5", "bicubic"), image.scale(INPUT, 7, 5, "bicubic"))
    assert image.scale(INPUT[0], 17 / 2, 13 / 2).shape == (6, 8)
    scaled = image.scale(np.array([[0, 255]], np.uint8), 3, 1)
    assert (scaled.dtype, scaled.tolist()) == (np.uint8, [[0, 128, 255]])


@pytest.mark.parametrize(
    ("box", "corner"),
    [
        ((1, 2, 3, 3), 11),
        (("c", 2, 1), 6),  # Odd margins round down.
        (("tl", 2, 1), 0),
        (("tr", 2, 1), 3),
        (("bl", 2, 1), 15),
        (("br", 2, 1), 18),
    ],
)
def test_crop(box, corner):
    assert image.crop(GRID, *box).tolist() == [[corner, corner + 1]]
    assert image.crop(GRID[None], *box).shape == (1, 1, 2)


def test_flips_and_moves():
    assert (image.hflip(GRID)[0, 0], image.vflip(GRID)[0, 0]) == (4, 15)
    assert (
        image.translate(GRID, 3, -2).tolist()
        == [[0, 0, 0, 10, 11], [0, 0, 0, 15, 16]] + [[0] * 5] * 2
    )
    assert not image.translate(GRID, -9, 0).any()


@pytest.mark.parametrize("space", ["yuv", "lab", "hsv", "hsl"])
def test_colours_come_back(space):
    there, back = getattr(image, f"rgb2{space}"), getattr(image, f"{space}2rgb")
    assert_allclose(back(there(INPUT)), INPUT, atol=3e-3)


def test_bytes_are_converted_as_bytes():
    green = np.array([0, 255, 0], np.uint8).reshape(3, 1, 1)
    assert image.rgb2hsv(green).ravel().tolist() == [85, 255, 255]
    assert image.rgb2y(green).ravel().tolist() == [150]
    assert_allclose(image.rgb2nrgb(INPUT).sum(axis=0), 1, atol=1e-4)


def test_gaussians():
    assert_allclose(image.gaussian1D(3), [0.4111, 1, 0.4111], atol=1e-4)
    assert_allclose(image.gaussian(3, amplitude=2)[0], [0.3380, 0.8222, 0.3380], atol=1e-4)
    assert_allclose(image.gaussian(7, normalize=True).sum(), 1)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_load_and_save(tmp_path, bands):
    pixels = pixels_of(noise_picture(6, 4, bands))
    image.save(tmp_path / "a.png", pixels)
    assert_array_equal(image.load(tmp_path / "a.png"), pixels)
    assert_array_equal(image.decompress(image.compressPNG(pixels)), pixels)
    assert_allclose(image.load(tmp_path / "a.png", None, "byte"), pixels * 255, atol=1e-4)
    assert image.load(tmp_path / "a.png", 3, "double").dtype == np.float64
    assert [len(image.load(tmp_path / "a.png", depth)) for depth in (1, 3)] == [1, 3]


def test_jpeg_and_open_files():
    flat, file = np.full((3, 8, 8), 0.6), io.BytesIO()
    assert_allclose(image.decompressJPG(image.compressJPG(flat, 90)), flat, atol=0.01)
    image.save(file, flat * 2, "png")
    assert_array_equal(image.load(file), np.ones((3, 8, 8)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: image.crop(GRID, 0, 0, 6, 1),
        lambda: image.crop(GRID, "middle", 1, 1),
        lambda: image.scale([[1]], 2),
        lambda: image.scale(GRID, 2, 2, "lanczos"),
        lambda: image.load(5),
        lambda: image.load("missing.png"),
        lambda: image.decompress(b"<html>"),
        lambda: image.rgb2lab(np.zeros((3, 1, 1), np.uint8)),
        lambda: image.rgb2y(GRID),
    ],
)
def test_refusals(call):
    with pytest.raises(t7.T7Error):
        call()
