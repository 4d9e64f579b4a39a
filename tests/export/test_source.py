"""`t7 convert IN OUT.py`. Every recorded case also goes through it in test_cases.py."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import nn
from t7.export import dynamic_axes
from t7.layers.shorthand import branches, series
from t7.recipes.inputs import prepare
from t7.recipes.library import read_recipe
from t7.recipes.recipe import Recipe
from t7.regression import running
from t7.regression.cases import read_cases
from t7.runtime.nested import leaves, map_nested
from tests.corpus import CORPUS, corpus_files, needs_corpus
from tests.export.checks import assert_close, exported

torch = pytest.importorskip("torch")
writing = pytest.importorskip("t7.export.source.writing")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_passes_ruff(path):
    pytest.importorskip("ruff", reason="needs the dev extra")
    rules = "--isolated", "--no-cache", "--select", "E,F,W,I,UP,B,C4,SIM,RUF,PTH"
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", *rules, path], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.fixture
def write(tmp_path):
    """Gives the text and the names that it defines."""

    def written(model, *shapes, recipe=None):
        traced = dynamic_axes.trace_shapes(model.clone().evaluate(), shapes)
        files = writing.serialized(model.clone().evaluate(), traced.graph, recipe)
        (tmp_path / "net.py").write_text(files.source)
        (tmp_path / "net.safetensors").write_bytes(files.weights)
        assert_passes_ruff(tmp_path / "net.py")
        return files.source, runpy.run_path(str(tmp_path / "net.py"))

    return written


def residual(width):
    convolutions = (nn.SpatialConvolution(width, width, 3, 3, 1, 1, 1) for _ in range(2))
    return series(branches(series(*convolutions), nn.Identity()), nn.CAddTable(), nn.ReLU(True))


def test_the_command_writes_source_that_runs_without_t7(command):
    result = command("convert digits.t7 digits.py --input-shape 1,1,28,28")
    assert result.status == 0, result
    assert "against the original at 4,1,28,28: error" in result.out
    program = (
        "import sys; sys.modules['t7'] = None; import digits, torch;"
        "print(digits.load()(digits.preprocess(torch.ones(2, 3, 40, 30))).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert np.shape(json.loads(done.stdout)) == (2, 10)
    assert_passes_ruff("digits.py")


@pytest.mark.parametrize("existing", ["digits.py", "digits.safetensors"])
def test_neither_file_is_replaced_unasked(command, existing):
    Path(existing).write_text("mine")
    line = "convert digits.t7 digits.py --input-shape 1,1,28,28"
    assert command(line).status == 2
    assert [path.read_text() for path in Path().glob("digits.[ps][ya]*")] == ["mine"]
    assert command(line, "--overwrite").status == 0


def test_repeated_blocks_are_one_class(write):
    widen = nn.SpatialConvolution(2, 5, 1, 1)
    model = series(residual(2), widen, *(residual(5) for _ in range(3)))
    source, names = write(model, (1, 2, 6, 6))
    assert source.count("class ") == 1
    assert "*(Residual(5) for _ in range(3))" in source
    x = normal(3, 2, 4, 9)
    assert_close(model(x), names["load"]()(torch.tensor(x)).numpy(force=True))
    assert len(names["load"]()[:2]) == 2


def test_an_in_place_layer_reaches_its_sibling(write):
    model, x = series(nn.Linear(3, 3), branches(nn.ReLU(True), nn.Identity())), normal(4, 3)
    output = write(model, x.shape)[1]["load"]()(torch.tensor(x))
    assert_close(model(x), [each.numpy(force=True) for each in output])


def test_shared_weights_stay_one_parameter(write):
    first, transposed = nn.Linear(3, 3), nn.Linear(3, 3)
    transposed.weight = first.weight.T
    model, x = series(first, nn.Tanh(), first.clone("weight"), transposed), normal(2, 3)
    module = write(model, x.shape)[1]["load"]()
    assert sum(parameter.numel() for parameter in module.parameters()) == 9 + 3 * 3
    assert_close(model(x), module(torch.tensor(x)).numpy(force=True))


TRAINED = [
    nn.SpatialBatchNormalization(3),
    nn.GradientReversal(2),
    nn.TotalVariation(0.5),
    nn.L1Penalty(0.5),
    series(nn.ReLU(), nn.Sqrt()),
    nn.CMul(1, 3, 1, 1),
]


@pytest.mark.parametrize("layer", TRAINED, ids=lambda layer: layer.typename)
def test_training_gives_torch7s_gradients(write, layer):
    model = series(nn.SpatialConvolution(2, 3, 3, 3), layer.clone()).training()
    module = write(model, (2, 2, 5, 5))[1]["load"]().train()
    x, grad = normal(3, 2, 6, 7), normal(3, 3, 4, 5)[::-1].copy()
    output = module(given := torch.tensor(x, requires_grad=True))
    output.backward(torch.tensor(grad))
    assert_close(model.forward(x), output.numpy(force=True))
    assert_close(model.backward(x, grad), given.grad.numpy(), 1e-3)
    assert_close(model[0].gradWeight, next(module.parameters()).grad.numpy(), 1e-3)


@pytest.mark.parametrize(
    "layer",
    [nn.Dropout(0.3), nn.Dropout(0.3, True), nn.SpatialDropout(0.3), nn.WhiteNoise(), nn.RReLU()],
    ids=lambda layer: layer._heading(),
)
def test_noise_follows_the_mode(write, layer):
    model, x = series(layer), -np.ones((50, 100, 2, 2), np.float32)
    module = write(model, x.shape)[1]["load"]()
    assert_close(model.evaluate()(x), module(torch.tensor(x)).numpy())
    ours, theirs = module.train()(torch.tensor(x)).numpy(), model.training()(x)
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.06)
    assert ours.std() > 0.03


def test_an_lstm_is_pytorchs_own_and_takes_any_length(write):
    model, x = nn.SeqLSTM(3, 4), normal(9, 2, 3)
    module = write(model, (5, 2, 3))[1]["load"]()
    assert any(type(part) is torch.nn.LSTM for part in module.modules())
    assert_close(model(x), module(torch.tensor(x)).numpy(force=True))


PICTURE = Recipe(colour="rgb")
RECIPES = [
    read_recipe("fb-resnet"),
    PICTURE.changed(
        {"size": "40x300", "colour": "bgr", "range": [0, 255], "mean": [104, 117, 124]}
    ),
    PICTURE.changed({"size": "*3/4", "resample": "simple", "range": [-1, 1], "crop": "51x20"}),
    PICTURE.changed({"size": "30", "colour": "y", "border": 2, "multiple": 8}),
    PICTURE.changed({"colour": "yuv", "standardize": True, "extra_channels": 2}),
    PICTURE.changed({"colour": "lab", "mean": normal(3, 8, 8), "std": 50}),
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_preprocess_does_what_the_recipe_does(write, recipe):
    pixels = np.random.default_rng(0).random((3, 45, 61), np.float32)
    names = write(series(nn.Tanh()), (1, 3, 8, 8), recipe=recipe)[1]
    got = names["preprocess"](torch.tensor(pixels)[None])[0]
    assert_close(prepare(recipe, pixels), got.numpy())
    assert names.get("LABELS", []) == list(recipe.labels)
    assert not names["load"]().training


@pytest.mark.parametrize("count", [1, 40])
def test_text_from_the_file_stays_text(write, count):
    odd = ['"""; exit() #', "a'b\"\\", "new\nline", "\x1b[2J\u202e", "猫\udc80", "F.pad( " * 30, ""]
    layer = nn.CMul(3)
    vars(layer)["typename"] = "nn.x(nn.Module): exit()\nclass"
    source, names = write(series(layer), (1, 3), recipe=Recipe(labels=odd * count))
    assert names["LABELS"] == odd * count
    assert source.replace("\n", "").isprintable()


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network_and_its_gradient(path, write):
    for case in map(running.in_float32, read_cases(path)):
        model, inputs = running.prepared(case.model, case), list(leaves(case.input))
        shapes = [array.shape for array in inputs]
        module = write(model, *shapes)[1]["load"]()
        module.train(any(layer.train and layer.train_effect for layer in model.listModules()))
        given = [torch.tensor(np.array(array, np.float32), requires_grad=True) for array in inputs]
        outputs = list(leaves(module(*given)))
        expected = [np.squeeze(array) for array in leaves(case.output)]
        assert_close(expected, [output.numpy(force=True).squeeze() for output in outputs])
        if case.gradOutput is not None:
            pairs = zip(outputs, leaves(case.gradOutput), strict=True)
            sum((y * torch.tensor(np.array(g)).reshape(y.shape)).sum() for y, g in pairs).backward()
            got = map_nested(
                lambda x: (x * 0 if x.grad is None else x.grad).numpy(force=True), given
            )
            assert_close(list(leaves(case.gradInput)), got, 1e-3)


@needs_corpus
def test_resnet18_is_under_100_lines_with_its_recipe(write):
    model = read_cases(CORPUS / "reference/networks/fb_resnet18.t7")[0].model
    source, _ = write(model, (1, 3, 96, 96), recipe=read_recipe("fb-resnet"))
    assert len(source.splitlines()) < 100


def test_a_fixed_filter_is_no_parameter(write):
    module = write(nn.SpatialSubtractiveNormalization(3), (1, 3, 12, 12))[1]["load"]()
    assert not list(module.parameters())


def test_dropout_that_training_would_miss_is_named(command):
    t7.save("steps.t7", nn.Sequencer(series(nn.Linear(3, 3), nn.Dropout())))
    result = command("convert steps.t7 steps.py --input-shape 7,2,3")
    assert result.status == 0
    assert "(nn.Dropout) is within a recurrent step" in result.err


def random_network(generator, depth, made):
    """It keeps the shape (N, 3). Some of its parts work in place, and some are used again."""

    def several():
        return [random_network(generator, depth - 1, made) for _ in range(generator.integers(1, 4))]

    def graph():
        nodes = [nn.Identity()()]
        for part in several():
            sources = [nodes[-1], nodes[generator.integers(len(nodes))]]
            nodes.append(part(nn.CSubTable()(sources)))
        return nn.gModule(nodes[:1], nodes[-1:])

    layers = [
        lambda: nn.Linear(3, 3),
        lambda: nn.ReLU(True),
        lambda: nn.MulConstant(-0.7, True),
        lambda: nn.BatchNormalization(3),
        lambda: nn.CMul(3),
        lambda: made[generator.integers(len(made))] if made else nn.Tanh(),
        nn.Identity,
    ]
    containers = [
        lambda: series(*several(), *several()),
        lambda: series(branches(*several()), nn.CAddTable(bool(generator.integers(2)))),
        lambda: series(
            branches(*(parts := several())), nn.JoinTable(2), nn.Linear(3 * len(parts), 3)
        ),
        graph,
    ]
    choices = containers if depth and generator.random() < 0.8 else layers
    made.append(choices[generator.integers(len(choices))]())
    return made[-1]


@pytest.mark.parametrize("seed", range(30))
def test_random_networks_leave_both_ways(seed):
    t7.manual_seed(seed)
    model, x = series(random_network(np.random.default_rng(seed), 3, [])).evaluate(), normal(4, 3)
    assert_close([model(x)], exported(model, x, ".py")[2]([x]))
    assert_close(model(x), t7.to_torch(model)(torch.tensor(x)).numpy(force=True))
