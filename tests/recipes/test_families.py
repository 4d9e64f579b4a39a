"""Members of a family that its most usual recipe would get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import t7
from t7 import nn
from t7.data import colour
from t7.recipes.choosing import choose
from tests.corpus import CORPUS, needs_corpus
from tests.recipes.networks import chain, colour_picture, pass_through, with_fields


def caffe(**layers):
    return chain(*(with_fields(layer, name=name) for name, layer in layers.items()))


def network_in_network(side, stride, classes, left):
    return caffe(
        conv1=nn.SpatialConvolution(3, 4, side, side, stride, stride),
        cccp1=nn.SpatialConvolution(4, classes, 1, 1),
        pool1=nn.SpatialAveragePooling(left, left, 1, 1),
    )


def test_caffes_network_for_cifar_is_not_enlarged():
    choice = choose(network_in_network(5, 1, 10, 28))
    assert (choice.recipe.fixed_size, choice.recipe.labels) == ((32, 32), ())
    assert choice.recipe.output == "labels" and choice.candidates


def test_caffes_network_in_network_for_imagenet_takes_224():
    assert choose(network_in_network(11, 4, 1000, 54)).recipe.crop == "224x224"


@pytest.mark.parametrize(("classes", "first"), [(8, "0-2"), (2, "male")])
def test_the_age_and_gender_networks(classes, first):
    model = caffe(
        conv1=nn.SpatialConvolution(3, 2, 7, 7, 4, 4),
        pool1=nn.SpatialMaxPooling(8, 8, 8, 8).ceil(),
        view=nn.View(-1).setNumInputDims(3),
        fc8=nn.Linear(98, classes),
    )
    recipe = choose(model).recipe
    assert (recipe.crop, recipe.labels[0]) == ("227x227", first)


@pytest.mark.parametrize("planes", [1, 3])
def test_waifu2x_from_before_its_fields(planes):
    steps = [(pass_through(planes, 3), nn.LeakyReLU(0.1)) for _ in range(7)]
    model = chain(*[layer for step in steps for layer in step][:-1], nn.View(-1).setNumInputDims(3))
    picture = t7.Pipeline(model)(colour_picture((40, 30), (51, 102, 204))).picture
    assert picture.shape == (3, 30, 40)
    assert_allclose(picture[:, 0, 0], [0.2, 0.4, 0.8], atol=1e-3)


@pytest.mark.parametrize(("valid", "tile"), [([100, 256, 512], 256), ([76, 248, 300], 248)])
def test_waifu2x_tiles_as_its_command_does(valid, tile):
    model = with_fields(chain(pass_through()), w2nn_offset=0, w2nn_valid_input_size=valid)
    assert choose(model).recipe.tile == tile


@pytest.mark.parametrize(
    ("planes", "stride", "name", "as_in_training"),
    [(100, 1, "dcgan", True), (32, 1, "dcgan", False), (100, 2, "", False)],
)
def test_a_decoder_keeps_its_running_statistics(planes, stride, name, as_in_training):
    first = nn.SpatialFullConvolution(planes, 3, 4, 4, stride, stride, stride - 1, stride - 1)
    recipe = choose(chain(first, nn.SpatialBatchNormalization(3), nn.Tanh())).recipe
    assert (recipe.name, recipe.batch_statistics) == (name, as_in_training)


def pix2pix(made):
    last = nn.SpatialFullConvolution(2, len(made), 4, 4, 2, 2, 1, 1)
    last.weight[...], last.bias[...] = 0, np.arctanh(made)
    input = nn.Identity()()
    output = nn.Tanh()(last(nn.SpatialConvolution(1, 2, 4, 4, 2, 2, 1, 1)(input)))
    return t7.Pipeline(nn.gModule([input], [output]))(colour_picture((20, 20), "grey")).picture


def test_pix2pix_from_one_plane():
    assert_allclose(pix2pix([0.5])[:, 9, 9], [0.75], atol=1e-5)
    assert_allclose(pix2pix([0.5, 0, -0.5])[:, 9, 9], [0.25, 0.5, 0.75], atol=1e-5)
    assert_allclose(colour.from_rgb(pix2pix([0.1, -0.2]), "lab")[1:, 9, 9], [11, -22], atol=0.5)


@needs_corpus
def test_a_wide_residual_network_may_not_be_cifars():
    choice = choose(t7.load(CORPUS / "reference/networks/wide_resnet.t7")[0]["model"].evaluate())
    assert choice.candidates and not choice.recipe.labels


@needs_corpus
def test_a_doodles_masks_are_not_taken_for_pictures():
    folder = CORPUS / "wild/DmitryUlyanov+online-neural-doodle"
    with pytest.raises(t7.T7Error, match="takes no picture"):
        t7.Pipeline(folder / "starry_night.t7")(folder / "style_mask.png")
