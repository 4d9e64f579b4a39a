"""What `Pipeline` takes and gives, and its steps."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import t7
from tests.corpus import MODELS
from tests.recipes.networks import chain, noise_picture, pass_through, pixels_of

PHOTO = noise_picture(12, 8)
CAFFE = {"colour": "bgr", "range": [0, 255], "mean": [104, 117, 124]}


@pytest.fixture
def same():
    return t7.Pipeline(chain(pass_through()), overrides=CAFFE)


def encoded(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file


@pytest.mark.parametrize(
    "form", [encoded, lambda image: encoded(image).getvalue(), np.asarray, lambda image: [image]]
)
def test_forms_of_a_picture(same, form):
    assert_array_equal(same(form(PHOTO)).image, PHOTO)
    assert_array_equal(next(same.map([form(PHOTO)])).image, PHOTO)


def test_grey_and_transparent_frames(same):
    assert_array_equal(same(np.asarray(noise_picture(5, 4, 4))).image, noise_picture(5, 4, 4))
    digit = np.asarray(Image.open(MODELS / "samples/digit-7.png").convert("L"))
    assert t7.Pipeline(MODELS / "digits.t7")(digit).top[0].label == "7"


def test_the_bytes_of_an_array_file_are_tensors(same):
    file = io.BytesIO()
    np.save(file, pixels_of(PHOTO))
    assert_allclose(same(file).output, pixels_of(PHOTO))


def test_map_takes_each_source_before_the_caller_changes_it(same, tmp_path):
    def sources():
        frame = np.zeros((4, 4, 3), np.uint8)
        for level in range(20):
            frame[...] = level
            Image.fromarray(frame).save(tmp_path / "a.png")
            with (tmp_path / "a.png").open("rb") as file:
                yield from (frame, file)
            with Image.open(tmp_path / "a.png") as image:
                yield image

    levels = [result.image.getpixel((0, 0))[0] for result in same.map(sources())]
    assert levels == np.repeat(range(20), 3).tolist()


WRONG = [5, {"a": 1}, object(), [], io.StringIO("a"), b"<html>", np.array(["a"]), [PHOTO, PHOTO]]


@pytest.mark.parametrize("source", WRONG)
def test_a_wrong_input_is_an_error_that_map_can_go_past(same, source):
    with pytest.raises(t7.T7Error):
        same(source)
    first, error, last = same.map([PHOTO, source, PHOTO], return_exceptions=True)
    assert isinstance(error, t7.T7Error)
    assert_array_equal(first.image, last.image)


def test_saving_to_an_open_file(same, tmp_path):
    result, picture, array = same(PHOTO), io.BytesIO(), io.BytesIO()
    result.save(picture)
    assert_array_equal(Image.open(picture), PHOTO)
    result.save(array, "npy")
    assert_array_equal(np.load(io.BytesIO(array.getvalue())), result.output)
    with Path(tmp_path, "a.jpg").open("wb") as file:
        result.save(file)
    assert Image.open(tmp_path / "a.jpg").format == "JPEG"
    with pytest.raises(t7.T7Error, match="binary mode"):
        result.save(io.StringIO())


def test_the_steps_make_up_a_call():
    settings = CAFFE | {"multiple": 8, "residual": True}
    pipeline = t7.Pipeline(chain(pass_through(gain=0.1)), overrides=settings)
    input = pipeline.prepare(PHOTO)
    assert input.shape == (1, 3, 8, 16)
    output = pipeline.model.forward(input)
    assert_array_equal(pipeline.restore(output, PHOTO).picture, pipeline(PHOTO).picture)
    assert_array_equal(pipeline.restore_input(input).image.crop((0, 0, 12, 8)), PHOTO)
    with pytest.raises(t7.T7Error, match="give the source"):
        pipeline.restore(output)


def test_a_gradient_step_on_the_input_comes_back_as_a_picture():
    pipeline = t7.Pipeline(chain(t7.nn.MulConstant(2)), overrides=CAFFE)
    input = pipeline.prepare(Image.new("RGB", (2, 2), (10, 20, 30)))
    wanted = np.zeros_like(pipeline.model.forward(input))
    wanted[0, 0] = 1  # blue
    dreamt = pipeline.restore_input(input + pipeline.model.backward(input, wanted))
    assert dreamt.image.getpixel((0, 0)) == (10, 20, 32)
