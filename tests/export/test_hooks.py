"""PyTorch's hooks on the children of t7.to_torch's module."""

import weakref

import pytest

import t7
from t7 import nn
from t7.regression.cases import read_cases
from tests.corpus import corpus_files
from tests.export.checks import CASES, assert_bridges
from tests.layers.recorded import as_parameters

torch = pytest.importorskip("torch")


def series(*layers, container=nn.Sequential):
    model = container()
    for layer in layers:
        model.add(layer)
    return model


@pytest.fixture
def module():
    t7.manual_seed(0)
    branches = series(nn.Linear(3, 3), nn.Identity(), container=nn.ConcatTable)
    block = series(branches, nn.CAddTable())
    return t7.to_torch(series(nn.Linear(4, 3), nn.ReLU(True), block, nn.View(-1)))


@pytest.fixture
def x():
    return torch.randn(5, 4, generator=torch.manual_seed(0))


def test_each_descendant_sees_what_it_takes_and_gives_when_called_alone(module, x):
    plain, calls = module(x), []
    handles = [m.register_forward_hook(lambda *call: calls.append(call)) for m in module.modules()]
    torch.testing.assert_close(module(x), plain)
    for handle in handles:
        handle.remove()
    assert [call[0] for call in calls[:3]] == [module[0], module[1], module[2][0][0]]
    assert len(calls) == len(handles)
    for child, inputs, output in calls:
        torch.testing.assert_close(child(*inputs), output)


def test_hooks_replace_an_input_and_an_output_even_by_another_shape(module, x):
    expected = module[3](module[2](module[1](module[0](x * 2))[:2]))
    module[0].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    module[1].register_forward_hook(lambda _, inputs, output: output[:2])
    torch.testing.assert_close(module(x), expected)


def test_a_hook_may_edit_an_output_in_place(module, x):
    def silence(child, inputs, output):
        output.zero_()

    expected = module[1](module[0](x)).flatten()
    module[2][0][0].register_forward_hook(silence)
    torch.testing.assert_close(module(x), expected)


def test_backward_hooks_see_and_replace_gradients(module, x):
    seen = []
    module[2][1].register_full_backward_hook(lambda _, *gradients: seen.append(gradients))
    module[1].register_full_backward_hook(lambda _, to_input, __: (to_input[0] * 0,))
    (3 * module(x)).sum().backward()
    threes = torch.full((5, 3), 3.0)
    torch.testing.assert_close(seen, [((threes, threes), (threes,))])
    assert module[2][0][0].weight.grad.any()
    assert not module[0].weight.grad.any()


def test_a_hook_for_all_modules_reaches_the_children(module, x):
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: seen.add(m)):
        module(x)
    assert seen == set(module.modules())


def test_pruning_holds_through_training(module, x):
    from torch.nn.utils import prune

    prune.l1_unstructured(module[0], "weight", 0.5)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(2):
        module(x).sum().backward()
        optimizer.step()
    hidden = x @ (module[0].weight_orig * module[0].weight_mask).T + module[0].bias
    torch.testing.assert_close(module(x), module[2](hidden.relu()).flatten())


def test_a_hooks_own_exception_arrives_and_a_layers_is_located(module, x):
    def stop(*_):
        raise StopIteration

    module[2][0][0].register_forward_hook(stop)
    with pytest.raises(StopIteration):
        module(x)
    with pytest.raises(t7.T7Error, match=r"model\[0\] \(nn.Linear\)"):
        module(x[:, :2])


def test_activations_are_freed_along_the_way(x):
    module, seen = t7.to_torch(series(*(nn.Tanh() for _ in range(4)))), []
    module[0].register_forward_hook(lambda _, __, output: seen.append(weakref.ref(output)))
    module[3].register_forward_hook(lambda *_: seen.append(seen[0]()))
    module(x)
    assert seen[1] is None


def test_one_hook_in_a_long_network(x):
    module, seen = t7.to_torch(series(*(nn.Linear(4, 4) for _ in range(40)))), []
    plain = module(x)
    module[30].register_forward_hook(lambda *call: seen.append(call))
    torch.testing.assert_close(module(x), plain)
    assert len(seen) == 1


def test_views_that_their_parent_sizes_have_hooks_too():
    module, seen = t7.to_torch(nn.TemporalAdapter(nn.Linear(4, 3))), []
    for child in module.net.modules():
        child.register_forward_hook(lambda _, __, output: seen.append(output.shape))
    module(torch.ones(2, 5, 4))
    assert seen == [(10, 4), (10, 3), (2, 5, 3), (2, 5, 3)]


def watch(module):
    for child in list(module.modules())[1:]:
        child.register_full_backward_hook(lambda *_: None)


quietly = pytest.mark.filterwarnings("ignore:Full backward hook is firing")


@quietly
@pytest.mark.parametrize("case", as_parameters([case for case in CASES if case.model._children()]))
def test_hooks_that_only_watch_change_no_case(case):
    assert_bridges(case, prepare=watch)


@quietly
@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_hooks_that_only_watch_change_no_network(path):
    for case in read_cases(path):
        assert_bridges(case, prepare=watch)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.SoftMax(), (3,)), (nn.SpatialBatchNormalization(3), (1, 3, 1, 1))]
)
def test_hooks_run_for_an_input_that_pytorchs_class_would_not_take(layer, shape):
    module, x = t7.to_torch(series(layer)), torch.rand(shape)
    module[0].register_forward_hook(lambda _, __, output: output + 1)
    torch.testing.assert_close(module(x), torch.tensor(layer(x.numpy())) + 1)
