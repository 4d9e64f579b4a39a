import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import t7
from t7 import optim
from tests.corpus import CORPUS, needs_corpus

RULES = [getattr(optim, name) for name in optim.__all__ if name != "lbfgs"]


def bowl(x):
    return float(x @ x) / 2, x.copy()


def train(model, criterion, batch, rule, config, state):
    def evaluate(_):
        model.zeroGradParameters()
        output = model.forward(batch["input"])
        loss = criterion.forward(output, batch["target"])
        model.backward(batch["input"], criterion.backward(output, batch["target"]))
        return loss, gradients

    weights, gradients = model.getParameters()
    if rule != "updateParameters":
        return getattr(optim, rule)(evaluate, weights, config, state)[1][0]
    loss, _ = evaluate(weights)
    model.updateParameters(config["learningRate"])
    return loss


def learned(model):
    norm = model.modules[1]
    return np.concatenate([model.getParameters()[0], norm.running_mean, norm.running_var])


@needs_corpus
@pytest.mark.parametrize("number", range(9))
def test_twelve_steps_are_torch7s(number):
    recorded = t7.load(CORPUS / "reference/training.t7")
    model, criterion, run, state = (
        recorded["model"],
        recorded["criterion"],
        recorded["runs"][number],
        {},
    )
    losses = [
        train(model, criterion, batch, run["rule"], run["config"], state)
        for batch in recorded["batches"] * 4
    ]
    np.testing.assert_allclose(losses, run["losses"], rtol=1e-9)
    np.testing.assert_allclose(learned(model), learned(run["modelAfter"]), atol=1e-9)


@pytest.mark.parametrize(
    ("rule", "config", "expected"),
    [
        (optim.sgd, {"learningRate": 0.1, "weightDecay": 1}, 0.64),
        (optim.sgd, {"learningRate": 0.1, "learningRateDecay": 1}, 0.855),
        (optim.sgd, {"learningRate": 0.1, "momentum": 0.5}, 0.805),
        (optim.sgd, {"learningRate": 0.1, "momentum": 0.5, "dampening": 0}, 0.76),
        (
            optim.sgd,
            {"learningRate": 0.1, "momentum": 0.5, "dampening": 0, "nesterov": True},
            0.6975,
        ),
        (optim.sgd, {"learningRates": np.array([50.0]), "weightDecays": np.array([1.0])}, 0.81),
        (optim.adam, {"learningRate": 0.1, "beta1": 0, "beta2": 0}, 0.8),
        (optim.adagrad, {"learningRate": 0.25}, 0.6),
        (optim.rmsprop, {"learningRate": 0.1, "alpha": 1, "initialMean": 4}, 0.9025),
        (optim.adadelta, {"rho": 1, "eps": 1}, 0),
    ],
)
def test_two_steps_worked_out_on_paper(rule, config, expected):
    x, config = np.ones(1), dict(config)
    moved, losses = rule(bowl, x, config)
    assert moved is x
    assert losses == [0.5]
    rule(bowl, x, config)
    assert x[0] == pytest.approx(expected)


@pytest.mark.parametrize("rule", RULES)
def test_a_long_array_moves_as_its_elements_do_without_long_temporaries(rule):
    config = {"weightDecay": 0.1, "momentum": 0.9}
    short, short_state = np.float32([1, -2, 3]), {}
    long, long_state = np.tile(short, 400_001), {}
    for _ in range(2):
        rule(lambda x: (0, x), short, config, short_state)
        tracemalloc.start()
        rule(lambda x: (0, x), long, config, long_state)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < long.nbytes / 4
    np.testing.assert_array_equal(long, np.tile(short, 400_001))


@pytest.mark.parametrize(
    ("x", "config", "message"),
    [
        (np.ones(2), {"nesterov": True, "momentum": 0.9}, "dampening set to 0"),
        (np.ones(4)[::2], {}, "contiguous"),
        (np.ones(2), {"momentum": 0.9, "dfdx": np.ones(3)}, "2 elements"),
    ],
)
def test_bad_arguments_are_named(x, config, message):
    with pytest.raises(t7.T7Error, match=message):
        optim.sgd(bowl, x, config)


def test_frozen_layers_escape_weight_decay_and_keep_their_statistics():
    trunk = t7.nn.Sequential().add(t7.nn.Linear(3, 3)).add(t7.nn.BatchNormalization(3)).freeze()
    model = t7.nn.Sequential().add(trunk).add(t7.nn.Linear(3, 1)).training()
    before, head = learned(trunk.clone().freeze(False)), model[1].weight.copy()
    batch = {"input": np.eye(3), "target": np.ones(3)}
    train(model, t7.nn.MSECriterion(), batch, "sgd", {"weightDecay": 1}, {})
    np.testing.assert_array_equal(learned(trunk.freeze(False)), before)
    assert (model[1].weight != head).all()


def valley(gradient):
    def feval(x):
        wall, floor = x[1:] - x[:-1] ** 2, 1 - x[:-1]
        gradient[...] = np.r_[-20 * wall * x[:-1] - 2 * floor, 0] + np.r_[0, 10 * wall]
        return float(5 * wall @ wall + floor @ floor), gradient

    return feval


def halving(feval, x, length, direction, before, gradient, slope, options):
    for used in range(1, 99):
        loss, gradient = feval(x + length * direction)
        if loss <= before + options["c1"] * length * slope:
            return loss, gradient, x + length * direction, length, used
        length /= 2


@pytest.mark.parametrize("run", t7.load(Path(__file__).with_name("lbfgs.t7")))
def test_three_calls_of_lbfgs_are_torch7s(run):
    """record_lbfgs.lua wrote them."""
    x, state, config = np.array([-1.2, 1, 0.3, -0.5, 2]), {}, dict(run["config"])
    config["lineSearch"] = halving if "lineSearchOptions" in config else None
    for call in run["calls"]:
        moved, losses = optim.lbfgs(valley(np.empty(5)), x, config, state)
        assert (moved is x, state["funcEval"]) == (True, call["funcEval"])
        np.testing.assert_allclose(losses, call["losses"], rtol=1e-6, atol=1e-12)
        np.testing.assert_allclose(x, call["x"], rtol=1e-6)


def test_lbfgs_moves_a_float32_picture():
    target = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x, _ = optim.lbfgs(lambda x: (np.square(x - target).sum(), 2 * (x - target)), 0 * target)
    assert x.dtype == np.float32
    np.testing.assert_allclose(x, target, atol=1e-4)
