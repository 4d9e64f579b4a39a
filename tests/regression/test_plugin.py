import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import t7
from tests.corpus import MODELS
from tests.regression.networks import edit, scale_filter

SUITE = """
import numpy as np, pytest, t7

@pytest.mark.parametrize("name", ["a/b", "a:b"])
def test_digits(t7_baseline, name):
    input = np.full((1, 1, 28, 28), {level} + ord(name[1]) / 100, np.float32)
    assert t7_baseline("digits.t7", input, gradients=False).shape == (1, 10)
    t7_baseline(t7.nn.Dropout(), input, gradients=True, seed=3)
"""


@pytest.fixture
def run_pytest(tmp_path):
    shutil.copy(MODELS / "digits.t7", tmp_path)
    paths = [str(Path(__file__).parents[2]), *sys.path]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*arguments):
        line = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "pytest_t7", *arguments]
        options = {"cwd": tmp_path, "env": os.environ | environment, "capture_output": True}
        return subprocess.run(line, text=True, **options).stdout

    return run


def damage(folder):
    edit(folder / "digits.t7", folder / "digits.t7", lambda file: scale_filter(file["model"][4]))


def test_other_suites_import_neither_numpy_nor_t7(run_pytest, tmp_path):
    test = "import sys\ndef test(): assert not {'numpy', 't7'} & set(sys.modules)"
    (tmp_path / "test_other.py").write_text(test)
    assert "1 passed" in run_pytest()


def test_the_fixture(run_pytest, tmp_path):
    suite = tmp_path / "test_model.py"
    suite.write_text(SUITE.format(level=0))
    assert "is missing; run pytest --t7-update" in run_pytest()
    assert "2 passed" in run_pytest("--t7-update")
    assert len(list(tmp_path.glob("baselines/test_model/*.t7"))) == 4
    assert "2 passed" in run_pytest()
    damage(tmp_path)
    suite.write_text(SUITE.format(level="(name == 'a/b')"))
    report = run_pytest()
    assert "recorded with another input" in report
    assert "first layer that differs: model[4] (nn.SpatialConvolution)" in report


def test_case_files_are_collected(run_pytest, tmp_path):
    shutil.copytree(Path(__file__).parent / "stored", tmp_path / "stored")
    shutil.copy(MODELS / "digits.expected.t7", tmp_path)
    damage(tmp_path)
    report = run_pytest()
    assert "FAILED digits.expected.t7::" in report and "2 passed" in report


def test_an_update_says_what_changed_and_keeps_the_rest(run_pytest, tmp_path, command):
    command("record digits.t7 samples/digit-7.png -o digits.cases.t7")
    (tmp_path / "test_model.py").write_text(SUITE.format(level=0))
    assert run_pytest("--t7-update").count("recorded for the first time") == 4
    for path in tmp_path.glob("baselines/*/*.t7"):
        edit(path, path, lambda cases: cases[0].update(ticket=7))
    damage(tmp_path)
    report = run_pytest("--t7-update", "test_model.py", "digits.cases.t7")
    assert "3 passed" in report and report.count("first layer that differs: model[4]") == 3
    assert "+2.t7" not in report and command("check digits.cases.t7").status == 0
    assert [t7.load(path)[0]["ticket"] for path in tmp_path.glob("baselines/*/*.t7")] == [7] * 4
