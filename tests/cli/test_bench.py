import json

import numpy as np
import pytest

import t7


def test_each_step_has_a_time_and_an_algorithm(command):
    run = command("bench digits.t7 --input-shape 8,1,28,28 --runs 2 --json")
    steps = [step for step in json.loads(run.out)["steps"] if step["flops"]]
    assert [step["layer"] for step in steps] == ["model[0]", "model[4]", "model[8]", "model[14]"]
    assert steps[1]["algorithm"].startswith("winograd") and steps[1]["ms"] > 0
    assert steps[1]["flops"] == 2 * 8 * 14 * 14 * 32 * 16 * 9


def test_the_table_without_winograd(command):
    run = command("bench digits.t7 --input-shape 8,1,28,28 --runs 1 --no-winograd")
    assert "SpatialConvolution + SpatialBatchNormalization + ReLU" in run.out
    assert "GFLOP/s" in run.out and "winograd" not in run.out


def test_on_a_pytorch_device(command):
    pytest.importorskip("torch")
    run = command("bench digits.t7 --input-shape 1,1,28,28 --runs 1 --device cpu")
    assert "ms a pass (PyTorch's cpu)" in run.out


@pytest.mark.parametrize(
    ("flags", "cause"), [("", "--input-shape"), ("--input-shape 1,3,28,28", "1 input planes")]
)
def test_a_wrong_shape(command, flags, cause):
    run = command(f"bench digits.t7 {flags}")
    assert run.status == 2 and cause in run.err


def test_precision_reaches_bench_run_and_check(command):
    t7.save("m.t7", t7.nn.Linear(1000, 300))
    np.save("x.npy", np.random.default_rng(0).standard_normal((1, 1000), np.float32))
    assert "rows bfloat16" in command("bench m.t7 --input-shape 1,1000 --precision bfloat16").out
    command("run m.t7 x.npy -o exact.npy")
    command("run m.t7 x.npy -o narrow.npy --precision bfloat16")
    assert 1e-4 < abs(np.load("narrow.npy") - np.load("exact.npy")).max() < 1e-2
    check = "check --model m.t7 --input x.npy --output exact.npy --precision bfloat16"
    assert [command(line).status for line in (check, f"{check} --tolerance 0.01")] == [1, 0]
