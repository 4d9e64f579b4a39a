import shutil

import numpy as np
import pytest
from PIL import Image

import t7
from t7 import nn
from t7.training.settings import OPTIMIZERS
from tests.training.samples import (
    PATTERNS,
    classifier,
    finetune,
    numbers_in,
    trunk,
    write_classes,
    write_classifier,
)


def answers(path):
    """The saved model's classes for the clean patterns."""
    pictures = np.float32([0.14 + 0.7 * pattern[None] for pattern in PATTERNS.values()])
    classes = t7.load(path)["classes"]
    return [classes[best] for best in t7.load_model(path).forward(pictures).argmax(1)]


@pytest.mark.parametrize(
    "ending", [[], ["LogSoftMax"], ["SoftMax"], ["Sigmoid"], ["SoftMax", "Log"]]
)
def test_it_learns_whatever_the_last_layer(ending, data, out):
    model = classifier(7, *(getattr(nn, name)() for name in ending))
    result = finetune(model, data, out, epochs=10, overrides={"size": "8x8"})
    assert answers(out) == list(PATTERNS) == list(result.classes)
    assert 0 < result.best.loss < result.history[1].loss / 2
    assert model[5].weight.shape == (7, 384)


def test_every_kind_of_softmax_ending_has_the_same_loss(data, out):
    options = {"epochs": 1, "overrides": {"size": "8x8"}, "overwrite": True}
    losses = [
        finetune(classifier(3, *ending), data, out, **options).best.loss
        for ending in ([], [nn.LogSoftMax()], [nn.SoftMax()])
    ]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns_at_its_default_rate(optimizer, start, data, out):
    history = finetune(start, data, out, epochs=4, optimizer=optimizer, schedule="step").history
    assert history[-1].loss < history[1].loss


def test_a_convolutional_head_is_replaced_with_the_layers_after_it(data, out):
    model = trunk().add(nn.SpatialConvolutionMM(6, 10, 1, 1)).add(nn.SpatialBatchNormalization(10))
    model.add(nn.SpatialAveragePooling(8, 8)).add(nn.View(10))
    finetune(model, data, out, epochs=15, learning_rate=0.05, overrides={"size": "8x8"})
    assert answers(out) == list(PATTERNS)
    assert t7.load_model(out)[3].nOutputPlane == 3


def test_known_classes_keep_their_weights_and_a_full_set_its_order(tmp_path, data, out):
    start = write_classifier(tmp_path / "a.t7", classes=["plain", "down", "across"], mean=0.5)
    before, still = t7.load_model(start)[5].weight, {"epochs": 1, "learning_rate": 1e-20}
    assert finetune(start, data, out, **still).classes == ("plain", "down", "across")
    shutil.rmtree(data / "down")
    assert finetune(start, data, out, overwrite=True, **still).classes == ("across", "plain")
    saved = t7.load(out)
    np.testing.assert_array_equal(saved["model"][5].weight, before[[2, 0]])
    assert (saved["mean"], saved["recipe"]["mean"], saved["recipe"]["size"]) == (0.5, [0.5], "8x8")


@pytest.mark.parametrize("freeze", ["trunk", 2])
def test_frozen_layers_do_not_change_at_all(freeze, start, data, out):
    finetune(start, data, out, epochs=2, freeze=freeze, weight_decay=0.1, optimizer="sgd")
    before, after = t7.load_model(start), t7.load_model(out)
    np.testing.assert_array_equal(numbers_in(after[:5]), numbers_in(before[:5]))
    assert (after[5].weight != before[5].weight).any()


def test_the_best_epoch_is_the_one_kept(tmp_path, start, data, out):
    misleading = write_classes(tmp_path / "val", ["across"])
    (misleading / "across").rename(misleading / "down")
    result = finetune(start, data, out, val=misleading, epochs=4, schedule="constant")
    assert result.best.number < 4
    again = finetune(out, data, tmp_path / "again.t7", val=misleading, epochs=1)
    assert again.history[0].val_loss == result.best.val_loss


def test_an_unreadable_image_is_named_once_and_skipped(start, data, out):
    (data / "down" / "broken.png").write_bytes(b"not a picture")
    lines = []
    result = finetune(start, data, out, epochs=2, report=lines.append)
    assert list(result.skipped) == [data / "down" / "broken.png"]
    assert sum("broken.png" in line for line in lines) == 1


@pytest.mark.parametrize("dimensions", [None, 3])
def test_a_batch_of_one_passes_a_flat_batch_normalization(dimensions, data, out):
    view = nn.View(384).setNumInputDims(dimensions) if dimensions else nn.View(384)
    model = trunk().add(view).add(nn.BatchNormalization(384)).add(nn.Linear(384, 3))
    options = {"epochs": 3, "overrides": {"size": "8x8"}}
    assert finetune(model, data, out, batch_size=2, **options).best.val_score == 1  # 27 examples
    with pytest.raises(t7.T7Error, match="--batch-size of 2 or more"):
        finetune(model, data, out, batch_size=1, overwrite=True, **options)


def test_a_diverging_run_gives_advice_and_leaves_the_good_model(start, data, out):
    finetune(start, data, out, epochs=1)
    good = out.read_bytes()
    with pytest.raises(t7.T7Error, match=r"not finite in epoch 1.*--learning-rate 0.009 "):
        finetune(start, data, out, optimizer="sgd", learning_rate=1e30, overwrite=True)
    assert out.read_bytes() == good


def test_a_spreadsheets_list_gives_what_the_folders_give(tmp_path, start, data, out):
    rows = [
        f"{path.parent.name}\\{path.name};{path.parent.name}" for path in sorted(data.glob("*/*"))
    ]
    (data / "list.csv").write_text("\r\n".join(["File;Label", *rows, ";"]), "utf-8-sig")
    listed = finetune(start, data / "list.csv", out, epochs=1)
    assert listed == finetune(start, data, out, epochs=1, overwrite=True)


def test_the_metrics_file_and_the_curve(start, data, out):
    pytest.importorskip("matplotlib")
    result = finetune(start, data, out, epochs=2)
    table = np.genfromtxt(out.with_suffix(".metrics.csv"), delimiter=",", names=True)
    assert table["epoch"].tolist() == [0, 1, 2]
    assert table["val_loss"] == pytest.approx([epoch.val_loss for epoch in result.history], 1e-5)
    with Image.open(out.with_suffix(".curve.png")) as curve:
        assert np.asarray(curve).std() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "--epochs must be 1 or more"),
        ({"learning_rate": float("nan")}, "--learning-rate must be above 0"),
        ({"optimizer": "lion"}, "one of adadelta"),
        ({"augment": "flip,blur"}, "among flip, turn"),
        ({"freeze": "9"}, "no weights are left"),
        ({"task": "mask"}, "the data hold labels"),
        ({"overrides": {"labels": ["across", "down"]}}, "'plain' is not in the labels file"),
    ],
)
def test_bad_options_are_named(options, message, start, data, out):
    with pytest.raises(t7.T7Error, match=message):
        finetune(start, data, out, **options)
    assert not out.exists()


def test_the_model_is_never_overwritten(start, data):
    with pytest.raises(t7.T7Error, match="would overwrite the input"):
        finetune(start, data, start)
    with pytest.raises(t7.T7Error, match="would overwrite the input"):
        finetune(start.rename(start.with_suffix(".last.t7")), data, start)


def test_the_output_is_not_named_as_another_format(start, data, out):
    with pytest.raises(t7.T7Error, match="t7 convert"):
        finetune(start, data, out.with_suffix(".onnx"))
