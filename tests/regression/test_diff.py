"""`t7 diff`."""

import json

import numpy as np
import pytest

import t7
from t7 import nn
from t7.regression.diffing import changes_between
from tests.regression.networks import classifier, convolution, edit, pictures
from tests.regression.test_commands import STORED
from tests.runtime.test_module import chain


def found(first, second):
    return {change.path: (change.kind, change.detail) for change in changes_between(first, second)}


@pytest.mark.parametrize("model", ["digits.t7", STORED / "graph.t7"])
def test_a_file_written_again_is_the_same(command, model):
    command("convert", model, "again.t7", "--ascii", "--no-gradients")
    assert command("diff", model, "again.t7")[:2] == (0, "the same\n")


def test_one_weight_is_found_with_its_position_and_size(command):
    def nudge(file):
        file["model"][4].weight[1, 2, 0, 1] += 0.25

    edit("digits.t7", "b.t7", nudge)
    run = command("diff digits.t7 b.t7 --json")
    (change,), weight = json.loads(run.out)["changes"], t7.load("digits.t7")["model"][4].weight
    assert run.status == 1 and (change["kind"], change["path"]) == ("weights", "model[4].weight")
    assert (change["differing"], change["size"], change["at"]) == (1, weight.size, [1, 2, 0, 1])
    assert change["largest"] == pytest.approx(0.25)
    assert change["relative"] == pytest.approx(0.25 / np.abs(weight).max())
    assert "model[4].weight: 1 of" in command("diff digits.t7 b.t7").out


def test_options_statistics_and_fields():
    first = {"model": classifier(), "epoch": 1, "classes": ["a", "b"], "nan": np.nan, "on": True}
    second = {"model": classifier(), "lr": 0.1, "classes": ["a", "c"], "nan": np.nan, "on": 1}
    first["self"], second["self"] = first, second
    second["model"][3].p = 0.25
    second["model"][1].running_var[2] = np.nan
    second["model"][0].gradWeight[...] = 1
    assert found(first, second) == {
        "classes.2": ("field", "'b' -> 'c'"),
        "epoch": ("field", "only in A: 1"),
        "lr": ("field", "only in B: 0.1"),
        "on": ("field", "true -> 1"),
        "model[1].running_var": ("weights", "1 of 4 differ, as at [2]: 1 -> nan"),
        "model[3].p": ("option", "0.5 -> 0.25"),
    }


def test_a_layer_added_among_its_like_shifts_nothing():
    first = chain(*(layer for _ in range(3) for layer in (convolution(2, 2), nn.ReLU())))
    second = first.clone().insert(nn.ReLU(), 3).insert(convolution(2, 2), 3)
    assert set(found(first, second)) == {"model[2]", "model[3]"}
    assert all(detail.startswith("only in A") for _, detail in found(second, first).values())


def test_classes_types_sharing_and_wiring():
    first = chain(nn.Linear(2, 2), nn.Tanh())
    first.add(first[0].clone())
    second = first.clone()
    second[1], second[2].weight = nn.Sigmoid(), second[0].weight
    assert found(first, second) == {
        "model[1]": ("structure", "nn.Tanh -> nn.Sigmoid"),
        "model[2].weight": ("structure", "only in B: shared with model[0].weight"),
    }
    assert found(first, first.clone().double())["model[0].bias"][1] == "float32 2 -> float64 2"

    def graph(order):
        inputs = [nn.Identity()(), nn.Identity()()]
        return nn.gModule(inputs, [nn.CSubTable()(inputs[::order])])

    assert found(graph(1), graph(-1))["model"][1] == "its nodes are wired differently"


def test_a_bare_network_beside_its_checkpoint(command):
    t7.save("bare.t7", t7.load("digits.t7")["model"])
    run = command("diff digits.t7 bare.t7")
    assert run.status == 1 and run.out.endswith("\n1 difference\n")
    assert command("diff digits.t7 bare.t7 --key model").status == 0
    assert command("diff digits.t7 missing.t7").status == 2


def test_the_growth_is_that_of_each_layers_output(command):
    first, second = classifier(), classifier()
    second[4].weight[1] *= 1.05
    t7.save("a.t7", first)
    t7.save("b.t7", second.clone().insert(nn.Identity(), 1))
    np.save("x.npy", pictures())
    report = json.loads(command("diff a.t7 b.t7 x.npy --json").out)
    outputs = ([net[: end + 1].forward(pictures()) for end in range(7)] for net in (first, second))
    errors = [np.abs(a - b).max() / np.abs(a).max() for a, b in zip(*outputs, strict=True)]
    assert [layer["error"] for layer in report["layers"]] == pytest.approx(errors, rel=1e-3)
    assert errors[3] == 0 < errors[4] and report["output_error"] == report["layers"][-1]["error"]
    assert "0 up to model[3] (nn.Dropout)" in command("diff a.t7 b.t7 --input-shape 1,3,5,5").out


def test_a_second_network_that_does_not_run_is_a_difference(command):
    edit("digits.t7", "b.t7", lambda file: file["model"].add(nn.Linear(3, 3)))
    run = command("diff digits.t7 b.t7 samples/digit-7.png")
    assert run.status == 1 and "B does not run on digit-7.png" in run.out
