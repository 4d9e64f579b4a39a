"""Stored objects as modules, and finding the network in a file."""

import copy
import pickle

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.format import writer
from t7.loaders.loading import load_checkpoint
from t7.loaders.values import LuaFunction, TorchObject
from t7.regression.cases import read_cases
from tests.corpus import CORPUS, MODELS, corpus_files, needs_corpus
from tests.loaders.stored import file_of, linear, sample, saved, sequence, stored
from tests.replaying import assert_passes


def test_load_keeps_types_and_modes_and_load_model_settles_them():
    weight = sample(70, 80, dtype=np.float64)
    layer = stored("nn.Linear", weight=weight, gradWeight=weight * 2, train=True)
    kept, ready = t7.load(file_of(layer)), t7.load_model(file_of(layer))
    assert (kept.weight.dtype, kept.train) == (np.float64, True)
    np.testing.assert_array_equal(kept.gradWeight, weight * 2)
    assert ready.train is False
    assert "gradWeight" not in vars(ready)
    np.testing.assert_array_equal(ready.weight, weight.astype(np.float32), strict=True)


def test_scratch_is_dropped_and_other_fields_stay():
    layer = linear(output=sample(9, 2), gradInput=sample(9, 3), addBuffer=sample(9), name="fc")
    model = t7.load(file_of(layer))
    assert set(model._fields()) == {"weight", "bias", "name", "_type"}
    assert model.output is None


def test_an_old_layer_takes_its_type_from_its_scratch():
    model = t7.load(file_of(stored("nn.Tanh", output=np.zeros(0), gradInput=np.zeros(0))))
    assert model.forward(sample(2)).dtype == np.float64


def test_modules_is_always_a_list():
    assert t7.load(file_of(stored("nn.Sequential", modules={}))).modules == []
    assert t7.load(file_of(stored("lab.Box", modules={}))).modules == []


def test_identity_survives_and_so_does_a_field_that_leads_back_up():
    layer = linear(3, 3)
    network = layer.owner = sequence(layer, layer)
    model = t7.load(file_of(network))
    assert model[0] is model[1]
    assert model[0].owner is model


def test_shared_gradients_stay_shared_when_their_values_are_dropped():
    weight, gradient = sample(3, 3), sample(3, 3)
    twins = (linear(3, 3, weight=weight, gradWeight=gradient) for _ in range(2))
    model = t7.load_model(file_of(sequence(*twins)))
    assert model[0].gradWeight is model[1].gradWeight
    assert not model[0].gradWeight.any()


def test_objects_that_are_no_modules_stay_data():
    table = t7.load(file_of([stored("Corpus", lines=3), stored("lab.OddCriterion", output=0)]))
    assert [type(item) for item in table] == [TorchObject, TorchObject]


def test_all_unknown_classes_are_listed_with_their_positions():
    network = sequence(stored("lab.A"), sequence(linear(), stored("B"), stored("lab.A")))
    assert t7.load(file_of(network))[0].typename == "lab.A"
    with pytest.raises(t7.T7Error) as error:
        t7.load_model(file_of(network))
    assert "lab.A at model[0], model[1][2]\n  B at model[1][1]" in str(error.value)


@pytest.mark.parametrize("method", ["updateOutput", "forward"])
def test_a_lua_function_in_the_place_of_the_forward_pass_is_reported(method):
    network = sequence(linear(**{method: LuaFunction(b"\x1bLJ")}))
    with pytest.raises(t7.T7Error, match=rf"model\[0\] \(nn.Linear\): .* replaces its {method}"):
        t7.load_model(file_of(network))


def test_other_lua_functions_do_no_harm():
    model = t7.load_model(file_of(linear(accUpdateGradParameters=LuaFunction(b"\x1bLJ"))))
    assert model.forward(sample(3)).shape == (2,)


@pytest.mark.parametrize(
    ("checkpoint", "key", "found"),
    [
        (linear(), None, None),
        ({"epoch": 3, "model": linear(), "loss": stored("nn.MSECriterion")}, None, "model"),
        ({"protos": {"rnn": linear()}}, None, "protos.rnn"),
        ({"protos": {"rnn": linear(), "cnn": linear(5)}}, "protos.rnn", "protos.rnn"),
        ({"a": {"net": linear()}, "b": linear(5)}, "a", "a.net"),
        ({"v1.0": linear(), "v1": linear(5)}, "v1.0", "v1.0"),
        ([linear(5), linear()], 2, "2"),
        ([{"model": linear(), "modelAfter": linear(5), "output": 1}], None, "1.model"),
        (stored("Trainer", net=linear()), None, "net"),
        (stored("nn.DeepMask", trunk=linear()), "trunk", "trunk"),
    ],
)
def test_the_network_is_found(checkpoint, key, found):
    loaded = load_checkpoint(file_of(checkpoint), key)
    assert (loaded.key, loaded.model.weight.shape) == (found, (2, 3))


def test_a_part_of_the_network_is_no_second_network():
    head = linear()
    assert len(t7.load_model(file_of({"head": head, "model": sequence(head)}))) == 1


@pytest.mark.parametrize(
    ("checkpoint", "key", "message"),
    [
        ({"G": linear(), "D": linear()}, None, "2 networks; choose one by key: D, G"),
        ({"G": linear()}, "netG", "no key 'netG'; it has networks under: G"),
        (linear(), "model", "bare network"),
        ({"G": linear(), "epoch": 1}, "epoch", "the key 'epoch' holds no network"),
        ([sample(2, 3), sample(2)], None, "weights but no network"),
        ({"parameters": [sample(2, 3), sample(2)]}, None, "t7.load_weights"),
        ({"epoch": 1, "modelFile": "m.t7"}, None, "its keys are: epoch, modelFile"),
        (sample(2, 3), None, r"a tensor of shape \(2, 3\)"),
        (None, None, "holds no network"),
    ],
)
def test_no_single_network(checkpoint, key, message, tmp_path):
    writer.write(tmp_path / "file.t7", checkpoint)
    with pytest.raises(t7.T7Error, match=rf"file\.t7: .*{message}"):
        t7.load_model(tmp_path / "file.t7", key)


def test_objects_in_a_row(tmp_path):
    layer = linear()
    writer.write(tmp_path / "row.t7", {"epoch": 2}, layer, [layer])
    options, model, again = t7.load_all(tmp_path / "row.t7")
    assert options == t7.load(tmp_path / "row.t7") == {"epoch": 2}
    assert again == [model]
    assert t7.load_model(tmp_path / "row.t7").typename == "nn.Linear"


def test_a_long_graph_is_flat():
    first = node = nn.Identity()()
    for _ in range(400):
        node = nn.AddConstant(1)(node)
    model = t7.load(saved(nn.gModule([first], [node])))
    for twin in (model.clone(), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.forward(np.zeros(1)) == [400]


@pytest.mark.parametrize("path", corpus_files("reference/formats/classifier.*"))
def test_each_encoding_gives_the_recorded_output(path):
    assert_passes(read_cases(path)[0], t7.load_model(path))


@needs_corpus
def test_a_checkpoint_with_a_function():
    loaded = load_checkpoint(CORPUS / "reference/formats/checkpoint.t7")
    assert (loaded.key, loaded.checkpoint["epoch"]) == ("model", 12)


@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize("name", ["digits", "graph"])
def test_from_torchfile(name, lists, tmp_path):
    torchfile = pytest.importorskip("torchfile")
    model, path = t7.load_model(MODELS / "digits.t7"), MODELS / "digits.t7"
    if name == "graph":
        node, path = model(), tmp_path / "graph.t7"
        model = nn.gModule([node], [nn.CAddTable()([node, nn.Tanh()(node)])])
        t7.save(path, {"model": model, "mean": 0.1307})
    checkpoint = t7.from_torchfile(torchfile.load(str(path), use_list_heuristic=lists))
    input = sample(2, 1, 28, 28)
    assert checkpoint["mean"] == 0.1307
    np.testing.assert_array_equal(checkpoint["model"].evaluate()(input), model(input))
