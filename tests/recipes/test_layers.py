"""Features from several layers, and the switches that layers declare."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import t7
from t7 import nn
from t7.recipes.modes import set_modes
from t7.recipes.recipe import Recipe
from tests.recipes.networks import chain, classifier, noise_picture, pass_through, pixels_of

RUN = "run digits.t7 samples/digit-7.png"


def test_every_layer_that_is_named_is_saved_in_that_order(command):
    assert command(f"{RUN} --layer -3 --layer 0 -o both.npz").status == 0
    assert list(np.load("both.npz")) == ["-3", "0"]
    for layer, got in np.load("both.npz").items():
        command(f"{RUN} --layer {layer} -o one{layer}.npy")
        assert_allclose(got, np.load(f"one{layer}.npy"), atol=1e-5)


def test_a_layer_that_gives_a_table_is_saved_item_by_item(command):
    model = chain(nn.ConcatTable().add(nn.Abs()).add(nn.Square()), nn.CAddTable())
    model[1].name = "file"
    t7.save("named.t7", model)
    np.save("x.npy", np.full((1, 3, 2, 2), -2, np.float32))
    assert command("run named.t7 x.npy --layer file --layer 0 -o y.npz").status == 0
    saved = {name: array.max() for name, array in np.load("y.npz").items()}
    assert saved == {"file": 6, "0/0": 2, "0/1": 4}


@pytest.mark.parametrize("side", [9, 330])  # The second is large enough for a plan.
def test_a_later_layer_does_not_change_an_earlier_ones_features(side):
    model, photo = chain(pass_through(gain=-1), nn.ReLU(True)), noise_picture(side, side)
    before, after = t7.Pipeline(model, overrides={"layer": ["0", "1"]})(photo).output
    assert_allclose(before, -pixels_of(photo), atol=1e-6)
    assert not after.any()


def test_several_layers_get_the_size_that_the_deepest_needs():
    pipeline = t7.Pipeline(classifier(32, 5), overrides={"layer": ["0", "3"]})
    assert [one.shape for one in pipeline(noise_picture(50, 40)).output] == [(3, 32, 32), (5,)]


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} --mean 0 --mean 1",
        f"{RUN} -o a.npy --output b.npy",
        "finetune digits.t7 --data a --data b",
        "check . --model a.t7 --model=b.t7",
    ],
)
def test_an_option_with_one_value_is_not_taken_twice(command, line):
    run = command(line)
    assert (run.status, "once" in run.err) == (2, True)


def test_a_layer_declares_which_switch_it_follows():
    class Zoneout(nn.Identity):
        train_effect = "dropout"

    model = chain(Zoneout(), nn.SpatialDropout(), nn.BatchNormalization(1), nn.RReLU())
    for switch, modes in (("dropout", [1, 1, 0, 0]), ("batch_statistics", [0, 0, 1, 0])):
        assert [one.train for one in set_modes(model, Recipe(**{switch: True})).modules] == modes


def test_pictures_do_not_share_the_statistics_of_a_layer_that_keeps_none():
    model = chain(nn.SpatialBatchNormalization(3))
    model[0].track_running_stats = False
    pipeline, photos = t7.Pipeline(model), [noise_picture(5, 5, seed=seed) for seed in range(4)]
    for photo, result in zip(photos, pipeline.map(photos), strict=True):
        assert_allclose(result.output, pipeline(photo).output, atol=1e-5)
