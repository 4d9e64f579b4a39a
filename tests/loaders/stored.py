"""Modules as a file holds them, written without the help of t7.save."""

import io

import numpy as np

import t7
from t7.loaders.values import TorchObject
from tests.loaders.raw import dumps


def stored(typename, version=1, **fields):
    return TorchObject(typename, fields, version)


def sequence(*modules):
    return stored("nn.Sequential", modules=list(modules))


def sample(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def linear(inputs=3, outputs=2, **fields):
    weights = {"weight": sample(outputs, inputs), "bias": sample(outputs)}
    return stored("nn.Linear", **weights | fields)


def convolution(typename="nn.SpatialConvolution", **fields):
    sizes = {"nInputPlane": 2, "nOutputPlane": 4, "kW": 3, "kH": 2, "dW": 1, "dH": 1}
    return stored(typename, **sizes | {"weight": sample(4, 2, 2, 3), "bias": sample(4)} | fields)


def file_of(value):
    return io.BytesIO(dumps(value))


def saved(value, **options):
    file = io.BytesIO()
    t7.save(file, value, **options)
    file.seek(0)
    return file
