"""Float32, eager and compiled, against float64, which the kernels' plain twins compute.

T7_DIFFERENTIAL sets the number of networks, for a longer search.
"""

import os

import numpy as np
import pytest

import t7
from t7 import nn
from t7.runtime.passes import infer
from tests.runtime.plan.networks import chain, picture
from tests.runtime.random_layers import KINDS, SENSITIVE, Draw

NETWORKS, PER_TEST = int(os.environ.get("T7_DIFFERENTIAL", "600")), 20
TOLERANCE = 2e-5  # of the largest value, or of the terms that cancel in it
LOWEST = np.finfo(np.float32).min


def assert_agrees(got, exact, what, terms=1.0):
    exact = np.maximum(exact, LOWEST)  # each type's lowest is the maximum of an empty window
    assert (got.shape, got.dtype) == (exact.shape, np.float32), what
    scale = np.abs(exact).max(initial=terms, where=exact > LOWEST)
    assert np.abs(got - exact).max() <= TOLERANCE * scale, what


def gain(layer, x):
    """By how much a normalisation may magnify: a few close values have a tiny deviation."""
    if isinstance(layer, nn.InstanceNormalization):
        axes = 2, 3
    elif isinstance(layer, nn.BatchNormalization) and layer.train:
        axes = 0, *range(2, x.ndim)
    else:
        return 1.0
    return max(1.0, (x.var(axes, np.float64).min() + layer.eps) ** -0.5)


def check_eagerly(layer, x, draw):
    """Both get the same input, or rounding would decide which of two near-equals is the maximum."""
    twin, what = layer.clone().double(), f"{layer} on {x.shape} with strides {x.strides}"
    y = layer.forward(x)
    assert_agrees(y, twin.forward(x), f"output of {what}", gain(layer, x) ** 0.5)
    grad = draw.array(y.shape)
    gradients = layer.backward(x, grad), twin.backward(x, grad)
    assert_agrees(*gradients, f"gradInput of {what}", gain(layer, x))
    for got, exact in zip(layer.parameters()[1], twin.parameters()[1], strict=True):
        assert_agrees(got, exact, f"a parameter's gradient of {what}", (y.size / got.size) ** 0.5)
    return y


def fitting_layer(draw, kinds, x):
    while True:
        try:
            layer = getattr(draw, draw.pick(*kinds))(x.shape)
            if infer(layer.clone().double(), x).size < 1 << 18:
                return layer
        except t7.T7Error:
            continue


def check_network(draw):
    rank = draw.pick(2, 3, *[4] * 10, 5)
    first = x = draw.array(draw.shape(rank))
    model = nn.Sequential()
    for position in range(draw.size(3)):
        layer = fitting_layer(draw, KINDS[rank] + SENSITIVE[rank] * (position == 0), x)
        model.add(layer.clone())
        x = check_eagerly(layer, x, draw)
        if x.ndim != rank or x.min() == LOWEST:
            break
    exact, what = infer(model.clone().double(), first), f"compiled {model} on {first.shape}"
    assert_agrees(t7.compile(model)(first), exact, what, gain(model[0], first) ** 0.5)


@pytest.mark.parametrize("start", range(0, NETWORKS, PER_TEST))
def test_random_layers(start, guarded):
    for seed in range(start, start + PER_TEST):
        print("seed", seed)
        check_network(Draw(seed, guarded))


@pytest.mark.parametrize("groups", [2, 3, 8])
@pytest.mark.parametrize("inputs", [1, 4, 16])
@pytest.mark.parametrize("height", [1, 5])
def test_groups_on_a_plane_one_pixel_wide(groups, inputs, height, guarded):
    layer = nn.SpatialConvolution(groups * inputs, 2 * groups, 3, 3, 1, 1, 1, 1, groups)
    pixels = guarded.copy(picture(2, height, 1, groups * inputs)).transpose(0, 3, 1, 2)
    x = np.lib.stride_tricks.as_strided(pixels, strides=(*pixels.strides[:3], 4 * inputs))
    y = check_eagerly(layer, x, Draw(0, guarded))
    assert_agrees(t7.compile(chain(layer))(x), y, "compiled")


@pytest.mark.parametrize("norm", [nn.SpatialBatchNormalization, nn.InstanceNormalization])
def test_normalising_one_value_gives_no_gradient(norm):
    layer, x = norm(20), picture(1, 20, 1, 1)
    layer.forward(x)
    assert not layer.backward(x, picture(1, 20, 1, 1, seed=1)).any()
