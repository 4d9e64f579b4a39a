"""Tiny networks whose outputs can be worked out by hand."""

import numpy as np
from PIL import Image

from t7 import nn


def chain(*layers):
    model = nn.Sequential()
    for layer in layers:
        model.add(layer)
    return model.evaluate()


def pass_through(planes=3, side=1, gain=1):
    """A convolution that gives each plane back, less the rim that it has no padding for."""
    layer = nn.SpatialConvolution(planes, planes, side, side)
    layer.weight[...] = layer.bias[...] = 0
    layer.weight[:, :, side // 2, side // 2] = gain * np.eye(planes)
    return layer


def classifier(side, classes, *, residual=False):
    """Takes only pictures of side x side."""
    shortcut = nn.ConcatTable().add(nn.SpatialBatchNormalization(3)).add(nn.Identity())
    middle = [shortcut, nn.CAddTable()] if residual else []
    pooling = nn.SpatialAveragePooling(side, side, 1, 1)
    return chain(pass_through(), *middle, pooling, nn.View(3), nn.Linear(3, classes))


def with_fields(model, **fields):
    vars(model).update(fields)
    return model


def colour_picture(size, colour):
    return Image.new("RGB", size, colour)


def noise_picture(width, height, bands=3, seed=0):
    samples = np.random.default_rng(seed).integers(0, 256, (height, width, bands), np.uint8)
    return Image.fromarray(samples.squeeze(2) if bands == 1 else samples)


def pixels_of(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) / np.float32(255)
