"""Weights that were saved without their network."""

import numpy as np
import pytest

import t7
from t7 import nn
from tests.loaders.stored import sample, saved

IMAGES = sample(2, 1, 4, 4)


def network(outputs=3):
    model = nn.Sequential().add(nn.SpatialConvolution(1, 2, 3, 3)).add(nn.View(8))
    return model.add(nn.Linear(8, outputs))


@pytest.mark.parametrize(
    "form",
    [
        lambda model: model.parameters()[0],
        lambda model: saved(model.parameters()[0]),
        lambda model: saved({"parameters": model.parameters()[0]}),
        lambda model: saved(model.getParameters()[0]),
        lambda model: [w.reshape(2, 9) if w.ndim == 4 else w for w in model.parameters()[0]],
        lambda model: model.clone().double().parameters()[0],
    ],
)
def test_each_form_fills_the_network(form):
    trained = network()
    np.testing.assert_array_equal(
        t7.load_weights(network(), form(trained))(IMAGES), trained(IMAGES)
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (network(5).parameters()[0], r"model\[2\] \(nn.Linear\) needs a weight of shape \(3, 8\)"),
        (network().parameters()[0][:3], "takes 4 tensors of weights, not 3"),
        (sample(9), "takes 47 numbers, not 9"),
        ({"epoch": 1}, "as a list of tensors"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(weights, message):
    model = network()
    before = model(IMAGES)
    with pytest.raises(t7.T7Error, match=message):
        t7.load_weights(model, weights)
    np.testing.assert_array_equal(model(IMAGES), before)


def test_running_statistics_come_plain_layers_first():
    model = nn.Sequential().add(nn.SpatialBatchNormalization(2)).add(nn.BatchNormalization(3))
    weights, statistics = model.parameters()[0], [np.full(n, n + i) for n in (3, 2) for i in (0, 5)]
    t7.load_weights(model, {"parameters": weights, "bnVars": statistics})
    assert (model[0].running_var[0], model[1].running_mean[0]) == (7, 3)
    with pytest.warns(UserWarning, match="without running statistics"):
        t7.load_weights(model, weights)
