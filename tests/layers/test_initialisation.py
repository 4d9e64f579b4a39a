"""Building layers, and drawing their weights again with `reset`."""

import numpy as np
import pytest

import t7
from t7 import nn

# A layer, and the standard deviation of its first weights.
EVEN = 3**-0.5
LAYERS = [
    (nn.Linear(100, 40), EVEN / 10),
    (nn.Bilinear(25, 8, 20), EVEN / 5),
    (nn.SparseLinear(100, 40), EVEN / 10),
    (nn.IndexLinear(160, 25), EVEN / 5),
    (nn.LinearWeightNorm(100, 40), EVEN / 10),
    (nn.Cosine(40, 100), EVEN / 10),
    (nn.WeightedEuclidean(100, 40), EVEN / 10),
    (nn.Add([100, 40]), EVEN / 10),
    (nn.CMul(100, 25), EVEN / 50),
    (nn.SpatialConvolutionMM(4, 40, 5, 5), EVEN / 10),
    (nn.SpatialFullConvolution(4, 40, 5, 5).noBias(), EVEN / 10),
    (nn.SpatialDepthWiseConvolution(4, 40, 5, 5), EVEN / 10),
    (nn.SpatialConvolutionLocal(4, 10, 6, 6, 5, 5), EVEN / 10),
    (nn.SpatialConvolutionMap(nn.tables.random(8, 40, 4), 5, 5), EVEN / 10),
    (nn.SpatialSubSampling(4000, 2, 2), EVEN / 2),
    (nn.TemporalConvolution(20, 40, 5), EVEN / 10),
    (nn.TemporalRowConvolution(500, 5), EVEN / 50),
    (nn.LookupTable(100, 40), 1),
    (nn.SeqLSTM(80, 20), 1 / 10),
    (nn.WeightNorm(nn.Linear(200, 20)), 1 / 10),
]


@pytest.mark.parametrize(("layer", "deviation"), LAYERS, ids=lambda v: getattr(v, "typename", ""))
def test_reset_draws_as_the_constructor_does_or_as_told(layer, deviation):
    t7.manual_seed(0)
    model = nn.Sequential().add(layer.clone().double())
    flat, _ = model.getParameters()
    weight = model.parameters()[0][0]
    flat.fill(7)
    model.reset()
    assert (flat != 7).all()
    assert weight.std() == pytest.approx(deviation, rel=0.05)
    model.reset(0.3)
    assert weight.std() == pytest.approx(0.3, rel=0.05)


def test_reset_makes_batch_normalisation_forget_its_statistics():
    layer = nn.BatchNormalization(2)
    layer(np.array([[1.0, 2], [3, 9]]))
    layer.reset()
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])


def test_reset_leaves_fixed_filters_alone():
    model = nn.Sequential().add(nn.SpatialContrastiveNormalization(1)).add(nn.EdgeFilter(1))
    image = np.random.default_rng(0).random((1, 5, 5))
    np.testing.assert_array_equal(model(image), model.reset()(image))


def test_sizes_may_be_whole_floats_as_in_lua():
    layer = nn.SpatialConvolution(3, 8 / 2, 3, 3, padW=(3 - 1) / 2)
    assert layer(np.ones((3, 5, 5))).shape == (4, 5, 5)


@pytest.mark.parametrize("size", [0, -1])
def test_sizes_must_be_positive(size):
    with pytest.raises(t7.T7Error, match="weights of shape"):
        nn.Linear(size, 3)
