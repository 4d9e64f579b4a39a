import shutil
from pathlib import Path

import numpy as np
import pytest

import t7
from tests.training.samples import (
    STORED_RUN,
    classifier,
    finetune,
    interrupted,
    numbers_in,
    segmenter,
    write_classifier,
    write_scenes,
)


@pytest.mark.parametrize(("step", "freeze"), [(2, 0), (4, "trunk"), (9, 0)])
def test_a_resumed_run_ends_as_an_unbroken_one(step, freeze, tmp_path, start, data, out):
    settings, whole = STORED_RUN | {"freeze": freeze}, tmp_path / "whole.t7"
    unbroken = finetune(start, data, whole, **settings)
    interrupted(step, start, data, out, **settings)
    assert finetune(start, data, out, resume=True).history == unbroken.history
    for ending in (".t7", ".last.t7"):
        models = (t7.load_model(path.with_suffix(ending)) for path in (out, whole))
        np.testing.assert_array_equal(*map(numbers_in, models))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_resumes(version, tmp_path, start, data, out):
    shutil.copy(Path(__file__).with_name(f"version{version}.last.t7"), out.with_suffix(".last.t7"))
    steps = []
    resumed = finetune(
        start, data, out, resume=True, progress=lambda _, done, __: steps.append(done)
    )
    assert steps == [7, 8, 9, 10, 11, 12]
    unbroken = finetune(start, data, tmp_path / "whole.t7", **STORED_RUN)
    assert resumed.history[-1].loss == pytest.approx(unbroken.history[-1].loss, rel=1e-3)


def test_a_run_of_version_1_keeps_its_plain_loss_and_its_scores(tmp_path, out):
    """The release stopped this run at step 3 of 6, and its own end is in `expected`."""
    stored = Path(__file__).with_name("version1-masks.last.t7")
    shutil.copy(stored, out.with_suffix(".last.t7"))
    result = finetune(segmenter(4), write_scenes(tmp_path / "scenes"), out, resume=True)
    expected = t7.load(stored)["expected"]
    figures = [[e.loss, e.score, e.val_loss, e.val_score] for e in result.history[1:]]
    np.testing.assert_allclose(figures, expected["figures"], rtol=1e-4)
    assert result.best.number == expected["best"]
    np.testing.assert_allclose(t7.load_model(out)[5].weight, expected["weight"], atol=1e-5)


def test_a_split_run_on_masks_resumes_as_an_unbroken_one(tmp_path, out):
    scenes, settings = write_scenes(tmp_path), {"epochs": 2, "batch_size": 4, "memory": 1e-9}
    unbroken = finetune(segmenter(), scenes, tmp_path / "whole.t7", ignore=3, **settings)
    interrupted(5, segmenter(), scenes, out, ignore=3, **settings)
    resumed = finetune(segmenter(), scenes, out, resume=True)
    assert (resumed.history, resumed.before) == (unbroken.history, unbroken.before)
    with pytest.raises(t7.T7Error, match="--ignore is 2, but the run began with 3"):
        finetune(segmenter(), scenes, out, resume=True, ignore=2)


def test_the_seed_decides_the_run(start, data, out):
    first, again, other = (
        finetune(start, data, out, epochs=1, seed=seed, overwrite=True) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_only_the_number_of_epochs_may_change(start, data, out):
    finetune(start, data, out, epochs=1, resume=True)
    assert len(finetune(start, data, out, epochs=2, seed=0, resume=True).history) == 3
    with pytest.raises(t7.T7Error, match="--batch-size is 4, but the run began with 16"):
        finetune(start, data, out, batch_size=4, resume=True)
    with pytest.raises(t7.T7Error, match="--mean is 1, but the run began without it"):
        finetune(start, data, out, overrides={"mean": 1}, resume=True)
    (data / "down" / "0.png").unlink()
    with pytest.raises(t7.T7Error, match="not those that the run began with"):
        finetune(start, data, out, resume=True)


def test_a_run_resumes_only_from_its_own_model_or_checkpoint(tmp_path, start, data, out):
    first = finetune(start, data, out, epochs=1)
    assert finetune(out.with_suffix(".last.t7"), data, out, resume=True) == first
    other = write_classifier(tmp_path / "other.t7", classifier(4))
    with pytest.raises(t7.T7Error, match="began with another model"):
        finetune(other, data, out, resume=True)


@pytest.mark.parametrize(
    ("state", "message"), [({"version": 3}, "has version 3"), (None, "holds no training state")]
)
def test_another_kind_of_checkpoint_is_refused(state, message, start, data, out):
    t7.save(out.with_suffix(".last.t7"), t7.load(start) | {"finetune": state})
    with pytest.raises(t7.T7Error, match=message):
        finetune(start, data, out, resume=True)
