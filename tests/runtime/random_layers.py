"""Seeded layers that reach every kernel. Each size, group count and channel count is often 1."""

import numpy as np

import t7
from t7 import nn
from tests.runtime.plan.networks import chain, residual

# Kinds of layer, by the input's rank. Rounding upsets a sensitive one, so it only comes first.
KINDS = {
    2: ["linear", "linear", "running_norm"],
    3: ["temporal"],
    4: ["convolution"] * 3
    + ["winograd", "depthwise", "dilated", "transposed", "max_pool", "average_pool", "reduction"]
    + ["running_norm", "across_channels", "activation", "padding", "enlarging", "view", "branches"],
    5: ["volume_convolution"] * 2 + ["volume_pool", "volume_norm", "volume_branches"],
}
SENSITIVE = {
    2: ["batch_norm"],
    3: [],
    4: ["batch_norm", "instance_norm", "unpool", "threshold"],
    5: [],
}


class Draw:
    """Each kind is a method. It takes the input's shape, and gives a layer that may accept it."""

    def __init__(self, seed, memory):
        t7.manual_seed(seed)
        self.rng, self.memory = np.random.default_rng(seed), memory

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self, most):
        return self.pick(1, self.number(1, most), self.number(1, most))

    def pair(self, most):
        return self.size(most), self.size(most)

    def channels(self):
        return self.pick(1, 1, 2, 3, 4, 8, 16, 32, 64, self.number(1, 70), self.number(1, 70))

    def shape(self, rank):
        """Some are large, since small arrays are left to numpy where the work is light."""
        shape = [self.size(3), self.channels(), *(self.size(12) for _ in range(rank - 2))]
        if self.rng.random() < 0.3:
            axis = self.pick(0, *range(2, rank))
            shape[axis] *= -(-(1 << 14) // int(np.prod(shape)))
        return tuple(shape)

    def array(self, shape):
        """In any order of axes, and maybe a slice of a larger array, or reversed."""
        rank = len(shape)
        channels_last = [0, *range(2, rank), 1][:rank]
        order = self.pick(range(rank), channels_last, channels_last, self.rng.permutation(rank))
        steps = [self.pick(*[1] * 10, 2, -1) for _ in shape]
        stored = self.memory.empty([shape[axis] * abs(steps[axis]) for axis in order])
        array = stored.transpose(np.argsort(order))[tuple(np.s_[::step] for step in steps)]
        values = self.rng.standard_normal(shape)
        array[...] = values.round() if self.rng.random() < 0.2 else values  # with many ties
        # Any stride is right for an axis of length 1, so try those that would mislead.
        misleading = 0, 4, 8, 4 * array.size, *(4 * size for size in shape), *array.strides
        strides = [
            self.pick(*misleading) if size == 1 else stride
            for size, stride in zip(shape, array.strides, strict=True)
        ]
        return np.lib.stride_tricks.as_strided(array, shape, strides)

    def window(self, most=5):
        size = self.pair(most)
        return *size, *self.pair(3), *(self.number(0, side // 2) for side in size)

    def convolution(self, shape):
        groups = self.pick(*(count for count in range(1, shape[1] + 1) if shape[1] % count == 0))
        groups = self.pick(1, groups, shape[1])
        outputs = groups * (self.channels() if groups < 3 else self.size(4))
        layer = nn.SpatialConvolution(shape[1], outputs, *self.window(), groups)
        return layer.noBias() if self.pick(False, False, True) else layer

    def winograd(self, shape):
        side, stride, pad = self.pick(3, 3, 5), self.pick(1, 1, 2), self.number(0, 2)
        geometry = side, side, stride, stride, pad, pad
        return nn.SpatialConvolution(shape[1], self.pick(16, 32, 48), *geometry)

    def volume_window(self):
        sizes = [self.size(3) for _ in range(3)]
        return *sizes, *(self.size(2) for _ in sizes), *(self.number(0, k // 2) for k in sizes)

    def volume_convolution(self, shape):
        kind = self.pick(nn.VolumetricConvolution, nn.VolumetricFullConvolution)
        return kind(shape[1], self.channels(), *self.volume_window())

    def volume_pool(self, shape):
        if self.pick(True, False):
            return nn.VolumetricMaxPooling(1, 2, 2)  # which a convolution's kernel can apply
        window = self.volume_window()
        return self.pick(nn.VolumetricMaxPooling(*window), nn.VolumetricAveragePooling(*window[:6]))

    def volume_norm(self, shape):
        return (
            nn.Sequential().add(nn.VolumetricBatchNormalization(shape[1]).evaluate()).add(nn.Tanh())
        )

    def volume_branches(self, shape):
        """Joined along any axis, so that a branch's place need not be a stack of frames."""
        layer = nn.VolumetricConvolution(shape[1], shape[1], 3, 3, 3, 1, 1, 1, 1, 1, 1)
        return nn.Concat(self.number(1, 5)).add(layer).add(nn.Identity())

    def depthwise(self, shape):
        return nn.SpatialDepthWiseConvolution(shape[1], self.size(3), *self.window())

    def dilated(self, shape):
        return nn.SpatialDilatedConvolution(
            shape[1], self.channels(), *self.window(), *self.pair(3)
        )

    def transposed(self, shape):
        window = self.window(4)
        extra = [self.number(0, stride - 1) for stride in window[2:4]]
        return nn.SpatialFullConvolution(shape[1], self.channels(), *window, *extra)

    def temporal(self, shape):
        convolution = nn.TemporalConvolution(shape[2], self.channels(), *self.pair(3))
        rows = nn.TemporalRowConvolution(shape[2], *self.pair(3))
        return self.pick(convolution, rows, nn.TemporalMaxPooling(*self.pair(3)))

    def linear(self, shape):
        return nn.Linear(shape[1], self.channels())

    def max_pool(self, shape):
        pool = nn.SpatialDilatedMaxPooling(*self.window(), *self.pick((1, 1), self.pair(2)))
        return pool.ceil() if self.pick(True, False) else pool

    def average_pool(self, shape):
        pool = nn.SpatialAveragePooling(*self.window())
        pool = pool.setCountExcludePad() if self.pick(True, False) else pool
        return pool.ceil() if self.pick(True, False) else pool

    def unpool(self, shape):
        pool = nn.SpatialMaxPooling(*self.pair(3) * 2)
        return chain(pool, nn.SpatialMaxUnpooling(pool))

    def reduction(self, shape):
        kind = self.pick(nn.Max, nn.Min, nn.Sum, nn.Mean)
        adaptive = self.pick(nn.SpatialAdaptiveMaxPooling, nn.SpatialAdaptiveAveragePooling)
        return self.pick(kind(self.number(1, len(shape))), adaptive(*self.pair(4)))

    def batch_norm(self, shape):
        kind = nn.BatchNormalization if len(shape) == 2 else nn.SpatialBatchNormalization
        norm = kind(shape[1])
        norm.running_mean[:], norm.bias[:] = self.rng.standard_normal((2, shape[1]))
        norm.running_var[:] = self.rng.uniform(0.3, 2, shape[1])
        return norm

    def running_norm(self, shape):
        return self.batch_norm(shape).evaluate()

    def instance_norm(self, shape):
        return nn.InstanceNormalization(shape[1])

    def across_channels(self, shape):
        response = nn.SpatialCrossMapLRN(self.size(6), 0.5, self.pick(0.75, 0.6), 2)
        return self.pick(response, response, nn.SpatialSoftMax(), nn.SpatialLogSoftMax())

    def activation(self, shape):
        kinds = nn.ReLU, nn.Tanh, nn.Sigmoid, nn.HardTanh, nn.Square, nn.LeakyReLU, nn.ELU
        return self.pick(self.pick(*kinds)(), nn.PReLU(shape[1]))

    def threshold(self, shape):
        return nn.Threshold(0.5, -2)

    def padding(self, shape):
        kind = self.pick(
            nn.SpatialZeroPadding,
            nn.SpatialReflectionPadding,
            nn.SpatialReplicationPadding,
            nn.SpatialSymmetricPadding,
            nn.SpatialCircularPadding,
        )
        return kind(*(self.pick(-1, 0, 0, 1, 1, 2) for _ in range(4)))

    def enlarging(self, shape):
        kind = self.pick(nn.SpatialUpSamplingNearest, nn.SpatialUpSamplingBilinear, nn.PixelShuffle)
        return kind(self.size(3))

    def view(self, shape):
        axis = self.number(1, 4)
        first = self.size(shape[axis - 1])
        narrow = nn.Narrow(axis, first, self.size(shape[axis - 1] - first + 1))
        return self.pick(narrow, nn.Transpose([axis, self.number(1, 4)]))

    def branches(self, shape):
        body = nn.SpatialConvolution(shape[1], shape[1], 3, 3, 1, 1, 1, 1, self.pick(1, shape[1]))
        joined = chain(body, nn.Identity(), container=nn.Concat(self.number(1, 4)))
        return self.pick(residual(body), joined)
