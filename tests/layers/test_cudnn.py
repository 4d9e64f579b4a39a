"""The cudnn classes that differ from their namesakes in nn, or have none."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.format import reader
from tests.loaders.stored import file_of, linear, saved, sequence, stored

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


def test_a_namesake_that_computes_something_else_is_not_taken():
    name = "cudnn.SpatialDivisiveNormalization"
    with pytest.raises(t7.T7Error, match=name):
        t7.load(file_of(stored(name))).forward(VOLUMES[0])


ACTIVATIONS = {"Tanh": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("package", "inplace", "is_seen"),
    [("cudnn", True, True), ("cudnn", False, False), ("nn", True, False)],
)
def test_a_sibling_branch_sees_an_in_place_activation(name, package, inplace, is_seen):
    branches = [stored(f"{package}.{name}", inplace=inplace), stored("nn.Identity")]
    model, x = t7.load(file_of(stored("nn.ConcatTable", modules=branches))), VOLUMES[0].copy()
    expected = [ACTIVATIONS[name](x), ACTIVATIONS[name](x) if is_seen else x]
    again = t7.load(saved(model))
    assert all(module.typename.startswith("nn.") for module in again.listModules())
    for network in (model, t7.compile(model), again):
        np.testing.assert_allclose(network(x), expected, atol=1e-6)
    np.testing.assert_array_equal(x, VOLUMES[0])


def test_an_in_place_activation_that_nothing_can_see_is_the_ordinary_one():
    network = sequence(linear(), stored("cudnn.Tanh", inplace=True))
    assert t7.load(file_of(network))[1].typename == "nn.Tanh"


@pytest.mark.parametrize(("is_shared", "typename"), [(False, "nn.Tanh"), (True, "cudnn.Tanh")])
def test_in_a_graph_that_depends_on_who_else_reads_its_input(is_shared, typename):
    input = nn.Identity()()
    hidden = nn.Linear(3, 2)(input)
    outputs = [nn.Tanh()(hidden), nn.Identity()(hidden if is_shared else input)]
    graph = reader.read(saved(nn.gModule([input], outputs)))
    (tanh,) = (layer for layer in graph.modules if layer.typename == "nn.Tanh")
    tanh.typename, tanh.inplace = "cudnn.Tanh", True
    assert t7.load(saved(graph)).findModules(typename)
