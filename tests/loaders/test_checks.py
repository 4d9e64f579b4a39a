"""Files whose bytes are sound and whose modules are not."""

import numpy as np
import pytest

import t7
from t7.errors import LimitError
from t7.loaders.values import Storage, TorchObject
from tests.loaders.stored import convolution, file_of, linear, sample, saved, sequence, stored

IMAGE = sample(1, 2, 5, 6)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nInputPlane": 3}, r"weight of shape \(4, 3, 2, 3\), but it has \(4, 2, 2, 3\)"),
        ({"nOutputPlane": 400}, "call for a weight"),
        ({"kW": 2, "kH": 3}, "call for a weight"),
        ({"groups": 2}, "call for a weight"),
        ({"groups": 3}, "cannot form 3 groups"),
        ({"groups": 0}, "cannot form 0 groups"),
        ({"kW": "3"}, "kW should be a whole number, not a string"),
        ({"dW": float("nan")}, "dW should be a whole number, not nan"),
        ({"padW": float("inf")}, "padW should be a whole number, not inf"),
        ({"weight": [1, 2]}, "weight should be a tensor, not a list"),
        ({"weight": np.ones((4, 2, 2, 3), np.int64)}, "should hold floating numbers"),
        ({"bias": linear()}, "bias should be a tensor, not a module"),
    ],
)
def test_a_bad_field_is_located(fields, message):
    network = sequence(stored("nn.Tanh"), convolution(**fields))
    located = rf"model\[1\] \(nn.SpatialConvolution\): .*{message}"
    with pytest.raises(t7.T7Error, match=located):
        t7.load_model(file_of(network))
    with pytest.raises(t7.T7Error, match=located):
        t7.load(file_of(network)).forward(IMAGE)


def test_a_bad_field_can_be_mended_and_saved():
    model = t7.load(file_of(convolution(nInputPlane=3)))
    model.nInputPlane = 2
    assert t7.load_model(saved(model)).forward(IMAGE).shape == (1, 4, 4, 4)


def test_fields_are_taken_as_lua_and_c_take_them():
    model = t7.load_model(file_of(convolution(padW=1.5, padH=-0.0, bias=False)))
    assert (model.padW, repr(model.padH), model.bias) == (1, "0", None)
    assert t7.load(file_of(stored("nn.ReLU", inplace=0))).inplace is True
    for train in (0, sample(3)):
        assert t7.load(file_of(stored("nn.Dropout", train=train))).train is True


@pytest.mark.parametrize("modules", [[1], "text", {2: linear()}])
def test_a_container_of_other_things(modules):
    with pytest.raises(t7.T7Error, match="modules should be a list of modules"):
        t7.load_model(file_of(stored("nn.Sequential", modules=modules)))


def test_a_container_that_holds_itself():
    network = sequence(linear(), sequence())
    network.modules[1].modules = [network]
    with pytest.raises(t7.T7Error, match=r"model\[1\]\[0\] \(nn.Sequential\) contains itself"):
        t7.load(file_of(network))


def test_shared_children_that_expand_exponentially():
    network = linear(3, 3)
    for _ in range(60):
        network = sequence(network, network)
    with pytest.raises(LimitError, match=r"t7\.limits\.modules"):
        t7.load(file_of(network))


def test_many_networks_around_one_large_part(monkeypatch):
    monkeypatch.setattr(t7.limits, "modules", 1000)
    trunk = sequence(*[stored("nn.Tanh")] * 98)
    assert len(t7.load(file_of([sequence(trunk) for _ in range(10)]))) == 10
    with pytest.raises(LimitError, match=r"t7\.limits\.modules"):
        t7.load(file_of([sequence(trunk) for _ in range(11)]))


@pytest.mark.parametrize("shared", ["fields", "children"])
def test_many_objects_around_one_large_table(monkeypatch, shared):
    monkeypatch.setattr(t7.limits, "table_entries", 1000)
    fields, children = dict.fromkeys(map(str, range(100)), 1), [stored("nn.Tanh")] * 100
    objects = [
        TorchObject("nn.Sequential", fields if shared == "fields" else {"modules": children})
        for _ in range(12)
    ]
    with pytest.raises(LimitError, match=r"t7\.limits\.table_entries"):
        t7.load(file_of(objects))


def test_expanded_weights_are_limited_together_and_scratch_is_not():
    view = np.broadcast_to(np.float32(1), (10_000, 10_000))
    assert t7.load(file_of(linear(output=view, gradInput=view, _expand=view))).output is None
    assert t7.load(file_of(linear(weight=view))).weight.shape == view.shape
    with pytest.raises(LimitError, match=r"t7\.limits\.expanded_bytes"):
        t7.load(file_of([linear(weight=view) for _ in range(3)]))


def test_networks_at_every_level_of_a_deep_table():
    table = [1]
    for _ in range(1000):
        table = [table, stored("nn.Tanh")]
    with pytest.raises(t7.T7Error, match="holds 250 networks"):
        t7.load_model(file_of(table))
    assert t7.load_model(file_of(table), "1." * 999 + "2").typename == "nn.Tanh"


def test_depth_is_limited_and_what_is_allowed_runs(monkeypatch):
    network = linear()
    for _ in range(t7.limits.module_depth - 1):
        network = sequence(network)
    assert t7.load(saved(t7.load(file_of(network)))).forward(sample(3)).shape == (2,)
    with pytest.raises(LimitError, match=r"t7\.limits\.module_depth"):
        t7.load(file_of(sequence(network)))
    monkeypatch.setattr(t7.limits, "module_depth", 200)
    assert len(t7.load(file_of(sequence(network)))) == 1


def test_tables_that_double_at_each_layer(monkeypatch):
    monkeypatch.setattr(t7.limits, "table_entries", 1000)
    doubling = stored("nn.ConcatTable", modules=[stored("nn.Identity")] * 2)
    with pytest.raises(t7.T7Error, match=r"t7\.limits\.table_entries"):
        t7.load_model(file_of(sequence(*[doubling] * 60))).forward(sample(3))


def test_an_input_that_holds_itself():
    table = [sample(3)]
    table.append(table)
    with pytest.raises(LimitError):
        t7.nn.Identity().forward(table)


@pytest.mark.parametrize(
    "layer",
    [
        convolution(padW=10**9, padH=10**9),
        stored("nn.SpatialUpSamplingNearest", scale_factor=10**6),
        stored("nn.SpatialZeroPadding", pad_l=2**40, pad_r=0, pad_t=0, pad_b=0),
        stored("nn.Replicate", nfeatures=2**50, dim=1),
        stored("nn.View", size=Storage([2**62, 2**62]), numElements=1),
        sequence(stored("nn.Replicate", nfeatures=10**7), stored("nn.SplitTable", dimension=1)),
    ],
)
def test_huge_options_are_refused(layer):
    with pytest.raises(t7.T7Error):
        t7.load_model(file_of(layer)).forward(IMAGE)


def test_a_graph_whose_nodes_are_out_of_order():
    node = t7.nn.Tanh()()
    graph = t7.loaders.format.reader.read(saved(t7.nn.gModule([node], [t7.nn.Abs()(node)])))
    graph.forwardnodes.reverse()
    with pytest.raises(t7.T7Error, match=r"nn.gModule.*has not run before it"):
        t7.load(file_of(graph))
