import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import t7
from t7 import nn
from t7.evaluation.scores import ssim
from t7.recipes.recipe import Recipe
from tests.recipes.networks import chain, noise_picture
from tests.training.samples import save_picture, write_scenes


def nearest(levels):
    """Scores each pixel by how near it is to each of these grey levels."""
    layer, levels = nn.SpatialConvolution(1, len(levels), 1, 1), np.array(levels) / 255
    layer.weight[...], layer.bias[...] = 2 * levels.reshape(-1, 1, 1, 1), -(levels**2)
    return chain(layer)


def write_classifier(**fields):
    model = nearest(range(0, 256, 40)).add(nn.SpatialAveragePooling(4, 4)).add(nn.View(7))
    t7.save("greys.t7", {"model": model, "inputSize": [1, 4, 4]} | fields)


def write_greys(**levels):
    for label, some in levels.items():
        for number, level in enumerate(some):
            save_picture(Path("data", label, f"{number}.png"), np.full((4, 4), level))


def test_a_classifiers_scores_worked_out_on_paper(command):
    write_classifier(classes=list("gfedcba"))
    write_greys(g=[0, 0, 45], f=[40], a=[1])
    result = command("eval greys.t7 --data data --json")
    found = json.loads(result.out)
    assert (result.status, found["count"], found["accuracy"], found["top5"]) == (0, 5, 0.6, 0.8)
    assert found["mean_recall"] == pytest.approx(5 / 9)
    assert [row[:2] for row in found["confusion"]] == [[2, 1], [0, 1], *[[0, 0]] * 4, [1, 0]]
    shares = [(one["label"], one["precision"], one["recall"]) for one in found["classes"]]
    assert shares[1:3] + shares[6:] == [("f", 0.5, 1), ("e", None, None), ("a", None, 0)]
    assert [(one["target"], one["predicted"]) for one in found["worst"]] == [("a", "g"), ("g", "f")]
    assert command("eval greys.t7 --data data").out.splitlines()[-2:] == [
        "never predicted: a",
        "5 examples: accuracy 60.0%, top-5 80.0%, mean recall 55.6%",
    ]
    for name in ("confusion", "worst"):
        assert np.asarray(Image.open(f"greys-eval/{name}.png")).std() > 0


@pytest.mark.parametrize("names", [("0", "2"), ("5", "7"), tuple("abcdefg")])
def test_classes_without_names_go_by_number_or_by_order(names, command):
    write_classifier()
    places = {("0", "2"): (0, 2), ("5", "7"): (4, 6)}.get(names, range(7))
    write_greys(**{name: [40 * place] for name, place in zip(names, places, strict=True)})
    assert t7.evaluate("greys.t7", "data").accuracy == 1


@pytest.mark.parametrize(
    ("fields", "names"), [({}, "13"), ({}, "ab"), ({"classes": list("abcdefg")}, "tuvwxyz")]
)
def test_classes_that_cannot_be_placed_are_refused(fields, names, command):
    write_classifier(**fields)
    write_greys(**dict.fromkeys(names, (0,)))
    with pytest.raises(t7.T7Error, match=r"none of the model's 7.*--labels"):
        t7.evaluate("greys.t7", "data")


def test_a_broken_example_is_named_and_a_foreign_picture_is_kept(command):
    write_classifier(classes=list("abcdefg"))
    write_greys(a=[0], b=[40, 40])
    Path("data/b/0.png").write_text("<html>")
    result = command("eval greys.t7 --data data --json")
    assert (result.status, list(json.loads(result.out)["skipped"])) == (2, ["data/b/0.png"])
    shutil.copy("data/a/0.png", "greys-eval/worst.png")
    assert "--overwrite" in command("eval greys.t7 --data data --ignore b").err
    assert command("eval greys.t7 --data data --ignore b --overwrite").status == 0


@pytest.mark.parametrize("size", ["keep", "8x8"])
def test_iou_is_an_independent_count_of_what_run_writes(size, command):
    colours = [[0, 0, 0], [1, 1, 1], [2, 2, 2]]
    recipe = Recipe(output="mask", colours=colours, size=size).to_table()
    t7.save("masks.t7", {"model": nearest([70, 110, 150]), "recipe": recipe})
    write_scenes(Path("data"), 4)
    assert command("run masks.t7 data/images -o found").status == 0
    found, true = (
        np.array([np.asarray(Image.open(f"{folder}/{n}.png").convert("L")) for n in range(4)])
        for folder in ("found", "data/masks")
    )
    found, true = found[true != 3], true[true != 3]
    ious = [
        np.sum((found == n) & (true == n)) / np.sum((found == n) | (true == n)) for n in range(3)
    ]
    scores = json.loads(command("eval masks.t7 --data data --ignore 3 --json").out)
    assert [one["iou"] for one in scores["classes"]] == pytest.approx(ious)
    assert scores["mean_iou"] == pytest.approx(np.mean(ious))
    assert scores["accuracy"] == pytest.approx(np.mean(found == true))
    assert "--ignore a void value" in command("eval masks.t7 --data data").err


def test_the_masks_classes_are_found_among_the_models_by_name(tmp_path):
    recipe = Recipe(output="mask", labels=("ground", "snow", "sky"))
    overrides = {"labels": ["Sky", "ground", "dot", "void"]}
    model, scenes = nearest([130, 255, 40]), write_scenes(tmp_path, 2)
    result = t7.evaluate(model, scenes, recipe=recipe, overrides=overrides, ignore="void")
    ious = {one.label: one.iou for one in result.classes}
    assert ious == {"ground": pytest.approx(1, abs=0.01), "snow": None, "sky": 1, "dot": 0}


def test_a_crop_scores_only_the_pixels_of_the_picture(tmp_path):
    scenes, model = write_scenes(tmp_path, 1), nearest([40, 130, 210, 90])
    for crop, pixels in (("8x6", 48), ("20x4", 64)):
        result = t7.evaluate(model, scenes, overrides={"crop": crop})
        assert (result.confusion.sum(), result.accuracy) == (pixels, 1)


def write_enlargements():
    for number in range(2):
        large = noise_picture(25, 31, seed=number)
        save_picture(Path(f"data/hr/{number}.png"), large)
        save_picture(Path(f"data/lr/{number}.png"), np.asarray(large)[:-1:2, :-1:2])


def test_psnr_is_that_of_what_run_writes(command):
    write_enlargements()
    assert command("run upscale2x.t7 data/lr -o found").status == 0
    psnrs = []
    for number in range(2):
        found, true = (np.float64(Image.open(f"{n}/{number}.png")) for n in ("found", "data/hr"))
        psnrs.append(10 * np.log10(255**2 / np.mean((found - true[:-1, :-1]) ** 2)))
    scores = json.loads(command("eval upscale2x.t7 --data data --json").out)
    assert scores["psnr"] == pytest.approx(np.mean(psnrs))
    assert [one["psnr"] for one in scores["worst"]] == pytest.approx(sorted(psnrs))
    assert 0 < scores["ssim"] < 1


@pytest.mark.parametrize("shape", [(3, 45, 13), (1, 11, 11), (1, 4, 9), (3, 1, 1)])
def test_ssim_is_its_definition_window_by_window(shape):
    rng = np.random.default_rng(0)
    first = rng.random(shape)
    second, side = first + rng.normal(0, 0.1, shape), min(11, *shape[1:])
    line = np.exp(-(np.linspace(1 - side, side - 1, side) ** 2) / 4 / 4.5)
    weights, terms = np.outer(line, line).ravel(), []
    for plane, top, left in np.ndindex(shape[0], shape[1] - side + 1, shape[2] - side + 1):
        pair = [one[plane, top : top + side, left : left + side].ravel() for one in (first, second)]
        (x, y), spread = np.average(pair, 1, weights), np.cov(pair, aweights=weights, ddof=0)
        means = (2 * x * y + 1e-4) / (x * x + y * y + 1e-4)
        terms.append(means * (2 * spread[0, 1] + 9e-4) / (spread.trace() + 9e-4))
    assert ssim(first, second) == pytest.approx(np.mean(terms))
