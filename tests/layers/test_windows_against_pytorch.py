"""Convolution, pooling, padding and upsampling, forward and backward."""

import math

import numpy as np
import pytest

from t7 import nn
from tests.layers.twins import Draw, assert_twins, each_seed, in_torch7_order

torch = pytest.importorskip("torch")
F = torch.nn.functional

PREFIXES = {1: "Temporal", 2: "Spatial", 3: "Volumetric"}
each_rank = pytest.mark.parametrize("rank", [2, 3])
FLOAT32_POSITIONS = 2e-5  # Torch7 places its samples in float32; PyTorch's doubles do not


def layer_of(rank, name):
    return getattr(nn, PREFIXES[rank] + name)


def each_class(*classes):
    """Runs a test with each class and its number of spatial axes."""
    rows = [(r, cls) for cls in classes for r in PREFIXES if cls.__name__.startswith(PREFIXES[r])]
    return pytest.mark.parametrize(("rank", "kind"), rows)


def geometry(draw, rank):
    """Size, stride, padding and dilation."""
    return [draw.sizes(rank, *bounds) for bounds in ((1, 3), (1, 3), (0, 2), (1, 2))]


@each_seed
@each_rank
@pytest.mark.parametrize("name", ["Convolution", "DilatedConvolution"])
def test_convolution(seed, rank, name):
    draw = Draw(seed)
    planes, options = draw.sizes(2, 1, 4), geometry(draw, rank)[: 4 if "Dilated" in name else 3]
    module = layer_of(rank, name)(*planes, *in_torch7_order(*options))
    convolve = getattr(F, f"conv{rank}d")
    assert_twins(
        module if draw.flag() else module.noBias(),
        lambda x, weight, bias=None: convolve(x, weight, bias, *options[1:]),
        draw.batch(planes[0], *draw.sizes(rank, 5, 8)),
    )


@each_seed
@each_class(
    nn.SpatialFullConvolution,
    nn.SpatialFullDilatedConvolution,
    nn.VolumetricFullConvolution,
    nn.VolumetricFullDilatedConvolution,
)
def test_full_convolution(seed, rank, kind):
    draw, dilated = Draw(seed), "Dilated" in kind.__name__
    planes, (size, stride, padding, dilation) = draw.sizes(2, 1, 4), geometry(draw, rank)
    dilation = dilation if dilated else [1] * rank
    extra = draw.below(map(max, stride, dilation))
    options = in_torch7_order(size, stride, padding, *[dilation] * dilated, extra)
    convolve = getattr(F, f"conv_transpose{rank}d")
    assert_twins(
        kind(*planes, *options),
        lambda x, weight, bias: convolve(x, weight, bias, stride, padding, extra, 1, dilation),
        draw.batch(planes[0], *draw.sizes(rank, 5, 7)),
    )


@each_seed
def test_depthwise_convolution(seed):
    draw = Draw(seed)
    (planes, each), (size, stride, padding, _) = draw.sizes(2, 1, 4), geometry(draw, 2)

    def twin(x, weight, bias):
        filters = weight.transpose(0, 1).reshape(-1, 1, *size)
        return F.conv2d(x, filters, bias.T.flatten(), stride, padding, groups=planes)

    module = nn.SpatialDepthWiseConvolution(planes, each, *in_torch7_order(size, stride, padding))
    assert_twins(module, twin, draw.batch(planes, 6, 9))


@each_seed
@pytest.mark.parametrize("full", [False, True])
def test_connection_tables(seed, full):
    draw = Draw(seed)
    size, stride, *_ = geometry(draw, 2)
    table = [nn.tables.random(5, 4, 2), nn.tables.oneToOne(3), [[1, 2], [1, 2], [4, 1]]][seed % 3]
    kind = nn.SpatialFullConvolutionMap if full else nn.SpatialConvolutionMap
    convolve = F.conv_transpose2d if full else F.conv2d

    def twin(x, weight, bias):
        planes = list(bias)
        for (source, target), kernel in zip(np.int64(table) - 1, weight, strict=True):
            planes[target] = planes[target] + convolve(
                x[:, [source]], kernel[None, None], None, stride
            )
        return torch.cat(planes, 1)

    assert_twins(kind(table, *in_torch7_order(size, stride)), twin, draw.batch(5, 7, 6))


@each_seed
def test_local_convolution(seed):
    draw = Draw(seed)
    (size, stride, padding, _), image = geometry(draw, 2), draw.sizes(2, 4, 7)

    def twin(x, weight, bias):
        columns = F.unfold(x, size, 1, padding, stride).unflatten(2, weight.shape[:2])
        return torch.einsum("nkhw,hwok->nohw", columns, weight.flatten(3)) + bias

    module = nn.SpatialConvolutionLocal(2, 3, *in_torch7_order(image, size, stride, padding))
    assert_twins(module, twin, draw.batch(2, *image))


@each_seed
def test_columns(seed):
    draw = Draw(seed)
    (size, stride, padding, dilation), image = geometry(draw, 2), draw.sizes(2, 5, 9)
    ours, theirs = (
        in_torch7_order(size, stride, padding, dilation),
        (size, dilation, padding, stride),
    )
    unfold, images = nn.Im2Col(*ours), draw.batch(draw.size(1, 3), *image)
    assert_twins(unfold, lambda x: F.unfold(x, *theirs), images)
    fold, columns = nn.Col2Im(*image[::-1], *ours), draw.batch(*unfold.output.shape)
    assert_twins(fold, lambda x: F.fold(x, image, *theirs), columns)


@each_seed
def test_sequences(seed):
    draw = Draw(seed)
    features, size, stride = draw.sizes(3, 1, 4)

    def convolve(x, weight, bias):
        return F.conv1d(x.mT, weight.unflatten(1, (size, features)).mT, bias, stride).mT

    twins = {
        nn.TemporalConvolution(features, 3, size, stride): convolve,
        nn.TemporalRowConvolution(features, size, stride): (
            lambda x, weight, bias: F.conv1d(x.mT, weight, bias, stride, groups=features).mT
        ),
        nn.TemporalSubSampling(features, size, stride): (
            lambda x, weight, bias: x.unfold(1, size, stride).sum(3) * weight + bias
        ),
        nn.TemporalMaxPooling(size, stride): lambda x: F.max_pool1d(x.mT, size, stride).mT,
        nn.TemporalDynamicKMaxPooling(size, 0.3): (
            lambda x: x.gather(1, x.topk(max(size, 3), 1).indices.sort(1).values)
        ),
    }
    for module, twin in twins.items():
        assert_twins(module, twin, draw.batch(9, features))


def pooling_geometry(draw, rank):
    """No stride is above its size: PyTorch has another rule for windows that miss the input."""
    size = draw.sizes(rank, 2, 4)
    return size, [n + 1 for n in draw.below(size)], draw.below([n // 2 + 1 for n in size])


@each_seed
@each_rank
@pytest.mark.parametrize("name", ["MaxPooling", "DilatedMaxPooling"])
def test_max_pooling_with_ties(seed, rank, name):
    draw = Draw(seed)
    options = [*pooling_geometry(draw, rank), *[draw.sizes(rank, 1, 2)] * ("Dilated" in name)]
    module, ceil = layer_of(rank, name)(*in_torch7_order(*options)), draw.flag()
    assert_twins(
        module.ceil() if ceil else module,
        lambda x: getattr(F, f"max_pool{rank}d")(x, *options, ceil_mode=ceil),
        draw.batch(2, *draw.sizes(rank, 7, 10)).round(),
    )


@each_seed
@each_rank
def test_unpooling(seed, rank):
    draw = Draw(seed)
    (size, _, padding), sizes = pooling_geometry(draw, rank), draw.sizes(rank, 5, 9)
    pooling = layer_of(rank, "MaxPooling")(*in_torch7_order(size, size, padding))

    def twin(x):
        pooled = getattr(F, f"max_pool{rank}d")(x, size, size, padding, return_indices=True)
        return getattr(F, f"max_unpool{rank}d")(*pooled, size, size, padding, sizes)

    module = nn.Sequential().add(pooling).add(layer_of(rank, "MaxUnpooling")(pooling))
    assert_twins(module, twin, draw.batch(2, *sizes))


@each_seed
def test_average_pooling(seed):
    draw = Draw(seed)
    options, ceil, counted = pooling_geometry(draw, 2), draw.flag(), draw.flag()
    module = nn.SpatialAveragePooling(*in_torch7_order(*options))
    module.ceil_mode, module.count_include_pad = ceil, counted
    assert_twins(module, lambda x: F.avg_pool2d(x, *options, ceil, counted), draw.batch(2, 7, 10))
    size, stride, _ = pooling_geometry(draw, 3)
    module = nn.VolumetricAveragePooling(*in_torch7_order(size, stride))
    assert_twins(module, lambda x: F.avg_pool3d(x, size, stride), draw.batch(2, 5, 6, 7))


@each_seed
def test_sums_of_windows(seed):
    draw = Draw(seed)
    (size, stride, _), power = pooling_geometry(draw, 2), draw.size(2, 4)
    options, x = in_torch7_order(size, stride), abs(draw.batch(6, 7, 8))

    def subsample(x, weight, bias):
        sums = F.avg_pool2d(x, size, stride) * math.prod(size)
        return sums * weight[:, None, None] + bias[:, None, None]

    def across_planes(x):
        return x.unfold(1, size[0], stride[0]).norm(power, -1)

    assert_twins(nn.SpatialSubSampling(6, *options), subsample, x)
    module = nn.SpatialLPPooling(6, power, *options)
    assert_twins(module, lambda x: F.lp_pool2d(x, power, size, stride), x)
    module = nn.FeatureLPPooling(size[0], stride[0], power, True)
    assert_twins(module, across_planes, x, takes_samples=False)


@each_seed
@each_class(
    nn.SpatialAdaptiveMaxPooling,
    nn.SpatialAdaptiveAveragePooling,
    nn.VolumetricAdaptiveMaxPooling,
    nn.VolumetricAdaptiveAveragePooling,
)
def test_adaptive_pooling_with_ties(seed, rank, kind):
    draw = Draw(seed)
    counts = draw.sizes(rank, 1, 6)
    sizes = draw.sizes(rank, 1, 14) if seed % 4 else [2 * count for count in counts]
    pool = getattr(F, f"adaptive_{'max' if 'Max' in kind.__name__ else 'avg'}_pool{rank}d")
    module = kind(*in_torch7_order(counts))
    assert_twins(module, lambda x: pool(x, counts), draw.batch(2, *sizes).round())


@each_seed
def test_fractional_pooling(seed):
    draw = Draw(seed)
    size, counts, x = draw.sizes(2, 2, 3), draw.sizes(2, 1, 7), draw.batch(3, 10, 13)
    module = nn.SpatialFractionalMaxPooling(*in_torch7_order(size, counts)).fixPoolingRegions()
    module.forward(x)
    samples = torch.tensor(module.randomSamples).double()

    def twin(x):
        return F.fractional_max_pool2d(x, size, counts, _random_samples=samples)

    assert_twins(module, twin, x, takes_samples=False)


@each_seed
@pytest.mark.parametrize(
    ("rank", "name", "mode"),
    [
        (2, "ZeroPadding", "constant"),
        (2, "ReflectionPadding", "reflect"),
        (2, "ReplicationPadding", "replicate"),
        (3, "ReplicationPadding", "replicate"),
    ],
)
def test_padding_and_cropping(seed, rank, name, mode):
    draw = Draw(seed)
    widths, x = draw.sizes(2 * rank, -2, 4), draw.batch(2, *draw.sizes(rank, 5, 8))
    assert_twins(layer_of(rank, name)(*widths), lambda x: F.pad(x, widths, mode), x)


@each_seed
@each_class(
    nn.TemporalUpSamplingNearest, nn.SpatialUpSamplingNearest, nn.VolumetricUpSamplingNearest
)
def test_nearest_upsampling(seed, rank, kind):
    draw = Draw(seed)
    scale, x = draw.size(1, 4), draw.batch(2, *draw.sizes(rank, 1, 5))
    assert_twins(kind(scale), lambda x: F.interpolate(x, scale_factor=scale), x)


@each_seed
@each_class(
    nn.TemporalUpSamplingLinear,
    nn.SpatialUpSamplingBilinear,
    nn.SpatialUpSamplingBicubic,
    nn.VolumetricUpSamplingTrilinear,
)
def test_interpolation(seed, rank, kind):
    draw, mode = Draw(seed), kind.__name__.partition("UpSampling")[2].lower()
    x, scale = draw.batch(2, *draw.sizes(rank, 1, 6)), draw.size(1, 3)
    sizes = draw.sizes(rank, 1, 12) if seed % 2 else [size * scale for size in x.shape[2:]]
    named = dict(zip(["odepth", "oheight", "owidth"][-rank:], sizes, strict=True))
    module = kind(named if seed % 2 else scale)

    def twin(x):
        return F.interpolate(x, sizes, mode=mode, align_corners=True)

    assert_twins(module, twin, x, FLOAT32_POSITIONS)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_pixel_shuffle(factor):
    x = Draw(factor).batch(2 * factor**2, 3, 4)
    assert_twins(nn.PixelShuffle(factor), lambda x: F.pixel_shuffle(x, factor), x)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 4, math.inf])
def test_normalize(p):
    assert_twins(nn.Normalize(p), lambda x: F.normalize(x, p), Draw(0).batch(7), 1e-7)


@each_seed
def test_lookup_table(seed):
    draw = Draw(seed)
    padding, by_frequency = draw.size(0, 3), draw.flag()
    module = nn.LookupTable(6, 4, padding)

    def twin(x, weight):
        index = padding - 1 if padding else None
        return F.embedding(x - 1, weight, index, scale_grad_by_freq=by_frequency)

    indices = draw.rng.integers(1, 7, (3, 5))
    assert_twins(module.scaleGradByFreq() if by_frequency else module, twin, indices)


@pytest.mark.parametrize("sizes", [(100, 7), (3, 70)])
def test_interpolation_that_shrinks_or_stretches_far(sizes):
    module = nn.SpatialUpSamplingBicubic({"oheight": sizes[0], "owidth": sizes[1]})

    def twin(x):
        return F.interpolate(x, sizes, mode="bicubic", align_corners=True)

    assert_twins(module, twin, Draw(0).batch(2, 140, 45), tolerance=2e-4)
