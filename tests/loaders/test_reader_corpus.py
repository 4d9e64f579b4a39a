"""The reader and the writer on files that real Torch7 wrote."""

import json

import numpy as np
import pytest

from t7.loaders.format import reader
from t7.loaders.values import Key, TorchObject
from tests.corpus import CORPUS, corpus_files, needs_corpus
from tests.loaders.raw import assert_same, dumps, loads


def public_files(*expectations):
    if CORPUS is None:
        return corpus_files("wild")
    index = json.loads((CORPUS / "wild/index.json").read_text(encoding="utf-8"))
    names = [entry["file"] for entry in index if entry["expect"] in expectations]
    return [pytest.param(CORPUS / "wild" / name, id=name) for name in names]


@pytest.mark.parametrize("path", corpus_files("reference/formats/*.*.t7"))
def test_variants_agree(path):
    binary = path.with_name(f"{path.name.partition('.')[0]}.binary.t7")
    assert_same(reader.read(path), reader.read(binary), sharing="unreferenced" not in path.name)


@needs_corpus
def test_recorded_values():
    values = reader.read(CORPUS / "reference/formats/values.ascii.t7")
    assert values["self"] is values
    assert values["byTable"][Key(values["mixed"])] == "keyed by the table `mixed`"
    assert values["transposed"].base is values["base"].base
    assert_same(values["narrowed"], values["base"][:, 1:])
    assert len(reader.read_all(CORPUS / "reference/formats/three-objects.t7")) == 3


@pytest.mark.parametrize(
    "path", corpus_files("reference/formats/*") + public_files("matches", "loads")
)
def test_round_trip(path):
    value = reader.read(path)
    for ascii in (False, True):
        assert_same(loads(dumps(value, ascii=ascii)), value)


@pytest.mark.parametrize("name", ["classifier.binary", "checkpoint", "two-models", "weights-only"])
@needs_corpus
def test_tensors_equal_those_of_torchfile(name):
    torchfile = pytest.importorskip("torchfile")
    path = CORPUS / f"reference/formats/{name}.t7"
    pending = [(reader.read(path), torchfile.load(path, use_list_heuristic=False))]
    compared = 0
    while pending:
        ours, theirs = pending.pop()
        if isinstance(ours, np.ndarray):
            np.testing.assert_array_equal(ours, theirs)
            compared += 1
        elif isinstance(ours, TorchObject):
            pending.append((ours.fields, theirs._obj))
        elif isinstance(ours, list):
            pending += [(item, theirs[key]) for key, item in enumerate(ours, 1)]
        elif isinstance(ours, dict):
            pending += [(item, theirs[key.encode()]) for key, item in ours.items()]
    assert compared
