"""Pre-processing that is read from a bare network's weights."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import t7
from t7 import nn
from t7.recipes.choosing import choose
from t7.recipes.evidence import drawings
from t7.recipes.evidence.conventions import IMAGENET, MNIST, usual_conventions
from t7.recipes.inputs import Space
from tests.corpus import CORPUS, needs_corpus
from tests.recipes.networks import chain, classifier, pass_through

MODELS = Path(__file__).parents[2] / "models"
FOR_DIGITS = {one.name: one for one in usual_conventions(MNIST)}
FOR_PHOTOS = {one.name: one for one in usual_conventions(IMAGENET)}


def digits_for(convention, with_norms=True):
    """The example classifier, bare, with the convention folded into its first layer."""
    model = t7.load_model(MODELS / "digits.t7")
    (old_gain, old_offset), (gain, offset) = FOR_DIGITS["standardised"].line(), convention.line()
    model[0].bias += model[0].weight.sum((1, 2, 3)) * (old_offset - offset * old_gain / gain)
    model[0].weight *= old_gain / gain
    for place in () if with_norms else (9, 5, 1):
        layer, norm = model[place - 1], model.modules.pop(place)
        factor = norm.weight / np.sqrt(norm.running_var + norm.eps)
        layer.weight *= factor[:, None, None, None]
        layer.bias[...] = (layer.bias - norm.running_mean) * factor + norm.bias
    return model


def having_seen(pictures, lean=(1, 1.3, 0.75)):
    """A residual network whose statistics are those of these inputs, with smooth filters."""
    first = nn.SpatialConvolution(3, 32, 5, 5)
    random = np.random.default_rng(1)
    shared = random.normal(size=(32, 1, 5, 5)).cumsum(2)
    first.weight[...] = (shared + 0.3 * random.normal(size=(32, 3, 5, 5))) * np.reshape(
        lean, (3, 1, 1)
    )
    norm = nn.SpatialBatchNormalization(32, momentum=1)
    chain(first, norm).training().forward(pictures)
    both = nn.ConcatTable().add(nn.Identity()).add(nn.ReLU())
    side = pictures.shape[-1] - 4
    ending = nn.SpatialAveragePooling(side, side, 1, 1), nn.View(32), nn.Linear(32, 10)
    return chain(first, norm, both, nn.CAddTable(), *ending)


@pytest.mark.parametrize("with_norms", [True, False])
@pytest.mark.parametrize("name", FOR_DIGITS)
def test_the_example_classifier_gives_its_answers_in_any_convention(name, with_norms):
    pipeline = t7.Pipeline(digits_for(FOR_DIGITS[name], with_norms))
    for digit in "237":
        assert pipeline(MODELS / f"samples/digit-{digit}.png").top[0].label == digit


@pytest.mark.parametrize("name", FOR_DIGITS)
def test_batch_normalisation_tells_the_convention(name):
    choice = choose(digits_for(FOR_DIGITS[name]))
    assert Space.of_input(choice.recipe) == FOR_DIGITS[name].space
    assert not choice.candidates


@pytest.mark.parametrize(
    "name", ["0..1", "0..255", "-1..1", "standardised", "BGR 0..255 less a mean", "BGR 0..1"]
)
def test_weights_overrule_a_familys_scaling_and_keep_the_rest(name):
    pictures = drawings.scenes(4, 3, (224, 224))
    lean = (0.75, 1.3, 1) if "BGR" in name else (1, 1.3, 0.75)
    choice = choose(having_seen(FOR_PHOTOS[name].encode(pictures), lean))
    assert Space.of_input(choice.recipe) == FOR_PHOTOS[name].space
    assert (choice.recipe.name, choice.recipe.crop) == ("fb-resnet", "224x224")


def test_filters_tell_the_order_when_the_mean_is_gone():
    inputs = FOR_PHOTOS["standardised"].encode(drawings.scenes(8, 3, (48, 48)))
    assert choose(having_seen(inputs)).recipe.colour == "rgb"
    assert choose(having_seen(inputs, (0.75, 1.3, 1))).recipe.colour == "bgr"
    swap = pass_through()
    swap.weight[...] = swap.weight[::-1].copy()
    assert choose(chain(swap, having_seen(inputs))).recipe.colour == "bgr"


def test_the_user_and_the_file_come_before_the_weights():
    model = digits_for(FOR_DIGITS["0..255"])
    assert choose(model, {"mean": 0.5}).recipe.range == (0, 1)
    assert choose(model, None, None, {"range": (-1, 1)}).recipe.range == (-1, 1)
    assert choose(model, None, "mnist").recipe.std == (78.57,)


def test_a_stated_mean_of_caffes_means_bgr():
    assert choose(classifier(9, 2), {"mean": [104, 117, 124]}).recipe.colour == "bgr"


def test_whitened_training_data_are_pointed_out():
    noise = np.random.default_rng(0).normal(size=(32, 3, 32, 32)).astype(np.float32)
    choice = choose(having_seen(noise))
    assert choice.candidates and "was trained on whitened pictures" in " ".join(choice.notes)


def test_a_bluer_data_set_than_cifar_gets_none_of_its_names():
    pictures = drawings.scenes(32, 3, (32, 32))
    pictures += (
        np.float32([0.438, 0.444, 0.473])[:, None, None] - pictures.mean((0, 2, 3))[:, None, None]
    )
    recipe = choose(having_seen(pictures)).recipe
    assert (recipe.mean, recipe.std, recipe.labels) == ((0,), (1,), ())


def test_looking_at_the_weights_draws_no_random_numbers():
    model = chain(nn.SpatialConvolution(3, 3, 3, 3), nn.WhiteNoise(), nn.Dropout(0.5))
    draws = []
    for action in (lambda: None, lambda: choose(model)):
        t7.manual_seed(1)
        action()
        draws.append(nn.Linear(2, 2).weight)
    assert np.array_equal(*draws)


def sharpener():
    layer = nn.SpatialConvolution(1, 1, 3, 3, 1, 1, 1, 1)
    layer.weight[...], layer.bias[...] = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4, 0
    return chain(layer)


def test_a_residual_output_is_added_to_the_input():
    recipe = choose(sharpener()).recipe
    assert (recipe.residual, recipe.size) == (True, "*2")
    assert not choose(chain(pass_through(1, 3, gain=0.01))).recipe.residual


def test_an_embedding_is_not_ranked_as_labels():
    assert choose(classifier(9, 128)).recipe.output == "array"
    trained_for_classes = classifier(9, 128)
    trained_for_classes[-1].weight -= trained_for_classes[-1].weight.mean(0)
    assert choose(trained_for_classes).recipe.output == "labels"
    assert "may be an embedding" in " ".join(choose(classifier(9, 100)).notes)


def test_doubt_reaches_the_text_the_json_and_the_pipeline(command):
    t7.save("net.t7", classifier(9, 3))
    Image.new("RGB", (9, 9), "teal").save("a.png")
    run = command("run net.t7 a.png --json")
    listed = json.loads(run.out)["candidates"]
    assert "cannot tell" in run.err and all(one["flags"] in run.err for one in listed)
    assert [one.name for one in t7.Pipeline("net.t7").candidates] == [x["name"] for x in listed]

    tried = [json.loads(line) for line in command("run net.t7 a.png --try --json").out.splitlines()]
    assert [one["candidate"] for one in tried] == listed
    for one in tried:
        chosen = json.loads(command(f"run net.t7 a.png --json {one['candidate']['flags']}").out)
        assert chosen == {"input": "a.png", "top": one["top"]}
    assert all(f"  {one['name']}  " in command("run net.t7 a.png --try").out for one in listed)


def test_trying_a_picture_model_makes_one_sheet(command):
    t7.save("net.t7", chain(pass_through(), nn.Tanh()))
    Image.new("RGB", (9, 9), "teal").save("a.png")
    assert command("run net.t7 a.png --try").status == 0
    sheet = np.asarray(Image.open("net-try.png"))
    assert len({tuple(colour) for colour in sheet[150, 160::326]}) > 4
    assert command("run net.t7 a.png --try").status == 0
    assert "--overwrite" in command("run net.t7 a.png --try -o a.png").err


def test_inspect_shows_the_finding(command):
    t7.save("net.t7", digits_for(FOR_DIGITS["0..255"]))
    assert "saw pictures of mean 3" in command("inspect net.t7").out
    [network] = json.loads(command("inspect net.t7 --json").out)["networks"]
    assert network["recipe"]["range"] == [0, 255] and network["recipe"]["evidence"]


def test_finetune_settles_the_doubt_on_its_data(tmp_path):
    levels = np.linspace(20, 235, 6)
    nearest_level = nn.Linear(16, 6)  # for pixels in 0..255
    nearest_level.weight[...], nearest_level.bias[...] = levels[:, None] / 8e3, -(levels**2) / 1e3
    for number, level in enumerate(levels.astype(int).tolist() * 5):
        (folder := tmp_path / f"data/{number % 6}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level + number // 6).save(folder / f"{number}.png")
    model = chain(nn.View(-1, 16), nearest_level, nn.LogSoftMax())
    overrides, lines = {"colour": "y", "size": "4x4"}, []
    t7.finetune(
        model,
        tmp_path / "data",
        tmp_path / "out.t7",
        epochs=1,
        overrides=overrides,
        report=lines.append,
    )
    assert any(line.endswith("using 0..255") for line in lines)
    assert t7.load(tmp_path / "out.t7")["recipe"]["range"] == [0, 255]


@needs_corpus
@pytest.mark.parametrize(
    "file", ["1byxero+MNIST/mnistcnn.t7", "SHIMONSHEIBA+DL_HW1/ClassifierModel.t7"]
)
def test_released_digit_classifiers_need_no_flags(file):
    images, labels = (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header:]
        for path, header in zip(
            sorted((CORPUS / "wild/fgnt+mnist").iterdir()), (16, 8), strict=True
        )
    )
    pictures = map(Image.fromarray, images.reshape(-1, 28, 28)[:200])
    found = [int(one.top[0].label) for one in t7.Pipeline(CORPUS / "wild" / file).map(pictures)]
    assert np.mean(found == labels[:200]) > 0.96


@needs_corpus
def test_the_released_vdsr_needs_no_flags():
    recipe = choose(t7.load_model(CORPUS / "wild/bloc97+Torch-VDSR/nn8000.cv")).recipe
    assert (recipe.name, recipe.residual, recipe.mean) == ("vdsr", True, (0.5,))


def test_a_residual_trains_on_pairs_of_small_and_large_pictures(tmp_path):
    for number, picture in enumerate(drawings.scenes(5, 1, (32, 32))):
        large = Image.fromarray(np.uint8(255 * picture[0]))
        for name, image in (("inputs", large.reduce(2)), ("targets", large)):
            (tmp_path / name).mkdir(exist_ok=True)
            image.save(tmp_path / name / f"{number}.png")
    result = t7.finetune(sharpener(), tmp_path, tmp_path / "out.t7", epochs=1, patch=16)
    assert not result.skipped and result.best.score > 20
