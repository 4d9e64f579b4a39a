"""Torch7 itself loads, runs and trains what t7.save wrote. T7_TH names its `th` or `luajit`."""

import os
import subprocess
from pathlib import Path

import pytest

import t7
from tests.corpus import corpus_files
from tests.layers.recorded import CASES

TH = os.environ.get("T7_TH")

pytestmark = pytest.mark.skipif(not TH, reason="T7_TH does not name a Torch7 interpreter")


def assert_replays(source, folder, ascii):
    cases, path = t7.load(source), folder / "saved.t7"
    t7.save(path, cases, ascii=ascii)
    script = [TH, Path(__file__).with_name("replay.lua"), path, "ascii" if ascii else "binary"]
    run = subprocess.run(script, capture_output=True, text=True, check=False)
    if "unknown Torch class" in run.stderr and "<cudnn." not in run.stderr:
        pytest.skip("it holds a class of another package, which T7_TH_PRELUDE does not define")
    assert (run.stderr, run.stdout.count("passed\t")) == ("", len(cases)), run.stdout


@pytest.mark.parametrize("ascii", [False, True], ids=["binary", "ascii"])
@pytest.mark.parametrize("name", [str(p.relative_to(CASES)) for p in sorted(CASES.glob("*/*.t7"))])
def test_recorded_cases(tmp_path, name, ascii):
    assert_replays(CASES / name, tmp_path, ascii)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_networks(tmp_path, path):
    assert_replays(path, tmp_path, ascii=False)
