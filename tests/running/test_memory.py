import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import t7
from t7 import nn, thread_count
from t7.backends.cpu import engine
from t7.backends.cpu.plan import tiling
from t7.data import images, strips
from t7.running import feeding, streaming
from t7.running.results import Result
from t7.running.stages import Stages


def photo(height, width, channels=3):
    samples = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
    return Image.fromarray(samples)


def upscaler(planes=3):
    t7.manual_seed(0)
    convolution = nn.SpatialConvolution(planes, planes, 3, 3, 1, 1, 1, 1)
    return nn.Sequential().add(convolution).add(nn.SpatialUpSamplingNearest(2))


def saved(path):
    with Image.open(path) as image:
        return np.asarray(image)


RECIPES = [
    (3, {}),
    (3, {"colour": "bgr", "range": [0, 255], "mean": [104, 117, 124], "multiple": 8}),
    (3, {"colour": "yuv", "border": 2}),
    (3, {"median": 3}),
    (3, {"residual": True}),
    (1, {"colour": "y"}),
    (1, {"colour": "y", "chroma": True}),
    (3, {"output": "mask"}),
]


@pytest.mark.parametrize(("planes", "settings"), RECIPES, ids=str)
def test_strips_do_not_show(monkeypatch, planes, settings):
    pipeline = t7.Pipeline(upscaler(planes), overrides={"output": "picture"} | settings)
    whole = pipeline(photo(37, 21)).picture
    monkeypatch.setattr(strips, "_STRIP_PIXELS", 1)
    result = pipeline(photo(37, 21))
    np.testing.assert_allclose(result.picture, whole, rtol=0, atol=1e-6)
    assert_array_equal(result.samples, (result.picture * np.float32(255) + 0.5).astype(np.uint8))


@pytest.mark.parametrize(("planes", "settings"), RECIPES, ids=str)
def test_a_picture_drawn_tile_by_tile_is_the_same(command, monkeypatch, planes, settings):
    monkeypatch.setattr(engine, "_WORTH_A_PLAN", 0)
    monkeypatch.setattr(tiling, "_LARGEST_WHOLE", 20_000)
    monkeypatch.setattr(tiling, "_LARGEST_TILE", 20_000)
    drawn, feed = [], feeding.feed_for_picture
    monkeypatch.setattr(feeding, "feed_for_picture", lambda *a: drawn.append(feed(*a)) or drawn[-1])
    t7.save("m.t7", upscaler(planes))
    photo(61, 75, 4).save("in.png")
    settings = {"version": 1, "output": "picture"} | settings
    Path("r.toml").write_text("".join(f"{k} = {v!r}\n".lower() for k, v in settings.items()))

    assert command("run m.t7 in.png --recipe r.toml -o out.png").status == 0
    t7.Pipeline("m.t7", recipe="r.toml")("in.png").save("whole.png")
    assert_array_equal(saved("out.png"), saved("whole.png"))
    needs_whole = {"median", "residual", "chroma"} & {*settings} or settings["output"] == "mask"
    assert any(samples is not None for samples in drawn) != bool(needs_whole)


def test_saving_takes_less_memory_than_the_output(tmp_path):
    result = t7.Pipeline(upscaler(), overrides={"output": "picture"})(photo(500, 500))
    tracemalloc.start()
    result.save(tmp_path / "a.jpg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * result.output.nbytes


@pytest.mark.parametrize(("size", "most"), [(2**30, 1), (2**28, 3), (1, 5)])
def test_a_queue_is_bounded_by_bytes(monkeypatch, size, most):
    monkeypatch.setattr(thread_count, "_chosen", 4)
    monkeypatch.setattr(streaming, "available_memory", lambda: 2**40)
    counts = []

    def items():
        for number in range(12):
            counts.append(number + 1 - len(done))
            yield number

    def work(item):
        time.sleep(0.002)
        return item

    done = []
    for number in streaming.in_background(work, items(), lambda item: size):
        done.append(number)
    assert done == list(range(12))
    assert max(counts) <= most


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (images, "decoded"),
        (Stages, "_from_picture"),
        (feeding, "feed_samples"),
        (Result, "save"),
        (Image.Image, "save"),
    ],
)
def test_one_input_out_of_memory_does_not_end_the_folder(command, monkeypatch, owner, name):
    monkeypatch.setattr(thread_count, "_chosen", 1)
    Path("in").mkdir()
    photo(30, 40).save("in/a.png")
    photo(20, 20).save("in/b.png")
    function, failures = getattr(owner, name), [MemoryError()]

    def failing_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, failing_once)
    run = command("run upscale2x.t7 in -o out/")
    assert run.status == 2
    assert "a.png: " in run.err and "not enough memory" in run.err
    assert [path.name for path in Path("out").glob("*.png")] == ["b.png"]


def test_a_small_file_of_a_huge_picture_is_refused_before_it_is_decoded(command, spare_memory):
    Image.new("1", (8000, 8000)).save("huge.png")
    spare_memory(300 * 10**6)
    run = command("run upscale2x.t7 huge.png -o out.png")
    assert run.status == 2
    assert "huge.png" in run.err and "decoding it needs 640 MB" in run.err
