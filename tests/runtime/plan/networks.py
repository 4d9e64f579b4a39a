"""Seeded random networks of the layers that plans fuse."""

import numpy as np

import t7
from t7 import nn
from t7.runtime.passes import infer


def chain(*modules, container=None):
    container = container or nn.Sequential()
    for module in modules:
        container.add(module)
    return container


def residual(body):
    return chain(chain(body, nn.Identity(), container=nn.ConcatTable()), nn.CAddTable())


def same_convolution(inputs, outputs, size=3):
    return nn.SpatialConvolution(inputs, outputs, size, size, 1, 1, size // 2, size // 2)


def picture(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(got, expected, tolerance=1e-4):
    if isinstance(expected, list):
        assert isinstance(got, list)
        for pair in zip(got, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype) and got.flags.c_contiguous
    np.testing.assert_allclose(got, expected, 0, tolerance * max(abs(expected).max(), 1e-3))


class RandomNetwork:
    """Adds layers for as long as they fit. `local` ones have a bounded receptive field."""

    def __init__(self, seed, size, local=False):
        t7.manual_seed(seed)
        self.rng, self.model = np.random.default_rng(seed), nn.Sequential()
        self.input = picture(self.pick(1, 1, 2, 3), self.count(), *size, seed=seed)
        x = self.input
        makers = [self.convolution, self.convolution, self.transposed, self.pool, self.norm]
        makers += [self.activation, self.activation, self.padding, self.block, self.branches]
        makers += [self.enlarging, self.arithmetic] + [self.statistics] * (not local)
        while len(self.model) < 8:
            module = self.pick(*makers)(x.shape[1]).evaluate()
            try:
                y = infer(module, x)
            except t7.T7Error:
                continue
            if y.size < 1 << 20 and min(y.shape[2:]) > 1:
                self.model.add(module)
                x = y
        if not local and self.pick(True, False):
            head = nn.View(-1).setNumInputDims(3), nn.Linear(x[0].size, self.count())
            self.model.add(chain(*head, self.pick(nn.ReLU, nn.LogSoftMax, nn.SoftMax)()))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self):
        return self.pick(
            1, 3, 16, 32, 64, int(self.rng.integers(1, 71)), int(self.rng.integers(1, 71))
        )

    def convolution(self, planes):
        sizes = self.pick((3, 3), (3, 3), (1, 1), (5, 1), (2, 4), (7, 7))
        stride, pad, dilation = self.pick(1, 1, 2, 3), self.pick(0, 1, 2), self.pick(1, 1, 1, 2)
        if self.rng.random() < 0.15:
            return nn.SpatialConvolution(planes, planes, *sizes, stride, 1, pad, pad, planes)
        geometry = *sizes, stride, stride, pad, pad, dilation, dilation
        return nn.SpatialDilatedConvolution(planes, self.count(), *geometry)

    def transposed(self, planes):
        size, pad, extra = self.pick((4, 1, 0), (3, 1, 1), (2, 0, 0), (1, 0, 1))
        geometry = size, size, 2, 2, pad, pad, extra, extra
        return nn.SpatialFullConvolution(planes, self.count(), *geometry)

    def pool(self, planes):
        size, stride, pad = self.pick((2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0))
        kind = self.pick(nn.SpatialMaxPooling, nn.SpatialAveragePooling)
        pool = kind(size, size, stride, stride, pad, pad)
        return chain(nn.AddConstant(-2), pool.ceil() if self.pick(True, False) else pool)

    def norm(self, planes):
        norm, mean = nn.SpatialBatchNormalization(planes), self.pick(0, 0, 30)
        norm.running_mean[:] = mean + self.rng.normal(0, 0.3, planes)
        norm.running_var[:], norm.bias[:] = self.rng.uniform(0.3, 2, (2, planes))
        return chain(nn.AddConstant(mean), norm)

    def statistics(self, planes):
        return chain(nn.AddConstant(self.pick(0, 1)), nn.InstanceNormalization(planes))

    def activation(self, planes):
        prelu = nn.PReLU(planes)
        prelu.weight[:] = self.rng.normal(0, 0.5, planes)
        plain = nn.ReLU(True), nn.LeakyReLU(0.2), nn.Tanh(), nn.Sigmoid(), nn.HardTanh(), nn.ELU()
        return self.pick(
            prelu, *plain, nn.Square(), nn.SpatialCrossMapLRN(5, 1), nn.SpatialSoftMax()
        )

    def padding(self, planes):
        kinds = nn.SpatialReflectionPadding, nn.SpatialReplicationPadding, nn.SpatialZeroPadding
        spatial = self.pick(*kinds)(*map(int, self.rng.integers(-1, 3, 4)))
        return self.pick(spatial, spatial, nn.Padding(1, self.pick(-3, 5), 3, 0.5))

    def enlarging(self, planes):
        shuffle = chain(same_convolution(planes, 12), nn.PixelShuffle(2))
        return self.pick(nn.SpatialUpSamplingNearest(2), shuffle)

    def arithmetic(self, planes):
        return self.pick(nn.MulConstant(-1.5), nn.CMul(1, planes, 1, 1), nn.SpatialDropout(0.2))

    def block(self, planes):
        body = chain(same_convolution(planes, planes, self.pick(1, 3)), self.norm(planes))
        return residual(body).add(self.activation(planes))

    def branches(self, planes):
        parts = [same_convolution(planes, self.count(), size) for size in (1, 3)]
        return chain(*parts, *[nn.Identity()] * self.pick(0, 1, 2), container=nn.Concat(2))
