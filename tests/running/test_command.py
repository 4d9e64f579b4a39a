import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import t7
from t7 import nn
from tests.corpus import MODELS
from tests.recipes.networks import chain, noise_picture, pass_through, pixels_of

PHOTO = noise_picture(12, 8)


@pytest.fixture
def run(command):
    """`t7 run`, beside a model that gives its picture back and a picture for it."""
    t7.save("same.t7", chain(pass_through()))
    PHOTO.save("photo.png")
    return lambda line, *more: command(f"run {line}", *more)


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*"))


def table(path):
    return list(csv.reader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_labels_go_to_standard_output_and_the_recipe_to_standard_error(run):
    result = run("digits.t7 samples/digit-7.png --top 1")
    assert result.out == f"{Path('samples/digit-7.png')}: 7 (100.0%)\n"
    assert "input: resized to 28x28 (bilinear); grey in 0..1, mean 0.1307" in result.err


def test_json(run):
    found = lines(run("digits.t7 samples --json"))
    assert [line["top"][0]["label"] for line in found[:3]] == ["2", "3", "7"]
    assert list(found[0]) == ["input", "top"]
    assert [list(guess) for guess in found[0]["top"]] == [["label", "score"]] * 5


def test_a_picture_goes_to_a_folder_named_after_the_model(run):
    assert run("upscale2x.t7 samples/lake.png").status == 0
    expected = t7.load_model("upscale2x.t7").forward(pixels_of(Image.open("samples/lake.png")))
    assert_allclose(
        pixels_of(Image.open("upscale2x-out/lake.png")), expected.clip(0, 1), atol=0.002
    )


def test_flags_change_the_input(run):
    run("same.t7 photo.png -o x.npy --colour bgr --range 0,255 --mean 1,2,3 --std 2")
    expected = (pixels_of(PHOTO)[::-1] * 255 - np.reshape([1, 2, 3], (3, 1, 1))) / 2
    assert_allclose(np.load("x.npy"), expected, atol=1e-4)


def test_pictures_as_people_save_them(run):
    Path("in").mkdir()
    flat, exif = PHOTO.quantize(16).convert("RGB"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    flat.rotate(90, expand=True).save("in/turned.PNG", exif=exif)
    flat.quantize(16).save("in/palette [1].gif")
    flat.convert("CMYK").save("in/été à Nîmes.TIFF")
    flat.save("in/lossless.webp", lossless=True)
    for other in ("notes.txt", "Thumbs.db", "._turned.PNG"):
        Path("in", other).write_text("no picture")
    assert run("same.t7 in -o out").status == 0
    assert files("out") == ["lossless.png", "palette [1].png", "turned.png", "été à Nîmes.png"]
    for path in Path("out").iterdir():
        assert_array_equal(Image.open(path), flat)


def test_alpha_survives(run):
    clear = noise_picture(12, 8, 4)
    clear.save("clear.png")
    run("same.t7 clear.png -o same.png")
    assert_array_equal(Image.open("same.png"), clear)
    run("upscale2x.t7 clear.png -o large.png")
    assert np.asarray(Image.open("large.png")).shape == (16, 24, 4)
    assert "colours under its transparency" in run("digits.t7 clear.png").err


def test_a_bad_file_is_named_and_the_rest_are_finished(run):
    Path("samples/digit-4.png").write_text("<html>")
    result = run("digits.t7 missing.png samples --json")
    assert (result.status, len(lines(result))) == (2, 4)
    for words in ("missing.png", "digit-4.png: not an image", "2 of 6 inputs failed"):
        assert words in result.err


def test_one_stem_never_gives_one_output(run):
    names = ["a/cat.png", "b/cat.png", "b/cat-2.png", "a/dog.png", "a/dog.bmp", "a/sub/dog.png"]
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        noise_picture(4, 4, seed=seed).save(name)
    refused = run("same.t7 a b -o out")
    assert (refused.status, "--full-names" in refused.err, Path("out").exists()) == (2, True, False)
    found = lines(run("same.t7 a b -o out --json --full-names"))
    assert len(files("out")) == len(found) == 6
    for line in found:
        assert_array_equal(Image.open(line["output"]), Image.open(line["input"]))


@pytest.mark.parametrize(
    "line",
    [
        "same.t7 photo.png -o photo.png",
        "same.t7 photo.png -o .",
        "same.t7 samples -o samples/../samples",
        "same.t7 photo.png -o link.png",
        "digits.t7 photo.png --labels names.csv -o names.csv",
    ],
)
def test_an_input_is_never_overwritten(run, line):
    Path("link.png").hardlink_to("photo.png")
    Path("names.csv").write_text("\n".join("abcdefghij"))
    before = {name: Path(name).read_bytes() for name in files(".")}
    result = run(line)
    assert (result.status, "would overwrite the input" in result.err) == (2, True)
    assert {name: Path(name).read_bytes() for name in files(".")} == before


def test_earlier_results_among_the_inputs_are_not_run_again(run):
    for _ in range(2):
        assert len(lines(run("same.t7 samples -o samples/out --json"))) == 4


def test_skip_existing_continues_a_folder(run):
    run("same.t7 samples -o out --format webp")
    Path("out/digit-3.webp").unlink()
    result = run("same.t7 samples -o out --format webp --skip-existing --json")
    assert [Path(line["output"]).name for line in lines(result)] == ["digit-3.webp"]
    assert "skipping 3" in result.err


@pytest.mark.parametrize("cut", [0, 5, 45])
def test_skip_existing_continues_a_table(run, cut):
    run("digits.t7 samples -o whole.csv --top 2")
    rows = Path("whole.csv").read_bytes().splitlines(keepends=True)
    Path("part.csv").write_bytes(b"".join(rows[:5]) + b"".join(rows[5:])[:cut])
    run("digits.t7 samples -o part.csv --top 2 --skip-existing")
    assert [row[:3] for row in table("part.csv")] == [row[:3] for row in table("whole.csv")]


def test_a_files_text_stays_text(run):
    checkpoint = t7.load("digits.t7")
    checkpoint["classes"][7] = "=cmd()\x1b[2J[red]"
    t7.save("odd.t7", checkpoint)
    assert "=cmd()\\x1b[2J[red] (100.0%)" in run("odd.t7 samples/digit-7.png").out
    run("odd.t7 samples/digit-7.png -o out.csv")
    assert table("out.csv")[1][1:3] == ["1", "'=cmd()\\x1b[2J[red]"]


def test_tensors_are_fed_as_they_are(run):
    case = t7.load("digits.expected.t7")[0]
    np.save("batch.npy", case["input"])
    result = run("digits.t7 batch.npy -o scores.npy --json --mean 9")
    assert_allclose(np.load("scores.npy"), case["output"], atol=1e-3)
    assert [int(line["top"][0]["label"]) for line in lines(result)] == [*case["output"].argmax(1)]
    assert "--mean changes nothing" in result.err


def test_tables_of_tensors_in_and_out(run):
    t7.save("two.t7", nn.ConcatTable().add(nn.CAddTable()).add(nn.CSubTable()))
    np.savez("pair.npz", [5.0, 6.0], [1.0, 2.0])
    assert run("two.t7 pair.npz -o out").status == 0
    assert [array.tolist() for array in np.load("out/pair.npz").values()] == [[6, 8], [4, 4]]
    assert "skipping 1" in run("two.t7 pair.npz -o out --skip-existing").err


def test_layer(run):
    run("digits.t7 samples/digit-7.png --layer 0 -o first.npy")
    assert np.load("first.npy").shape[0] == t7.load_model("digits.t7")[0].nOutputPlane


def test_seed(run):
    t7.save("noisy.t7", chain(pass_through(), nn.Dropout(0.5)))
    for name, seed in zip("abc", [1, 1, 2], strict=True):
        run(f"noisy.t7 photo.png --dropout --seed {seed} -o {name}.png")
    a, b, c = (Path(f"{name}.png").read_bytes() for name in "abc")
    assert a == b != c


def test_key_skip_and_plugin(run):
    t7.save("odd.t7", {"netG": chain(pass_through(), nn.Abs()), "netD": nn.Linear(2, 2)})
    Path("odd.t7").write_bytes(Path("odd.t7").read_bytes().replace(b"nn.Abs", b"run.Ox"))
    assert "run.Ox" in run("odd.t7 photo.png --key netG").err
    run("odd.t7 photo.png --key netG --skip run.Ox -o skipped.png")
    assert_array_equal(Image.open("skipped.png"), PHOTO)
    Path("ox.py").write_text(
        "import t7\n@t7.layer('run.Ox')\nclass Ox(t7.nn.Module):\n"
        "    def compute(self, input): return 1 - input"
    )
    run("odd.t7 photo.png --key netG --plugin ox.py -o negative.png")
    assert_array_equal(Image.open("negative.png"), 255 - np.asarray(PHOTO))


def test_a_pytorch_device(run):
    pytest.importorskip("torch")
    own, bridged = (lines(run(f"digits.t7 samples --json {flag}")) for flag in ("", "--device cpu"))
    for ours, theirs in zip(own, bridged, strict=True):
        assert ours["top"][0] == pytest.approx(theirs["top"][0], abs=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("digits.t7", "give the model an input"),
        ("digits.t7 photo.png -o x.png", "cannot write labels to x.png"),
        ("digits.t7 photo.png --skip-existing", "give -o"),
        ("digits.t7 photo.png --tf32", "only to --device cuda"),
        ("digits.t7 photo.png --layer fc7", "has no layer 'fc7'"),
        ("digits.t7 photo.png --recipe enet", "--size 28x28 --colour y works"),
        ("same.t7 samples -o x.png", "can hold one result, and there are 4"),
        ("same.t7 photo.png -o x.csv", "holds labels or keypoints"),
        ("same.t7 photo.png -o x.docx", "use an image extension"),
        ("same.t7 photo.png -o x.png --format jpg", "--format is for a folder"),
        ("same.t7 photo.png -o digits.t7/", "is a file"),
    ],
)
def test_refusals(run, line, message):
    before = files(".")
    result = run(line)
    assert (result.status, result.out, files(".")) == (2, "", before)
    assert message in result.err


def test_a_small_run_imports_only_what_it_needs(tmp_path):
    script = (
        "import atexit, sys; from t7.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    arguments = ["run", MODELS / "digits.t7", shutil.copy(MODELS / "samples/digit-7.png", tmp_path)]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=MODELS.parent)
    heavy = {"torch", "distributed", "rich.progress", "t7.backends.cpu.plan", "t7.training"}
    assert b": 7 (" in output
    assert heavy.isdisjoint(output.decode().split())


def test_a_classifier_of_tensors_with_labels_that_the_terminal_lacks(run, monkeypatch):
    model = chain(nn.Linear(5, 2), nn.SoftMax())
    model[0].weight[...], model[0].bias[...] = 0, np.log([1, 3])
    t7.save("plain.t7", model)
    np.save("x.npy", np.ones(5))
    Path("names.txt").write_text("tea\ncafé\n", encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    run("plain.t7 x.npy --labels names.txt")
    assert terminal.buffer.getvalue().strip() == b"x.npy: caf\\xe9 (75.0%), tea (25.0%)"
