import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import t7
from t7 import nn
from t7.data.images import picture_of, read_image
from tests.data.profiles import LINEAR_GREY, SRGB, SWAPPED
from tests.recipes.networks import chain, noise_picture, pass_through, pixels_of

PHOTO = noise_picture(12, 8)


@pytest.mark.parametrize("bands", [3, 4])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_colours_are_read_as_srgb(tmp_path, name, bands):
    photo = noise_picture(12, 8, bands)
    photo.save(tmp_path / name, icc_profile=SWAPPED)
    picture = read_image(tmp_path / name)
    assert_allclose(picture.pixels, pixels_of(photo)[2::-1], atol=0.005)
    assert bands == 3 or np.array_equal(picture.alpha, pixels_of(photo)[3:])


@pytest.mark.parametrize("profile", [SRGB, SWAPPED[:200], b"junk", LINEAR_GREY])
def test_an_srgb_damaged_or_unfitting_profile_changes_nothing(tmp_path, profile):
    PHOTO.save(tmp_path / "a.png", icc_profile=profile)
    assert_array_equal(read_image(tmp_path / "a.png").pixels, pixels_of(PHOTO))


@pytest.mark.parametrize("half", [np.uint8(128), np.uint16(32896)])
def test_a_grey_profile(tmp_path, half):
    Image.fromarray(np.full((2, 2), half)).save(tmp_path / "a.png", icc_profile=LINEAR_GREY)
    assert_allclose(read_image(tmp_path / "a.png").pixels, 188 / 255, atol=0.004)


def test_a_profile_goes_round_a_picture_model_or_is_applied(command):
    t7.save("same.t7", chain(pass_through()))
    t7.save("mean.t7", chain(nn.Mean(4), nn.Mean(3)))
    Image.new("RGB", (8, 8), (200, 100, 0)).save("a.png", icc_profile=SWAPPED)
    for name in ("b.png", "b.webp", "b.tif", "b.bmp"):
        assert command(f"run same.t7 a.png --range 0,1 -o {name}").status == 0
        with Image.open(name) as image:
            assert image.info.get("icc_profile") == (None if name == "b.bmp" else SWAPPED)
        assert_allclose(read_image(name).samples[:, 0, 0], [0, 100, 200], atol=1)
    command("run mean.t7 a.png --range 0,255 -o b.npy")
    assert_allclose(np.load("b.npy"), [0, 100, 200], atol=1)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_deep_tiff_in_which_white_is_zero(tmp_path, compression):
    levels = np.array([[0, 16384, 65535]], np.uint16)
    tags = {ExifTags.Base.PhotometricInterpretation: 0}
    Image.fromarray(levels).save(tmp_path / "a.tif", tiffinfo=tags, compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        assert_array_equal(image, levels)
        for picture in (read_image(tmp_path / "a.tif"), picture_of(image)):
            assert_allclose(picture.pixels, [[[1, 0.75, 0]]], atol=1e-4)
