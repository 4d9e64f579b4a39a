"""`t7 record` and `t7 check`, as a user runs them."""

import hashlib
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import t7
from t7.backends.cpu.plan.compiled import Compiled
from t7.data.images import read_image
from tests.corpus import CORPUS, corpus_files, needs_corpus
from tests.regression.networks import classifier, edit, pictures, scale_filter

STORED = Path(__file__).parent / "stored"
RECORD = "record digits.t7 samples/digit-7.png -o cases/digits.t7"
BLAMED = "first layer that differs: model[4] (nn.SpatialConvolution)"


def damage_digits(target):
    edit("digits.t7", target, lambda checkpoint: scale_filter(checkpoint["model"][4]))


def test_the_examples_pass(command):
    run = command("check .")
    assert run.status == 0
    assert "digits.expected.t7" in run.out and "upscale2x.expected.t7" in run.out


@needs_corpus
def test_the_legacy_cases_pass(command):
    run = command("check", CORPUS / "reference/legacy")
    assert (run.status, run.out.splitlines()[-1]) == (0, "23 passed")


def test_what_a_baseline_holds(command):
    assert command(RECORD).status == 0
    (case,), checkpoint = t7.load("cases/digits.t7"), t7.load("digits.t7")
    assert (case["version"], case["name"], case["key"]) == (1, "digit-7.png", "model")
    assert case["modelFile"] == "../digits.t7"
    assert case["modelHash"][7:] == hashlib.sha256(Path("digits.t7").read_bytes()).hexdigest()
    assert case["mode"] == {"batchStatistics": False, "dropout": False}
    assert case["recipe"]["mean"] == pytest.approx(np.ravel(checkpoint["mean"]))
    assert case["input"].shape == (1, 1, 28, 28)
    assert checkpoint["classes"][case["output"].argmax()] == "7"
    assert len(case["layers"]) == len(checkpoint["model"].listModules())
    assert "gradInput" not in case and "model" not in case


@pytest.mark.parametrize("flags", ["", "--layers whole", "--gradients"])
def test_a_scaled_filter_is_named(command, flags):
    command(f"{RECORD} {flags}")
    assert command("check cases --strict").status == 0
    damage_digits("digits.t7")
    run = command("check cases")
    assert run.status == 1
    assert BLAMED in run.out and "file has changed" in run.out


def test_without_recorded_layers_the_original_model_supplies_them(command):
    damage_digits("changed.t7")
    run = command("check digits.expected.t7 --model changed.t7")
    assert run.status == 1 and BLAMED in run.out
    damage_digits("digits.t7")
    assert "no per-layer outputs" in command("check digits.expected.t7").out


def test_a_baseline_moves_with_its_model_or_holds_it(command, monkeypatch):
    command(RECORD)
    command("record digits.t7 --input-shape 2,1,28,28 --embed -o whole.t7")
    Path("moved").mkdir()
    shutil.move("cases", "moved")
    run = command("check moved")
    assert run.status == 2 and "digits.t7 is missing" in run.out
    shutil.move("digits.t7", "moved")
    assert command("check moved whole.t7").status == 0


def test_only_a_baseline_is_overwritten_and_only_on_request(command):
    command(RECORD)
    before = Path("cases/digits.t7").read_bytes(), Path("digits.t7").read_bytes()
    run = command(f"{RECORD} --gradients")
    assert run.status == 2 and "--update" in run.err
    assert command("record digits.t7 samples/digit-7.png --update -o digits.t7").status == 2
    assert command(f"{RECORD} missing.png --update").status == 2
    assert (Path("cases/digits.t7").read_bytes(), Path("digits.t7").read_bytes()) == before
    assert command(f"{RECORD} --gradients --update").status == 0
    assert "gradInput" in t7.load("cases/digits.t7")[0]


def test_random_inputs_follow_the_seed(command):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        command(f"record upscale2x.t7 --input-shape 1,3,8,8 --count 2 --seed {seed} -o {name}")
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert len({case["input"].tobytes() for name in "ac" for case in t7.load(name)}) == 4


def test_the_two_switches_are_separate_and_stored(command):
    t7.save("net.t7", classifier())
    outputs = set()
    for flags in ["", "--dropout", "--batch-statistics", "--dropout --batch-statistics"]:
        command(f"record net.t7 --input-shape 2,3,5,5 --size 5x5 --seed 3 --update -o c.t7 {flags}")
        assert command("check c.t7 --strict").status == 0
        outputs.add(t7.load("c.t7")[0]["output"].tobytes())
    assert len(outputs) == 4


def test_the_compiled_plan_draws_the_same_noise_and_can_fail(command, monkeypatch):
    t7.save("net.t7", classifier())
    command("record net.t7 --input-shape 2,3,5,5 --size 5x5 --dropout --gradients -o c.t7")
    assert command("check . --compiled").out.endswith("\n3 passed\n")
    monkeypatch.setattr(Compiled, "__call__", lambda self, x: self.model(x) * 1.01)
    run = command("check c.t7 --compiled")
    assert run.status == 1 and "match when run eagerly" in run.out


def test_a_difference_in_gradients_alone_is_explained(command):
    edit("digits.expected.t7", "digits.expected.t7", lambda cases: cases[0]["gradInput"].fill(1))
    run = command("check digits.expected.t7")
    assert run.status == 1 and "only gradients differ" in run.out


def test_a_device_gives_gradients_too_but_not_our_noise(command):
    pytest.importorskip("torch")
    t7.save("net.t7", classifier())
    line = "record net.t7 --input-shape 2,3,5,5 --size 5x5 --gradients --batch-statistics"
    command(f"{line} -o a.t7")
    command(f"{line} --dropout -o b.t7")
    cases = json.loads(command("check a.t7 b.t7 --device cpu --json").out)["cases"]
    assert [(case["status"], len(case["fields"])) for case in cases] == [("pass", 3), ("skip", 0)]
    edit("net.t7", "net.t7", lambda model: scale_filter(model[4]))
    assert BLAMED in command("check a.t7 --device cpu").out


def test_the_recipe_chooses_the_network_and_its_tiles(command):
    t7.save("two.t7", {"small": classifier(), "big": t7.load("upscale2x.t7")})
    Path("r.toml").write_text('key = "big"\ntile = 72\nborder = 4\nscale = 2\n')
    run = command("record two.t7 samples/lake.png --recipe r.toml --layers none -o c.t7")
    assert run.out == "recorded 4 cases in c.t7\n"
    assert {case["input"].shape for case in t7.load("c.t7")} == {(1, 3, 72, 72)}
    assert command("check c.t7").status == 0


def test_a_float64_model_keeps_its_type_unless_asked(command):
    t7.save("net.t7", classifier().double())
    for flag, tolerance in [("", 1e-6), ("--float32", 1e-4)]:
        command(f"record net.t7 --input-shape 2,3,5,5 --size 5x5 --update -o c.t7 {flag}")
        worst = json.loads(command("check c.t7 --json").out)["cases"][0]["worst"]
        assert (worst["tolerance"], worst["error"]) == (tolerance, 0)


def test_tolerances_can_be_set(command):
    damage_digits("digits.t7")
    assert command("check digits.expected.t7 --tolerance 0.9").status == 0
    assert command("check digits.expected.t7 --tolerance 0.9 --gradient-tolerance 1e-3").status == 1


SAVERS = {
    "binary.t7": t7.save,
    "ascii.txt": lambda path, array: t7.save(path, array, ascii=True),
    "array.npy": np.save,
    "arrays.npz": np.savez,
}


@pytest.mark.parametrize("name", SAVERS)
def test_plain_pairs(command, name):
    model, line = classifier(), f"check --model net.t7 --input in-{name} --output out-{name}"
    t7.save("net.t7", model)
    output = model.forward(pictures())
    SAVERS[name](f"in-{name}", pictures())
    for expected, status in [(output * 1.01, 1), (output[0], 1), (output, 0)]:
        SAVERS[name](f"out-{name}", expected)
        assert command(line).status == status
    assert command(f"{line} --batch-statistics").status == 1


def test_a_table_comes_from_one_npz_or_from_several_files(command):
    t7.save("net.t7", t7.nn.CSubTable())
    np.savez("both.npz", first=[5.0], second=[3.0])
    for name, value in [("a", 5.0), ("b", 3.0), ("out", 2.0)]:
        np.save(name, [value])
    assert command("check --model net.t7 --input both.npz --output out.npy").status == 0
    assert command("check --model net.t7 --input a.npy --input b.npy --output out.npy").status == 0


@pytest.mark.parametrize("net", corpus_files("wild/arrybn+opencv_extra/*_net.txt"))
def test_published_pairs(command, net):
    input, output = (net.with_name(net.name[:-7] + end) for end in ("input.txt", "output.txt"))
    assert command("check --model", net, "--input", input, "--output", output).status == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check", "give either"),
        ("check --input a.npy --output b.npy", "give either"),
        ("check . --dropout", "its own mode"),
        ("check samples", "no case file"),
        ("check digits.t7", "holds no cases"),
        ("check . missing.t7", "No such file"),
        ("check . --tf32", "only to --device cuda"),
        ("check . --junit digits.t7", "--overwrite"),
        ("check . --tolerance nan", "finite number"),
        ("record digits.t7 -o c.t7", "--input-shape"),
        ("record digits.t7 --input-shape 1,5,28,28 -o c.t7", "model[0]"),
    ],
)
def test_bad_usage(command, line, message):
    run = command(line)
    assert run.status == 2 and message in run.out + run.err


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 2}, "needs a newer t7"),
        ({"output": "text"}, "output is not a tensor"),
        ({"output": {}}, "nothing to compare"),
        ({"gradOutput": None}, "no gradOutput"),
        ({"layers": [{"path": "model"}]}, "needs a path"),
        ({"model": 3}, "should be Module"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_damaged_case_is_an_error(command, fields, message):
    edit("digits.expected.t7", "digits.expected.t7", lambda cases: cases[0].update(fields))
    run = command("check .")
    assert run.status == 2 and message in run.out


def test_a_run_that_skips_every_case_is_an_error(command):
    edit("digits.expected.t7", "digits.expected.t7", lambda cases: cases[0].update(test="a.py::b"))
    assert command("check .").out.endswith("1 passed, 1 skipped\n")
    run = command("check digits.expected.t7")
    assert run.status == 2 and "nothing was checked" in run.err


def test_a_truncated_baseline_in_a_folder_is_not_passed_over(command):
    Path("cut.t7").write_bytes(Path("digits.expected.t7").read_bytes()[:500])
    assert command("check .").status == 2


def test_reports(command):
    name = 'a <b> & "c" \x1b[31m \udcff \uffff [red]'
    command(RECORD)
    edit("cases/digits.t7", "cases/digits.t7", lambda cases: cases[0].update(name=name))
    edit("digits.t7", "digits.t7", lambda file: scale_filter(file["model"][4], np.nan))
    run = command("check cases upscale2x.expected.t7 nowhere.t7 --json --junit out/junit.xml")
    report = json.loads(run.out, parse_constant=pytest.fail)
    failed = report["cases"][0]
    assert (report["failed"], report["errors"], failed["name"]) == (1, 1, name)
    assert failed["first_layer"]["layer"] == "model[4] (nn.SpatialConvolution)"
    assert failed["worst"]["error"] is None and failed["worst"]["detail"].endswith("got nan")
    root = ElementTree.parse("out/junit.xml").getroot()
    assert (root.get("failures"), root.get("errors")) == ("1", "1")
    assert int(root.get("tests")) == len(root.findall(".//testcase")) == len(report["cases"])
    assert root.find(".//testcase").get("name").startswith('a <b> & "c"')
    assert BLAMED in root.find(".//failure").text
    assert "\x1b" not in command("check cases").out


def test_a_picture_shows_where_an_image_differs(command):
    command("record upscale2x.t7 --input-shape 1,3,8,8 -o c.t7")
    assert command("check c.t7 --pictures drawn").status == 0
    assert not Path("drawn").exists()
    edit("c.t7", "c.t7", lambda cases: cases[0]["output"][0, :, :4, :4].fill(1.4))
    (case,) = json.loads(command("check c.t7 --pictures drawn --json").out)["cases"]
    pixels = read_image(case["picture"]).pixels
    expected, got, difference = (panel[:, 30:-8, 16:-8] for panel in np.array_split(pixels, 3, 2))
    assert expected[:, :50, :50].min() == 1 > got[:, :50, :50].min()
    assert difference[0, :50, :50].min() == 1 and difference[:, 100:].max() == 0


@pytest.mark.parametrize("name", ["version-1.cases.t7", "torch7.cases.t7"])
def test_stored_baselines_still_pass_and_locate_a_change_inside_a_graph(command, name):
    """graph.t7 was built in Torch7, where docs/record_case.lua recorded torch7.cases.t7."""
    report = json.loads(command("check --strict --json", STORED / name).out)
    assert [(case["status"], case["layers_compared"]) for case in report["cases"]] == [("pass", 14)]
    edit(STORED / "graph.t7", "changed.t7", lambda model: scale_filter(model[1][4][0]))
    run = command("check --model changed.t7", STORED / name)
    assert run.status == 1 and "differs: model[1][4][0] (nn.SpatialConvolution)" in run.out
