"""cuda-convnet2's layers, against PyTorch."""

import numpy as np
import pytest

from t7 import nn
from tests.layers.twins import Draw, assert_twins, each_seed

F = pytest.importorskip("torch.nn.functional")


def assert_batch_last_twins(module, twin, batch):
    model = nn.Sequential().add(nn.Transpose([1, 4], [1, 3], [1, 2])).add(module)
    model.add(nn.Transpose([4, 1], [4, 2], [4, 3]))
    assert_twins(model, twin, batch, takes_samples=False)


def padded(x, size, stride, padding):
    """cuda-convnet2 has ceil((side + 2 padding - size) / stride) + 1 windows along a side."""
    windows = int(np.ceil((x.shape[-1] + 2 * padding - size) / stride)) + 1
    after = (windows - 1) * stride + size - x.shape[-1] - padding
    return F.pad(x, (padding, after) * 2)


@each_seed
def test_convolution(seed):
    draw = Draw(seed)
    size, stride, groups, planes, filters = draw.sizes(5, 1, 3)
    padding, side = draw.size(0, 2), draw.size(4, 9)
    module = nn.Ccn2SpatialConvolution(
        planes * groups, filters * groups, size, stride, padding, groups
    )

    def twin(x, weight, bias):
        weight = weight.T.reshape(-1, planes, size, size)
        return F.conv2d(padded(x, size, stride, padding), weight, bias, stride, groups=groups)

    assert_batch_last_twins(module, twin, draw.batch(planes * groups, side, side))


@each_seed
def test_local_convolution(seed):
    draw = Draw(seed)
    size, stride, planes, filters = draw.sizes(4, 1, 3)
    padding, side = draw.size(0, 1), draw.size(4, 7)
    module = nn.Ccn2SpatialConvolutionLocal(planes, filters, side, size, stride, padding)

    def twin(x, weight, bias):
        columns = F.unfold(padded(x, size, stride, padding), size, stride=stride)
        weight = weight.reshape(columns.shape[2], -1, filters).permute(2, 1, 0)
        output = (columns[:, None] * weight).sum(2) + bias.reshape(filters, -1)
        return output.unflatten(2, (module.oH, module.oH))

    assert_batch_last_twins(module, twin, draw.batch(planes, side, side))


@each_seed
def test_pooling(seed):
    draw = Draw(seed)
    size = draw.size(2, 4)
    stride, x = draw.size(1, size), draw.batch(*[draw.size(4, 9)] * 3)
    options = {"kernel_size": size, "stride": stride, "ceil_mode": True}
    for cls, twin in {
        nn.Ccn2SpatialMaxPooling: lambda x: F.max_pool2d(x, **options),
        nn.Ccn2SpatialAvgPooling: lambda x: F.avg_pool2d(x, **options),
        nn.Ccn2SpatialCrossMaxPooling: lambda x: F.max_pool3d(
            x, (size, 1, 1), (stride, 1, 1), ceil_mode=True
        ),
    }.items():
        assert_batch_last_twins(cls(size, stride), twin, x)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_normalisation_across_planes(size):
    module = nn.Ccn2SpatialCrossResponseNormalization(size, 0.3, 0.6, 2)
    x = Draw(size).batch(7, 3, 3)
    assert_batch_last_twins(module, lambda x: F.local_response_norm(x, size, 0.3, 0.6, 2), x)


def test_normalisation_in_blocks_of_planes():
    def twin(x):
        means = x.square().unflatten(1, (2, 3)).mean(2).repeat_interleave(3, 1)
        return x / (2 + 0.3 * means) ** 0.6

    module = nn.Ccn2SpatialCrossResponseNormalization(3, 0.3, 0.6, 2, True)
    assert_batch_last_twins(module, twin, Draw(0).batch(6, 3, 3))


def test_normalisation_within_a_plane():
    def twin(x):
        return x / (2 + 0.3 * F.avg_pool2d(x.square(), 3, 1, 1)) ** 0.6

    module = nn.Ccn2SpatialResponseNormalization(3, 0.3, 0.6, 2)
    assert_batch_last_twins(module, twin, Draw(0).batch(2, 5, 5))
