"""Every recorded case, through ONNX Runtime and through the PyTorch bridge."""

import copy

import numpy as np
import pytest

import t7
from docs import make_layers
from t7 import nn
from t7.backends.torch.standard import standard_for
from t7.regression import running
from t7.regression.cases import Case, read_cases
from t7.runtime.nested import leaves
from t7.runtime.sizes import evaluate
from tests.corpus import corpus_files
from tests.export.checks import CASES, assert_bridges, assert_exports
from tests.layers.recorded import as_parameters
from tests.loaders.test_wild import entries, recorded, wild


def through_onnx(case, model=None):
    pytest.importorskip("onnxruntime")
    return assert_exports(case, ".onnx", model)


def through_pytorch(case, model=None):
    pytest.importorskip("torch")
    assert_bridges(case, model)


def through_source(case, model=None):
    pytest.importorskip("torch")
    return assert_exports(case, ".py", model)


each_way = pytest.mark.parametrize("check", [through_onnx, through_pytorch, through_source])
EXPORTABLE = [case for case in CASES if case.path.stem != "MaskedSelect"]


@each_way
@pytest.mark.parametrize("case", as_parameters(EXPORTABLE))
def test_case(check, case):
    check(case)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network_in_onnx_runtime(path):
    case = read_cases(path)[0]
    traced = through_onnx(case)
    shapes = [evaluate(value.shape, traced.given) for value in leaves(traced.graph.outputs)]
    assert shapes == [array.shape for array in leaves(case.output)]
    assert traced.larger, "not even the batch size is free"


@pytest.mark.parametrize("case", as_parameters([c for c in CASES if standard_for(c.model)]))
def test_case_as_a_standard_module(case):
    """The whole model is never one, as it has `copy_to`."""
    inside = copy.copy(case)
    inside.model = nn.Sequential().add(running.prepared(case.model, case))
    inside.modelAfter = case.modelAfter and nn.Sequential().add(case.modelAfter)
    through_pytorch(inside)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network_and_its_gradients_in_pytorch(path):
    for case in read_cases(path):
        through_pytorch(case)


@each_way
@pytest.mark.parametrize("entry", entries("matches"))
def test_public_file(check, entry):
    for case in recorded(entry):
        check(case, t7.load_model(wild(entry["file"]), case.key))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def unpooled(pooling):
    return nn.Sequential().add(pooling).add(nn.SpatialMaxUnpooling(pooling))


# Classes and geometries with no recorded case. Other tests vouch for t7's own result.
BUILT = [
    (nn.Im2Col(2, 3), (2, 3, 6, 7)),
    (nn.SpatialUpSamplingBicubic(2), (2, 3, 4, 5)),
    (nn.TemporalUpSamplingNearest(3), (2, 3, 4)),
    (nn.TemporalUpSamplingLinear(3), (2, 3, 4)),
    (nn.VolumetricUpSamplingNearest(2), (2, 2, 2, 3, 4)),
    (nn.VolumetricUpSamplingTrilinear(2), (2, 2, 2, 3, 4)),
    (nn.VolumetricAdaptiveMaxPooling(2, 3, 2), (2, 2, 3, 5, 7)),
    (nn.VolumetricAdaptiveAveragePooling(2, 3, 2), (2, 2, 3, 5, 7)),
    (nn.SpatialFullDilatedConvolution(2, 3, 3, 3, 2, 2, 1, 1, 2, 2, 1, 1), (2, 2, 4, 5)),
    (nn.SpatialUpSamplingBilinear({"owidth": 1, "oheight": 3}), (2, 2, 4, 5)),
    (nn.SpatialFullDilatedConvolution(2, 3, 3, 3, 1, 1, 0, 1, 2, 2, 1, 1), (2, 2, 4, 5)),
    (nn.SpatialCrossMapLRN(4, 0.5), (2, 6, 3, 4)),
    (nn.SpatialMaxPooling(1, 1, 3, 3).ceil(), (2, 2, 7, 7)),
    (nn.SpatialAveragePooling(2, 2, 3, 3).ceil(), (2, 2, 7, 8)),
    (nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1).ceil(), (2, 2, 6, 7)),
    (nn.SpatialDilatedMaxPooling(2, 2, 2, 2, 1, 1, 3, 3).ceil(), (2, 2, 8, 9)),
    (unpooled(nn.SpatialMaxPooling(2, 2).ceil()), (2, 2, 5, 7)),
    (nn.Rack(0.7), (2, 5)),
]


@each_way
@pytest.mark.parametrize(("model", "shape"), BUILT, ids=[model._heading() for model, _ in BUILT])
def test_built_layer(check, model, shape):
    check(Case("built", normal(*shape), model.clone()(normal(*shape))), model)


# For each class that the page of layers sets apart, a use that needs the input's values.
REFUSED = {
    "MaskedSelect": (nn.MaskedSelect(), [normal(3), np.ones(3, np.uint8)]),
    "ROIPooling": (nn.ROIPooling(2, 2), [normal(1, 2, 4, 4), np.array([[1.0, 1, 1, 4, 4]])]),
    "TrimZero": (nn.TrimZero(nn.Linear(3, 2), 1), normal(2, 3)),
    "IndexLinear": (nn.IndexLinear(5, 2), [np.array([1, 2]), normal(2), np.array([1, 1])]),
}


@each_way
@pytest.mark.parametrize("name", make_layers.NOT_EXPORTED)
def test_refusal_names_the_layer(check, name):
    layer, input = REFUSED[name]
    model = nn.Sequential().add(nn.Identity()).add(layer)
    with pytest.raises(t7.T7Error, match=rf"model\[1\] \(i?nn.{name}\): .*input's values"):
        check(Case(name, input, model.clone()(input)), model)
