"""Small networks, and ways to damage them."""

import numpy as np

import t7
from t7 import nn
from t7.regression.cases import Case
from t7.regression.recording import record


def convolution(planes_in, planes_out):
    return nn.SpatialConvolution(planes_in, planes_out, 3, 3, 1, 1, 1, 1)


def classifier():
    t7.manual_seed(0)
    model = nn.Sequential().add(convolution(3, 4)).add(nn.SpatialBatchNormalization(4))
    model[1].bias[...] = 0.5  # so that no plane is dead
    model.add(nn.ReLU(True)).add(nn.Dropout(0.5)).add(convolution(4, 2))
    return model.add(nn.View(-1, 50)).add(nn.Linear(50, 3)).evaluate()


def pictures():
    return np.random.default_rng(0).random((2, 3, 5, 5), np.float32)


def recorded(model, input=None, detail="fingerprints", gradients=False, **fields):
    case = Case("sample", pictures() if input is None else input, None, **fields)
    return record(case, model, detail, gradients=gradients)


def edit(source, target, change):
    """Save a copy of a file, after `change` has been at what it holds."""
    content = t7.load(source)
    change(content)
    t7.save(target, content)


def scale_filter(layer, factor=1.05):
    layer.weight[1] *= factor
