import colorsys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from t7.data.colour import SPACES, from_rgb, to_rgb
from t7.errors import T7Error
from tests.data.torch_image import INPUT, recorded

# Eleven levels a channel: greys, primaries and ties between channels are all here.
CUBE = np.mgrid[0:1:11j, 0:1:11j, 0:1:11j].reshape(3, 11, -1)


@pytest.mark.parametrize(
    ("name", "convert", "space"),
    [
        ("rgb2y", from_rgb, "y"),
        ("rgb2yuv", from_rgb, "yuv"),
        ("yuv2rgb", to_rgb, "yuv"),
        ("rgb2lab", from_rgb, "lab"),
    ],
)
def test_matches_torch_image(name, convert, space):
    [(_, expected)] = recorded(name)
    assert_allclose(convert(INPUT, space), expected, atol=1e-9)


@pytest.mark.parametrize("space", sorted(set(SPACES) - {"y", "l"}))
def test_round_trip(space):
    image = np.tile(CUBE, (1, 15, 1)).astype(np.float32)
    result = to_rgb(from_rgb(image, space), space)
    assert result.dtype == np.float32
    assert_allclose(result, image, atol=3e-3 if space == "lab" else 3e-5)


def test_hue_spaces_match_colorsys():
    assert_allclose(from_rgb(CUBE, "hsv"), np.vectorize(colorsys.rgb_to_hsv)(*CUBE), atol=1e-12)
    hue, lightness, saturation = np.vectorize(colorsys.rgb_to_hls)(*CUBE)
    assert_allclose(from_rgb(CUBE, "hsl"), [hue, saturation, lightness], atol=1e-12)


def test_grey_fills_every_channel_and_bgr_reverses_them():
    assert_allclose(to_rgb(INPUT[:1], "y"), INPUT[[0, 0, 0]])
    assert_allclose(from_rgb(INPUT, "bgr"), INPUT[::-1])


def test_refusals():
    with pytest.raises(T7Error, match="unknown colour space 'xyz'"):
        from_rgb(INPUT, "xyz")
    with pytest.raises(T7Error, match=r"\(3, H, W\), got shape \(1, 13, 17\)"):
        from_rgb(INPUT[:1], "lab")
