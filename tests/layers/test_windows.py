"""The rules of the spatial layers that PyTorch does not share, and what they refuse."""

import numpy as np
import pytest

import t7
from t7 import T7Error, nn
from t7.loaders.values import TorchObject
from t7.runtime import graph, sizes
from tests.gradients import assert_true_gradient


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize(
    ("pad", "index", "expected"),
    [
        (2, 1, [1, 2, 3, 9, 9]),
        (-2, 1, [9, 9, 1, 2, 3]),
        (1, 2, [1, 2, 9, 3]),
        (-1, 2, [1, 9, 2, 3]),
        (1, 4, [9, 1, 2, 3]),
        (-1, 4, [1, 2, 3, 9]),
    ],
)
def test_padding_counts_its_index_from_the_side_that_it_pads(pad, index, expected):
    module = nn.Padding(1, pad, 1, 9, index)
    assert module.forward(np.array([1.0, 2, 3])).tolist() == expected
    assert module.forward(np.array([[1.0, 2, 3]])).tolist() == [expected]


def test_adaptive_max_pooling_keeps_the_float32_rounding_of_its_bins():
    """In float32, 3 / 5 * 25 is just over 15, so the third bin takes in a sixth value."""
    pooled = nn.SpatialAdaptiveMaxPooling(5, 1).forward(np.arange(25.0).reshape(1, 1, 25))
    assert pooled.ravel().tolist() == [4, 9, 15, 19, 24]


def test_a_window_beyond_the_input_gives_the_lowest_finite_number():
    pooled = nn.SpatialMaxPooling(1, 1, 2, 2).ceil().forward(np.ones((1, 1, 2), np.float32))
    assert pooled.ravel().tolist() == [1, np.finfo(np.float32).min]


def test_a_dilated_window_that_steps_over_the_input_gives_the_lowest_finite_number():
    pooling, x = nn.SpatialDilatedMaxPooling(2, 2, 1, 1, 1, 1, 2, 2), np.ones((1, 1, 1), np.float32)
    for pooled in (pooling.forward(x), t7.compile(pooling)(x)):
        assert pooled.ravel().tolist() == [np.finfo(np.float32).min]
    assert pooling.backward(x, np.ones_like(pooled)).ravel().tolist() == [0]


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling_draws_even_windows_for_each_plane_and_pass(rank):
    t7.manual_seed(0)
    kind = nn.SpatialFractionalMaxPooling if rank == 2 else nn.VolumetricFractionalMaxPooling
    module = kind(*[2] * rank, 6, *[1] * (rank - 1))
    ramps = np.broadcast_to(np.arange(10.0), (40, 50, *[3] * (rank - 1), 10))
    starts = module.forward(ramps).reshape(-1, 6) - 1
    assert (starts[:, 0] == 0).all()
    assert (starts[:, -1] == 8).all()
    assert set(np.diff(starts[:, :-1]).ravel()) == {1, 2}
    draws = np.linspace(0, 1, 1000, endpoint=False)[:, None]
    expected = np.floor((np.arange(5) + draws) * 1.6) - np.floor(draws * 1.6)
    np.testing.assert_allclose(starts[:, :-1].mean(0), expected.mean(0), atol=0.05)
    assert not np.array_equal(module.forward(ramps), module.forward(ramps))
    module.fixPoolingRegions()
    assert np.array_equal(module.forward(ramps), module.forward(ramps))


def test_fractional_pooling_by_ratios_rounds_down():
    module = nn.VolumetricFractionalMaxPooling(2, 2, 2, 0.5, 0.4, 0.3)
    assert module.forward(noise(2, 11, 9, 7)).shape == (2, 3, 3, 3)


def test_full_convolution_reaches_the_size_of_a_target():
    module = nn.VolumetricFullConvolution(2, 1, 3, 3, 3, 2, 3, 2, 1, 1, 1)
    assert module.forward([noise(2, 3, 3, 3), noise(6, 5, 9)]).shape == (1, 6, 5, 9)


def reloaded(path, typename, **fields):
    t7.save(path / "old.t7", TorchObject(typename, fields))
    return t7.load(path / "old.t7")


def test_the_first_volumetric_full_convolutions_are_upgraded(tmp_path):
    module, x = nn.VolumetricFullConvolution(2, 3, 2, 3, 3, 1, 2, 2, 0, 1, 0), noise(2, 3, 4, 5)
    kept = {k: v for k, v in module._fields().items() if not k.startswith(("adj", "pad", "weight"))}
    old = reloaded(tmp_path, module.typename, **kept, weight=module.weight.swapaxes(0, 1), pW=1)
    np.testing.assert_array_equal(old.forward(x), module.forward(x))


def test_subsampling_reads_the_start_of_an_oversized_weight(tmp_path):
    weights = {"weight": np.arange(8.0).reshape(2, 2, 2), "bias": np.zeros(2)}
    old = reloaded(tmp_path, "nn.SpatialSubSampling", nInputPlane=2, kW=2, kH=2, **weights)
    assert old.forward(np.ones((2, 2, 2))).ravel().tolist() == [0, 4]


def test_a_random_table_deals_out_the_inputs_evenly():
    table = nn.tables.random(6, 4, 3).astype(int)
    assert table[:, 1].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]
    assert sorted(table[:6, 0]) == sorted(table[6:, 0]) == [1, 2, 3, 4, 5, 6]


def test_map_convolution_starts_each_output_by_its_own_fan_in():
    module = nn.SpatialConvolutionMap([[1, 1], *[[1, 2]] * 4], 20, 20)
    np.testing.assert_allclose(abs(module.weight).max((1, 2)), [1 / 20, *[1 / 40] * 4], rtol=0.05)


@pytest.mark.parametrize("kernel", [None, [1, 2, 1], [[1, 2, 3, 2, 1]] * 3])
def test_local_normalisation_has_no_parameters_and_corrects_its_borders(kernel):
    flat = np.full((2, 3, 6, 7), 5.0)
    np.testing.assert_allclose(nn.SpatialSubtractiveNormalization(3, kernel)(flat), 0, atol=1e-5)
    module = nn.SpatialContrastiveNormalization(3, kernel)
    assert module.parameters() == ([], [])
    assert_true_gradient(module, noise(2, 3, 6, 7))
    assert module.normalizer[0].meanestimator[1].weight.dtype == np.float64


def test_feature_pooling_has_no_slope_at_zero():
    module, zeros = nn.FeatureLPPooling(2, 1, 3), np.zeros(4)
    assert not module.backward(zeros, module.forward(zeros) + 1).any()


@pytest.mark.parametrize(
    "module",
    [
        nn.SpatialUpSamplingBilinear(2),
        nn.SpatialUpSamplingBicubic({"owidth": 5, "oheight": 9}),
        nn.UpSampling(3),
        nn.PixelShuffle(2),
        nn.SpatialAdaptiveMaxPooling(3, 4),
        nn.SpatialAdaptiveAveragePooling(3, 1),
        nn.SpatialFractionalMaxPooling(2, 2, 4, 5),
        nn.SpatialReflectionPadding(1, -1, 2, 0),
        nn.SpatialContrastiveNormalization(4),
        nn.SpatialSubSampling(4, 2, 3, 2, 2),
        nn.FeatureLPPooling(2, 2, 2, True),
        nn.Im2Col(3, 2, 2, 1, 1, 0),
    ],
    ids=lambda module: module.typename,
)
def test_one_trace_serves_other_image_sizes(module):
    traced = graph.trace(module, graph.Input([("n", 2), 4, ("h", 12), ("w", 9)]))
    free = {"n": 3, "h": 17, "w": 20}
    assert all(guard.holds(free) for guard in traced.guards)
    assert sizes.evaluate(traced.outputs.shape, free) == module(noise(3, 4, 17, 20)).shape


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (nn.SpatialZeroPadding(1), (4, 4), "3 or 4 dimensions"),
        (nn.SpatialReflectionPadding(4), (1, 4, 4), "needs a size of 5"),
        (nn.PixelShuffle(2), (6, 2, 2), "multiple of 4 planes"),
        (nn.UpSampling({"owidth": 2, "oheight": 2}, "linear"), (1, 1, 2, 2, 2), "odepth"),
        (nn.SpatialSubSampling(3, 2, 2), (1, 4, 4), "expected 3 planes"),
        (nn.SpatialConvolutionLocal(1, 1, 5, 5, 3, 3), (1, 5, 6), r"\(1, 5, 5\)"),
        (nn.SpatialConvolutionMap(nn.tables.full(3, 2), 2, 2), (2, 4, 4), "3 or more planes"),
        (nn.SpatialFractionalMaxPooling(2, 2, 4, 4), (1, 4, 9), "do not fit"),
        (nn.TemporalDynamicKMaxPooling(5), (4, 2), "5 or more frames"),
        (nn.TemporalConvolution(3, 2, 2), (3,), "2 or 3 dimensions"),
        (nn.Col2Im(4, 4, 2, 2), (4, 8), "columns of shape"),
        (nn.SpatialBatchNormalization(2), (2, 3, 3), "a batch of 4 dimensions"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(module, shape, message):
    with pytest.raises(T7Error, match=message):
        module.forward(noise(*shape))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.SpatialUpSamplingNearest(1.5), "whole number"),
        (lambda: nn.UpSampling(2, "cubic"), "nearest or linear"),
        (lambda: nn.UpSampling({"owidth": 2, "oheight": 2}), "needs a scale factor"),
        (lambda: nn.SpatialSubtractiveNormalization(1, np.ones(4)), "odd sizes"),
        (lambda: nn.SpatialFractionalMaxPooling(2, 2, 0.5, 3), "ratios between"),
        (lambda: nn.SpatialConvolutionMap([[0, 1], [1, 1]], 2, 2), "connection table"),
        (lambda: nn.tables.random(2, 4, 3), "3 of 2"),
    ],
)
def test_impossible_options_are_refused(build, message):
    with pytest.raises(T7Error, match=message):
        build()
