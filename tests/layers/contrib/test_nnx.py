"""The nnx package, against formulas and PyTorch."""

import numpy as np
import pytest

from t7 import nn
from tests.gradients import assert_true_gradient
from tests.layers.twins import Draw, assert_twins, each_seed

IMAGE = np.random.default_rng(0).standard_normal((3, 6, 8))


def test_a_classifier_of_every_pixel_is_a_spatial_linear():
    spatial, plain = nn.SpatialLinear(3, 2).double(), nn.Linear(3, 2).double()
    classifier = nn.SpatialClassifier().add(plain.share(spatial, "weight", "bias"))
    expected = np.einsum("oi,ihw->ohw", spatial.weight, IMAGE) + spatial.bias[:, None, None]
    for module in (spatial, classifier):
        np.testing.assert_allclose(module(IMAGE), expected)
        np.testing.assert_allclose(module(IMAGE[None]), expected[None])
    classifier.spatialOutput = False
    np.testing.assert_allclose(classifier(IMAGE), expected.reshape(2, -1).T)


def test_padding_takes_any_two_dimensions_and_a_value():
    expected = np.pad(IMAGE[:, 1:], [(2, 0), (0, 1), (0, 0)], constant_values=7)
    np.testing.assert_array_equal(nn.SpatialPadding(-1, 1, 2, 0, 1, 2, 7)(IMAGE), expected)


@pytest.mark.parametrize("threshold", [None, 0.9])
def test_normalisation_divides_by_the_local_deviation(threshold):
    def sums(image):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image.sum(0), 1), (3, 3))
        return windows.mean((2, 3))

    coverage = sums(np.ones_like(IMAGE))
    centred = IMAGE - sums(IMAGE) / coverage
    deviation = np.sqrt(sums(centred**2)) / coverage
    expected = centred / np.maximum(deviation, threshold or deviation.mean())
    module = nn.SpatialNormalization(3, np.ones((3, 3)), threshold)
    np.testing.assert_allclose(module(IMAGE), expected, atol=1e-5)
    np.testing.assert_allclose(module(np.stack([IMAGE * 9, IMAGE]))[1], expected, atol=1e-5)
    assert module.parameters() == ([], [])


@each_seed
def test_bilinear_resampling(seed):
    interpolate = pytest.importorskip("torch.nn.functional").interpolate
    draw = Draw(seed)
    height, width = draw.sizes(2, 2, 12)

    def twin(x):
        return interpolate(x, (height, width), mode="bilinear", align_corners=True)

    module = nn.SpatialReSampling(owidth=width, oheight=height)
    assert_twins(module, twin, draw.batch(2, *draw.sizes(2, 2, 9)), tolerance=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rwidth": 2, "rheight": 3}, IMAGE.repeat(3, 1).repeat(2, 2)),
        ({"owidth": 4, "oheight": 2}, IMAGE[:, ::3, ::2]),
        ({"owidth": 3, "oheight": 3, "xDim": 2, "yDim": 1}, IMAGE[:, ::2]),
        (
            {"rwidth": 0.5, "rheight": 0.5, "mode": "average"},
            IMAGE.reshape(3, 3, 2, 4, 2).mean((2, 4)),
        ),
        ({"owidth": 2, "oheight": 2, "mode": "bilinear"}, IMAGE[:, ::5, ::7]),
    ],
)
def test_resampling_modes(options, expected):
    module = nn.SpatialReSamplingEx(options)
    np.testing.assert_allclose(module(IMAGE), expected)
    assert_true_gradient(module, IMAGE.copy())


def test_sampling_by_whole_factors():
    larger = nn.SpatialUpSampling(2, 3)(IMAGE)
    np.testing.assert_array_equal(larger, IMAGE.repeat(3, 1).repeat(2, 2))
    np.testing.assert_allclose(nn.SpatialDownSampling(2, 3)(larger[:, :-1]), IMAGE[:, :-1])
    assert nn.SpatialUpSampling(2, 3, 1, 2)(IMAGE).shape == (9, 12, 8)
