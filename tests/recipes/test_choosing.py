import numpy as np
import pytest

import t7
from t7 import nn
from t7.errors import T7Error
from t7.recipes.choosing import choose
from t7.recipes.library import read_recipe, shipped_names
from t7.recipes.recipe import Recipe
from tests.corpus import CORPUS, needs_corpus
from tests.recipes.networks import chain, classifier, pass_through, with_fields


def caffe_network(kernel):
    layers = nn.SpatialConvolution(3, 4, kernel, kernel), nn.ReLU()
    return chain(*map(lambda layer, name: with_fields(layer, name=name), layers, ["conv1", "r"]))


@pytest.mark.parametrize(
    ("model", "checkpoint", "name", "word"),
    [
        (with_fields(chain(pass_through()), w2nn_offset=0), None, "waifu2x", "recognised"),
        (chain(pass_through()), {"opt": {"tanh_constant": 150}}, "fast-neural-style", "recognised"),
        (
            chain(pass_through()),
            {"opt": {"preprocessing": "resnet"}, "style_loss_history": {}},
            "fast-neural-style-resnet",
            "recognised",
        ),
        (chain(pass_through(), nn.TVLoss(0)), None, "texture-nets", "recognised"),
        (caffe_network(3), None, "loadcaffe", "recognised"),
        (caffe_network(11), None, "loadcaffe-alexnet", "recognised"),
        (classifier(224, 1000, residual=True), None, "fb-resnet", "assumed"),
        (classifier(32, 100, residual=True), None, "cifar100", "assumed"),
        (chain(pass_through(1)), {"mean": 0.9, "std": 0.1}, "sketch", "assumed"),
    ],
)
def test_families(model, checkpoint, name, word):
    assert choose(model, checkpoint).notes[0].startswith(f"recipe: {name}, {word}")


@needs_corpus
@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("cyclegan_resnet9", "cyclegan"),
        ("dcgan_generator", "dcgan"),
        ("enet", "enet"),
        ("fast_neural_style_instance", "fast-neural-style"),
        ("openface_nn4_small2", "openface"),
        ("pix2pix_unet", "pix2pix"),
        ("stacked_hourglass", "hourglass"),
        ("waifu2x_upcunet", "waifu2x"),
        ("googlenet", ""),
        ("adain_vgg", ""),
    ],
)
def test_the_families_own_networks(file, name):
    model = t7.load(CORPUS / f"reference/networks/{file}.t7")[0]["model"]
    assert choose(model.evaluate()).recipe.name == name


def test_an_unknown_model_is_told_what_was_assumed_and_what_might_fit():
    notes = "\n".join(choose(classifier(32, 10)).notes)
    assert "the size 32x32 is assumed" in notes
    assert "values in 0..1 are assumed; recipes that might fit: cifar10\n" in notes


def test_an_unusual_size_is_found():
    assert choose(classifier(37, 4)).recipe.size == "37x37"


def test_a_picture_model_of_one_size_gets_it():
    model = chain(nn.View(64), nn.Linear(64, 64), nn.View(1, 8, 8))
    assert (choose(model).recipe.output, choose(model).recipe.size) == ("picture", "8x8")


def test_flags_beat_the_checkpoint_which_beats_the_defaults():
    checkpoint = {"mean": 0.5, "std": np.array([1, 2, 4]) / 8, "inputSize": [3, 9, 9]}
    recipe = choose(
        classifier(9, 2), checkpoint | {"classes": ["a", "b"]}, None, {"mean": 0}
    ).recipe
    assert (recipe.mean, recipe.std, recipe.size) == ((0,), (0.125, 0.25, 0.5), "9x9")
    assert recipe.labels == ("a", "b")


def test_a_retrained_network_does_not_get_the_familys_class_names():
    choice = choose(classifier(224, 5), recipe="fb-resnet")
    assert choice.recipe.labels == ()
    assert "not using the 1000 class names: the model gives 5" in choice.notes


def test_a_recipe_that_does_not_fit_is_told_what_does():
    with pytest.raises(T7Error, match="--size 32x32 works"):
        choose(classifier(32, 10), recipe="fb-resnet").require_pictures()


@pytest.mark.parametrize("model", [nn.Linear(5, 2), nn.LookupTable(9, 3), pass_through(8)])
def test_a_model_that_takes_no_picture(model):
    with pytest.raises(T7Error, match="takes no picture"):
        choose(model.evaluate()).require_pictures()


@pytest.mark.parametrize("name", shipped_names())
def test_a_recipe_survives_a_checkpoint(name, tmp_path):
    t7.save(tmp_path / "recipe.t7", read_recipe(name).to_table())
    assert Recipe.from_table(t7.load(tmp_path / "recipe.t7")) == read_recipe(name)


def test_a_users_file_from_windows(tmp_path):
    (tmp_path / "pets.txt").write_text("cat\ndog\n")
    text = 'based_on = "fb-resnet"\r\n\r\nlabels = "pets.txt"\r\n'
    (tmp_path / "pets.toml").write_bytes(text.encode("utf-8-sig"))
    recipe = read_recipe(tmp_path / "pets.toml")
    assert (recipe.name, recipe.size, recipe.labels) == ("pets", "^256", ("cat", "dog"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("color = 'rgb'", "no setting 'color'; did you mean colour"),
        ("mean = [1, 2]", "mean must be a number, or three"),
        ("std = 0", "std must be numbers other than 0"),
        ("size = 'big'", "size must be WxH"),
        ("version = 2", "upgrade t7"),
        ("based_on = 'nothing'", "based_on must be one of"),
        ("based_on = ['enet']", "based_on must be one of"),
        ("tile = 8\nborder = 4", "over twice the border"),
        ("size: 3", "not valid TOML"),
        ("", "holds no settings"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(T7Error, match=f"mine.toml: .*{message}"):
        read_recipe(tmp_path / "mine.toml")


def test_the_recipes_command(command):
    assert [line.split()[0] for line in command("recipes").out.splitlines()] == shipped_names()
    assert "shorter side to 256 (bicubic); centre crop 224x224" in command("recipes fb-resnet").out
    assert "did you mean fb-resnet?" in command("recipes fb.resnet").err


class Chances(nn.Module):
    def compute(self, input):
        powers = t7.ops.exp(input)
        return powers / powers.sum(1).unsqueeze(1)


@pytest.mark.parametrize("last", [nn.SoftMax(), nn.SoftMin(), Chances()])
def test_probabilities_are_known_whatever_the_layer_is_called(last):
    model = chain(nn.View(-1, 12), nn.Linear(12, 4), last, nn.Identity())
    assert choose(model, None, None, {}).gives_probabilities
    assert not choose(model[:2], None, None, {}).gives_probabilities
