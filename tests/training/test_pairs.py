import numpy as np
import pytest

import t7
from t7 import nn
from t7.recipes.recipe import Recipe
from t7.training.augmentation import AUGMENTATIONS, augmented
from tests.corpus import MODELS
from tests.training.samples import finetune, save_picture, trunk


def write_pairs(folder, make_pair, targets="target", count=10):
    rng = np.random.default_rng(0)
    for number in range(count):
        for name, levels in zip(("input", targets), make_pair(rng), strict=True):
            save_picture(folder / name / f"{number}.png", levels)
    return folder


def blocks(rng):
    """Small pictures of several sizes, and their enlargements with hard edges."""
    small = rng.integers(0, 256, (8, rng.integers(8, 11), 3))
    return small, small.repeat(2, 0).repeat(2, 1)


def test_an_upscaler_gains_psnr(tmp_path, out):
    pairs = write_pairs(tmp_path / "pairs", blocks)
    result = finetune(MODELS / "upscale2x.t7", pairs, out, epochs=5, batch_size=2, augment="flip")
    assert result.score_name == "psnr"
    assert result.best.val_score > result.history[0].val_score + 3


def test_patches_line_up_after_augmenting_resizing_and_losing_a_rim(tmp_path, out):
    copier = nn.SpatialConvolution(3, 3, 3, 3)
    copier.weight[...] = copier.bias[...] = 0
    copier.weight[:, :, 1, 1] = np.eye(3)
    model = nn.Sequential().add(copier).add(nn.SpatialUpSamplingNearest(2))
    overrides = {"colour": "bgr", "range": (-1, 1), "size": "*2", "resample": "simple"}
    options = {"patch": 6, "augment": "flip,turn,shift,light", "learning_rate": 1e-20}
    result = finetune(
        model, write_pairs(tmp_path, blocks), out, epochs=1, overrides=overrides, **options
    )
    assert result.best.score == result.best.val_score == pytest.approx(100)


def test_targets_of_the_wrong_size_are_named(tmp_path, out):
    pairs, lines = write_pairs(tmp_path, lambda rng: [blocks(rng)[0]] * 2), []
    with pytest.raises(t7.T7Error, match="none of the validation examples"):
        finetune(MODELS / "upscale2x.t7", pairs, out, report=lines.append)
    assert "but the model makes" in lines[-1]


@pytest.mark.parametrize(
    ("values", "head"),
    [
        ((0, 1, 2), nn.SpatialConvolution),
        ((1, 2, 3), nn.SpatialConvolution),
        ((0, 255), nn.SpatialFullConvolution),
        ((0, 1, 255), nn.SpatialFullConvolution),
    ],
)
def test_segmentation_learns_however_masks_are_numbered(values, head, tmp_path, out):
    def pair(rng):
        classes = rng.integers(len(values), size=(2, 2)).repeat(4, 0).repeat(4, 1)
        return 100 * classes, np.take(values, classes)

    model = trunk().add(head(6, 5, 1, 1)).add(nn.SpatialLogSoftMax())
    pairs = write_pairs(tmp_path, pair, "masks")
    result = finetune(model, pairs, out, val=pairs, epochs=8, batch_size=2, learning_rate=0.1)
    assert result.classes == (("0", "1") if 255 in values else ("0", "1", "2"))
    assert result.best.val_score > 0.9 > result.history[0].val_score
    darkest = t7.load_model(out).forward(np.zeros((1, 1, 4, 4), np.float32))
    assert not darkest.argmax(1).any()


def test_colour_masks_take_their_classes_from_a_colour_table(tmp_path, out):
    colours = np.array([[200, 0, 0], [0, 0, 0], [0, 90, 0]])

    def pair(rng):
        classes = rng.integers(3, size=(8, 8))
        return 100 * classes, colours[classes]

    model, pairs = trunk().add(nn.SpatialConvolution(6, 5, 1, 1)), write_pairs(tmp_path, pair)
    with pytest.raises(t7.T7Error, match="needs a colour table"):
        finetune(model, pairs, out)
    finetune(model, pairs, out, epochs=1, overrides={"colours": colours, "labels": ["a", "b", "c"]})
    result = finetune(model, pairs, out, epochs=2, resume=True)
    assert (result.classes, result.history[-1].number) == (("a", "b", "c"), 2)
    assert t7.load(out)["recipe"]["colours"] == colours.tolist()


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_changes_training_pictures_only(name):
    rng = np.random.default_rng(0)
    picture = rng.random((3, 20, 20))
    assert augmented([picture], [name], None)[0] is picture
    assert any((augmented([picture], [name], rng)[0] != picture).any() for _ in range(20))


@pytest.mark.parametrize(("highest", "painted", "count"), [(1, 0, 2), (3, 0, 4), (1, 1, 4)])
def test_a_models_colours_stay_only_with_its_classes(highest, painted, count, tmp_path, out):
    colours = ((0, 0, 0), (200, 0, 0), (0, 90, 0), (0, 0, 90))

    def pair(rng):
        classes = rng.integers(highest + 1, size=(8, 8))
        return 60 * classes, np.array(colours)[classes] if painted else classes

    model = trunk().add(nn.SpatialConvolution(6, 4, 1, 1))
    pairs, recipe = write_pairs(tmp_path, pair, "masks"), Recipe(output="mask", colours=colours)
    finetune(model, pairs, out, epochs=1, recipe=recipe)
    assert not finetune(model, pairs, out, epochs=2, resume=True).skipped
    saved = t7.load(out)
    assert saved["model"][3].nOutputPlane == count
    assert Recipe.from_table(saved["recipe"]).colours == (colours if count == 4 else ())
