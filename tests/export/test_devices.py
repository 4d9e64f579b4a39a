"""Passes on PyTorch's devices. Each test runs on the CPU, and on every GPU that there is."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends import prepare
from t7.regression.cases import read_cases
from t7.runtime import passes
from tests.corpus import MODELS, corpus_files
from tests.export.checks import assert_bridges, assert_close

torch = pytest.importorskip("torch")


def where_present(name, present):
    return pytest.param(name, marks=pytest.mark.skipif(not present, reason=f"no {name} device"))


GPUS = [
    where_present("cuda", torch.cuda.is_available()),
    where_present("mps", torch.backends.mps.is_available()),
]
each_device = pytest.mark.parametrize("device", ["cpu", *GPUS])


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@each_device
def test_inference_follows_changed_weights(device):
    model, x = nn.Linear(4, 3), normal(2, 4)
    engine = prepare(model, device)
    assert_close(model(x), engine(x))
    model.weight = model.weight * 2
    assert_close(model(x), engine(x))


@each_device
def test_training_passes_leave_what_t7s_own_do(device):
    model = nn.Sequential().add(nn.SpatialConvolution(3, 4, 3, 3).noBias())
    model.add(nn.SpatialBatchNormalization(4)).add(nn.PReLU(4))
    twin, x, grad = model.clone(), normal(2, 3, 6, 6), normal(2, 4, 4, 4)
    engine = prepare(twin, device)
    assert_close(model.forward(x), engine.forward(x))
    assert_close(model.backward(x, grad), engine.backward(x, grad), 1e-3)
    assert_close(model.parameters()[1], twin.parameters()[1], 1e-3)
    assert_close(model[1].running_var, twin[1].running_var)


@each_device
def test_wide_sums_keep_float32s_digits(device):
    model, x = nn.SpatialConvolution(64, 64, 3, 3), normal(2, 64, 16, 16)  # TF32 is off by 1e-3
    assert_close(passes.infer(model, x), prepare(model, device)(x), 2e-5)


def test_tf32_is_off_unless_asked_for_and_pytorchs_setting_comes_back():
    from t7.backends.torch.engine import precision

    setting = torch.backends.cudnn.conv
    before = setting.fp32_precision
    for tf32, expected in ((False, "ieee"), (True, "tf32")):
        with precision(tf32):
            assert setting.fp32_precision == torch.backends.cuda.matmul.fp32_precision == expected
    assert setting.fp32_precision == before


def test_each_thread_keeps_its_own_precision():
    from t7.backends.torch.engine import precision

    setting = torch.backends.cudnn.conv
    before = setting.fp32_precision

    def seen(tf32):
        with precision(tf32):
            time.sleep(0.005)
            return setting.fp32_precision

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(seen, [False, True] * 4)) == ["ieee", "tf32"] * 4
    assert setting.fp32_precision == before


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network_and_its_gradients_on_a_gpu(path, device):
    from t7.backends.torch.engine import precision

    with precision(tf32=False):
        for case in read_cases(path):
            assert_bridges(case, device=device)


@each_device
def test_check_command(command, device):
    result = command(f"check digits.expected.t7 upscale2x.expected.t7 --device {device}")
    assert result.status == 0, result
    assert "skip" not in result.out


@pytest.mark.parametrize(
    ("device", "message"), [("gpu", "must be cpu, cuda"), ("cuda:99", "no device cuda:99")]
)
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(t7.T7Error, match=message):
        prepare(t7.load_model(MODELS / "digits.t7"), device)
