"""What scripts build with torch.legacy.nn around the modules that they load."""

import numpy as np
import pytest

import t7
from t7.compat import load_lua
from tests.corpus import MODELS

torch = pytest.importorskip("torch")
nn = pytest.importorskip("t7.compat.nn")
close = torch.testing.assert_close
X = torch.arange(24.0).reshape(2, 3, 4)


@pytest.fixture
def model():
    return load_lua(MODELS / "digits.t7").model


def test_a_loaded_model_goes_into_a_new_sequential(model):
    for sequential in (nn.Sequential, torch.legacy.nn.Sequential, t7.nn.Sequential):
        wrapper = sequential().add(model)
        assert wrapper.modules == [model] and isinstance(wrapper, nn.Sequential)
        wrapper.evaluate()
        images = torch.ones(2, 1, 28, 28)
        close(wrapper.add(nn.Exp()).forward(images), model.forward(images).exp())
    first = model.get(0)
    assert type(first) is nn.SpatialConvolution and isinstance(first, nn.Module)
    assert isinstance(model, nn.Container) and not isinstance(first, nn.Container)
    assert first in model.findModules(nn.SpatialConvolution)[0]


def test_cuda_takes_a_device(model):
    with pytest.warns(UserWarning, match="on the CPU"):
        assert model.cuda(0) is model.cpu()


def test_arguments_count_from_zero():
    close(nn.Narrow(2, 1, 2).forward(X), X[:, :, 1:3])
    close(nn.Select(1, 0).forward(X), X[:, 0])
    close(nn.Sum(1, True).forward(X), X.mean(1))
    close(nn.Unsqueeze(dim=0).forward(X), X[None])
    close(nn.Transpose((0, 2)).forward(X), X.transpose(0, 2))
    close(nn.Padding(2, -1, 7).forward(X), torch.nn.functional.pad(X, (1, 0), value=7))
    close(nn.JoinTable(1).forward([X, X]), torch.cat([X, X], 1))
    close(nn.View(torch.Size([2, 12])).forward(X), X.view(2, 12))
    table = nn.LookupTable(3, 2)
    close(table.forward(torch.tensor([0, 2])), table.weight[[0, 2]])
    assert nn.ClassNLLCriterion().forward(X[0], torch.tensor([0, 0, 0])) == -4


def test_a_layer_that_the_script_writes_runs_and_trains_in_a_network():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.gradWeight = torch.tensor([2.0]), torch.zeros(1)

        def updateOutput(self, input):
            return self.output.resize_as_(input).copy_(input * self.weight)

        def updateGradInput(self, input, gradOutput):
            return gradOutput * self.weight

        def accGradParameters(self, input, gradOutput, scale=1):
            self.gradWeight += scale * (input * gradOutput).sum()

    scale = Scale()
    network = nn.Sequential().add(nn.MulConstant(3)).add(scale)
    close(network.forward(X), 6 * X)
    close(network.backward(X, torch.ones_like(X)), torch.full_like(X, 6))
    network.updateParameters(0.001)
    assert scale.weight.item() == pytest.approx(2 - 0.003 * np.arange(24).sum())
    network.double().evaluate()
    assert network.get(1) is scale and scale.weight.dtype == torch.float64 and not scale.train
    with pytest.raises(t7.T7Error, match="derive Own from"):
        type("Own", (nn.Linear,), {"__module__": "script"})
