"""`t7 check` on a file whose network is the same, but whose recipe is not."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import t7

RECORD = "record digits.t7 samples/digit-7.png -o a.cases.t7"
WITHOUT_STATEMENT = Path(__file__).parent / "stored/version-1-picture.t7"
BACKWARDS = list("9876543210")


def change(target="digits.t7", **fields):
    checkpoint = t7.load("digits.t7") | fields
    t7.save(target, {name: value for name, value in checkpoint.items() if value is not None})


@pytest.mark.parametrize("target", ["digits.t7", "other.t7"])
@pytest.mark.parametrize(
    ("fields", "setting"),
    [
        ({"mean": 0.9}, "mean was 0.1307, and is 0.9"),
        ({"std": None}, "std was 0.3081, and is not stated"),
        ({"mean": np.eye(28)}, "mean was 0.1307, and is 0 to 1 by pixel"),
        ({"classes": BACKWARDS}, "labels was 0,1,2"),
        ({"inputSize": 29}, "size was 28x28, and is 29x29"),
        ({"recipe": {"resample": "simple"}}, "resample was bilinear, and is simple"),
    ],
)
def test_a_changed_setting_fails(command, target, fields, setting):
    command(RECORD)
    change(target, **fields)
    run = command("check a.cases.t7", *["--model", target] * (target == "other.t7"))
    assert (run.status, setting in run.out) == (1, True)


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {"epoch": 3}),
        ("", {"mean": np.float32([0.1307])}),
        ("--mean 0.2", {"mean": 0.9}),
        ("--recipe mnist", {"mean": 0.9, "classes": BACKWARDS}),
    ],
)
def test_a_change_that_alters_no_answer_passes(command, flags, fields):
    command(f"{RECORD} {flags}")
    change(**fields)
    assert command("check a.cases.t7").status == 0


@pytest.mark.parametrize(("fields", "status"), [({"mean": 0.9}, 0), ({"classes": BACKWARDS}, 1)])
def test_only_class_names_matter_to_tensors(command, fields, status):
    command("record digits.t7 --input-shape 1,1,28,28 -o a.cases.t7")
    change(**fields)
    assert command("check a.cases.t7").status == status


def test_a_bare_network_stands_in_for_its_checkpoint(command):
    command(RECORD)
    t7.save("bare.t7", t7.load_model("digits.t7"))
    run = command("check a.cases.t7 --model bare.t7")
    assert (run.status, "only the network is checked: mean" in run.out) == (0, True)


def test_a_case_that_holds_no_statement(command):
    """It was recorded with `--std 0.5`."""
    shutil.copy(WITHOUT_STATEMENT, "a.cases.t7")
    assert command("check a.cases.t7").status == 0
    change("other.t7", epoch=3)
    assert command("check a.cases.t7 --model other.t7").status == 0
    change("other.t7", classes=BACKWARDS)
    assert command("check a.cases.t7 --model other.t7").status == 1
    change(mean=0.9)
    assert "mean was 0.1307, and is 0.9" in command("check a.cases.t7").out
