"""An unknown class stops only what has to run it."""

from pathlib import Path

import numpy as np
import pytest

import t7
from t7.export.weights import named_tensors
from tests.loaders.raw import dumps
from tests.loaders.stored import file_of, linear, sample, sequence, stored


def wrapper():
    odd = stored("lab.Odd", table=[sample(5)], gradInput=sample(1))
    nets = {"head": sequence(linear(2, 1)), "boxes": sequence(linear(2, 4), odd)}
    model = stored("nn.DeepThing", trunk=sequence(linear(3, 2)), nets=nets)
    odd.owner = model
    return {"model": model}


def test_the_error_suggests_the_keys_that_run():
    with pytest.raises(t7.T7Error, match=r"\(--key\): model.nets.head, model.trunk$"):
        t7.load_model(file_of(wrapper()))
    assert t7.load_model(file_of(wrapper()), "model.nets.head")(np.ones(2)).shape == (1,)


def test_the_children_of_an_unknown_container_are_suggested():
    with pytest.raises(t7.T7Error, match=r"\(--key\): modules.1$"):
        t7.load_model(file_of(stored("lab.Box", modules=[linear()])))


def test_a_class_that_only_shares_a_name():
    with pytest.raises(t7.T7Error, match=r"nn.LanguageModel at model; t7 has a class of this name"):
        t7.load_model(file_of(stored("nn.LanguageModel", core=linear())))


def test_a_layer_before_an_unknown_one_runs(command):
    Path("m.t7").write_bytes(dumps(sequence(linear(), stored("lab.Odd"), linear(2, 2))))
    np.save("x.npy", sample(4, 3))
    assert "--layer" in command("run m.t7 x.npy").err
    assert command("run m.t7 x.npy --layer 0 -o y.npy").status == 0
    expected = sample(4, 3) @ sample(2, 3).T + sample(2)
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)
    result = t7.Pipeline("m.t7", overrides={"layer": "0"})(sample(4, 3))
    np.testing.assert_allclose(result.output, expected, atol=1e-6)
    status, _, err = command("run m.t7 x.npy --layer 2 -o z.npy")
    assert (status, "lab.Odd at model[1]" in err) == (2, True)


def test_the_weights_inside_a_wrapper_have_names():
    names = set(named_tensors(t7.load(file_of(wrapper()))))
    layers = "trunk.0", "nets.head.0", "nets.boxes.0"
    expected = {f"{layer}.{field}" for layer in layers for field in ("weight", "bias")}
    assert names == expected | {"nets.boxes.1.table.1"}


@pytest.mark.parametrize(
    ("held", "names"),
    [
        (sample(2), ["tensor"]),
        ({"parameters": [sample(2), sample(3)]}, ["parameters.1", "parameters.2"]),
        ({"G": linear(), "D": linear(bias=None)}, ["D.weight", "G.bias", "G.weight"]),
        ({"file": sample(1), "../a": sample(1), ".._a": sample(1)}, [".._a", ".._a_", "file"]),
    ],
)
def test_any_file_with_tensors_converts(command, held, names):
    Path("m.t7").write_bytes(dumps(held))
    assert command("convert m.t7 m.npz").status == 0
    with np.load("m.npz") as written:
        assert sorted(written) == names
        assert all(np.array_equal(array, sample(*array.shape)) for array in written.values())


def test_a_file_without_tensors_does_not(command):
    Path("m.t7").write_bytes(dumps({"epoch": 1}))
    assert "m.t7: it holds no tensors" in command("convert m.t7 m.npz").err
