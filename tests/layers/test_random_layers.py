"""What the random layers draw in training mode."""

import numpy as np
import pytest

import t7
from t7 import nn


@pytest.fixture(autouse=True)
def seeded():
    t7.manual_seed(0)


def assert_share(flags, probability):
    """Within four standard errors."""
    assert abs(flags.mean() - probability) < 4 * np.sqrt(
        probability * (1 - probability) / flags.size
    )


@pytest.mark.parametrize(("v1", "kept"), [(False, 1 / 0.7), (True, 1)])
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_drops_its_share_and_scales_the_rest(v1, kept, inplace):
    y = nn.Dropout(0.3, v1, inplace)(np.ones((100, 200)))
    np.testing.assert_allclose(np.unique(y), [0, kept])
    assert_share(y == 0, 0.3)
    assert_share((y[1:] == 0) & (y[:-1] == 0), 0.3**2)


@pytest.mark.parametrize(
    ("cls", "planes", "plane"),
    [
        (nn.SpatialDropout, (50, 80), (2, 3)),
        (nn.SpatialDropout, (4000,), (2, 3)),
        (nn.VolumetricDropout, (50, 80), (2, 2, 2)),
        (nn.VolumetricDropout, (4000,), (2, 2, 2)),
    ],
)
def test_plane_dropout_drops_whole_planes_and_scales_only_when_evaluating(cls, planes, plane):
    layer, x = cls(0.2), np.ones(planes + plane)
    means = layer(x).reshape(4000, -1).mean(1)
    assert set(means) == {0, 1}
    assert_share(means == 0, 0.2)
    np.testing.assert_allclose(layer.evaluate()(x), 0.8)


@pytest.mark.parametrize("cls", [nn.Dropout, nn.SpatialDropout])
def test_stochastic_inference_keeps_dropping(cls):
    assert_share(cls(0.4, stochasticInference=True).evaluate()(np.ones((4000, 1, 1))) == 0, 0.4)


def test_mono_dropout_has_one_mask_for_the_batch():
    layer = nn.Dropout()
    layer.mono = True
    y = layer(np.ones((3, 4000)))
    assert (y == y[0]).all()
    assert_share(y[0] == 0, 0.5)


def test_lazy_dropout_has_one_mask_for_each_pass():
    layer, x = nn.Dropout(), np.ones(100)
    layer.lazy = True
    model = nn.ConcatTable().add(layer).add(layer)
    first, second = model(x)
    assert (first == second).all()
    assert (model(x)[0] != first).any()


def test_rrelu_spreads_its_slopes_evenly():
    layer, x = nn.RReLU(0.1, 0.5), np.ones(20_000)
    slopes = -layer(-x)
    assert 0.1 <= slopes.min() < 0.101
    assert 0.499 < slopes.max() <= 0.5
    assert_share(slopes < 0.2, 0.25)
    np.testing.assert_array_equal(layer(x), x)


def test_white_noise_is_normal_and_on_by_default():
    noise = nn.WhiteNoise(0.5, 2)(np.ones(20_000)) - 1
    assert_share(noise < 0.5, 0.5)
    assert_share(abs(noise - 0.5) < 2, 0.6827)
    assert_share(abs(noise - 0.5) < 4, 0.9545)


@pytest.mark.parametrize("cls", [nn.Dropout, nn.SpatialDropout, nn.VolumetricDropout, nn.RReLU])
def test_backward_reuses_the_draw_and_forward_does_not(cls):
    layer, x = cls(), -np.ones((40, 2, 2, 2), np.float32)
    y = layer(x)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(layer.backward(x, x), y)
    assert (layer(x) != y).any()
