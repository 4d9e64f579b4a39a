"""Animations, pages and videos go through a model whole."""

import io
import json
import math
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageSequence
from PIL.TiffImagePlugin import AppendingTiffWriter

import t7
from t7 import nn
from t7.backends.cpu import engine
from tests.recipes.networks import chain, noise_picture, pass_through

COLOURS = [(200, 30, 40), (20, 180, 60), (30, 60, 220)]
FRAMES = [Image.new("RGB", (16, 12), colour) for colour in COLOURS]
DURATIONS = [50, 200, 80]


@pytest.fixture
def run(command):
    """`t7 run` in 0..1, beside models that double a picture and that give its mean colour."""
    t7.save("double.t7", chain(pass_through(), nn.SpatialUpSamplingNearest(2)))
    t7.save("mean.t7", chain(pass_through(), nn.Mean(4), nn.Mean(3)))
    return lambda line: command(f"run {line} --range 0,1 --colour rgb")


def animate(name, frames=FRAMES, **options):
    options = {"duration": DURATIONS, "lossless": True} | options
    frames[0].save(name, save_all=True, append_images=frames[1:], **options)


def frames_of(file):
    with Image.open(file) as image:
        return [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]


def colours_of(file):
    return [frame.getpixel((0, 0))[:3] for frame in frames_of(file)]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_an_animation_keeps_its_format_frames_and_timing(run, suffix):
    animate(f"a.{suffix}", loop=3)
    result = run(f"double.t7 a.{suffix} -o out/")
    assert result.out == f"a.{suffix} -> {Path(f'out/a.{suffix}')}: 3 frames, 32x24\n"
    assert colours_of(f"out/a.{suffix}") == COLOURS
    if suffix != "tif":
        infos = [frame.info for frame in frames_of(f"out/a.{suffix}")]
        assert ([info["duration"] for info in infos], infos[0]["loop"]) == (DURATIONS, 3)
    assert "skipping 1" in run(f"double.t7 a.{suffix} -o out/ --skip-existing").err


@pytest.mark.parametrize("name", ["b.gif", "b.png", "b.webp"])
def test_transparent_frames_do_not_show_each_other(run, name):
    frames = [Image.new("RGBA", (3, 1)) for _ in COLOURS]
    for place, frame in enumerate(frames):
        frame.putpixel((place, 0), COLOURS[place])
    animate("a.png", frames)
    assert run(f"double.t7 a.png --layer 0 --as picture -o {name}").status == 0
    assert_array_equal([np.asarray(one)[0, :, 3] for one in frames_of(name)], np.eye(3) * 255)


def test_pages_may_differ_in_size_and_a_thumbnail_is_no_page(run):
    with Path("a.tif").open("w+b") as file, AppendingTiffWriter(file) as tiff:
        for size, kind in [((8, 6), 0), ((2, 2), 1), ((4, 4), 2)]:
            noise_picture(*size).save(tiff, "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: kind})
            tiff.newFrame()
    run("double.t7 a.tif -o b.tif")
    assert [page.size for page in frames_of("b.tif")] == [(16, 12), (8, 8)]
    assert "differ in size" in run("double.t7 a.tif -o b.gif").err


def test_a_phones_extra_pictures_are_no_frames(run):
    FRAMES[0].save("a.jpg", "MPO", save_all=True, append_images=FRAMES[1:])
    assert run("double.t7 a.jpg -o b.jpg").out.endswith(": 32x24\n")


def test_a_format_of_one_picture_is_refused(run):
    animate("a.gif")
    result = run("double.t7 a.gif -o b.jpg")
    assert (result.status, "several frames" in result.err) == (2, True)
    assert not Path("b.jpg").exists()
    assert "a video is one of .mp4" in run("double.t7 a.gif -o b.avi").err


def test_labels_and_features_for_each_frame(run):
    animate("a.gif")
    lines = map(json.loads, run("mean.t7 a.gif --as labels --json").out.splitlines())
    assert [(one["frame"], one["top"][0]["label"]) for one in lines] == [
        (0, "1"),
        (1, "2"),
        (2, "3"),
    ]
    run("mean.t7 a.gif --as labels --top 1 -o a.csv")
    assert Path("a.csv").read_text().splitlines()[3].startswith("a.gif[2],1,3,")
    run("mean.t7 a.gif -o a.npy")
    assert_allclose(np.load("a.npy") * 255, COLOURS, atol=1e-2)


def test_from_python(run):
    animate("a.gif")
    pipeline = t7.Pipeline("double.t7", overrides={"range": [0, 1], "colour": "rgb"})
    result, file = pipeline(Path("a.gif").read_bytes()), io.BytesIO()
    assert [frame.image.getpixel((0, 0)) for frame in result.frames()] == COLOURS
    result.save(file, "tif")
    assert colours_of(file) == COLOURS
    with pytest.raises(t7.T7Error, match="several frames"):
        result.picture  # noqa: B018
    with Image.open("a.gif") as image:  # one object, which is moved on
        results = pipeline.map(ImageSequence.Iterator(image))
        assert [result.image.getpixel((0, 0)) for result in results] == COLOURS


@pytest.fixture
def av():
    return pytest.importorskip("av")


def film(av, name, sound="aac", count=30, size=(32, 24), turn=0, stamps=None):
    """Flat colours at 30000/1001 frames a second, with a second of a 440 Hz tone."""
    with av.open(name, "w") as output:
        pictures = output.add_stream("libx264", Fraction(30000, 1001), {"crf": "5"})
        pictures.width, pictures.height = size
        if turn:
            pictures.set_display_rotation(turn)
        track = sound and output.add_stream(sound, 48_000, layout="mono")
        for number, stamp in enumerate(stamps or range(count)):
            image = Image.new("RGB", size, COLOURS[number % 3])
            image.paste("white", (0, 0, 8, 8))
            frame = av.VideoFrame.from_image(image)
            frame.pts = stamp
            output.mux(pictures.encode(frame))
        output.mux(pictures.encode())
        if track:
            tone = np.sin(np.arange(48_000) * 2 * np.pi * 440 / 48_000, dtype=np.float32) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            output.mux([*track.encode(frame), *track.encode()])


def watched(av, name):
    with av.open(name) as input:
        frames = list(input.decode(video=0))
        rate = input.streams.video[0].guessed_rate
    return rate, [frame.time for frame in frames], [frame.to_image() for frame in frames]


@pytest.mark.parametrize(
    ("source", "sound", "target"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mov", "pcm_s16le", "b.mp4"),
        ("a.mp4", "aac", "b.webm"),
        ("a.mkv", "flac", "b.mkv"),
        ("a.ts", "mp2", "b.mov"),
    ],
)
def test_a_video_keeps_its_colours_sound_and_frame_rate(run, av, source, sound, target):
    film(av, source, sound)
    for _ in range(2):  # The first result is known as one.
        assert run(f"double.t7 {source} -o {target}").out.endswith(": 30 frames, 64x48\n")
    rate, times, frames = watched(av, target)
    assert rate == Fraction(30000, 1001)
    assert_allclose(np.subtract(times, times[0]), np.arange(30) / float(rate), atol=1e-3)
    assert times[0] < 0.05
    assert_allclose([frame.getpixel((40, 40)) for frame in frames], COLOURS * 10, atol=6)
    with av.open(target) as input:
        samples = np.hstack([frame.to_ndarray() for frame in input.decode(audio=0)])[0]
    assert_allclose(len(samples), 48_000, atol=2100)
    assert_allclose(abs(np.fft.rfft(samples, 48_000)).argmax(), 440, atol=1)


def test_a_turned_video_with_uneven_timing(run, av):
    film(av, "a.mp4", None, turn=-90, stamps=[0, 1, 5, 6, 20])
    run("double.t7 a.mp4 -o b.mp4")
    _, times, frames = watched(av, "b.mp4")
    assert_allclose(times, watched(av, "a.mp4")[1], atol=1e-3)
    assert frames[0].size == (48, 64)
    assert min(frames[0].getpixel((44, 4))) > 240  # A clockwise turn takes the mark to the right.


def test_between_animations_and_videos(run, av):
    animate("a.gif")
    assert run("double.t7 a.gif --size 7x5 --layer 0 --as picture -o b.mp4").status == 0
    _, times, frames = watched(av, "b.mp4")
    assert (times, frames[0].size) == (pytest.approx([0, 0.05, 0.25]), (8, 6))
    run("double.t7 b.mp4 -o c.gif")
    assert [frame.info["duration"] for frame in frames_of("c.gif")] == DURATIONS


@pytest.mark.parametrize("target", ["b.npy", "b.mp4", "b.tif"])
def test_a_longer_video_takes_no_more_memory(run, av, target, monkeypatch):
    monkeypatch.setattr(engine, "_WORTH_A_PLAN", math.inf)
    t7.save("same.t7", chain(nn.Identity()))
    pipeline, peaks = t7.Pipeline("same.t7", overrides={"range": [0, 1], "colour": "rgb"}), []
    for count in (1, 40, 140):  # The first also loads what it needs.
        film(av, "a.mp4", None, count, (128, 128))
        tracemalloc.start()
        pipeline("a.mp4").save(target)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20 * 128 * 128 * 3


def test_bad_videos_and_foreign_files(run, av):
    Path("in").mkdir()
    film(av, "in/good.mp4", None, 3)
    Path("in/cut.mp4").write_bytes(Path("in/good.mp4").read_bytes()[:300])
    Path("in/list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    result = run("double.t7 in -o out")
    assert (result.status, result.err.count("cannot use this video")) == (2, 2)
    assert [path.name for path in Path("out").iterdir()] == ["good.mp4"]
    assert "--overwrite" in run("double.t7 out/good.mp4 -o in/good.mp4").err


def test_a_video_that_is_cut_short_is_named(run, av):
    film(av, "a.mkv", "flac")
    assert "cut short" not in run("mean.t7 a.mkv -o a.npy").err
    Path("a.mkv").write_bytes(Path("a.mkv").read_bytes()[: Path("a.mkv").stat().st_size // 2])
    assert "a.mkv: it seems cut short" in run("mean.t7 a.mkv -o a.npy").err
