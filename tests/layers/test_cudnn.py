"""The cudnn classes that differ from their namesakes in nn, or have none."""

import numpy as np
import pytest

import t7
from t7 import nn
from tests.loaders.stored import file_of, saved, stored

VOLUMES = np.random.default_rng(0).standard_normal((2, 3, 4, 2, 5))


def log_softmax(x, axes):
    return x - np.log(np.exp(x).sum(axes, keepdims=True))


def test_log_softmax_spans_the_image():
    images = VOLUMES[0]
    np.testing.assert_allclose(nn.InstanceLogSoftMax()(images), log_softmax(images, (1, 2, 3)))


@pytest.mark.parametrize("input", [VOLUMES, VOLUMES[0]], ids=["batch", "sample"])
def test_volumetric_softmaxes_span_the_planes_and_are_saved_as_stock_layers(input):
    logs = log_softmax(input, -4)
    for layer, expected in {
        nn.VolumetricLogSoftMax(): logs,
        nn.VolumetricSoftMax(): np.exp(logs),
    }.items():
        again = t7.load(saved(layer)).double()
        assert all(module.typename.startswith("nn.") for module in again.listModules())
        np.testing.assert_allclose([layer(input), again(input)], [expected] * 2)


def test_spatial_cross_entropy_takes_scores():
    nll = stored("nn.SpatialClassNLLCriterion", sizeAverage=True)
    fields = {"slsm": stored("cudnn.SpatialLogSoftMax"), "nll": nll, "sizeAverage": False}
    criterion = t7.load(file_of(stored("cudnn.SpatialCrossEntropyCriterion", **fields)))
    loss = criterion(VOLUMES[0], np.full((3, 2, 5), 2))
    assert loss == pytest.approx(-log_softmax(VOLUMES[0], 1)[:, 1].sum())


@pytest.mark.parametrize("name", ["cudnn.LSTM", "cudnn.GRU", "cudnn.SpatialDivisiveNormalization"])
def test_a_namesake_that_computes_something_else_is_not_taken(name):
    with pytest.raises(t7.T7Error, match=name):
        t7.load(file_of(stored(name))).forward(VOLUMES[0])
