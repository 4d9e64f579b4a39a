import struct

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.values import TorchObject
from t7.regression.cases import Case
from tests.corpus import corpus_files
from tests.replaying import assert_passes

torchfile = pytest.importorskip("torchfile")


def test_tied_weights_stay_tied(tmp_path):
    first, second = nn.Linear(3, 2), nn.Linear(2, 3)
    second.weight = first.weight.T
    t7.save(tmp_path / "net.t7", nn.Sequential().add(first).add(second))
    tree = torchfile.load(tmp_path / "net.t7")
    model = t7.from_torchfile(tree)
    assert np.shares_memory(model[0].weight, tree.modules[0].weight)
    t7.save(tmp_path / "again.t7", model)
    for copy in (model.clone(), t7.load(tmp_path / "again.t7"), model.double()):
        copy[0].weight[1, 2] = 7
        assert copy[1].weight[2, 1] == 7


def test_a_view_outside_its_storage_is_refused(tmp_path):
    path = tmp_path / "tensor.t7"
    t7.save(path, np.zeros(5))
    size_and_stride = struct.pack("<qq", 5, 1)
    path.write_bytes(path.read_bytes().replace(size_and_stride, struct.pack("<qq", 5, 10**9)))
    with pytest.raises(t7.T7Error, match="outside its storage"):
        t7.from_torchfile(torchfile.load(path))


@pytest.mark.parametrize("lists", [True, False])
def test_what_torchfile_misreads_is_refused(lists, tmp_path):
    parallel = TorchObject("nn.DataParallelTable", {"modules": [nn.Tanh()]}, 3, [1, 2])
    t7.save(tmp_path / "net.t7", parallel)
    with pytest.raises(t7.T7Error, match=r"use t7\.load"):
        t7.from_torchfile(torchfile.load(tmp_path / "net.t7", use_list_heuristic=lists))


@pytest.mark.parametrize("path", corpus_files("reference/networks/*net.t7"))
def test_networks_match_torch7(path):
    case = t7.from_torchfile(torchfile.load(path, use_list_heuristic=False))[0]
    assert_passes(Case(path.name, case["input"], case["output"], model=case["model"]))
