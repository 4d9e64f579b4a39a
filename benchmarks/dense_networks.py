"""Networks that spend much of their time between convolutions: in gates, resizing and sampling."""

import itertools

import numpy as np

from benchmarks.networks import Module, Network, chain, convolution, residual
from t7 import nn


def decoder() -> Module:
    """Monodepth's encoder and decoder at half their depth, labelling pixels with 21 classes."""

    def step(inputs: int, outputs: int, stride: int = 1) -> Module:
        return chain(convolution(inputs, outputs, 3, stride), nn.ELU())

    planes, picture = [3, 32, 64, 128, 256], nn.Identity()()
    encoded = [picture]
    for inputs, outputs in itertools.pairwise(planes):
        encoded.append(chain(step(inputs, outputs, 2), step(outputs, outputs))(encoded[-1]))
    x = encoded.pop()
    for inputs, outputs in itertools.pairwise(planes[:0:-1]):
        x = chain(nn.SpatialUpSamplingBilinear(2), step(inputs, outputs))(x)
        x = chain(nn.JoinTable(2), step(2 * outputs, outputs))([x, encoded.pop()])
    last = chain(nn.SpatialUpSamplingBilinear(2), step(32, 16), convolution(16, 21, 1))
    return nn.gModule([picture], [last.add(nn.SpatialLogSoftMax())(x)])


def gate(planes: int) -> Module:
    halves = (
        chain(nn.Narrow(2, 1, planes), nn.Tanh()),
        chain(nn.Narrow(2, planes + 1, planes), nn.Sigmoid()),
    )
    return chain(chain(*halves, container=nn.ConcatTable()), nn.CMulTable())


def pixel_cnn(planes: int = 128, layers: int = 15, size: int = 5) -> Module:
    """The gated PixelCNN. Padding on one side takes the place of masks."""
    half, picture = size // 2, nn.Identity()()
    vertical = horizontal = convolution(3, planes, 1)(picture)
    for _ in range(layers):
        above = nn.SpatialConvolution(planes, 2 * planes, size, half + 1)
        before = nn.SpatialConvolution(planes, 2 * planes, half + 1, 1)
        rows = chain(nn.SpatialZeroPadding(half, half, half + 1, -1), above)(vertical)
        row = chain(nn.SpatialZeroPadding(half, 0, 0, 0), before)(horizontal)
        both = nn.CAddTable()([convolution(2 * planes, 2 * planes, 1)(rows), row])
        update = chain(gate(planes), convolution(planes, planes, 1))(both)
        vertical, horizontal = gate(planes)(rows), nn.CAddTable()([update, horizontal])
    head = chain(nn.ReLU(), convolution(planes, 256, 1), nn.SpatialLogSoftMax())
    return nn.gModule([picture], [head(horizontal)])


def _bottleneck(inputs: int, outputs: int) -> Module:
    body, planes = nn.Sequential(), [inputs, outputs // 2, outputs // 2, outputs]
    for pair, size in zip(itertools.pairwise(planes), (1, 3, 1), strict=True):
        body.add(nn.SpatialBatchNormalization(pair[0])).add(nn.ReLU(True))
        body.add(convolution(*pair, size))
    return residual(body, convolution(inputs, outputs, 1) if inputs != outputs else None)


def hourglass(planes: int = 256, stacks: int = 2, joints: int = 16) -> Module:
    """Newell's stacked hourglass, giving the last stack's heat maps."""

    def block() -> Module:
        return _bottleneck(planes, planes)

    def level(depth: int) -> Module:
        lower = chain(
            nn.SpatialMaxPooling(2, 2), block(), level(depth - 1) if depth > 1 else block()
        )
        return residual(block(), lower.add(block()).add(nn.SpatialUpSamplingNearest(2)))

    def features() -> Module:
        norm = nn.SpatialBatchNormalization(planes)
        return chain(level(4), block(), convolution(planes, planes, 1), norm, nn.ReLU(True))

    model = chain(convolution(3, 64, 7, 2), nn.SpatialBatchNormalization(64), nn.ReLU(True))
    model.add(_bottleneck(64, 128)).add(nn.SpatialMaxPooling(2, 2))
    model.add(_bottleneck(128, 128)).add(_bottleneck(128, planes))
    for _ in range(stacks - 1):
        by_maps = chain(convolution(planes, joints, 1), convolution(joints, planes, 1))
        model.add(residual(features().add(residual(by_maps, convolution(planes, planes, 1)))))
    return model.add(features()).add(convolution(planes, joints, 1))


def _small_classifier(planes: list[int], size: int, hidden: int, outputs: int) -> Module:
    model = nn.Sequential()
    for pair in itertools.pairwise(planes):
        model.add(convolution(*pair, 5)).add(nn.ReLU(True)).add(nn.SpatialMaxPooling(2, 2))
        size //= 2
    model.add(nn.View(-1).setNumInputDims(3)).add(nn.Linear(planes[-1] * size * size, hidden))
    return model.add(nn.ReLU(True)).add(nn.Linear(hidden, outputs))


def warp(locator: Module, size: int) -> Module:
    """Samples a picture on the affine grid that the locator's last layer gives."""
    locator[-1].bias[:] = np.eye(2, 3).ravel()
    grids = chain(locator, nn.View(-1, 2, 3), nn.AffineGridGeneratorBHWD(size, size))
    both = chain(nn.Transpose([2, 3], [3, 4]), grids, container=nn.ConcatTable())
    return chain(both, nn.BilinearSamplerBHWD(), nn.Transpose([3, 4], [2, 3]))


def spatial_transformer() -> Module:
    """For traffic signs."""
    locator = _small_classifier([3, 20, 20], 48, 20, 6)
    return chain(warp(locator, 48), _small_classifier([3, 108, 108], 48, 100, 43), nn.LogSoftMax())


def espcn() -> Module:
    """Sub-pixel super-resolution of brightness, by 3."""
    features = convolution(1, 64, 5), nn.Tanh(), convolution(64, 32, 3), nn.Tanh()
    return chain(*features, convolution(32, 9, 3), nn.PixelShuffle(3))


NETWORKS = {
    "decoder": Network(decoder, (1, 3, 256, 512), 1),
    "pixel_cnn": Network(pixel_cnn, (1, 3, 32, 32), 1),
    "hourglass": Network(hourglass, (1, 3, 256, 256), 1),
    "spatial_transformer": Network(spatial_transformer, (1, 3, 48, 48), 1),
    "espcn": Network(espcn, (1, 1, 360, 640), 1),
}
