"""`--plugin` with Lua source, in each command."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import nn
from t7.layers import registry
from tests.lua.conftest import REPOSITORY


@pytest.fixture
def model(command, monkeypatch):
    """In net.t7, beside its source, and with its classes unknown again."""
    from t7.lua.host import host

    shutil.copytree(REPOSITORY, "source")
    known, classes = set(registry.CLASSES), t7.require("source")
    t7.manual_seed(0)
    network = nn.Sequential().add(classes["lab.Signed"](3, 2, 3)).add(classes["nn.Guided"]())
    network.add(classes["nn.Skip"](2)).add(nn.SpatialAdaptiveAveragePooling(1, 1))
    network.add(nn.View(2).setNumInputDims(3)).add(nn.Linear(2, 2))
    t7.save("net.t7", network)
    for name in registry.CLASSES.keys() - known:
        del registry.CLASSES[name]
    host().libraries.clear()
    return network.evaluate()


def test_without_the_source_the_error_says_where_it_is(command, model):
    for line in ("run net.t7 samples/lake.png", "record net.t7 --input-shape 1,3,8,8 -o x.t7"):
        status, _, err = command(line)
        assert status == 2
        assert f"--plugin {Path('source/layers/Signed.lua')}" in err


def test_inspect_run_record_and_check(command, model):
    assert "nn.Gate" in command("inspect net.t7 --input-shape 1,3,8,8 --plugin source").out
    assert command("run net.t7 samples/lake.png --plugin source").status == 0
    recording = "record net.t7 --input-shape 2,3,8,8 --gradients -o net.cases.t7 --plugin source"
    assert command(recording).status == 0
    assert command("check net.cases.t7 --plugin source").status == 0
    gate = Path("source/layers/Gate.lua")
    gate.write_text(gate.read_text().replace("sigmoid", "tanh"))
    assert command("check net.cases.t7 --plugin source").status == 1


def test_export(command, model):
    runtime = pytest.importorskip("onnxruntime", reason="the onnx extra is not installed")
    status, _, err = command("convert net.t7 net.onnx --input-shape 1,3,8,8 --plugin source")
    assert status == 0, err
    session = runtime.InferenceSession("net.onnx")
    x = np.random.default_rng(0).random((1, 3, 8, 8), np.float32)
    (got,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(got, model.forward(x), rtol=1e-4, atol=1e-6)


def test_finetune(command, model):
    for name in ("2", "3", "7"):
        Path("data", name).mkdir(parents=True)
        for number in range(3):
            shutil.copy(f"samples/digit-{name}.png", f"data/{name}/{number}.png")
    line = "finetune net.t7 --data data --val data -o new.t7 --epochs 2 --size 8 --plugin source"
    status, _, err = command(line)
    assert status == 0, err
    tuned = t7.load_model("new.t7")
    for old, new in zip(model.parameters()[0][:5], tuned.parameters()[0], strict=False):
        assert not np.array_equal(old, new)


def test_a_cluster_needs_no_copy_of_the_source(command, model):
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    line = "run net.t7 samples/lake.png --plugin source"
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        alone = command(line)
        assert alone.status == 0
        assert command(line, "--scheduler", cluster.scheduler_address) == alone
