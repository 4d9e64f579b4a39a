"""cudnn's recurrent networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import t7
from t7 import nn
from tests.gradients import assert_true_gradient
from tests.loaders.stored import file_of, sample, saved, stored

IN_PYTORCH = {
    "CudnnRNN": ("RNN", {"nonlinearity": "relu"}),
    "RNNReLU": ("RNN", {"nonlinearity": "relu"}),
    "RNNTanh": ("RNN", {}),
    "CudnnLSTM": ("LSTM", {}),
    "CudnnGRU": ("GRU", {}),
    "BLSTM": ("LSTM", {"bidirectional": True}),
    "BGRU": ("GRU", {"bidirectional": True}),
}
every_class = pytest.mark.parametrize("name", IN_PYTORCH)


@every_class
@pytest.mark.parametrize("sizes", [(4, 3, 2, False), (1, 1, 3, True), (2, 5, 1, True)])
def test_against_pytorch(name, sizes):
    torch = pytest.importorskip("torch")
    kind, options = IN_PYTORCH[name]
    theirs = getattr(torch.nn, kind)(*sizes[:3], batch_first=sizes[3], **options).double()
    named = sorted(theirs.named_parameters(), key=lambda pair: pair[0].startswith("bias"))
    ours, x = getattr(nn, name)(*sizes).double(), sample(5, 2, sizes[0], dtype=np.float64)
    ours.weight[:] = np.concatenate([weight.detach().ravel() for _, weight in named])
    expected, state = theirs(torch.from_numpy(x))
    assert_allclose(ours(x), expected.detach(), atol=1e-12)
    assert_allclose(ours.hiddenOutput, (state[0] if kind == "LSTM" else state).detach(), atol=1e-12)
    expected.sum().backward()
    ours.backward(x, np.ones(expected.shape))
    assert_allclose(ours.gradWeight, np.concatenate([w.grad.ravel() for _, w in named]), atol=1e-10)


@every_class
def test_gradients_with_dropout(name):
    assert_true_gradient(getattr(nn, name)(4, 3, 2, dropout=0.3), sample(3, 2, 4, dtype=np.float64))


@every_class
def test_compiled_saved_and_converted(command, name):
    model, x = getattr(nn, name)(4, 3, 2, True, 0.5).evaluate(), sample(2, 5, 4)
    t7.save("m.t7", model)
    status, _, err = command("convert m.t7 cpu.t7")
    assert (status, "rnn package" in err) == (0, True)
    again, converted = t7.load_model("m.t7"), t7.load_model("cpu.t7")
    assert type(again) is type(model)
    assert all(module.typename.startswith("nn.") for module in converted.listModules())
    for twin in (t7.compile(model), again, converted):
        assert_allclose(twin(x), model(x), atol=1e-5)


@pytest.mark.parametrize("name", ["BLSTM", "CudnnGRU", "RNNReLU"])
@pytest.mark.parametrize("extension", ["onnx", "pt2"])
def test_export(command, name, extension):
    pytest.importorskip("onnxruntime" if extension == "onnx" else "torch")
    t7.save("m.t7", getattr(nn, name)(4, 3, 2))
    assert command(f"convert m.t7 m.{extension} --input-shape 5,2,4").status == 0


@pytest.mark.parametrize("name", ["CudnnLSTM", "CudnnGRU"])
def test_a_sequence_in_two_calls(name):
    model, x = getattr(nn, name)(4, 3, 2).evaluate(), sample(6, 2, 4)
    whole, _ = model(x), model(x[:2])
    given = model.clone()
    given.hiddenInput, given.cellInput = model.hiddenOutput, model.cellOutput
    model.rememberStates = True
    for twin in (given, t7.load(saved(model)), t7.compile(model.clone()), model):
        assert_allclose(twin(x[2:]), whole[2:], atol=1e-6)
    assert_allclose(model(x[:, :1]), whole[:, :1], atol=1e-6)  # another batch size starts afresh


def test_convert_says_that_it_cannot_carry_a_state(command):
    t7.save("m.t7", nn.CudnnGRU(4, 3, 1, rememberStates=True))
    status, _, err = command("convert m.t7 cpu.t7")
    assert (status, "still needs a GPU for cudnn.GRU" in err) == (1, True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"numLayers": 2}, "a weight of shape"), ({"inputMode": "CUDNN_SKIP_INPUT"}, "SKIP_INPUT")],
)
def test_fields_that_cannot_run(fields, cause):
    sound = {"inputSize": 4, "hiddenSize": 3, "numLayers": 1, "weight": sample(108)}
    with pytest.raises(t7.T7Error, match=cause):
        t7.load_model(file_of(stored("cudnn.LSTM", **sound | fields)))
