import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import t7
from t7 import nn
from t7.data import resizing
from tests.corpus import MODELS
from tests.recipes.networks import (
    chain,
    classifier,
    colour_picture,
    noise_picture,
    pass_through,
    pixels_of,
    with_fields,
)

PHOTO = noise_picture(45, 30)
DIGITS = [MODELS / f"samples/digit-{digit}.png" for digit in "237"]


def test_three_lines():
    classify = t7.Pipeline(MODELS / "digits.t7")
    assert [classify(path).top[0].label for path in DIGITS] == ["2", "3", "7"]
    assert "mean 0.1307, std 0.3081" in classify.notes[1]


def test_scores_are_the_models_own_probabilities():
    checkpoint = t7.load(MODELS / "digits.t7")
    sample = (pixels_of(Image.open(DIGITS[0])) - checkpoint["mean"]) / checkpoint["std"]
    expected = np.exp(t7.load_model(MODELS / "digits.t7").forward(sample[None])).ravel()
    top = t7.Pipeline(MODELS / "digits.t7")(DIGITS[0]).top
    assert_allclose([score for _, score in sorted(top)], expected, rtol=1e-4)


def test_many_give_what_each_gives_alone():
    pipeline = t7.Pipeline(chain(pass_through(side=3), nn.Tanh()))
    sizes = [(9, 9), (9, 9), (12, 9), (9, 9), (330, 300)]  # The last is large enough for a plan.
    pictures = [noise_picture(*size, seed=seed) for seed, size in enumerate(sizes)]
    for picture, result in zip(pictures, pipeline.map(pictures), strict=True):
        assert_allclose(result.output, np.tanh(pixels_of(picture))[:, 1:-1, 1:-1], atol=1e-5)


def test_batch_statistics_are_each_pictures_own():
    model = chain(nn.SpatialBatchNormalization(3, 1e-5, 0.1, False))
    pipeline = t7.Pipeline(model, overrides={"batch_statistics": True})
    for result in pipeline.map([PHOTO, PHOTO.point(lambda value: value // 4)]):
        assert_allclose(result.output.mean(axis=(1, 2)), 0, atol=1e-5)
    assert not model[0].train and not model[0].running_mean.any()


def test_map_raises_at_a_bad_file():
    results = t7.Pipeline(MODELS / "digits.t7").map([DIGITS[0], "missing.png"])
    assert next(results).top[0].label == "2"
    with pytest.raises(t7.T7Error, match=r"missing\.png"):
        next(results)


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Reshape(16, False), nn.Linear(16, 16)],  # a single sample only
        [nn.Linear(16, 16)],  # flat
        [nn.View(-1).setNumInputDims(3), nn.Linear(16, 16)],
    ],
)
def test_each_way_of_taking_a_sample(layers):
    layers[-1].weight[...], layers[-1].bias[...] = np.eye(16), 0
    pictures = [noise_picture(4, 4, 1, seed) for seed in range(3)]
    for picture, result in zip(pictures, t7.Pipeline(chain(*layers)).map(pictures), strict=True):
        assert_allclose(result.output, pixels_of(picture).ravel(), atol=1e-6)


def test_a_tensor_gets_the_batch_axis_that_the_model_needs():
    model = chain(nn.SpatialBatchNormalization(3), nn.ShaveImage(1)).training()
    sample = pixels_of(PHOTO)
    pipeline = t7.Pipeline(model, overrides={"batch_statistics": True})
    assert_allclose(pipeline(sample).output, model.forward(sample[None])[0], atol=1e-5)


def test_sizes_are_padded_to_the_multiple_that_the_branches_need():
    coarse = chain(nn.SpatialMaxPooling(4, 4), nn.SpatialUpSamplingNearest(4), nn.MulConstant(0))
    model = chain(pass_through(), nn.ConcatTable().add(nn.Identity()).add(coarse), nn.CAddTable())
    assert_allclose(t7.Pipeline(model)(PHOTO).picture, pixels_of(PHOTO), atol=1e-6)


@pytest.mark.parametrize("tile", [{}, {"w2nn_input_size": 16}])
def test_waifu2x_with_its_border_and_flat_output(tile):
    layers = pass_through(side=5), nn.SpatialUpSamplingNearest(2), nn.View(-1).setNumInputDims(3)
    model = with_fields(chain(*layers), w2nn_offset=4, w2nn_scale_factor=2, **tile)
    expected = pixels_of(PHOTO).repeat(2, axis=1).repeat(2, axis=2)
    assert_allclose(t7.Pipeline(model)(PHOTO).picture, expected, atol=1e-6)


def test_waifu2x_standardises_each_tile():
    model = with_fields(chain(pass_through()), w2nn_offset=0, w2nn_gcn=True, w2nn_input_size=15)
    tile = pixels_of(PHOTO)[:, 15:, 30:]
    expected = (tile - tile.mean()) / tile.std(ddof=1)
    assert_allclose(t7.Pipeline(model)(PHOTO).output[:, 15:, 30:], expected, atol=1e-5)


@pytest.mark.parametrize("planes", [1, 3])
def test_vdsr_adds_its_output_to_the_enlarged_picture(planes):
    layer = pass_through(planes, gain=0)
    layer.bias[...] = 0.1
    photo = PHOTO.point(lambda value: 80 + value // 4)
    expected = resizing.scale(pixels_of(photo), (60, 90), "bicubic") + 0.1
    assert_allclose(t7.Pipeline(chain(layer), recipe="vdsr")(photo).picture, expected, atol=2e-3)


def test_a_mask_has_the_pictures_size_and_the_recipes_colours():
    picture = colour_picture((40, 20), (0, 0, 255))
    picture.paste((255, 0, 0), (0, 0, 10, 20))
    colours = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    settings = {"size": "20x10", "labels": ["red", "green", "blue"], "colours": colours}
    result = t7.Pipeline(chain(pass_through()), overrides=settings)(picture)
    assert_array_equal(result.mask, np.tile([0] * 10 + [2] * 30, (20, 1)))
    assert_allclose(result.picture[:, 0, [0, -1]].T * 255, colours[::2], atol=1e-4)
    assert result.shares == {"blue": 0.75, "red": 0.25}


def test_keypoints_are_in_the_pictures_own_pixels():
    picture = colour_picture((512, 256), (0, 0, 0))
    picture.paste((255, 255, 255), (400, 40, 408, 48))
    maps = nn.ConcatTable().add(nn.MulConstant(0)).add(nn.SpatialAveragePooling(4, 4, 4, 4))
    point = t7.Pipeline(chain(pass_through(), maps), recipe="hourglass")(picture).keypoints[0]
    assert (point.x, point.y, point.score) == pytest.approx((403.5, 43.5, 1))


def test_a_generator_gives_a_sheet_of_samples():
    model = chain(nn.SpatialFullConvolution(10, 3, 4, 4), nn.Tanh())
    result = t7.Pipeline(model)()
    assert result.picture.shape == (3, 16, 32)
    assert_allclose(result.picture[:, 4:8, 8:12], (result.output[10] + 1) / 2, atol=1e-6)
    with pytest.raises(t7.T7Error, match="give it no picture"):
        t7.Pipeline(model)(PHOTO)


@pytest.mark.parametrize("layer", ["model[1]", "1", "-2", "half"])
@pytest.mark.parametrize("photo", [PHOTO, noise_picture(330, 300)], ids=["eager", "planned"])
def test_features_from_a_layer(layer, photo):
    model = chain(pass_through(), with_fields(nn.MulConstant(0.5), name="half"), nn.Linear(7, 2))
    result = t7.Pipeline(model, overrides={"layer": layer})(photo)
    assert_allclose(result.output, pixels_of(photo) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("keep", "it is 4x30, and the least size that works is 9x6"),
        ("*2", "it is 4x30, and the least size that works is 5x3"),
        ("60", "it is 8x60 once resized, and the least size that works is 9x6"),
    ],
)
def test_a_small_picture_is_told_the_least_size(size, message):
    model = chain(nn.SpatialConvolution(3, 3, 5, 2), pass_through(side=5))
    with pytest.raises(t7.T7Error, match=message):
        t7.Pipeline(model, overrides={"size": size})(noise_picture(4, 30))


def test_a_view_does_not_pass_a_large_picture_off_as_a_batch():
    pipeline = t7.Pipeline(classifier(8, 2), overrides={"size": "keep"})
    with pytest.raises(t7.T7Error, match="not one score for each class"):
        [result.top for result in pipeline.map([noise_picture(9, 9)] * 2)]


def test_nan_is_no_answer():
    model = classifier(8, 2)
    model[-1].bias[0] = np.nan
    with pytest.raises(t7.T7Error, match="NaN"):
        assert t7.Pipeline(model)(PHOTO).top


def test_pickling():
    pipeline = pickle.loads(pickle.dumps(t7.Pipeline(MODELS / "digits.t7")))
    assert pipeline(DIGITS[2]).top[0].label == "7"
