"""A plan computes what Torch7 recorded, and what eager mode does."""

import copy

import numpy as np
import pytest

import t7
from t7 import nn
from t7.regression.cases import read_cases
from t7.regression.compare import compare
from t7.regression.running import in_float32, prepared, seeded
from t7.runtime.passes import infer
from tests.corpus import corpus_files
from tests.layers.recorded import as_parameters, recorded_cases
from tests.runtime.plan.networks import (
    RandomNetwork,
    assert_close,
    chain,
    picture,
    residual,
    same_convolution,
)

CASES = [case for case in recorded_cases("*/*.t7") if case.model is not None]


def assert_replays(case, tolerance):
    model, given = prepared(case.model, case), copy.deepcopy(case.input)
    compiled = t7.compile(model)
    with seeded(case.seed):
        assert compare("output", case.output, compiled(given), tolerance).passed
    assert compiled.plan(given) is not None, "the whole model ran eagerly"
    np.testing.assert_equal(given, case.input)


@pytest.mark.parametrize("case", as_parameters(CASES))
def test_case(case):
    assert_replays(case, 1e-4)
    if case.path.stem != "DontCast":
        assert_replays(in_float32(case), 1e-4)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network(path, guarded):
    for case in read_cases(path):
        assert_replays(case, 1e-4)


@pytest.mark.parametrize("seed", range(120))
def test_random_network(seed, guarded):
    network = RandomNetwork(seed, (9 + seed % 13, 30 - seed % 17))
    expected = infer(network.model.clone().double(), network.input).astype(np.float32)
    assert_close(t7.compile(network.model, winograd=seed % 4 > 0)(network.input), expected)


@pytest.mark.parametrize("seed", range(30))
def test_a_nan_is_neither_lost_nor_spread(seed):
    network = RandomNetwork(seed, (15, 18))
    network.input[0, 0, 7, 7] = np.nan
    expected = np.isnan(infer(network.model.clone().double(), network.input))
    for winograd in (True, False):
        got = t7.compile(network.model, winograd=winograd)(network.input)
        assert np.array_equal(np.isnan(got), expected)


@pytest.mark.parametrize("norm", [nn.SpatialBatchNormalization, nn.InstanceNormalization])
@pytest.mark.parametrize("before", [nn.Identity(), nn.SpatialMaxPooling(2, 2)])
def test_a_large_mean_costs_no_digits(norm, before):
    model, x = chain(before, norm(20)).evaluate(), picture(2, 20, 32, 32) + np.float32(3000)
    model[1].running_mean = np.full(20, 3000, np.float32)
    assert_close(t7.compile(model)(x), infer(model.clone().double(), x).astype(np.float32))


@pytest.mark.parametrize("shape", [(1, 16, 24, 24), (16, 24, 24)])
def test_a_block_is_one_step_for_each_convolution(shape):
    def unit():
        return nn.SpatialReflectionPadding(1, 1, 1, 1), nn.SpatialConvolution(16, 16, 3, 3)

    body = chain(*unit(), nn.MulConstant(2), nn.PReLU(), *unit(), nn.SpatialDropout())
    model = chain(residual(body), nn.ReLU(), container=nn.Sequential()).evaluate()
    model = chain(model, same_convolution(16, 16, 1), container=nn.Concat(len(shape) - 2))
    compiled, x = t7.compile(model), picture(*shape)
    assert_close(compiled(x), infer(model, x))
    algorithms = [step.algorithm.split()[0] for step in compiled.plan(x).steps]
    assert algorithms == ["copy", "winograd", "winograd", "direct", "copy"]


def test_buffers_are_reused():
    model, x = chain(*(same_convolution(16, 16) for _ in range(10))), picture(1, 16, 32, 32)
    assert t7.compile(model).plan(x).arena_size == 2 * x.nbytes


@pytest.mark.parametrize("planes", [3, 16, 70])
@pytest.mark.parametrize(("scale", "ceil"), [(2, False), (-2, False), (2, True)])
def test_pooling_within_a_convolution(planes, scale, ceil, guarded):
    pool = nn.SpatialMaxPooling(2, 2)
    model = chain(
        same_convolution(planes, 40), nn.MulConstant(scale), pool.ceil() if ceil else pool
    )
    x = picture(2, planes, 27, 34)
    compiled = t7.compile(model.add(nn.MulConstant(-1)).add(nn.LeakyReLU()))
    assert_close(compiled(x), infer(model, x))
    is_fused = "pool" not in [step.algorithm for step in compiled.plan(x).steps]
    assert is_fused == (scale > 0 and not ceil)
