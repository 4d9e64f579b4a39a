import shutil

import numpy as np
import pytest

import t7
from t7 import nn
from t7.training.passes import Passes
from t7.training.tasks import ClassLoss, class_weights
from tests.training.samples import finetune, numbers_in, segmenter, trunk, write_scenes


def test_default_settings_learn_a_rare_class_and_select_by_the_score_of_eval(tmp_path, out):
    train, val = write_scenes(tmp_path / "train", 32), write_scenes(tmp_path / "val", 4, side=20)
    result = finetune(segmenter(), train, out, val=val, ignore=3)
    assert result.before[2].iou < 0.1 and result.after[2].iou > 0.8
    scores = t7.evaluate(out, val, ignore=3, report=print)
    assert (scores.mean_iou, scores.classes) == (result.best.val_score, result.after)


def test_validation_scores_whole_pictures_however_small_the_patches(tmp_path, out):
    scenes = write_scenes(tmp_path, 3, values=(1, 2, 3, 255))
    result = finetune(segmenter(), scenes, out, val=scenes, epochs=1, patch=2)
    assert sum(one.count for one in result.after) == 3 * (16 * 16 - 4)
    lacking_the_last = write_scenes(tmp_path / "other", 3, values=(1, 2, 255, 255))
    counts = [one.count for one in t7.evaluate(out, lacking_the_last).classes]
    assert counts == [result.after[0].count, result.after[1].count, 0]


@pytest.mark.parametrize("ending", [None, "log_softmax", "softmax", "sigmoid"])
def test_a_weight_counts_as_so_many_copies(ending):
    scores = np.float32([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3], [0.1, 0.9]])
    classes, copies = np.array([0, 0, 0, 1]), [0, 1, 2, 3, 3, 3]
    loss, gradient = ClassLoss(ending, class_weights(np.array([3, 1]), 1))(scores, classes)
    plain, its_gradient = ClassLoss(ending, np.ones(2, "f"))(scores[copies], classes[copies])
    assert loss == pytest.approx(plain)
    np.testing.assert_allclose(gradient, its_gradient[:4] * [[1], [1], [1], [3]], rtol=1e-5)


def test_a_stray_pixel_and_an_absent_class_get_no_huge_weight():
    weights = class_weights(np.array([10**9, 1, 0]), 0.5)
    assert weights / weights[0] == pytest.approx([1, 100, 1])


def test_a_classifier_is_selected_by_its_mean_recall(tmp_path, start, data, out):
    for path in list((data / "plain").iterdir())[2:]:
        path.unlink()
    result = finetune(start, data, out, val=data, epochs=2, ignore="down")
    scores = t7.evaluate(out, data, ignore="down")
    assert (result.classes, result.after) == (("across", "plain"), scores.classes)
    assert (result.best.val_score, result.best.merit) == (scores.accuracy, scores.mean_recall)
    with pytest.raises(t7.T7Error, match="--ignore names 'up', but no class"):
        finetune(start, data, tmp_path / "other.t7", ignore="up")


@pytest.mark.parametrize(
    ("values", "options", "outputs", "counted"),
    [
        ((0, 1, 2, 3), {"ignore": 3}, 4, 4),
        ((0, 1, 2, 99), {"ignore": "99"}, 7, 3),
        ((1, 2, 3, 0), {"ignore": 0}, 3, 3),
        ((1, 2, 3, 0), {"ignore": "void", "overrides": {"labels": ["void", *"abc"]}}, 7, 4),
    ],
)
def test_a_void_class_is_left_out(values, options, outputs, counted, tmp_path, out):
    scenes = write_scenes(tmp_path, 2, values)
    result = finetune(segmenter(outputs), scenes, out, val=scenes, epochs=1, **options)
    assert len(result.after) == counted
    assert sum(one.count for one in result.after) == 2 * (16 * 16 - 4)
    assert t7.evaluate(out, scenes, **options).mean_iou == result.best.val_score


def test_a_split_step_is_the_whole_one(tmp_path, out):
    scenes, lines = write_scenes(tmp_path, 5), []
    options = {"epochs": 2, "batch_size": 5, "optimizer": "sgd", "val_split": 0, "ignore": 1}
    options |= {"freeze": 2, "learning_rate": 0.1}
    finetune(segmenter(4), scenes, tmp_path / "whole.t7", **options)
    finetune(segmenter(4), scenes, out, memory=2e-4, report=lines.append, **options)
    assert any("a step of 5 goes in 3 passes of up to 2" in line for line in lines)
    whole, split = (numbers_in(t7.load_model(path)) for path in (tmp_path / "whole.t7", out))
    np.testing.assert_allclose(split, whole, atol=1e-6)


def test_a_pass_keeps_two_examples_for_a_normalisation_after_a_global_pool(data, out, monkeypatch):
    model = trunk().add(nn.SpatialAveragePooling(8, 8)).add(nn.SpatialBatchNormalization(6))
    model.add(nn.View(6).setNumInputDims(3)).add(nn.Linear(6, 3))
    sizes, forward = [], Passes.forward
    monkeypatch.setattr(Passes, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x))
    finetune(model, data, out, epochs=1, memory=1e-9, overrides={"size": "8x8"})
    assert (set(sizes), sum(sizes)) == ({2, 3}, 27)


def test_the_command_names_the_classes_that_were_lost(command, start, data, out):
    finetune(start, data, out, epochs=4, batch_size=3)
    shutil.copytree(data, "lopsided")
    for path in data.glob("plain/*"):  # All but one are now taught as another class.
        if path.stem != "0":
            shutil.move(f"lopsided/plain/{path.name}", f"lopsided/down/was-plain-{path.name}")
    flags = "--data lopsided --balance 0 --epochs 1 --batch-size 2 --learning-rate 0.01 --val"
    lines = command(f"finetune out.t7 {flags}", data).out.splitlines()
    assert lines[1].split() == ["class", "examples", "recall", "before", "recall", "after"]
    assert lines[-2:] == ["got worse: plain (100.0% to 0.0%)", "never predicted: plain"]
