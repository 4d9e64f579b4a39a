"""t7.to_torch as a torch.nn.Module, and .pt2 files."""

import copy
import io
import pickle

import numpy as np
import pytest

import t7
from t7 import nn
from t7.runtime.nested import map_nested
from t7.runtime.weight_names import named_arrays
from tests.export.checks import assert_close, exported

torch = pytest.importorskip("torch")


@pytest.fixture
def model():
    t7.manual_seed(0)
    model = nn.Sequential().add(nn.SpatialConvolution(3, 4, 3, 3))
    return model.add(nn.SpatialBatchNormalization(4)).add(nn.ReLU(True)).add(nn.Dropout(0.5))


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def output(bridge, x):
    return bridge(torch.from_numpy(x)).numpy(force=True)


def test_parameters_and_buffers_are_named_by_position(model):
    bridge = t7.to_torch(model)
    assert list(dict(bridge.named_parameters())) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert list(dict(bridge.named_buffers()))[:2] == ["1.running_mean", "1.running_var"]


def test_it_follows_its_own_mode_at_any_size(model):
    bridge, x = t7.to_torch(model), random(2, 3, 9, 9)
    assert bridge.training
    assert not np.array_equal(output(bridge, x), output(bridge, x))
    assert not model[1].running_mean.any(), "the original is left alone"
    bridge.eval().copy_to(model.evaluate())
    assert model[1].running_mean.any()
    for x in (random(1, 3, 5, 7), random(4, 3, 8, 3)):
        assert_close(model(x), output(bridge, x))


def test_trained_weights_go_back_into_a_torch7_file(model, tmp_path):
    bridge, x = t7.to_torch(model), random(2, 3, 6, 6)
    before = model.evaluate()(x)
    bridge(torch.from_numpy(x)).sum().backward()
    torch.optim.SGD(bridge.parameters(), 0.01).step()
    t7.save(tmp_path / "trained.t7", bridge.copy_to(model))
    after = t7.load_model(tmp_path / "trained.t7")(x)
    assert_close(output(bridge.eval(), x), after)
    assert not np.allclose(before, after)


def test_copying_into_another_structure_changes_nothing(model):
    other = model.clone()
    other[1] = nn.SpatialBatchNormalization(5)
    other[0].weight[...] = 7
    with pytest.raises(t7.T7Error, match=r"cannot copy 1\.weight"):
        t7.to_torch(model).copy_to(other)
    assert (other[0].weight == 7).all()


def test_shared_weights_are_one_parameter():
    first = nn.Linear(3, 3)
    bridge = t7.to_torch(nn.Sequential().add(first).add(first.clone("weight", "bias")))
    assert bridge[0].weight is bridge[1].weight


def test_it_survives_casting_copying_and_pickling(model):
    bridge, x = t7.to_torch(model.evaluate()), random(2, 3, 5, 5)
    output(bridge, x)
    for twin in (copy.deepcopy(bridge), pickle.loads(pickle.dumps(bridge))):
        assert_close(model(x), output(twin, x))
    assert_close(model.double()(x), output(bridge.double(), x), 1e-12)


def test_recurrent_state_carries_over_until_it_is_forgotten():
    model, x = nn.TorchRnnLSTM(3, 4).remember(), random(2, 5, 3)
    bridge, first, second = t7.to_torch(model), model(x), model(x)
    assert not np.allclose(first, second)
    assert_close([first, second], [output(bridge, x), output(bridge, x)])
    assert_close(first, output(bridge.forget(), x))


def test_a_wrong_input_is_located(model):
    with pytest.raises(t7.T7Error, match=r"model\[0\] \(nn.SpatialConvolution\): expected 3"):
        t7.to_torch(model)(torch.zeros(1, 2, 5, 5))


def test_pt2_holds_only_pytorchs_own_ops_and_takes_other_sizes(model):
    model.evaluate().add(nn.SpatialZeroPadding(0, -1, 0, 0)).add(nn.SpatialUpSamplingBilinear(2))
    _, file, run = exported(model, random(1, 3, 3, 6), ".pt2")  # one row is left inside
    program = torch.export.load(io.BytesIO(file))
    calls = (node.target for node in program.graph.nodes if node.op == "call_function")
    assert {call.__module__.split(".")[0] for call in calls} <= {"torch", "_operator"}
    assert "0.weight" in program.state_dict
    for x in (random(1, 3, 3, 6), random(3, 3, 9, 12)):
        assert_close([model(x)], run([x]))


def test_exact_layers_are_pytorchs_own_classes(model):
    bridge = t7.to_torch(model)
    kinds = torch.nn.Conv2d, torch.nn.BatchNorm2d, torch.nn.ReLU, torch.nn.Dropout
    assert tuple(map(type, bridge)) == kinds
    assert isinstance(bridge, torch.nn.Sequential)
    bridge[3].p, x = 0, random(2, 3, 5, 5)
    assert_close(model[:3](x), output(bridge, x))
    assert_close(model[:2](x), output(bridge[:2], x))


def test_pytorchs_modules_can_be_put_in(model):
    bridge, x = t7.to_torch(model.evaluate()), random(2, 3, 5, 5)
    bridge[2] = torch.nn.Tanh()
    bridge.append(torch.nn.Flatten())
    assert_close(np.tanh(model[:2](x)).reshape(2, -1), output(bridge, x))


@pytest.mark.filterwarnings("ignore")  # PyTorch is moving its quantisation to another package
def test_quantisation_reaches_the_layers_in_branches():
    branches = nn.ConcatTable().add(nn.Linear(16, 16)).add(nn.Identity())
    model, x = nn.Sequential().add(branches).add(nn.CAddTable()).evaluate(), random(4, 16)
    small = torch.ao.quantization.quantize_dynamic(t7.to_torch(model), {torch.nn.Linear})
    assert small[0][0].weight().dtype == torch.qint8
    assert 0 < abs(output(small, x) - model(x)).max() < 0.03


def test_a_state_dict_in_torch7s_shapes_loads():
    model = nn.Sequential().add(nn.SpatialConvolutionMM(3, 4, 3, 3))
    model.add(nn.InstanceNormalization(4)).add(nn.SpatialBatchNormalization(4)).evaluate()
    bridge, x = t7.to_torch(model), random(2, 3, 5, 5)
    model.reset()
    bridge.load_state_dict({name: torch.tensor(array) for name, array in named_arrays(model)})
    assert_close(model(x), output(bridge, x))


@pytest.mark.parametrize(
    ("layer", "input"),
    [
        (nn.IndexLinear(5, 2, keysOffset=-(2**40)), [np.array([1, 5]) + 2**40, random(2)]),
        (nn.AffineGridGeneratorBHWD(3, 4), random(2, 2, 3)),
        (nn.BilinearSamplerBHWD(), [random(2, 3, 4, 1), random(2, 3, 4, 2)]),
    ],
)
def test_nothing_needs_float64(layer, input):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    bridge, tensors = t7.to_torch(layer.reset()), map_nested(torch.from_numpy, input)
    with Types():
        got = bridge(tensors)
    assert_close(layer(input), got.numpy(force=True))
