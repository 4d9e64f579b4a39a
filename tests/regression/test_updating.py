"""`t7 check --update`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.format import reader
from t7.regression.diffing import changes_between
from tests.regression.networks import classifier, edit, pictures, scale_filter
from tests.regression.test_commands import BLAMED, RECORD, STORED, damage_digits

CASES = "cases/digits.t7"


def paths_changed(before, after):
    return {change.path.split(".")[1] for change in changes_between(before, after)}


@pytest.mark.parametrize("flags", ["", "--layers whole", "--layers none --gradients --seed 3"])
def test_it_gives_what_recording_again_would_without_the_picture(command, flags):
    command(f"{RECORD} {flags}")
    damage_digits("digits.t7")
    command(f"{RECORD.replace(CASES, 'cases/again.t7')} {flags}")
    shutil.rmtree("samples")
    run = command(f"check {CASES} --update")
    assert run.status == 0 and "UPDATED digit-7.png" in run.out and "1 updated" in run.out
    assert "at output[0, 8]: expected" in run.out and (BLAMED in run.out or "none" in flags)
    assert changes_between(t7.load(CASES), t7.load("cases/again.t7")) == []
    written = Path(CASES).stat().st_ino
    assert "1 passed" in command(f"check {CASES} --update").out
    assert Path(CASES).stat().st_ino == written


def test_all_else_in_the_file_stays(command):
    command("record upscale2x.t7 samples/digit-7.png -o cases/other.t7")
    command(RECORD)
    (case,), (other,) = t7.load(CASES), t7.load("cases/other.t7")
    t7.save(CASES, [other, case | {"ticket": {"id": 7, "seen": np.arange(3)}}], ascii=True)
    before = t7.load(CASES)
    damage_digits("digits.t7")
    report = json.loads(command(f"check {CASES} --update --json").out)
    assert [case["status"] for case in report["cases"]] == ["pass", "updated"]
    assert changes_between(before[0], t7.load(CASES)[0]) == []
    assert paths_changed(before, t7.load(CASES)) == {"output", "layers", "modelHash"}
    assert reader.read_contents(CASES).ascii


@pytest.mark.parametrize("flags", ["", "--embed"])
def test_another_model_becomes_the_cases_own(command, flags):
    command(f"{RECORD} {flags}")
    damage_digits("changed.t7")
    assert command(f"check {CASES} --model changed.t7 --update").status == 0
    assert command(f"check {CASES} --strict").status == 0
    assert command(f"check {CASES} --model digits.t7").status == 1
    assert "1 passed" in command(f"check {CASES} --model changed.t7 --update").out


def test_a_new_mean_rescales_the_input_and_new_classes_are_taken(command):
    command(RECORD)
    edit("digits.t7", "digits.t7", lambda file: file.update(mean=0.5, classes=list("abcdefghij")))
    run = command(f"check {CASES} --update")
    assert run.status == 0 and "and is 0.5" in run.out
    command(RECORD.replace(CASES, "cases/again.t7"))
    (updated,), (again,) = t7.load(CASES), t7.load("cases/again.t7")
    np.testing.assert_allclose(updated["input"], again["input"], atol=1e-6)
    np.testing.assert_allclose(updated["output"], again["output"], atol=1e-4)
    assert changes_between(updated["recipe"], again["recipe"]) == []


def test_a_new_head_gets_a_new_gradient(command):
    t7.save("net.t7", classifier())
    np.save("x.npy", pictures())
    command("record net.t7 x.npy -o c.t7 --gradients")
    t7.save("net.t7", classifier().add(nn.Linear(3, 5)))
    assert command("check c.t7 --update").status == command("check c.t7 --strict").status == 0
    assert t7.load("c.t7")[0]["gradOutput"].shape == (2, 5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda file: file["model"][4].weight.fill(np.inf), "NaN or infinity"),
        (lambda file: file["model"].insert(nn.Linear(3, 3), 1), "model[0] (nn.Linear)"),
        (lambda file: file.update(recipe={"size": "32x32", "crop": "28"}), "from the picture"),
    ],
)
def test_a_baseline_is_kept_if_no_sound_one_can_be_made(command, change, reason):
    command(RECORD)
    before = Path(CASES).read_bytes()
    edit("digits.t7", "digits.t7", change)
    run = command(f"check {CASES} --update")
    assert run.status == 2 and reason in run.out and Path(CASES).read_bytes() == before


def test_what_torch7_recorded_needs_overwrite(command):
    before = Path("digits.expected.t7").read_bytes()
    assert command("check digits.expected.t7 --update").status == 0
    damage_digits("digits.t7")
    run = command("check digits.expected.t7 --update")
    assert run.status == 2 and "--overwrite" in run.out
    assert Path("digits.expected.t7").read_bytes() == before
    assert command("check digits.expected.t7 --update --overwrite").status == 0
    assert command("check digits.expected.t7").status == 0


def test_a_file_of_version_1_is_updated(command):
    shutil.copytree(STORED, "stored")
    before = t7.load("stored/version-1.cases.t7")
    edit("stored/graph.t7", "stored/graph.t7", lambda graph: graph.parameters()[0][0].__imul__(2))
    assert command("check stored/version-1.cases.t7").status == 1
    assert command("check stored/version-1.cases.t7 --update").status == 0
    assert command("check stored/version-1.cases.t7 --strict").status == 0
    results = {"output", "layers", "modelHash", "gradInput", "gradParameters"}
    assert paths_changed(before, t7.load("stored/version-1.cases.t7")) <= results


@pytest.mark.parametrize("flag", ["--compiled", "--float32", "--model x.onnx"])
def test_it_runs_only_as_recorded(command, flag):
    command(RECORD)
    edit("digits.t7", "digits.t7", lambda file: scale_filter(file["model"][4]))
    run = command(f"check {CASES} --update {flag}")
    assert run.status == 2 and "--update" in run.err
