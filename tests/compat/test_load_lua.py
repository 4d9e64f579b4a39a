import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import t7
from t7 import nn
from t7.compat import load_lua
from t7.loaders.values import Key, Storage, TorchObject
from tests.runtime.test_module import chain, holding

torch = pytest.importorskip("torch")
close = torch.testing.assert_close


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        t7.save(tmp_path / "file.t7", content)
        return load_lua(str(tmp_path / "file.t7"), **options)

    return load


@pytest.fixture
def net(load):
    return load(chain(nn.Linear(3, 2), nn.Tanh()))


X = torch.tensor([[1.0, -2, 3]])


def test_tables(load):
    tensor, key = np.arange(6).reshape(2, 3), {"a": 1}
    stored = {"x": tensor, "row": tensor[1], "items": [1, 2.5, "é"], "none": {}, Key(key): key}
    stored |= {"size": Storage([3, 4], np.int64), "self": stored}
    table = load(stored, long_size=8)
    assert type(table).__name__ == "hashable_uniq_dict"
    assert table.self is table and table.absent is None
    assert (table["items"], table.none, table.size) == ([1, 2.5, "é"], [], torch.Size([3, 4]))
    assert [table[k] is k for k in table if not isinstance(k, str)] == [True]
    table.x[1, 0] = 9
    assert table.row.tolist() == [9, 4, 5] and table.row.dtype == torch.int64
    assert pickle.loads(pickle.dumps(table)).self.row.tolist() == [9, 4, 5]


def test_the_heuristics_can_be_turned_off(load):
    table = load([7, [True]], list_heuristic=False, int_heuristic=False)
    assert repr(table) == "{1: 7.0, 2: {1: True}}"


def test_unknown_classes(load):
    mystery = TorchObject("nn.Mystery", {"weight": np.ones(2), "inner": nn.Tanh()})
    content = [chain(nn.Abs()), TorchObject("my.Data", {"n": 3})]
    content[0].modules.append(mystery)
    with pytest.raises(t7.T7Error, match=r"my\.Data, nn\.Mystery.*unknown_classes=True"):
        load(content)
    model, data = copy.deepcopy(load(content, unknown_classes=True))
    layer = model.get(1)
    assert (type(layer).__name__, layer.torch_typename()) == ("TorchObject", "nn.Mystery")
    assert layer._obj["weight"].tolist() == [1, 1] and layer.bias is None
    assert data.n == data["n"] == 3
    with pytest.raises(t7.T7Error, match=r"nn\.Mystery"):
        model.forward(X)
    model.modules[1] = layer.inner
    close(model.forward(X), X.abs().tanh())


def test_passes_match_autograd(net):
    weight, bias = (p.clone().requires_grad_() for p in net.parameters()[0])
    x = X.clone().requires_grad_()
    (y := torch.tanh(x @ weight.T + bias)).sum().backward()
    assert net.output.numel() == 0
    close(net.forward(x), y)
    close(net.get(0).output.tanh(), net.output)
    net.zeroGradParameters()
    close(net.backward(x, torch.ones(1, 2)), x.grad)
    close(net.parameters()[1], [weight.grad, bias.grad])
    net.updateParameters(0.5)
    close(net.get(0).weight, weight - 0.5 * weight.grad)
    assert net.get(1).parameters() is None


def test_a_list_goes_in_and_out(load):
    close(load(holding(nn.ParallelTable(), nn.Abs(), nn.Square())).forward((X, X)), [abs(X), X * X])


EDITS = {
    "in place": lambda m: m.weight.fill_(0.1),
    "assigned": lambda m: setattr(m, "weight", torch.full((2, 3), 0.1)),
    "data": lambda m: setattr(m.weight, "data", torch.full((2, 3), 0.1)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_weights_take_effect(net, edit):
    net.forward(X)
    EDITS[edit](net.get(0))
    net.get(0).bias = None
    for model in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net):
        close(model.forward(X), torch.full((1, 2), 0.2).tanh())


def test_edited_modules_take_effect(net):
    linear, modules = net.get(0), net.modules
    del modules[1]
    close(net.forward(X), linear.forward(X))
    net.add(nn.Abs()).insert(nn.MulConstant(2), 0)
    assert [type(m).__name__ for m in modules] == ["MulConstant", "Linear", "Abs"]
    close(net.forward(X), linear.forward(2 * X).abs())
    net.remove(1)
    net.modules = net.modules[:1]
    close(net.forward(X), 2 * X)
    assert net.size() == len(net) == 1


def test_types_modes_and_the_tree(net):
    linear = net.get(0)
    assert linear.weight.dtype == torch.float32
    assert net.double() is net and linear.weight.dtype == net.forward(X).dtype == torch.float64
    with pytest.warns(UserWarning, match="on the CPU"):
        assert net.cuda().type() == "torch.FloatTensor"
    net.training()
    assert linear.train is True and vars(linear)["train"] and not hasattr(linear, "modules")
    assert net.findModules("nn.Linear") == net.findModules(nn.Linear) == ([linear], [net])
    assert net.listModules() == [net, *net.modules] and str(linear).startswith("nn.Linear")
    assert linear._obj["weight"] is linear.weight and linear._typename == "nn.Linear"
    net.flattenParameters()[0].zero_()
    net.replace(lambda m: nn.Exp() if type(m).__name__ == "Tanh" else m)
    close(net.forward(X), torch.ones(1, 2))


def test_fields_count_from_zero_under_their_legacy_names(load):
    layers = [nn.Narrow(2, 2, 1), nn.Unsqueeze(1), nn.Transpose([1, 2]), nn.JoinTable(-1)]
    narrow, unsqueeze, transpose, join, view = load([*layers, nn.View(2, 3)])
    assert (narrow.dimension, narrow.index, unsqueeze.dim, join.dimension) == (1, 1, 0, -1)
    assert (transpose.permutations, view.size) == ([[0, 1]], torch.Size([2, 3]))
    narrow.index = 0
    close(narrow.forward(X), X.narrow(1, 0, 1))
    assert load(nn.HardShrink(0.25)).lambd == 0.25


def test_indices_and_targets_count_from_zero(load):
    table, index, loss = load([chain(nn.LookupTable(4, 2)), nn.Index(2), nn.ClassNLLCriterion()])
    picks = torch.tensor([0, 2])
    close(table.forward(picks), table.get(0).weight[picks])
    close(index.forward([X, picks]), X[:, picks])
    assert loss.forward(X, picks[:1]) == -1
    close(loss.backward(X, picks[:1]), torch.tensor([[-1.0, 0, 0]]))


def test_class_targets_count_from_zero_inside_other_criteria(load):
    multi = nn.MultiCriterion().add(nn.ClassNLLCriterion(), 2)
    parallel = nn.ParallelCriterion().add(multi).add(nn.MSECriterion())
    mixed = nn.MultiCriterion().add(nn.ClassNLLCriterion()).add(nn.MSECriterion())
    multi, parallel, mixed = load([multi, parallel, mixed])
    first = torch.tensor([0])
    assert multi.forward(X, first) == parallel.forward([X, X], [first, X]) == -2
    with pytest.raises(t7.T7Error, match="one by one"):
        mixed.forward(X, first)


def test_a_dropped_model_is_freed(load):
    model = load(chain(nn.Linear(3, 2)))
    weight = weakref.ref(model.get(0).weight)
    del model
    gc.collect()
    assert weight() is None
