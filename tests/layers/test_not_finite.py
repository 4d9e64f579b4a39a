"""A NaN or an infinity spoils only the results that Torch7 computes from it."""

import numpy as np
import pytest

import t7
from t7 import nn

UNEVEN_TABLE = np.array([[1, 1], [2, 1], [3, 2], [1, 4], [2, 4], [3, 4]])
each_poison = pytest.mark.parametrize("poison", [np.nan, np.inf])


def assert_contained(function, x, place, poison):
    """The results that a finite change at this place moves are spoilt, and the rest are exact."""
    moved, spoilt = x.copy(), x.copy()
    moved[place], spoilt[place] = 1e12, poison
    clean, got = function(x), function(spoilt)
    depends = function(moved) != clean
    assert 0 < depends.sum() < depends.size
    np.testing.assert_array_equal(got != clean, depends)


@each_poison
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TemporalUpSamplingLinear(2), (2, 3, 40)),
        (lambda: nn.SpatialUpSamplingBilinear(2), (2, 3, 40, 38)),
        (lambda: nn.SpatialUpSamplingBilinear({"owidth": 14, "oheight": 17}), (2, 3, 24, 23)),
        (lambda: nn.SpatialUpSamplingBicubic(2), (2, 3, 40, 38)),
        (lambda: nn.VolumetricUpSamplingTrilinear(2), (2, 2, 8, 6, 6)),
        (lambda: nn.SpatialAdaptiveAveragePooling(3, 4), (2, 3, 9, 7)),
        (lambda: nn.Col2Im(outputWidth=5, outputHeight=5, kW=2, kH=2), (2, 8, 16)),
        (lambda: nn.SpatialConvolutionMap(UNEVEN_TABLE, 2, 2), (2, 3, 6, 6)),
        (lambda: nn.SpatialFullConvolutionMap(UNEVEN_TABLE, 2, 2), (2, 3, 6, 6)),
    ],
)
def test_forward_compiled_and_backward(make, shape, poison):
    t7.manual_seed(0)
    layer, rng = make(), np.random.default_rng(0)
    # Products of eighths are exact in any order, and a plan sums in another one near a NaN.
    for weight in layer.parameters()[0]:
        weight[...] = rng.integers(1, 9, weight.shape) / 8
    x = rng.integers(1, 9, shape).astype(np.float32) / 8
    for function in (t7.compile(layer), layer.forward):
        assert_contained(function, x, tuple(size // 2 for size in shape), poison)
    grad = rng.random(layer.forward(x).shape, np.float32)
    place = (0, 0, *(size // 2 for size in grad.shape[2:]))
    assert_contained(lambda grad: layer.backward(x, grad), grad, place, poison)


@each_poison
def test_an_adaptive_average_of_an_infinity_is_infinite(poison):
    x = np.ones((1, 1, 7), np.float32)
    x[..., -1] = poison
    np.testing.assert_array_equal(nn.SpatialAdaptiveAveragePooling(3, 1)(x), [[[1, 1, poison]]])


@each_poison
def test_blocked_response_normalisation(poison):
    layer = nn.Ccn2SpatialCrossResponseNormalization(2, blocked=True)
    x = np.random.default_rng(0).random((5, 3, 3, 2), np.float32)
    assert_contained(layer.forward, x, (2, 1, 1, 0), poison)


@each_poison
def test_a_sampler_reads_zeros_outside_whatever_the_border_holds(poison):
    image = np.full((1, 3, 3, 1), poison, np.float32)
    grid = np.array([[[[-3, 0], [0, 5], [1e30, -1e30]]]], np.float32)
    assert not nn.BilinearSamplerBHWD()([image, grid]).any()
