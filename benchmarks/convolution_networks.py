"""Networks for each family of convolution: volumes, large windows, groups, sequences and tables."""

import itertools
import math

import numpy as np

from benchmarks.networks import (
    Module,
    Network,
    chain,
    classifier,
    convolution,
    normalised,
    residual,
    unit,
)
from t7 import nn


def rectified(*layers: Module) -> Module:
    return chain(*(chain(layer, nn.ReLU(True)) for layer in layers))


def dense(*widths: int) -> Module:
    hidden = rectified(*itertools.starmap(nn.Linear, itertools.pairwise(widths[:-1])))
    return chain(nn.View(-1, widths[0]), hidden, nn.Linear(*widths[-2:]))


def cube(inputs: int, outputs: int) -> Module:
    return nn.VolumetricConvolution(inputs, outputs, 3, 3, 3, 1, 1, 1, 1, 1, 1)


def c3d() -> Module:
    """Tran and others, 2015"""
    model = chain(rectified(cube(3, 64)), nn.VolumetricMaxPooling(1, 2, 2))
    for widths in [(64, 128), (128, 256, 256), (256, 512, 512), (512, 512, 512)]:
        model.add(rectified(*itertools.starmap(cube, itertools.pairwise(widths))))
        model.add(nn.VolumetricMaxPooling(2, 2, 2).ceil())
    return model.add(dense(8192, 4096, 4096, 487))


def gan_3d() -> Module:
    """The generator of Wu and others, 2016"""
    model = nn.Sequential()
    for inputs, outputs in itertools.pairwise([200, 512, 256, 128, 64, 1]):
        stride, pad = (1, 0) if inputs == 200 else (2, 1)
        model.add(nn.VolumetricFullConvolution(inputs, outputs, 4, 4, 4, *[stride] * 3, *[pad] * 3))
        model.add(chain(nn.VolumetricBatchNormalization(outputs), nn.ReLU(True)))
    return model[:-1].add(nn.Sigmoid())


def spynet() -> Module:
    """The finest level of Ranjan and Black, 2017"""
    layers = [convolution(*pair, 7) for pair in itertools.pairwise([8, 32, 64, 32, 16, 2])]
    return rectified(*layers[:-1]).add(layers[-1])


def grouped(inputs: int, outputs: int, size: int, stride: int, groups: int) -> Module:
    geometry = [size] * 2 + [stride] * 2 + [size // 2] * 2
    layer = nn.SpatialConvolution(inputs, outputs, *geometry, groups)
    return layer.reset(1 / math.sqrt(3 * layer.weight[0].size))  # by a group's own inputs


def resnext50() -> Module:
    """32x4d, of Xie and others, 2017"""
    model, inputs = chain(unit(3, 64, 7, 2), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)), 64
    for stage, depth in enumerate([3, 4, 6, 3]):
        width = 128 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            body = chain(unit(inputs, width, 1), grouped(width, width, 3, stride, 32).noBias())
            body.add(rectified(nn.SpatialBatchNormalization(width)))
            body.add(normalised(width, 2 * width, 1))
            shortcut = None if block else normalised(inputs, 2 * width, 1, stride)
            model.add(rectified(residual(body, shortcut)))
            inputs = 2 * width
    return model.add(classifier(inputs, 7))


def alexnet() -> Module:
    """With two groups and local response normalisation, as loadcaffe gives it"""

    def pool() -> Module:
        return nn.SpatialMaxPooling(3, 3, 2, 2)

    return chain(
        *(rectified(convolution(3, 96, 11, 4, 0)), nn.SpatialCrossMapLRN(5), pool()),
        *(rectified(grouped(96, 256, 5, 1, 2)), nn.SpatialCrossMapLRN(5), pool()),
        rectified(convolution(256, 384, 3), grouped(384, 384, 3, 1, 2), grouped(384, 256, 3, 1, 2)),
        *(pool(), dense(9216, 4096, 4096, 1000)),
    )


def mobilenet() -> Module:
    """Howard and others, 2017"""
    model, widths = chain(unit(3, 32, 3, 2)), [32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    for inputs, outputs in itertools.pairwise(widths):
        model.add(grouped(inputs, inputs, 3, 2 if 32 < inputs < outputs else 1, inputs).noBias())
        model.add(rectified(nn.SpatialBatchNormalization(inputs))).add(unit(inputs, outputs, 1))
    for norm in model.findModules("nn.SpatialBatchNormalization"):
        norm.weight[...] = 1  # with no shortcuts, random scales would let the signal die out
    return model.add(classifier(1024, 7))


def soundnet() -> Module:
    """The eight layers of Aytar and others, 2016, with the head for objects"""
    model, pools = nn.Sequential(), {16: 8, 32: 8, 256: 4}
    widths = itertools.pairwise([1, 16, 32, 64, 128, 256, 512, 1024])
    for (inputs, outputs), size in zip(widths, [64, 32, 16, 8, 4, 4, 4], strict=True):
        model.add(nn.SpatialConvolution(inputs, outputs, 1, size, 1, 2, 0, size // 2))
        model.add(rectified(nn.SpatialBatchNormalization(outputs)))
        if outputs in pools:
            model.add(nn.SpatialMaxPooling(1, pools[outputs]))
    return model.add(nn.SpatialConvolution(1024, 1000, 1, 8, 1, 2))


def crepe() -> Module:
    """The small character-level network of Zhang and others, 2015"""
    model, inputs = nn.Sequential(), 69
    for size, pools in [(7, True), (7, True), (3, False), (3, False), (3, False), (3, True)]:
        model.add(nn.TemporalConvolution(inputs, 256, size)).add(nn.Threshold())
        if pools:
            model.add(nn.TemporalMaxPooling(3, 3))
        inputs = 256
    return model.add(dense(8704, 1024, 1024, 14))


def house_numbers() -> Module:
    """After Sermanet and others, 2012: tables, Lp pooling and local normalisation"""
    kernel = np.exp(-(np.linspace(-2, 2, 7) ** 2) / 2)
    model = chain(nn.SpatialContrastiveNormalization(3, kernel))
    for inputs, outputs, fan_in in [(3, 16, 1), (16, 256, 4)]:
        model.add(nn.SpatialConvolutionMap(nn.tables.random(inputs, outputs, fan_in), 5, 5))
        model.add(nn.Tanh()).add(nn.SpatialLPPooling(outputs, 2, 2, 2, 2, 2))
        model.add(nn.SpatialSubtractiveNormalization(outputs, kernel))
    return (
        model.add(nn.View(-1, 6400))
        .add(nn.Linear(6400, 128))
        .add(nn.Tanh())
        .add(nn.Linear(128, 10))
    )


def drn22() -> Module:
    """DRN-D-22, of Yu and others, 2017"""

    def dilated(inputs: int, outputs: int, stride: int, by: int) -> Module:
        layer = nn.SpatialDilatedConvolution(inputs, outputs, 3, 3, stride, stride, *[by] * 4)
        return chain(layer.noBias(), nn.SpatialBatchNormalization(outputs))

    model, inputs = chain(unit(3, 16, 7), unit(16, 16, 3), unit(16, 32, 3, 2)), 32
    for outputs, first_stride, by in [(64, 2, 1), (128, 2, 1), (256, 1, 2), (512, 1, 4)]:
        for stride in (first_stride, 1):
            body = rectified(dilated(inputs, outputs, stride, by))
            body.add(dilated(outputs, outputs, 1, by))
            shortcut = normalised(inputs, outputs, 1, stride) if inputs != outputs else None
            model.add(rectified(residual(body, shortcut)))
            inputs = outputs
    model.add(rectified(dilated(512, 512, 1, 2), dilated(512, 512, 1, 1)))
    return model.add(classifier(512, 28))


def without_tables(model: Module) -> Module:
    """The peers are quickest with dense filters in the place of connection tables."""

    def densely(layer: Module) -> Module:
        if layer.typename != "nn.SpatialConvolutionMap":
            return layer
        sizes = layer.nInputPlane, layer.nOutputPlane, layer.kW, layer.kH, layer.dW, layer.dH
        filters, (inputs, outputs) = (
            nn.SpatialConvolution(*sizes),
            layer.connTable.T.astype(int) - 1,
        )
        filters.weight[...], filters.bias[...] = 0, layer.bias
        filters.weight[outputs, inputs] = layer.weight
        return filters

    has_tables = model.findModules("nn.SpatialConvolutionMap")
    return model.clone().replace(densely) if has_tables else model


NETWORKS = {
    "c3d": Network(c3d, (1, 3, 16, 112, 112), 1),
    "gan_3d": Network(gan_3d, (1, 200, 1, 1, 1), 1),
    "spynet": Network(spynet, (1, 8, 384, 512), 1),
    "resnext50": Network(resnext50, (1, 3, 224, 224), 1),
    "alexnet": Network(alexnet, (1, 3, 227, 227), 1),
    "mobilenet": Network(mobilenet, (1, 3, 224, 224), 1),
    "soundnet": Network(soundnet, (1, 1, 441000, 1), 1),
    "crepe": Network(crepe, (1, 1014, 69), 1),
    "house_numbers": Network(house_numbers, (1, 3, 32, 32), 1),
    "drn22": Network(drn22, (1, 3, 224, 224), 1),
}
