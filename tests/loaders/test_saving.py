"""What t7.save writes. test_real_torch7.py has Torch7 itself run such files."""

import copy

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders import values
from t7.loaders.format import reader
from t7.loaders.values import Key, Storage, TorchObject
from t7.regression.cases import read_cases
from tests.corpus import MODELS, corpus_files
from tests.layers.recorded import CASES, recorded_cases
from tests.loaders.stored import file_of, linear, sample, saved, sequence, stored
from tests.replaying import assert_passes

IMAGES = sample(2, 4, 5, 6)


def as_stored(value):
    return reader.read(saved(value))


def classes_in(value):
    return {item.typename for item in values.walk(value) if isinstance(item, TorchObject)}


def assert_survives_saving(cases):
    for case in map(copy.copy, cases):
        case.model, case.criterion = t7.load(saved(case.model)), t7.load(saved(case.criterion))
        assert_passes(case)


@pytest.mark.parametrize("name", [str(p.relative_to(CASES)) for p in sorted(CASES.glob("*/*.t7"))])
def test_recorded_cases_pass_after_saving(name):
    assert_survives_saving(recorded_cases(name))


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_networks_pass_after_saving(path):
    assert_survives_saving(read_cases(path)[:1])


@pytest.mark.parametrize("ascii", [False, True])
def test_a_checkpoint_keeps_its_keys_and_its_exact_output(ascii):
    checkpoint = t7.load(MODELS / "digits.t7")
    again, input = t7.load(saved(checkpoint, ascii=ascii)), sample(2, 1, 28, 28)
    np.testing.assert_array_equal(again.pop("model")(input), checkpoint.pop("model")(input))
    assert again == checkpoint


def test_torchfile_reads_the_tensors(tmp_path):
    torchfile = pytest.importorskip("torchfile")
    model = t7.load_model(MODELS / "digits.t7")
    t7.save(tmp_path / "model.t7", model)
    for theirs, ours in zip(torchfile.load(str(tmp_path / "model.t7")).modules, model, strict=True):
        assert theirs.torch_typename().decode() == ours.typename
        for name in {"weight", "bias", "running_mean", "running_var"} & set(vars(ours)):
            np.testing.assert_array_equal(theirs[name], vars(ours)[name], strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_network_built_in_python_gets_the_fields_that_torch7_needs(dtype):
    model = nn.Sequential().add(nn.SpatialBatchNormalization(4)).add(nn.SpatialMaxPooling(2, 2))
    model.add(nn.Dropout()).add(nn.View(-1))
    model = model.double() if dtype is np.float64 else model
    before = [set(vars(module)) for module in model]
    norm, pool, dropout, view = as_stored(model).modules
    assert (norm.version, norm.gradWeight.shape, pool.indices.dtype) == (2, (4,), np.int64)
    assert (type(view.size), view.size.dtype) == (Storage, np.int64)
    assert {dropout.noise.dtype, view.output.dtype, pool.gradInput.dtype} == {np.dtype(dtype)}
    assert [set(vars(module)) for module in model] == before


def test_absent_fields_get_the_values_that_they_stood_for():
    old = sequence(stored("nn.SoftPlus"), stored("nn.SpatialAveragePooling", kW=2, kH=2))
    softplus, pool = as_stored(t7.load(file_of(old))).modules
    assert (softplus.beta, pool.padW, pool.count_include_pad, pool.divide) == (1, 0, True, False)


def test_scratch_that_lua_measures_before_it_fills_it_has_a_size():
    assert as_stored(nn.SpatialNormalization(1, np.ones((3, 3)))).coef.shape == (1, 1)


def test_shared_weights_get_shared_gradients():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight.T
    first, second = as_stored([first, second])
    assert np.shares_memory(first.weight, second.weight)
    assert np.shares_memory(first.gradWeight, second.gradWeight)
    assert not np.shares_memory(first.gradBias, second.gradBias)


def test_mixed_and_half_precision_become_one_type_that_torch7_runs():
    network = sequence(
        linear(weight=sample(2, 3, dtype="f2")), linear(2, bias=sample(2, dtype="f8"))
    )
    layers = as_stored(t7.load(file_of(network))).modules
    assert {m[name].dtype.name for m in layers for name in ("weight", "bias")} == {"float32"}


def test_unknown_classes_and_fields_are_kept():
    unknown = stored("lab.Odd", 3, output=sample(5), gradInput=[sample(2)] * 2, gain=2)
    odd, known = as_stored(t7.load(file_of(sequence(unknown, linear(type="x", note=[1]))))).modules
    assert (odd.typename, odd.version, odd.gain, odd.output.size) == ("lab.Odd", 3, 2, 0)
    assert [gradient.size for gradient in odd.gradInput] == [0, 0]
    assert (known.type, known.note) == ("x", [1])


@pytest.mark.parametrize("input", [IMAGES, IMAGES[0]])
@pytest.mark.parametrize(
    "layer",
    [nn.SpatialConvolution(4, 6, 3, 2, 1, 2, 1, 0, 2), nn.InstanceLogSoftMax()],
    ids=["groups", "softmax"],
)
def test_what_only_cudnn_has_is_spelt_out(layer, input):
    again = t7.load(saved(layer))
    assert all(name.startswith("nn.") for name in classes_in(as_stored(layer)))
    assert all(getattr(module, "groups", 1) == 1 for module in again.listModules())
    np.testing.assert_allclose(again(input), layer(input), atol=1e-5)


def test_a_graph_gets_its_nodes_back_with_their_annotations():
    model = recorded_cases("nn/gModule.t7")[0].model.clone()
    model.steps[1] = model.steps[1]._replace(annotations={"name": "first"})
    graph = as_stored(model)
    nodes = graph.forwardnodes
    assert "steps" not in graph
    assert nodes[1].data["annotations"] == {"name": "first"}
    assert all(a.data is b.data for a, b in zip(nodes, graph.backwardnodes[::-1], strict=True))
    assert nodes[1].data["mapindex"][Key(graph.innode.data)] == 1
    assert t7.load(file_of(graph)).steps[1].annotations == {"name": "first"}


def test_a_graph_that_nngraph_would_refuse_is_saved_within_its_rules():
    node = nn.SplitTable(1)()
    first, _, third = node.split(3)
    model = nn.gModule([node], [nn.CMulTable()([first, first]), third])
    input = sample(3, 2)
    assert {"nn.Identity", "nn.SelectTable"} <= classes_in(as_stored(model))
    np.testing.assert_array_equal(t7.load(saved(model))(input), [input[0] ** 2, input[2]])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, model = tmp_path / "model.t7", nn.Sequential()
    path.write_bytes(b"old")
    with pytest.raises(t7.T7Error, match="contains itself"):
        t7.save(path, model.add(model))
    assert path.read_bytes() == b"old"
