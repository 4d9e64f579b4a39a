"""What a file states of its recipe, and how that ranks against the user and the family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import t7
from t7 import nn
from t7.errors import T7Error
from t7.recipes.choosing import choose
from t7.recipes.recipe import Recipe
from tests.recipes.networks import (
    chain,
    classifier,
    noise_picture,
    pass_through,
    pixels_of,
    with_fields,
)

RANDOM = np.random.default_rng(0)
MEAN, STD = RANDOM.uniform(90, 140, (3, 6, 8)), RANDOM.uniform(40, 60, (3, 6, 8))
PHOTO = noise_picture(8, 6)
SCALING = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}


def saved(folder, checkpoint):
    t7.save(folder / "model.t7", checkpoint)
    return folder / "model.t7"


def caffe_classifier(side, classes=4):
    model = classifier(side, classes)
    for number, layer in enumerate(model.modules, 1):
        layer.name = f"conv{number}"
    return model


def residual(*head):
    return chain(*classifier(224, 1, residual=True).modules[:-1], *head)


@pytest.mark.parametrize(
    "layout", [np.copy, lambda x: x[None], lambda x: x.transpose(1, 2, 0).copy(), np.ravel]
)
def test_a_mean_and_std_for_each_pixel(tmp_path, layout):
    levels = {"mean": layout(MEAN), "std": layout(STD), "inputSize": [3, 6, 8]}
    result = t7.Pipeline(saved(tmp_path, {"model": chain(pass_through())} | levels))(PHOTO)
    assert_allclose(result.output, (255 * pixels_of(PHOTO) - MEAN) / STD, atol=1e-5)
    result.save(tmp_path / "back.png")
    assert_array_equal(Image.open(tmp_path / "back.png"), PHOTO)


def test_a_mean_picture_gives_the_size():
    assert choose(chain(pass_through()), {"mean": MEAN}).recipe.size == "8x6"
    flat = choose(chain(nn.View(25), nn.Linear(25, 2)), {"mean": np.arange(25.0)}).recipe
    assert (flat.size, flat.mean.shape) == ("5x5", (1, 5, 5))


def test_a_mean_picture_follows_another_size(tmp_path):
    file = saved(tmp_path, {"model": chain(pass_through()), "mean": MEAN})
    black = t7.Pipeline(file, overrides={"size": "keep"})(Image.new("RGB", (15, 11)))
    assert_allclose(black.output[:, ::2, ::2], -MEAN, rtol=1e-5)


@pytest.mark.parametrize("more", [{}, {"inputSize": 4}])
def test_a_larger_mean_picture_is_cropped_with_the_input(tmp_path, more):
    model = chain(nn.View(48).setNumInputDims(3), nn.Linear(48, 48))
    model[1].weight[...], model[1].bias[...] = np.eye(48), 0
    output = t7.Pipeline(saved(tmp_path, {"model": model, "mean": MEAN} | more))(PHOTO).output
    assert_allclose(output, (255 * pixels_of(PHOTO) - MEAN)[:, 1:5, 2:6].ravel(), atol=1e-4)


def test_a_caffe_mean_picture_is_cropped_to_the_network():
    mean = RANDOM.uniform(90, 140, (3, 256, 256)).astype("f")
    recipe = choose(caffe_classifier(224), {"img_mean": mean}).recipe
    assert (recipe.colour, recipe.range, recipe.size) == ("bgr", (0, 255), "^256")
    assert_array_equal(recipe.mean, mean[:, 16:240, 16:240])


def test_a_mean_picture_is_kept_by_recording_and_training(command, tmp_path):
    model = chain(nn.View(144).setNumInputDims(3), nn.Linear(144, 2), nn.LogSoftMax())
    saved(tmp_path, {"model": model, "mean": MEAN, "std": STD})
    for seed in range(6):
        (folder := tmp_path / "data" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        noise_picture(8, 6, seed=seed).save(folder / f"{seed}.png")
    assert command("finetune model.t7 --data data --epochs 1 -o tuned.t7").status == 0
    for name in ("model", "tuned"):
        assert command(f"record {name}.t7 data/a/0.png -o {name}.cases.t7").status == 0
        fed = t7.load(f"{name}.cases.t7")[0]["input"]
        assert_allclose(fed[0], (255 * pixels_of(PHOTO) - MEAN) / STD, atol=1e-5)
        assert command(f"check {name}.cases.t7 --model {name}.t7").status == 0


@pytest.mark.parametrize(
    "place",
    [
        lambda model: with_fields(model, transform=SCALING),
        lambda model: with_fields(model, **SCALING),
        lambda model: {"model": with_fields(model, transform=SCALING)},
        lambda model: {"model": model, "meanstd": SCALING},
        lambda model: {"best": {"model": model} | SCALING, "mean": 0.9},
        lambda model: [{"model": model} | SCALING],
        lambda model: {"model": model, "imgMean": SCALING["mean"], "img_std": SCALING["std"]},
    ],
)
@pytest.mark.parametrize(
    "model",
    [lambda: classifier(9, 2), lambda: residual(nn.Linear(3, 5)), lambda: caffe_classifier(224)],
)
def test_where_files_keep_their_scaling(place, model):
    network = model()
    recipe = choose(network, place(network)).recipe
    assert (recipe.range, recipe.mean, recipe.std) == ((0, 1), (0.1, 0.2, 0.3), (0.4, 0.5, 0.6))


def test_a_layers_own_mean_is_not_the_pictures():
    assert choose(with_fields(nn.WhiteNoise(), mean=5).evaluate()).recipe.mean == (0,)


def test_the_files_size_and_classes_beat_the_familys():
    recipe = choose(caffe_classifier(20, 2), {"inputSize": 20, "classes": ["a", "b"]}).recipe
    assert (recipe.size, recipe.crop, recipe.labels) == ("20x20", None, ("a", "b"))


@pytest.mark.parametrize("classes", [{"b": 2, "a": 1}, {0: "a", 1: "b"}, ["a", "b"]])
def test_the_forms_of_class_names(classes):
    assert choose(classifier(9, 2), {"classes": classes}).recipe.labels == ("a", "b")


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"labels": ["x", "y"]}, ((0.5,), (0.25,), ("x", "y"))),
        ({"labels": ["x", "y", "z"]}, ((0.5,), (0.25,), ("a", "b"))),
        ({"mean": 0, "std": 1}, ((0,), (1,), ("a", "b"))),
        ({"mean": 0.1}, ((0.1,), (0.25,), ("a", "b"))),
        ({"range": [-1, 1]}, ((0,), (1,), ("a", "b"))),
    ],
)
def test_the_file_only_fills_in_the_users_recipe(own, expected):
    checkpoint = {"mean": 0.5, "std": 0.25, "classes": ["a", "b"]}
    recipe = choose(classifier(9, 2), checkpoint, Recipe(**own)).recipe
    assert (recipe.mean, recipe.std, recipe.labels) == expected


def test_a_stored_recipe_outdates_the_networks_own_fields():
    model = with_fields(classifier(9, 2), transform=SCALING, classes=["a", "b"])
    recipe = choose(model, {"model": model, "recipe": {"labels": ["x", "y"]}}).recipe
    assert (recipe.mean, recipe.labels) == ((0,), ("x", "y"))


def test_a_stored_recipe_is_only_for_the_network_under_its_key():
    tuned, other = classifier(9, 2), classifier(9, 2)
    stored = {"recipe": {"key": "netG", "mean": 0.3}, "classes": ["x", "y"]}
    checkpoint = {"netG": tuned, "netD": other} | stored
    recipes = [choose(model, checkpoint).recipe for model in (tuned, other)]
    assert [(one.mean, one.labels) for one in recipes] == [((0.3,), ("x", "y")), ((0,), ())]


def test_a_recipe_based_on_waifu2x_takes_the_files_border(tmp_path):
    (tmp_path / "mine.toml").write_text('based_on = "waifu2x"')
    model = with_fields(chain(pass_through(side=3)), w2nn_offset=1)
    assert choose(model, model, tmp_path / "mine.toml").recipe.border == 1
    assert choose(model, model, Recipe(border=2)).recipe.border == 2


@pytest.mark.parametrize("mean", [np.arange(7.0), "grey"])
def test_a_mean_that_fits_no_picture_stops_only_pictures(tmp_path, mean):
    file = saved(tmp_path, {"model": chain(pass_through()), "mean": mean})
    assert t7.Pipeline(file)(np.ones((3, 2, 2), "f")).output.sum() == 12
    with pytest.raises(T7Error, match=r"the file's mean .* give the setting with a flag"):
        t7.Pipeline(file)(PHOTO)
    assert t7.Pipeline(file, overrides={"mean": 0})(PHOTO).kind == "picture"


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        ((), "array"),
        ((nn.Linear(3, 1),), "array"),
        ((nn.Linear(3, 1000), nn.Normalize(2)), "array"),
        ((nn.Linear(3, 8), nn.BatchNormalization(8)), "array"),
        ((nn.Linear(3, 8),), "labels"),
    ],
)
def test_a_familys_network_gives_labels_only_if_it_ends_in_scores(head, kind):
    recipe = choose(residual(*head)).recipe
    assert (recipe.name, recipe.output) == ("fb-resnet", kind)


def test_a_familys_size_gives_way_to_the_networks():
    recipe = choose(caffe_classifier(227)).recipe
    assert (recipe.fixed_size, recipe.colour) == ((227, 227), "bgr")


@pytest.mark.parametrize("flags", [{"size": "64x64"}, {"colour": "y", "mean": 0}])
def test_advice_never_picks_an_order_of_colours(flags):
    with pytest.raises(T7Error, match=r"--size 227x227 works") as raised:
        choose(caffe_classifier(227), overrides=flags).require_pictures()
    assert "rgb" not in str(raised.value)


def test_each_colour_keeps_its_mean_when_a_flag_turns_the_order():
    recipe = choose(caffe_classifier(224), overrides={"colour": "rgb"}).recipe
    assert recipe.mean == (123.68, 116.779, 103.939)
