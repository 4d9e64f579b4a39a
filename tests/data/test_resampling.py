import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from t7.data.resizing import MODES, scale, scaled_size
from t7.errors import LimitError, T7Error
from t7.runtime.blas import ONE_THREAD_WORK
from tests.data.torch_image import INPUT, recorded


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("arguments", "expected"), recorded("scale"))
def test_matches_torch_image(arguments, expected, dtype):
    if len(arguments) == 3:
        width, height, mode = arguments
        arguments = (height, width), mode
    result = scale(INPUT.astype(dtype), *arguments)
    assert result.dtype == dtype
    assert_allclose(result, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (100, (66, 100)),
        ("100", (66, 100)),
        ("^256", (256, 384)),
        ("64x48", (48, 64)),
        ("*2", (400, 600)),
        ("*0.25", (50, 75)),
        ("*2/3", (133, 200)),
        (1, (1, 1)),
    ],
)
def test_size_rules(rule, expected):
    assert scaled_size(rule, (200, 300)) == expected


@pytest.mark.parametrize("rule", ["", "big", "0", "0x5", "-4", "*1/0", "^", "3x", "9" * 400])
def test_bad_size_rules(rule):
    with pytest.raises(T7Error, match="is not a size"):
        scaled_size(rule, (200, 300))


@pytest.mark.parametrize(("mode", "size"), [("bilinear", (301, 177)), ("bicubic", (45, 177))])
def test_interpolation_keeps_a_ramp_straight_from_corner_to_corner(mode, size):
    def ramp(height, width):
        return np.linspace(0, 1, height)[:, None] + np.linspace(0, 2, width)

    assert_allclose(scale(ramp(100, 70), size, mode), ramp(*size), atol=1e-6)


def test_shrinking_averages_each_footprint():
    image = np.random.default_rng(0).random((2, 250, 140))
    expected = image.repeat(2, axis=1).reshape(2, 100, 5, 35, 4).mean(axis=(2, 4))
    assert_allclose(scale(image, (100, 35)), expected, atol=1e-12)


@pytest.mark.parametrize(("mode", "expected"), [("simple", 1), ("bilinear", 3), ("bicubic", 6)])
def test_shrinking_to_one_pixel(mode, expected):
    assert scale(np.array([[1.0, 2.0, 6.0]]), (1, 1), mode).item() == pytest.approx(expected)


@pytest.mark.parametrize("mode", MODES)
def test_one_pixel_fills_any_size(mode):
    assert_allclose(scale(np.full((1, 1), 0.3), (4, 50), mode), np.full((4, 50), 0.3))


@pytest.mark.parametrize("mode", MODES)
def test_the_same_size_gives_a_copy(mode):
    result = scale(INPUT, INPUT.shape[1:], mode)
    assert_array_equal(result, INPUT)
    assert not np.shares_memory(result, INPUT)


def test_simple_keeps_class_numbers():
    assert_array_equal(scale(np.array([[3, 9]]), (1, 4), "simple"), [[3, 3, 9, 9]], strict=True)


def test_refusals():
    with pytest.raises(T7Error, match="simple, bilinear, bicubic"):
        scale(INPUT, 8, "lanczos")
    with pytest.raises(T7Error, match="to 4x0"):
        scale(INPUT, (0, 4))
    with pytest.raises(LimitError):
        scale(INPUT, "*1000000")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(1, 1), (40, 700), (150, 31), (300, 90), (333, 500), (7, 7)])
def test_bytes_as_a_decoder_leaves_them_give_what_planes_of_floats_do(mode, size):
    samples = np.random.default_rng(0).integers(0, 256, (300, 200, 3), np.uint8).transpose(2, 0, 1)
    expected = scale(np.ascontiguousarray(samples, np.float64), size, mode)
    assert_allclose(scale(samples, size, mode), expected, rtol=0, atol=255e-6)


@pytest.mark.parametrize("size", [(64, 85), (1200, 1700), (900, 20)])
def test_no_product_is_large_enough_for_blas_to_share(monkeypatch, size):
    work, matmul = [], np.matmul

    def counting(a, b, out):
        work.append(a.shape[-2] * a.shape[-1] * b.shape[-1])
        return matmul(a, b, out=out)

    monkeypatch.setattr(np, "matmul", counting)
    scale(np.zeros((900, 4000), np.uint8), size)
    assert 0 < max(work) <= ONE_THREAD_WORK


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(77, 61), (13, 17), (40, 50)])
def test_a_pixel_that_is_not_finite_spoils_only_those_that_cover_it(size, mode, poison):
    image = np.random.default_rng(0).random((3, 40, 36), np.float32)
    impulse, spoilt = np.zeros_like(image), image.copy()
    impulse[1, 20, 18], spoilt[1, 20, 18] = 1, poison
    covering, got = scale(impulse, size, mode) != 0, scale(spoilt, size, mode)
    assert covering.any()
    assert_array_equal(~np.isfinite(got), covering)
    assert_allclose(got[~covering], scale(image, size, mode)[~covering], atol=1e-6)
