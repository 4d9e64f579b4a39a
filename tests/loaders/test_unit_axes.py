"""The stride of an axis of length 1 is arbitrary, and must not decide what shares memory."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import t7
from t7 import nn

strides = pytest.mark.parametrize("stride", [0, -16, 3, 4, 16])


def row(values, stride):
    return as_strided(values, (1, len(values)), (stride, values.itemsize))


@strides
def test_saved_views_stay_views(stride, tmp_path):
    values = np.arange(4, dtype=np.float32)
    t7.save(tmp_path / "views.t7", [values, row(values, stride)])
    whole, view = t7.load(tmp_path / "views.t7")
    assert np.shares_memory(whole, view) and view.tolist() == [[0, 1, 2, 3]]


@strides
def test_shared_gradients_stay_shared(stride, tmp_path):
    weight, gradient = np.ones((2, 4), np.float32)
    model = nn.ConcatTable().add(nn.Linear(4, 1)).add(nn.Linear(4, 1))
    for layer, step in zip(model.modules, (stride, 0), strict=True):
        layer.weight, layer.gradWeight = row(weight, step), row(gradient, step)
    t7.save(tmp_path / "model.t7", model)
    first, second = t7.load_model(tmp_path / "model.t7").modules
    assert np.shares_memory(first.gradWeight, second.gradWeight)
