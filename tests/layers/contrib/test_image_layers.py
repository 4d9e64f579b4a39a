"""The layers of style transfer, waifu2x and DeepMask that have no recorded case."""

import numpy as np
import pytest

import t7
from t7 import nn

IMAGES, GRAD = np.random.default_rng(0).standard_normal((2, 2, 3, 5, 4))


@pytest.fixture(autouse=True)
def seeded():
    t7.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.DummyGradOutput(), GRAD * 0),
        (nn.GradNormalization(), GRAD / abs(GRAD).sum()),
        (nn.GradWeight(0.25), GRAD / 4),
        (nn.CopyGrad(), GRAD),
        (nn.Print(), GRAD),
        (nn.PrintTable(), GRAD),
    ],
)
def test_identities_and_their_gradients(layer, expected):
    np.testing.assert_array_equal(layer(IMAGES), IMAGES)
    np.testing.assert_allclose(layer.backward(IMAGES, GRAD), expected)


def test_vgg_postprocess_gives_caffe_input():
    black = nn.VGG_postprocess()(-np.ones((1, 3, 1, 1)))
    np.testing.assert_allclose(black.ravel(), [-103.939, -116.779, -123.68])


def test_const_diagonal_scales_each_plane_and_never_trains():
    layer = nn.SpatialConstDiagonal(3)
    layer.a[...], layer.b[...] = [1, 2, 3], [4, 5, 6]
    np.testing.assert_allclose(layer(IMAGES)[:, 1], IMAGES[:, 1] * 2 + 5)
    assert layer.parameters() == ([], [])


def test_edge_filter_subtracts_each_neighbour():
    edges = nn.EdgeFilter(3).double()(IMAGES)
    assert edges.shape == (2, 24, 3, 2)
    np.testing.assert_allclose(edges[:, 8], IMAGES[:, 1, 1:-1, 1:-1] - IMAGES[:, 1, :-2, :-2])


def test_random_binary_filters_are_signs_that_never_train():
    layer = nn.RandomBinaryConvolution(3, 40, 3, 3, 0.5)
    assert set(layer.weight.flat) == {-1, 0, 1}
    assert np.mean(layer.weight == 0) == pytest.approx(np.exp(-0.5), abs=0.05)
    assert layer.backward(IMAGES, layer(IMAGES)).any()
    assert not layer.gradWeight.any()


def test_shake_shake_draws_a_share_for_each_sample_and_direction():
    layer, pair = nn.ShakeShakeTable(), [np.zeros((4000, 2)), np.ones((4000, 2))]
    shares = layer(pair) / 2
    first, second = layer.backward(pair, pair[1])
    for drawn in (shares, first):
        assert_even(drawn[:, 0])
        np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1])
    np.testing.assert_allclose(first + second, 1)
    assert abs(np.corrcoef(shares[:, 0], first[:, 0])[0, 1]) < 0.06
    np.testing.assert_array_equal(layer.evaluate()(pair), 1)


def assert_even(noise, high=1):
    quartiles = np.quantile(noise, [0, 0.25, 0.5, 0.75, 1]) / high
    np.testing.assert_allclose(quartiles, [0, 0.25, 0.5, 0.75, 1], atol=0.03)


def test_noise_fill_replaces_the_last_planes_in_both_modes():
    layer = nn.NoiseFill(2).evaluate()
    layer.mult = 3
    filled = layer(np.full((2, 3, 40, 40), -1.0))
    assert (filled[:, 0] == -1).all()
    assert_even(filled[:, 1:], high=3)


def test_doodle_noise_follows_the_masks():
    filled = nn.DoodleNoiseFill(1, 2, 1)(np.full((1, 1, 70, 70), 5.0))
    assert filled.shape == (1, 4, 70, 70)
    assert (filled[:, 0] == 5).all()
    assert_even(filled[:, 1:3], high=5)
    assert_even(filled[:, 3])


def test_generated_noise_is_normal_and_has_no_gradient():
    layer, x = nn.GenNoise(4), np.ones((2, 3, 40, 40))
    noise = layer(x)
    assert noise.shape == (2, 4, 40, 40)
    assert np.mean(abs(noise) < 1) == pytest.approx(0.6827, abs=0.02)
    assert not layer.backward(x, noise).any()


def test_noise_that_a_file_does_not_place_must_be_placed():
    layer, x = nn.GenNoise(), np.full((1, 7, 40, 40), -1.0)
    with pytest.raises(t7.T7Error, match="where the noise goes"):
        layer(x)
    layer.behaviour = "fill"
    assert (layer(x) >= 0).all((0, 2, 3)).tolist() == [0, 0, 0, 1, 1, 1, 0]
    layer.behaviour = "overwrite"
    assert_even(layer(x))


def test_circular_padding_wraps_what_is_left_after_cropping():
    row = np.arange(4.0).reshape(1, 1, 4)
    assert nn.SpatialCircularPadding(1, -1, 0, 0)(row).ravel().tolist() == [2, 0, 1, 2]
