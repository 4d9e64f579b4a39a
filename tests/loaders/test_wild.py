"""Files that other people saved and published."""

import json

import numpy as np
import pytest

import t7
from t7.inspection.contents import inspect_file
from t7.loaders.format import reader
from t7.regression.cases import Case, read_cases
from tests.corpus import CORPUS, corpus_files
from tests.loaders.stored import saved
from tests.replaying import assert_passes


def entries(expectation, why=""):
    if CORPUS is None:
        return corpus_files("wild")
    index = json.loads((CORPUS / "wild/index.json").read_text(encoding="utf-8"))
    chosen = [e for e in index if e["expect"] == expectation and why in e.get("why", "")]
    return [pytest.param(e, id=e["file"]) for e in chosen]


def wild(name):
    return CORPUS / "wild" / name


def recorded(entry):
    if "expected" in entry:
        return read_cases(wild(entry["expected"]))
    return [Case(entry["file"], t7.load(wild(entry["input"])), t7.load(wild(entry["output"])))]


@pytest.mark.parametrize("entry", entries("matches"))
def test_output_matches_before_and_after_saving(entry):
    stored = t7.load(wild(entry["file"]))
    for case in recorded(entry):
        for checkpoint in (stored, t7.load(saved(stored))):
            assert_passes(case, (checkpoint[case.key] if case.key else checkpoint).evaluate())
        assert_passes(case, t7.load_model(wild(entry["file"]), case.key))


@pytest.mark.parametrize("entry", entries("loads"))
def test_file_opens_and_shows_its_classes(entry):
    report = inspect_file(wild(entry["file"]))
    assert report["holds"]
    for network in report["networks"]:
        assert all("(" not in name for name in network["unsupported"]), "a sound layer was refused"
        assert network["layers"][0]["class"] == network["class"]


@pytest.mark.parametrize("entry", entries("refused", "truncated"))
def test_file_is_refused_with_its_cause(entry):
    with pytest.raises(t7.T7Error, match=r"truncated.*at byte"):
        t7.load_model(wild(entry["file"]))


@pytest.mark.parametrize("entry", entries("refused", "2011"))
def test_a_face_detector_that_the_last_torch7_refuses(entry):
    model, stored = t7.load_model(wild(entry["file"])), reader.read(wild(entry["file"]))
    assert model(np.random.default_rng(0).random((1, 32, 32))).shape == (2, 1, 1)
    if "input" in stored.modules[0]:  # the file keeps its last pass, to six digits
        np.testing.assert_allclose(model(stored.modules[0].input), stored.output, atol=1e-4)
