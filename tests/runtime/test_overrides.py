"""Layers written as in Torch7, with their own passes on arrays."""

import copy

import numpy as np
import pytest

import t7
from t7 import nn
from t7.runtime import passes
from t7.runtime.graph import Input

X = np.array([[1, -2, 3], [-4, 5, 0.5]], np.float32)


def filled(container, *modules):
    for module in modules:
        container.add(module)
    return container


def chain(*modules):
    return filled(nn.Sequential(), *modules)


def graph(module):
    entry = nn.Identity()()
    return nn.gModule([entry], [module(entry)])


class Passing(nn.Sequential):
    def updateOutput(self, input):
        return super().updateOutput(input)


class ByHand(nn.Container):
    def updateOutput(self, input):
        return self[0].forward(input)

    def updateGradInput(self, input, gradOutput):
        self[0].updateGradInput(input, gradOutput)
        return self[0].gradInput

    def accGradParameters(self, input, gradOutput, scale=1):
        self[0].accGradParameters(input, gradOutput, scale)


places = pytest.mark.parametrize(
    "place",
    [
        lambda module: module,
        chain,
        graph,
        lambda module: chain(filled(nn.Concat(2), chain(nn.Identity(), module))),
        lambda module: chain(filled(Passing(), module)),
        lambda module: chain(filled(ByHand(), module)),
    ],
    ids=["alone", "chain", "graph", "deep", "super", "by_hand"],
)


class Guided(nn.ReLU):
    def updateGradInput(self, input, gradOutput):
        return super().updateGradInput(input, np.maximum(gradOutput, 0))


class Gain(nn.Module):
    """As a port from Lua would have it: results in buffers that are used again."""

    def __init__(self):
        self.weight = np.array([2, 3, 4], np.float32)
        self.seen = np.zeros_like(X)
        self.output = np.zeros_like(X)

    def updateOutput(self, input):
        self.seen[...] = input
        self.output[...] = input * self.weight
        return self.output

    def updateGradInput(self, input, gradOutput):
        self.gradInput = gradOutput * self.weight

    def accGradParameters(self, input, gradOutput, scale=1):
        self.gradWeight += scale * (gradOutput * self.seen).sum(0)


class Shifted(nn.Linear):
    def updateOutput(self, input):
        return super().updateOutput(input) + 1

    def accGradParameters(self, input, gradOutput, scale=1):
        super().accGradParameters(input, gradOutput, 10 * scale)


class Scaled(nn.Identity):
    def forward(self, input):
        return 2 * super().forward(input)

    def backward(self, input, gradOutput, scale=1):
        return 3 * super().backward(input, gradOutput, scale)


def assert_gives(model, expected):
    fast = t7.compile(model)
    for got in (fast(X), fast(X), passes.infer(model, X), model.forward(X)):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


@places
def test_a_gradient_of_its_own(place):
    model = place(Guided())
    assert_gives(model, np.maximum(X, 0))
    grad = np.array([[1, 1, -1], [1, 2, -3]])
    assert model.backward(X, grad).tolist() == [[1, 0, 0], [0, 2, 0]]


@places
def test_all_three_methods(place):
    gain = Gain()
    model = place(gain)
    assert_gives(model, X * [2, 3, 4])
    assert model.backward(X, np.ones_like(X), 0.5).tolist() == [[2, 3, 4]] * 2
    model.updateGradInput(X, np.ones_like(X))
    assert gain.gradWeight.tolist() == (X.sum(0) / 2).tolist()
    assert gain.gradInput.tolist() == [[2, 3, 4]] * 2
    first = model.forward(X)
    model.forward(-X)
    assert first.tolist() == (X * [2, 3, 4]).tolist() == (-gain.output).tolist()


@places
def test_calls_of_super(place):
    layer = Shifted(3, 2)
    model = place(layer)
    assert_gives(model, X @ layer.weight.T + layer.bias + 1)
    grad = np.ones((2, 2), np.float32)
    np.testing.assert_allclose(model.backward(X, grad), grad @ layer.weight, rtol=1e-5)
    np.testing.assert_allclose(layer.gradWeight, 10 * grad.T @ X, rtol=1e-5)


@pytest.mark.parametrize("place", [chain, graph])
def test_forward_and_backward_themselves(place):
    model = place(Scaled())
    assert_gives(model, 2 * X)
    assert model.backward(X, X).tolist() == (3 * X).tolist()


@places
def test_a_forward_pass_alone_keeps_the_parents_gradient(place):
    class Sign(nn.HardTanh):
        def updateOutput(self, input):
            return np.sign(input)

    model = place(Sign())
    assert_gives(model, np.sign(X))
    assert model.backward(X, np.ones_like(X)).tolist() == (abs(X) < 1).tolist()


def test_a_method_put_on_one_module_or_on_its_class(monkeypatch):
    model = chain(nn.Abs(), nn.Square())
    model[0].updateOutput = lambda input: input + 1
    assert_gives(model, (X + 1) ** 2)
    monkeypatch.setattr(nn.Square, "updateOutput", lambda self, input: -input)
    assert_gives(model, -X - 1)


def test_each_use_goes_back_with_its_own_fields():
    gain = Gain()
    model = nn.Sequencer(gain)
    model.forward([X, 10 * X])
    model.backward([X, 10 * X], [np.ones_like(X)] * 2)
    assert gain.gradWeight.tolist() == (11 * X.sum(0)).tolist()


def test_a_frozen_layer_gets_no_gradient_but_passes_it_on():
    gain = Gain().freeze()
    model = chain(nn.Mul(), filled(Passing(), gain, nn.Mul()))
    model.backward(X, model.forward(X))
    assert not gain.gradWeight.any() and model[0].gradWeight.any()


def test_tables_in_and_out():
    class Mix(nn.Module):
        def updateOutput(self, input):
            return [input[0] + input[1], [input[0][:1], np.arange(2)]]

        def updateGradInput(self, input, gradOutput):
            return [gradOutput[0] + gradOutput[1][0], None]

    model = chain(Mix(), nn.SelectTable(1))
    assert model.forward([X, X]).tolist() == t7.compile(model)([X, X]).tolist() == (2 * X).tolist()
    first, second = model.backward([X, X], X)
    assert first.tolist() == X.tolist() and not second.any()


class Clipping(nn.Module):
    def updateOutput(self, input):
        input[input < 0] = 0
        return input


@pytest.mark.parametrize("layer", [Clipping(), Guided(True)])
def test_in_place_work_reaches_a_sibling_but_not_the_caller(layer):
    model = chain(filled(nn.ConcatTable(), layer, nn.Identity()), nn.CAddTable())
    assert_gives(model, 2 * np.maximum(X, 0))
    layer.forward(X)
    assert X.min() == -4


class Flattening(nn.Module):
    def updateOutput(self, input):
        return input.reshape(-1)


@pytest.mark.parametrize("view", [Flattening(), filled(Passing(), nn.View(-1))])
def test_in_place_work_on_a_view_reaches_a_sibling(view):
    branches = filled(nn.ConcatTable(), chain(view, nn.ReLU(True)), nn.Identity())
    assert_gives(chain(branches, nn.SelectTable(2)), np.maximum(X, 0))


def test_in_place_work_within_super_reaches_a_sibling():
    branch = filled(Passing(), nn.ReLU(True), nn.Square())
    model = chain(filled(nn.ConcatTable(), branch, nn.Identity()), nn.SelectTable(2))
    assert_gives(model, np.maximum(X, 0))


class Cubic(nn.Criterion):
    def updateOutput(self, input, target):
        return ((input - target) ** 3).sum()

    def updateGradInput(self, input, target):
        return 3 * (input - target) ** 2


class Halved(nn.MSECriterion):
    def updateOutput(self, input, target):
        return super().updateOutput(input, target) / 2

    def updateGradInput(self, input, target):
        return super().updateGradInput(input, target) / 2


@pytest.mark.parametrize(
    "criterion, loss, grad",
    [(Cubic(), (X**3).sum(), 3 * X**2), (Halved(), (X**2).mean() / 2, X / X.size)],
)
def test_criteria(criterion, loss, grad):
    target = np.zeros_like(X)
    for whole, weight in (
        (criterion, 1),
        (nn.MultiCriterion().add(copy.deepcopy(criterion), 3), 3),
    ):
        np.testing.assert_allclose(whole.backward(X, target), weight * grad, rtol=1e-6)
        assert whole.forward(X, target) == whole.output == pytest.approx(weight * loss)
        np.testing.assert_allclose(whole.backward(X, target), whole.gradInput, rtol=1e-6)


def test_errors_say_where():
    class Short(nn.Identity):
        def updateGradInput(self, input, gradOutput):
            return gradOutput[0]

    for layer, reason in (
        (Short(), "its gradInput has shape"),
        (Clipping(), "own updateGradInput"),
    ):
        model = chain(nn.Abs(), layer)
        with pytest.raises(t7.T7Error, match=rf"model\[1\] .*{reason}"):
            model.backward(X, model.forward(X))
    with pytest.raises(t7.T7Error, match=r"model\[0\]\[1\] \(nn.Linear\)"):
        chain(filled(Passing(), nn.Abs(), nn.Linear(7, 7))).forward(X)


def test_weight_norm_refuses_what_it_would_bypass():
    with pytest.raises(t7.T7Error, match="passes of its own"):
        nn.WeightNorm(Shifted(3, 2)).forward(X)


def test_onnx_takes_a_gradient_of_its_own_but_no_forward_pass():
    pytest.importorskip("onnxruntime")
    from t7.export import onnx_model, tracing

    model = chain(Guided())
    built = onnx_model.build(model, tracing.trace(model, Input(X.shape)))
    assert "Relu" in [node.op_type for node in built.graph.node]
    with pytest.raises(t7.T7Error, match=r"model\[0\].*its updateOutput works on arrays"):
        tracing.trace(chain(Gain()), Input(X.shape))


def test_pytorch_refuses_a_forward_pass_on_arrays():
    torch = pytest.importorskip("torch")
    with pytest.raises(t7.T7Error, match=r"model\[0\].*works on arrays"):
        t7.to_torch(chain(Gain()))(torch.from_numpy(X))


def test_a_backward_pass_on_arrays_stops_only_pytorchs_gradient():
    torch, layer = pytest.importorskip("torch"), Guided()
    from t7.export import torch_archive, tracing

    assert torch_archive.serialized(layer, tracing.trace(layer, Input(X.shape)))
    output = t7.to_torch(chain(layer))(torch.from_numpy(X).requires_grad_())
    np.testing.assert_allclose(output.detach(), layer.forward(X), 1e-6)
    with pytest.raises(t7.T7Error, match=r"model\[0\].*works on arrays"):
        output.sum().backward()


def test_saving_keeps_no_results(tmp_path):
    model = chain(Shifted(3, 2))
    model.backward(X, model.forward(X))
    t7.save(tmp_path / "model.t7", model)
    assert t7.load(tmp_path / "model.t7")[0].weight.tolist() == model[0].weight.tolist()


@pytest.mark.parametrize("mode", ["both", "neither"])
@pytest.mark.parametrize("prepare", [lambda model: model.forward, t7.compile])
def test_a_recurrent_layer_inside_remembers_as_any_other(mode, prepare):
    lstm = nn.FastLSTM(3, 2)
    plain = nn.Sequencer(lstm.clone()).remember(mode).evaluate()
    run = prepare(nn.Sequencer(filled(Passing(), lstm)).remember(mode).evaluate())
    for _ in range(3):
        np.testing.assert_allclose(run([X, -X]), plain.forward([X, -X]), atol=1e-6)


def test_a_recurrent_layer_inside_is_refused_a_gradient_cut_short():
    lstm = nn.FastLSTM(3, 2)
    expected = nn.Sequencer(lstm.clone()).forward([X, -X])
    model = nn.Sequencer(filled(Passing(), lstm))
    for _ in range(2):
        np.testing.assert_allclose(model.forward([X, -X]), expected, rtol=1e-6)
    with pytest.raises(t7.T7Error, match="through time"):
        model.backward([X, -X], expected)
