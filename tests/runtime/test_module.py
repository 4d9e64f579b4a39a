"""The Module protocol: passes, parameters, copies, containers and errors."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import t7
from t7 import nn
from t7.runtime import random, tape
from tests.gradients import assert_true_gradient

X = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)
GRAD = np.random.default_rng(1).standard_normal((4, 3)).astype(np.float32)


def holding(container, *modules):
    for module in modules:
        container.add(module)
    return container


def chain(*modules):
    return holding(nn.Sequential(), *modules)


def branches(*modules):
    return holding(nn.ConcatTable(), *modules)


def network():
    t7.manual_seed(0)
    return chain(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))


def tied(*names):
    first = network()[0]
    return chain(first, nn.Tanh(), first.clone(*names))


def step(model, scale=1):
    model.forward(X)
    return model.backward(X, GRAD, scale)


def gradients(model):
    return np.concatenate([grad.ravel() for grad in model.parameters()[1]])


# Passes


def test_forward_keeps_the_input_and_earlier_results():
    model, x = chain(nn.ReLU(True), nn.View(-1)), X.copy()
    first = model(x)
    model(-x)
    assert_array_equal(x, X)
    assert_array_equal(first, np.maximum(X, 0).ravel())
    assert not np.shares_memory(nn.Identity()(x), x)


def test_changing_the_output_does_not_change_the_gradient():
    model = nn.Tanh()
    expected = step(model)
    model(X).fill(0)
    assert_array_equal(model.backward(X, GRAD), expected)


def test_input_takes_the_models_type():
    assert network()(X.astype(np.float64)).dtype == np.float32
    assert network().double()(X).dtype == np.float64
    assert network()(np.ones(3, np.uint8)).dtype == np.float32
    assert nn.Tanh()(X.astype(np.float64)).dtype == np.float64


def test_gradients_accumulate_with_their_scale_until_zeroed():
    model = network()
    grad_input = step(model)
    once = gradients(model)
    assert_array_equal(step(model, 0.5), grad_input)
    assert_allclose(gradients(model), 1.5 * once, rtol=1e-6)
    model.zeroGradParameters()
    assert not gradients(model).any()


def test_backward_is_its_two_halves():
    whole, halves = network(), network()
    grad_input = step(whole, 2)
    halves(X)
    assert_array_equal(halves.updateGradInput(X, GRAD), grad_input)
    assert not gradients(halves).any()
    halves.accGradParameters(X, GRAD, 2)
    assert_array_equal(gradients(halves), gradients(whole))


def test_acc_grad_parameters_leaves_grad_input_alone():
    model = network()
    grad_input = step(model).copy()
    model.accGradParameters(X, 2 * GRAD)
    assert_array_equal(model.gradInput, grad_input)


def test_children_have_their_output_and_grad_input():
    model = network()
    assert model[0].output is model[0].gradInput is None
    step(model)
    assert_allclose(model[1].output, np.tanh(model[0].output), rtol=1e-6)
    assert_allclose(model[2].gradInput, GRAD @ model[2].weight, atol=1e-6)
    assert_array_equal(model[0].gradInput, model.gradInput)
    model.clearState()
    assert model.output is model[0].output is model[0].gradInput is None


def test_each_branch_has_its_own_grad_input():
    model = chain(branches(nn.MulConstant(2), nn.Identity()), nn.CAddTable())
    assert_allclose(step(model), 3 * GRAD)
    assert_array_equal(model[0][0].gradInput, 2 * GRAD)
    assert_array_equal(model[0][1].gradInput, GRAD)


def test_a_child_can_go_backward_alone():
    model = network()
    model(X)
    assert_allclose(model[2].backward(model[1].output, GRAD), GRAD @ model[2].weight, atol=1e-6)
    assert model[2].gradBias.any()
    assert not model[0].gradBias.any()


def test_children_can_go_backward_one_by_one_past_in_place_layers():
    model = chain(network(), nn.ReLU(True), nn.Dropout(0.5, inplace=True), network())
    expected, grad = step(model), GRAD
    for child, input in reversed(list(zip(model, [X, *(m.output for m in model)], strict=False))):
        grad = child.backward(input, grad)
    assert_allclose(grad, expected)


def test_backward_refuses_what_it_cannot_do_right():
    model, x = network(), X.copy()
    with pytest.raises(t7.T7Error, match="needs a forward pass"):
        model.backward(x, GRAD)
    model(x)
    with pytest.raises(t7.T7Error, match=r"gradOutput of shape \(4, 3\), got shape \(3, 4\)"):
        model.backward(x, GRAD.T)
    x += 1
    with pytest.raises(t7.T7Error, match="another input"):
        model.backward(x, GRAD)
    assert not gradients(model).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[1].remove(),
        lambda model: model.add(nn.Tanh()),
        lambda model: model.replace(lambda m: nn.Abs() if m.typename == "nn.SoftMax" else m),
        lambda model: model.freeze(False),
    ],
)
def test_backward_refuses_a_pass_from_before_an_edit(change):
    head = nn.Sequential().add(nn.Tanh()).add(nn.SoftMax())
    model, x = nn.Sequential().add(nn.Linear(2, 2).freeze()).add(head), np.ones(2)
    model(x)
    change(model)
    with pytest.raises(t7.T7Error, match="run forward first"):
        model.backward(x, x)
    assert model.backward(x, model(x)).shape == x.shape


def test_batch_norm_updates_its_statistics_only_while_training():
    model = nn.BatchNormalization(3)
    step(model)
    assert_allclose(model.running_mean, 0.1 * X.mean(0), atol=1e-6)
    step(model.evaluate())
    assert_allclose(model.running_var, 0.9 + 0.1 * X.var(0, ddof=1), rtol=1e-6)


def test_one_seed_repeats_weights_and_masks():
    def run(seed):
        t7.manual_seed(seed)
        return chain(nn.Linear(3, 50), nn.Dropout())(X)

    assert_array_equal(run(1), run(1))
    assert ((run(1) == 0) != (run(2) == 0)).any()


# In-place layers


@pytest.mark.parametrize(
    ("way_in", "shared"),
    [
        (nn.Identity(), True),
        (nn.View(-1), True),
        (nn.Reshape(3, 4), True),
        (nn.Unsqueeze(1), True),
        (nn.Dropout(0, inplace=True), True),
        (chain(branches(nn.Identity()), nn.CAddTable(True)), True),
        (nn.Dropout(0), False),
        (nn.Transpose([1, 2]), False),
        (nn.Narrow(1, 1, 4), False),
        (chain(branches(nn.Identity()), nn.CAddTable()), False),
        (chain(branches(nn.Identity()), nn.CMulTable()), False),
    ],
)
def test_siblings_see_an_in_place_layer_through_shared_storage(way_in, shared):
    model = branches(nn.View(-1), chain(way_in, nn.ReLU(True)), nn.Identity())
    earlier, _, later = model(X)
    assert_array_equal(later, np.maximum(X, 0) if shared else X)
    assert_array_equal(earlier, later.ravel())
    assert_true_gradient(model, X.astype(np.float64))


def test_an_in_place_layer_on_a_slice_changes_that_slice():
    doubled = chain(nn.SplitTable(2), nn.SelectTable(2), nn.MulConstant(2, True))
    model = branches(doubled, nn.Identity())
    assert_array_equal(model(X)[1], X * [1, 2, 1])
    assert_true_gradient(model, X.astype(np.float64))


# Parameters


@pytest.mark.parametrize(
    "names", [("weight", "bias"), ("weight", "bias", "gradWeight", "gradBias")]
)
@pytest.mark.parametrize("flat", [False, True])
def test_shared_weights_take_the_summed_gradient_once(names, flat):
    model, apart = tied(*names), tied()
    weights, grads = model.getParameters() if flat else (None, None)
    step(model), step(apart)
    expected = model[0].weight - 0.1 * (apart[0].gradWeight + apart[2].gradWeight)
    if flat:
        assert weights.size == 12
        weights -= 0.1 * grads
    else:
        model.updateParameters(0.1)
    assert_allclose(model[0].weight, expected, atol=1e-6)
    assert_allclose(model[2].weight, expected, atol=1e-6)


def test_a_module_used_twice_sums_its_gradients():
    apart, layer = tied(), network()[0]
    step(chain(layer, nn.Tanh(), layer)), step(apart)
    assert_allclose(layer.gradWeight, apart[0].gradWeight + apart[2].gradWeight, atol=1e-6)


def test_get_parameters_gives_views_that_stay_valid():
    model = network()
    before = model(X)
    weights, grads = model.getParameters()
    assert_array_equal(model(X), before)
    assert model.getParameters()[0] is weights
    step(model)
    assert_array_equal(grads, gradients(model))
    weights[:] = np.arange(24)
    assert model[2].bias.tolist() == [21, 22, 23]


def test_get_parameters_of_a_model_without_any():
    assert [flat.size for flat in nn.Tanh().getParameters()] == [0, 0]


@pytest.mark.parametrize(
    "remake",
    [
        nn.Module.clone,
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        nn.Module.double,
        lambda model: model.double().float(),
    ],
)
def test_sharing_survives(remake):
    model = tied("weight", "gradWeight")
    model.add(model[0]).add(nn.Linear(3, 3))
    model[4].weight = model[0].weight.T
    model.getParameters()
    expected = step(model)
    new = remake(model)
    assert_allclose(step(new), expected, atol=1e-6)
    assert new[3] is new[0]
    new[0].weight[0, 1] = new[0].gradWeight[0, 1] = 7
    assert new[2].weight[0, 1] == new[4].weight[1, 0] == new[2].gradWeight[0, 1] == 7
    assert new is model or model[0].weight[0, 1] != 7


def test_a_shallow_copy_has_the_same_weights():
    model = network()
    model.getParameters()
    assert copy.copy(model[0]).weight is model[0].weight


def test_a_clone_shares_only_the_fields_named():
    model = network()
    twin = model.clone("bias")
    assert twin[2].bias is model[2].bias
    assert not np.shares_memory(twin[2].weight, model[2].weight)
    with pytest.raises(t7.T7Error, match="cannot share"):
        model.share(nn.Linear(3, 3), "weight")


def test_a_frozen_trunk_gets_no_gradient_and_no_step():
    model, free = network(), network()
    trunk = model[0].freeze().weight.copy()
    assert step(model) is model[1].gradInput is None
    step(free)
    model.updateParameters(1)
    assert_array_equal(model[0].weight, trunk)
    assert not model[0].gradWeight.any()
    assert_array_equal(model[2].gradWeight, free[2].gradWeight)
    assert model.clone()[0].frozen
    assert step(model.freeze(False)) is not None


def test_gradients_pass_through_frozen_layers_to_what_is_below():
    model, free = network(), network()
    model[2].freeze()
    assert_array_equal(step(model), step(free))
    assert_array_equal(step(network().freeze()), free.gradInput)
    assert_array_equal(model[0].gradWeight, free[0].gradWeight)


# Containers


def test_editing_a_container():
    first, tanh, last = model = network()
    model.insert(relu := nn.ReLU(), 2).remove().add(last).remove(1)
    assert model.modules == [relu, tanh, last]
    model[0] = first
    assert (model.get(1), model.size()) == (first, 3)
    assert model[:2].modules == [first, tanh]
    assert_array_equal(model[2:](model[:2](X)), model(X))
    with pytest.raises(t7.T7Error, match="count from 1"):
        model.get(0)
    with pytest.raises(t7.T7Error, match="holds modules"):
        model.add(nn.Tanh)


def test_replace_and_modes_reach_every_depth():
    model = chain(nn.Tanh(), branches(nn.Bottle(nn.Tanh()), nn.MapTable(nn.Tanh())))
    model.replace(lambda module: nn.Dropout() if module.typename == "nn.Tanh" else module)
    assert model[1][1]._fields()["module"].typename == "nn.Dropout"
    assert [module.train for module in model.evaluate().findModules("nn.Dropout")] == [False] * 3


def test_replace_keeps_a_module_that_is_used_twice_as_one():
    layer = nn.Linear(3, 3)
    model = chain(layer, chain(layer))
    model.replace(lambda module: nn.CMul(3) if module is layer else module)
    assert model[0] is model[1][0] is not layer


def test_printing_shows_the_tree():
    model = chain(nn.Linear(3, 2), branches(nn.ReLU(True), nn.View(-1, 2)), nn.Dropout(0.2))
    assert str(model).splitlines() == [
        "nn.Sequential",
        "  [0] nn.Linear(3 -> 2)",
        "  [1] nn.ConcatTable",
        "    [0] nn.ReLU(inplace=True)",
        "    [1] nn.View(-1, 2)",
        "  [2] nn.Dropout(0.2)",
    ]


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Linear(5, 2), r"expected 5 inputs per sample, got shape \(4, 3\)"),
        (nn.JoinTable(1), "expected a table of inputs"),
        (nn.Power._from_fields({}), "the field pow is missing"),
    ],
)
def test_errors_say_where(layer, reason):
    with pytest.raises(t7.T7Error, match=rf"^model\[1\]\[0\] \({layer.typename}\): {reason}"):
        chain(nn.Tanh(), branches(layer))(X)


@pytest.mark.parametrize("layer", [nn.Tanh(), nn.Sum(), nn.MulConstant(2), nn.Square(), nn.Abs()])
def test_a_table_in_place_of_a_tensor_is_named(layer):
    with pytest.raises(t7.T7Error, match="expected a tensor, got a table"):
        layer([X, X])


def test_a_model_that_contains_itself_is_refused():
    model = nn.Sequential()
    with pytest.raises(t7.T7Error, match="contains itself"):
        model.add(model)(X)


def test_a_graph_with_several_inputs_and_outputs():
    a, b = nn.Identity()(), nn.Identity()()
    first, second = nn.SplitTable(1)(nn.Linear(3, 3)(b)).split(2)
    model = nn.gModule([a, b], [nn.CMulTable()([a, first]), nn.CAddTable()([first, second])])
    assert_true_gradient(model, [X[0].astype(np.float64), X[:2].astype(np.float64)])
    with pytest.raises(t7.T7Error, match="wiring is fixed"):
        model.add(nn.Tanh())


def test_a_graph_of_400_nodes_needs_no_recursion():
    start = node = nn.Identity()()
    for _ in range(200):
        node = nn.CAddTable()([node, nn.MulConstant(0.01)(node)])
    model = pickle.loads(pickle.dumps(nn.gModule([start], [node]).clone().double()))
    assert_allclose(step(model), GRAD.astype(np.float64) * 1.01**200)
    assert len(str(model).splitlines()) == 402


def test_inner_gradients_that_were_not_kept_are_those_from_before_an_update(monkeypatch):
    t7.manual_seed(0)
    model = nn.Sequential().add(nn.SpatialConvolutionMM(2, 3, 3, 3)).add(nn.ReLU(True))
    model.add(nn.Dropout()).add(nn.SpatialConvolutionMM(3, 2, 1, 1))
    x = np.random.default_rng(0).standard_normal((4, 2, 9, 9), np.float32)
    grad = model.forward(x)
    model.backward(x, grad)
    kept = [module.gradInput for module in model.modules]
    monkeypatch.setattr(tape, "_ALWAYS_KEPT", 0)
    model.backward(x, grad)
    assert any(isinstance(held, tuple) for held in model._call.tape.input_gradients.values())
    model.updateParameters(1)
    np.testing.assert_equal([module.gradInput for module in model.modules], kept)


def test_a_private_stream_leaves_other_threads_draws_alone():
    def draw():
        drawn.append(random.generator().random())

    drawn = []
    t7.manual_seed(1)
    with random.drawing_from(1):
        random.generator().random(5)
        other = threading.Thread(target=draw)
        other.start()
        other.join()
    draw()
    assert drawn == np.random.default_rng(1).random(2).tolist()
