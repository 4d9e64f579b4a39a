import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import t7
from t7 import nn
from t7.loaders.values import TorchObject
from t7.training import loop
from tests.training.samples import classifier, finetune, interrupted, numbers_in

SMALL = {"overrides": {"size": "8x8"}}


@pytest.mark.parametrize(
    ("holder", "key", "other"),
    [
        (lambda net, rest: {"netG": net, "netD": rest, "opt": {"rate": 2}}, "netG", "netD"),
        (lambda net, rest: {"protos": {"cnn": net}, "model": rest}, "protos.cnn", "model"),
        (lambda net, rest: {"model": net, "critic": rest}, "model", "critic"),
        (lambda net, rest: [rest, net], "2", "1"),
        (lambda net, rest: TorchObject("my.Pair", {"a": net, "b": rest}), "a", "source.b"),
    ],
)
def test_the_rest_of_a_checkpoint_and_its_key_are_kept(holder, key, other, start, data, out):
    t7.save(start, source := holder(classifier(5), rest := nn.Linear(2, 2)))
    finetune(start, data, out, key=key, epochs=1, **SMALL)
    finetune(start, data, out, key=key, epochs=2, resume=True)
    for path in (out, out.with_suffix(".last.t7")):
        assert len(t7.load_model(path, key)[5].weight) == len(t7.load_model(path)[5].weight) == 3
        assert_array_equal(t7.load_model(path, other).weight, rest.weight)
    saved = t7.load(out)
    assert "finetune" not in saved
    assert saved.get("opt") == (source.get("opt") if isinstance(source, dict) else None)
    assert t7.Pipeline(out, key=key)(data / "down/0.png").top[0].label in saved["classes"]


@pytest.mark.parametrize("epochs", [3, 4])
def test_a_lost_model_is_written_again_as_the_epoch_that_is_reported(epochs, start, data, out):
    still = {"learning_rate": 1e-20, "freeze": "trunk"}
    finetune(start, data, out, epochs=3, **still)
    last = t7.load(out.with_suffix(".last.t7"))
    last["finetune"]["history"][1]["val_score"] = 2  # the best, whose weights go with the file
    t7.save(out.with_suffix(".last.t7"), last)
    for path in (out, out.with_suffix(".metrics.csv")):
        path.unlink()
    for _ in range(2):
        assert finetune(start, data, out, epochs=epochs, resume=True).best.number >= 3
    np.testing.assert_allclose(numbers_in(t7.load_model(out)), numbers_in(last["model"]), atol=1e-9)
    assert out.with_suffix(".metrics.csv").exists()


def test_a_model_lost_within_an_epoch_comes_from_a_later_one(start, data, out):
    interrupted(3, start, data, out, epochs=2)
    out.unlink()
    with pytest.raises(t7.T7Error, match="give --epochs 2"):
        finetune(start, data, out, epochs=1, resume=True)
    assert finetune(start, data, out, resume=True).best.number == 2
    assert out.exists()


@pytest.mark.parametrize("ending", [".t7", ".metrics.csv", ".curve.png"])
def test_resuming_keeps_what_is_not_the_runs(ending, start, data, out):
    finetune(start, data, out, epochs=1)
    shutil.copy(start, out.with_suffix(ending))
    with pytest.raises(FileExistsError, match=f"out{ending} .*--overwrite"):
        finetune(start, data, out, epochs=2, resume=True)
    assert out.with_suffix(ending).read_bytes() == start.read_bytes()


def test_resuming_refuses_the_model_of_a_sibling_run(start, data, out):
    finetune(start, data, out, epochs=1)
    finetune(start, data, sibling := out.with_name("sibling.t7"), epochs=1, learning_rate=0.01)
    shutil.copy(sibling, out)
    with pytest.raises(FileExistsError, match="not this run's model"):
        finetune(start, data, out, resume=True)
    assert out.read_bytes() == sibling.read_bytes()


@pytest.mark.parametrize("saves", [1, 3])
def test_a_run_killed_between_its_state_and_its_model_resumes(saves, start, data, out, monkeypatch):
    whole = finetune(start, data, out.with_name("whole.t7"), epochs=2)
    left = iter([t7.save] * saves)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(loop, "save", lambda *arguments: next(left)(*arguments))
        finetune(start, data, out, epochs=2)
    assert finetune(start, data, out, resume=True).best == whole.best
    assert_array_equal(*(numbers_in(t7.load_model(path)) for path in (out, whole.output)))


def test_a_run_with_a_curve_resumes(start, data, out):
    pytest.importorskip("matplotlib")
    finetune(start, data, out, epochs=1)
    assert finetune(start, data, out, resume=True).best.number == 1


def test_a_run_killed_just_after_its_first_model_resumes(start, data, out, monkeypatch):
    whole = finetune(start, data, out.with_name("whole.t7"), epochs=2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.metrics, "write_table", lambda *_: 1 / 0)
        finetune(start, data, out, epochs=2)
    assert finetune(start, data, out, resume=True).history == whole.history
