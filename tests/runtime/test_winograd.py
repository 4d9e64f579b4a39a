"""Winograd keeps what direct convolution guarantees: outputs see only their windows, and ties."""

from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import t7
from t7 import nn
from t7.backends.cpu.kernels.winograd import costs, schemes
from t7.backends.cpu.routine import lowered
from t7.backends.cpu.rules import convolution as rules
from t7.runtime.ops.convolution import Convolution
from t7.runtime.window import Window
from tests.runtime.plan.networks import chain, picture, same_convolution

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")
seeds = pytest.mark.parametrize("seed", range(40))
OUTLIERS = [np.nan, np.inf, -np.inf, 1e9, -9999.0, 3e38]


def _convolve(x, weight, window):
    layouts = [(array.shape, array.strides, array.dtype) for array in (x, weight)]
    with mock.patch.object(rules, "_WORTH_WINOGRAD", 0):
        routine = lowered(Convolution(window), [*layouts, None])
    assert routine.steps[-1].algorithm.startswith("winograd")
    return routine([x, weight])


class Problem:
    """A random convolution on a random scheme, whatever it costs. Half are F(4x4, 3x3)."""

    def __init__(self, seed, memory):
        self.rng, self.memory = np.random.default_rng(seed), memory
        stride = 1 if seed % 2 else self.number(1, 2)
        size = [3, 3] if seed % 2 else [self.number(stride + 1, 7 * stride), self.number(1, 5)]
        size = size[:: self.rng.choice([1, -1])]
        self.window = Window.of(size, [stride] * 2, [self.number(0, k // 2 + 1) for k in size])
        self.choice = None if seed % 2 else self.number(0, 999)
        inputs, outputs = self.number(16, 40), self.number(16, 70)
        sizes = [k + self.rng.choice([0, 9, 16, self.number(1, 20)]) for k in size]
        self.x = self.rng.random((self.number(1, 2), inputs, *sizes), np.float32)
        self.weight = self.rng.standard_normal((outputs, inputs, *size), np.float32)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def scheme(self, window, *_):
        choices = costs.candidates(window, 16, keeps_ties=True)
        return schemes.COMMONEST if self.choice is None else choices[self.choice % len(choices)]

    def region(self, most):
        starts = [self.number(0, length - 1) for length in self.x.shape[2:]]
        return (..., *(slice(start, start + self.number(1, most)) for start in starts))

    def windows(self):
        """(batch, inputs, rows, columns, height, width)"""
        padded = np.pad(self.x, [(0, 0), (0, 0), *((n, n) for n in self.window.padding)])
        stride = self.window.stride[0]
        return sliding_window_view(padded, self.window.size, (2, 3))[:, :, ::stride, ::stride]

    def result(self):
        x = self.memory.copy(self.x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        return _convolve(x, self.memory.copy(self.weight), self.window)

    def assert_right(self):
        windows, weight, form = self.windows().astype(float), self.weight, "bcyxij,ocij->boyx"
        sizes = np.einsum(form, abs(windows), np.maximum(abs(weight), 1), optimize=True)
        assert_each_right(self.result(), np.einsum(form, windows, weight), sizes)


def assert_each_right(got, expected, sizes, tolerance=1e-5):
    """Each error is measured by the size of that element's own terms, so zeros must be exact."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    fits = is_finite & (sizes < 3e38)  # a float32 sum may overflow on its way
    assert (abs(got - expected) <= tolerance * sizes)[fits].all()


@pytest.fixture
def problem(seed, guarded, monkeypatch):
    problem = Problem(seed, guarded)
    monkeypatch.setattr(costs, "best_scheme", problem.scheme)
    return problem


@seeds
def test_an_outlier_reaches_only_the_windows_that_hold_it(problem):
    ordinary = problem.x
    for value in OUTLIERS:
        problem.x = ordinary.copy()
        planes = problem.x[:, : problem.rng.choice([1, 99])]
        planes[problem.region(problem.rng.choice([1, 12]))] = value
        problem.assert_right()


@seeds
def test_a_huge_weight_spares_the_outputs_at_which_it_meets_a_zero(problem):
    problem.x[problem.x < 0.5] = 0
    problem.weight.flat[problem.number(0, problem.weight.size - 1)] = problem.rng.choice(OUTLIERS)
    problem.assert_right()


@seeds
def test_windows_of_zeros_give_zero(problem):
    problem.x[problem.region(20)] = 0
    problem.x *= 10.0 ** problem.number(-12, 12)
    problem.assert_right()


PATTERNS = {
    "flat": lambda y, x: 0 * (y + x),
    "rows": lambda y, x: y + 0 * x,
    "columns": lambda y, x: x + 0 * y,
    "diagonal": lambda y, x: y + x,
    "slope": lambda y, x: 2 * y - x,
    "period": lambda y, x: y % 2 * 2 + x % 2,
    "blocks": lambda y, x: y // 5 * 9 + x // 7,
}


@seeds
def test_equal_windows_give_equal_outputs(problem):
    ordinary, (_, inputs, height, width) = problem.x, problem.x.shape
    palette = problem.rng.standard_normal((inputs, 99), np.float32).clip(0)
    for name, pattern in PATTERNS.items():
        problem.x = np.stack([palette[:, pattern(*np.ogrid[:height, :width])]] * len(ordinary))
        spoilt = problem.region(8)
        problem.x[spoilt] = ordinary[spoilt]
        windows, got = problem.windows(), problem.result()
        rows, columns = got.shape[2:]
        for down, across in np.ndindex(3, 5):
            y, x = np.ogrid[
                : max(rows - down, 0), max(2 - across, 0) : min(columns + 2 - across, columns)
            ]
            here, there = np.s_[:, :, y, x], np.s_[:, :, y + down, x + across - 2]
            ties = (windows[here] == windows[there]).all((1, 4, 5))
            assert (got[here] == got[there]).all(1)[ties].all(), (name, down, across)


@pytest.mark.parametrize("seed", range(30))
def test_outliers_stay_local_in_every_scheme_of_a_plan(seed, guarded, monkeypatch):
    """Those for volumes, dilated windows, single rows and few planes too."""
    rng = np.random.default_rng(seed)

    def scheme(window, *_):
        choices = schemes.schemes_for(window)
        return choices[rng.integers(len(choices))]

    monkeypatch.setattr(costs, "best_scheme", scheme)
    size, step = rng.integers(2, 8, 2).tolist(), [int(rng.integers(1, 4))] * 2
    planes, sizes = (int(rng.choice([1, 3, 12, 20])), 17), [24, 22]
    layer = [
        nn.SpatialConvolution(*planes, *size, *step, 1, 2),
        nn.SpatialDilatedConvolution(*planes, *size, 1, 1, 2, 1, *step),
        nn.VolumetricConvolution(*planes, 3, *size, 1, 1, 1, 1, 1, 1),
    ][seed % 3].noBias()
    x = rng.random((2, planes[0], *[3] * (seed % 3 == 2), *sizes), np.float32)
    x[..., 9:20, 2:15] = 0
    compiled, exact = t7.compile(layer), layer.clone().double()
    assert "winograd" in str(compiled.plan(x))
    positive = exact.clone()
    positive.weight[...] = abs(layer.weight).max()
    for value in OUTLIERS:
        spoilt = x.copy()
        spoilt.flat[rng.integers(x.size)] = value
        assert_each_right(compiled(spoilt), exact.forward(spoilt), positive.forward(abs(spoilt)))


@pytest.mark.parametrize("kind", [nn.SpatialConvolutionMap, nn.SpatialFullConvolutionMap])
@pytest.mark.parametrize("winograd", [True, False])
def test_a_table_planned_as_dense_filters_keeps_outliers_to_its_planes(kind, winograd, guarded):
    t7.manual_seed(0)
    layer = kind(nn.tables.random(20, 24, 10), 4, 5, 1, 2)
    compiled, exact = t7.compile(layer, winograd=winograd), layer.clone().double()
    positive = exact.clone()
    positive.weight[...], positive.bias[...] = abs(layer.weight).max(), 1
    for value in OUTLIERS:
        x = picture(2, 20, 40, 50)
        x[1, 3, 17, 30] = value
        assert_each_right(compiled(x), exact.forward(x), positive.forward(abs(x)))
    assert "sparse" not in str(compiled.plan(x))


def test_equal_windows_in_neighbouring_frames_give_equal_outputs(monkeypatch):
    """A still background, beside something that moves."""
    monkeypatch.setattr(costs, "best_scheme", lambda window, *_: schemes.Scheme(
        *(schemes.line_of(6, 3, axis) for axis in schemes.tiled_window(window).axes())
    ))  # fmt: skip
    for depth in (1, 3):
        x = np.repeat(picture(1, 16, 1, 14, 14), 6, 2)
        x[..., 5:7, 4] = picture(1, 16, 6, 2, seed=1)
        y = _convolve(x, picture(16, 16, depth, 3, 3), Window.of((depth, 3, 3)))
        y[..., 3:7, 2:5] = 0
        assert (y == y[:, :, :1]).all()


# Whole layers, which are large enough for Winograd by default


def in_float64(model, x, grad):
    model = model.clone().double()
    model.zeroGradParameters()
    return model.forward(x), model.backward(x, grad), model.gradWeight


@pytest.mark.parametrize("value", OUTLIERS)
@pytest.mark.parametrize("place", ["corner", "masked", "gradient"])
def test_an_outlier_in_both_gradients(value, place):
    t7.manual_seed(0)
    layer = nn.SpatialConvolution(48, 48, 3, 3).noBias()
    x, grad = picture(2, 48, 41, 38), picture(2, 48, 39, 36, seed=1)
    if place == "corner":  # only one tap sees it
        x[0, 5, 0, 37] = value
    elif place == "masked":  # no data, which the loss leaves out
        x[..., 10:23, 9:30], grad[..., 8:23, 7:30] = value, 0
    else:
        x[1, :, 20, 21], grad[1, 7, 20, 20] = 0, value
    layer.zeroGradParameters()
    got = layer.forward(x), layer.backward(x, grad), layer.gradWeight
    positive = layer.clone()
    positive.weight[...] = abs(layer.weight)
    sizes = in_float64(positive, abs(x), abs(grad))
    for arrays in zip(got, in_float64(layer, x, grad), sizes, strict=True):
        assert_each_right(*arrays)


@pytest.mark.parametrize("value", [np.nan, 1e9, -9999])
def test_an_outlier_through_several_layers(value):
    t7.manual_seed(0)
    layers = [
        same_convolution(64, 64),
        nn.Abs(),
        same_convolution(64, 64),
        nn.SpatialMaxPooling(2, 2),
    ]
    model, x = chain(*layers, same_convolution(64, 64)), picture(1, 64, 80, 80)
    expected = model.forward(x).copy()
    x[0, 3, 30:45, 30:41] = value
    unseen = np.ones((40, 40), bool)
    unseen[13:25, 13:23] = False
    for run in (model.forward, t7.compile(model)):
        np.testing.assert_allclose(run(x)[..., unseen], expected[..., unseen], atol=2e-5)


def encoder():
    t7.manual_seed(0)
    pool, norm = nn.SpatialMaxPooling(2, 2), nn.SpatialBatchNormalization(64)
    norm.running_mean[...] = picture(64) / 9
    layers = [same_convolution(3, 64), nn.ReLU(), same_convolution(64, 64), norm, nn.PReLU()]
    return chain(*layers, same_convolution(64, 64), pool).evaluate(), pool


def drawing():
    y, x = np.ogrid[:48, :48]
    return picture(3, 4)[None, :, (y > 17) * 2 + (x + y > 50)]


def test_unpooling_and_gradients_follow_the_first_of_equal_values():
    (model, pool), x = encoder(), drawing()
    exact, grad = model.clone().double(), picture(1, 64, 24, 24)
    exact.forward(x), model.forward(x)
    np.testing.assert_allclose(model.backward(x, grad), exact.backward(x, grad), atol=1e-5)
    model.add(nn.SpatialMaxUnpooling(pool))
    expected = model.clone().double().forward(x)
    for run in (model.forward, t7.compile(model)):
        np.testing.assert_allclose(run(x), expected, atol=1e-5)


@pytest.mark.parametrize("batch", [1, 9])
def test_a_plan_settles_near_ties_as_forward_does(batch):
    model, pool = encoder()
    model.add(nn.SpatialMaxUnpooling(pool))
    x = 1 + picture(batch, 3, 32, 32) / 1e6
    np.testing.assert_array_equal(t7.compile(model)(x), model.forward(x))


@pytest.mark.parametrize("size", [8, 64])
def test_the_layers_that_decide_are_kernel_steps_with_the_bits_of_forward(size):
    t7.manual_seed(0)
    norm, pool = nn.SpatialBatchNormalization(48), nn.SpatialMaxPooling(2, 2)
    norm.running_mean[...], norm.running_var[...] = picture(48), 1 + picture(48, seed=1) ** 2
    body = chain(same_convolution(48, 48), norm, nn.PReLU(48), same_convolution(48, 48))
    branches = nn.ConcatTable().add(body.add(nn.SpatialDropout(0.1))).add(nn.Identity())
    model = chain(branches, nn.CAddTable(), nn.ReLU(), pool, nn.SpatialMaxUnpooling(pool))
    x, compiled = 1 + picture(1, 48, size, size) / 1e6, t7.compile(model.evaluate())
    np.testing.assert_array_equal(compiled(x), model.forward(x))
    assert "numpy" not in str(compiled.plan(x))
