"""Tiles give the result of the whole, and models that cannot be tiled are not."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.cpu.plan import tiling
from t7.backends.cpu.plan.profile import profile
from t7.runtime.passes import infer
from tests.runtime.plan.networks import RandomNetwork, assert_close, chain, picture
from tests.runtime.plan.networks import same_convolution as convolution


@pytest.fixture(autouse=True)
def tiny_tiles(monkeypatch):
    for name in ("_LARGEST_BATCH", "_LARGEST_WHOLE", "_LARGEST_TILE"):
        monkeypatch.setattr(tiling, name, 4000)


def count_tiles(model, x):
    """Also checks the result."""
    compiled = t7.compile(model.evaluate())
    assert_close(compiled(x), infer(model, x))
    return profile(compiled, x, runs=0)[1]


def test_random_networks():
    networks = [RandomNetwork(seed, (61 + seed, 110 - seed), local=True) for seed in range(40)]
    counts = [count_tiles(network.model, network.input[:1]) for network in networks]
    assert sum(count > 1 for count in counts) > 30


def test_unpooling_tables_and_a_flattened_output():
    pool = nn.SpatialMaxPooling(2, 2)
    trunk = chain(nn.CAddTable(), convolution(3, 8), pool, nn.SpatialMaxUnpooling(pool))
    model = trunk.add(
        chain(nn.View(-1), nn.SpatialAveragePooling(3, 3, 3, 3), container=nn.ConcatTable())
    )
    assert count_tiles(model, [picture(3, 70, 84), picture(3, 70, 84, seed=1)]) > 4


def test_a_batch_is_split_even_where_pictures_cannot_be():
    model = chain(
        convolution(3, 4), nn.InstanceNormalization(4), nn.View(-1, 400), nn.Linear(400, 2)
    )
    assert count_tiles(model, picture(11, 3, 10, 10)) == 3


@pytest.mark.parametrize(
    "layer",
    [
        nn.InstanceNormalization(4),
        nn.SpatialUpSamplingBilinear(2),
        nn.SpatialAdaptiveAveragePooling(5, 5),
        nn.SpatialCircularPadding(1, 1, 1, 1),
        chain(nn.View(1, -1), nn.SoftMax()),
    ],
    ids=repr,
)
def test_what_depends_on_the_whole_picture_runs_whole(layer):
    assert count_tiles(chain(convolution(3, 4), layer), picture(1, 3, 60, 70)) == 1


def test_only_a_model_that_cannot_be_tiled_is_refused(monkeypatch):
    monkeypatch.setattr(t7.limits, "tensor_bytes", 400_000)
    model, x = (
        chain(convolution(1, 16), convolution(16, 16), convolution(16, 1)),
        picture(1, 1, 90, 90),
    )
    assert np.isfinite(t7.compile(model)(x)).all()
    with pytest.raises(t7.T7Error, match=r"needs .* of working memory.*smaller picture"):
        t7.compile(model.insert(nn.InstanceNormalization(16), 2))(x)


@pytest.mark.parametrize(
    "flatten", [nn.View(14400), nn.Reshape(14400), chain(nn.View(-1, 1, 14400), nn.Squeeze())]
)
def test_no_part_of_a_batch_is_taken_for_a_single_sample(flatten):
    model = chain(convolution(1, 4), flatten, nn.Linear(14400, 1), nn.Tanh())
    assert count_tiles(model, picture(6, 1, 60, 60)) > 1
