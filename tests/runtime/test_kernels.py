"""Each op's kernels against its reference in float64, on seeded random problems."""

import numpy as np
import pytest

from t7.backends.cpu.executor.pool import run
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.winograd import costs, forward
from t7.backends.cpu.kernels.winograd.schemes import schemes_for
from t7.backends.cpu.routine import lowered
from t7.backends.cpu.rules import convolution as convolution_rules
from t7.runtime import reference, storage
from t7.runtime.connections import Connections
from t7.runtime.ops import (
    connected,
    convolution,
    layout,
    normalization,
    pointwise,
    pooling,
    reductions,
)
from t7.runtime.ops.resampling import Resize, Shuffle
from t7.runtime.window import Axis, Window

seeds = pytest.mark.parametrize("seed", range(40))


class Problem:
    def __init__(self, seed, memory):
        self.rng, self.memory = np.random.default_rng(seed), memory

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def channels(self):
        return int(
            self.rng.choice([1, 2, 3, 8, 16, 32, 64, self.number(1, 70), self.number(1, 70)])
        )

    def array(self, *shape, mean=0.0):
        return self.memory.copy(self.rng.standard_normal(shape) + mean)

    def images(self, batch, channels, *sizes, mean=0.0):
        """In Torch7's layout, or channels-last, or as a slice of wider channels-last images."""
        layout = self.number(0, 3)
        if layout == 0:
            return self.array(batch, channels, *sizes, mean=mean)
        stored = self.array(batch, *sizes, channels + 5 * (layout == 1), mean=mean)
        return np.moveaxis(stored[..., -channels:], -1, 1)

    def window(self, rank=2, dilated=True):
        size = [self.number(1, 5) for _ in range(rank)]
        stride = [int(self.rng.choice([1, 1, 2, 3])) for _ in size]
        dilation = [int(self.rng.choice([1, 1, 2, 3])) if dilated else 1 for _ in size]
        return Window.of(size, stride, [self.number(0, k // 2) for k in size], dilation)

    def sizes_for(self, window):
        return [axis.extent + self.number(0, 14) for axis in window.axes()]


@pytest.fixture
def problem(seed, guarded):
    return Problem(seed, guarded)


def by_kernels(op, *arrays):
    """However small the arrays are."""
    layouts = [None if a is None else (a.shape, a.strides, a.dtype) for a in arrays]
    return lowered(op, layouts)(arrays)


def assert_twins_agree(op, *arrays, tolerance=1e-5):
    got = by_kernels(op, *arrays)
    with np.errstate(invalid="ignore"):
        expected = op.evaluate(*(None if a is None else a.astype(np.float64) for a in arrays))
    assert (got.shape, got.dtype) == (expected.shape, np.float32)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * largest, err_msg=str(op))


def check_convolution(problem, window, groups, inputs, outputs, sizes):
    x = problem.images(problem.number(1, 3), inputs * groups, *sizes)
    weight = problem.array(outputs * groups, inputs, *window.size)
    grad = problem.images(len(x), outputs * groups, *window.positions(sizes))
    assert_twins_agree(
        convolution.Convolution(window, groups), x, weight, problem.array(len(weight))
    )
    unread = tuple(map(Axis.remainder, window.axes(), sizes))
    for bias in (problem.array(x.shape[1]), None):
        assert_twins_agree(
            convolution.TransposedConvolution(window, unread, groups), grad, weight, bias
        )
    assert_twins_agree(convolution.WeightGradient(window, groups), x, grad)


@seeds
def test_convolution(problem, seed):
    window = problem.window(rank=1 if seed % 8 == 0 else 2)
    groups = int(problem.rng.choice([1, 1, 1, 2, 3]))
    shape = groups, problem.channels(), problem.channels(), problem.sizes_for(window)
    check_convolution(problem, window, *shape)


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_convolution(problem):
    window = problem.window()
    check_convolution(problem, window, problem.number(2, 140), 1, 1, problem.sizes_for(window))


@pytest.mark.parametrize("seed", range(12))
def test_convolution_in_narrow_groups(problem):
    window, planes = problem.window(), (problem.number(1, 9), problem.number(1, 7))
    check_convolution(problem, window, problem.number(2, 20), *planes, problem.sizes_for(window))


@pytest.mark.parametrize("seed", range(9))
def test_groups_within_a_register(problem, seed):
    window, planes = problem.window(), (4, 8, 16)[seed % 3]
    check_convolution(
        problem, window, problem.number(2, 13), planes, planes, problem.sizes_for(window)
    )


@pytest.mark.parametrize("seed", range(9))
def test_convolution_to_one_position(problem, seed):
    window = problem.window(seed % 3 + 1)
    sizes = [max(axis.extent - 2 * axis.padding, 1) for axis in window.axes()]
    check_convolution(problem, window, 1, problem.channels(), problem.channels(), sizes)


@pytest.mark.parametrize("seed", range(24))
def test_connection_table(problem, seed):
    """Pairs may repeat, and planes may have none. The NaN must reach connected planes only."""
    inputs, outputs, count = problem.channels(), problem.channels(), problem.number(1, 150)
    pairs = problem.rng.integers(0, [[inputs], [outputs]], (2, count))
    table, window = Connections.of(inputs, outputs, *pairs), problem.window()
    window = window if seed % 6 else Window.of((3, 2), (1, 2), (7, 0), (7, 9))
    sizes = [size + 30 * (seed % 4 == 0) for size in problem.sizes_for(window)]
    x, weight = problem.images(2, inputs, *sizes), problem.array(count, 1, *window.size)
    grad = problem.images(2, outputs, *window.positions(sizes))
    assert_twins_agree(connected.ConnectedWeightGradient(window, table), x, grad)
    x[0, pairs[0, 0], 0, 0] = grad[1, pairs[1, 0], -1, -1] = np.nan
    forward = connected.ConnectedConvolution(window, table)
    assert_twins_agree(forward, x, weight, problem.array(outputs))
    unread = tuple(map(Axis.remainder, window.axes(), sizes))
    transposed = connected.ConnectedConvolution(window, table.reversed(), unread)
    assert_twins_agree(transposed, grad, weight, None)


@pytest.mark.parametrize("seed", range(24))
def test_convolution_of_volumes(problem, seed):
    window, groups = problem.window(rank=3), [1, 1, 2, 40][seed % 4]
    planes = (1, 1) if groups == 40 else (problem.channels() % 33 + 1, problem.channels() % 33 + 1)
    sizes = [axis.extent + problem.number(0, 4) for axis in window.axes()]
    check_convolution(problem, window, groups, *planes, sizes)


@pytest.mark.parametrize("seed", range(6))
def test_convolution_down_a_column(problem):
    window = Window.of((problem.number(2, 20), 1), (problem.number(1, 3), 1), (3, 0))
    check_convolution(problem, window, 1, problem.channels(), problem.channels(), [70, 1])


@pytest.fixture
def always_winograd(monkeypatch, problem):
    """On any scheme that a plan could choose, whatever it costs."""

    def scheme(window, *_):
        schemes = schemes_for(window) or [None]
        return schemes[problem.number(0, len(schemes) - 1)]

    monkeypatch.setattr(convolution_rules, "_WORTH_WINOGRAD", 0)
    monkeypatch.setattr(costs, "best_scheme", scheme)
    job = forward.convolution_job
    monkeypatch.setattr(
        forward, "convolution_job", lambda *given: job(*given[:-1], keeps_ties=False)
    )


@pytest.mark.parametrize("seed", range(80))
def test_winograd(problem, seed, always_winograd):
    axes = []
    for most in (3, 9, 9) if seed % 4 == 0 else (11, 11):
        stride, dilation = [(1, 1), (1, 1), (1, 2), (1, 5), (2, 1), (4, 1)][problem.number(0, 5)]
        axes.append(Axis(problem.number(1, most), stride, problem.number(0, 3), dilation))
    window, planes = Window.along(*axes), (problem.channels() % 40 + 1, problem.number(4, 40))
    sizes = [axis.extent + problem.number(0, 24 // len(axes)) for axis in axes]
    check_convolution(problem, window, 1 + (seed % 5 == 0), *planes, sizes)


@pytest.mark.parametrize("seed", range(8))
def test_winograd_weight_gradient_of_volumes(problem, always_winograd):
    deep = Axis(problem.number(1, 3), problem.number(1, 2), problem.number(0, 2))
    window = Window.along(deep, *[Axis(3, 1, problem.number(0, 2))] * 2)
    planes = 16 * problem.number(1, 3), 16 * problem.number(1, 3)
    sizes = [max(deep.size - 2 * deep.padding, 1) + problem.number(0, 4), 7, problem.number(3, 12)]
    check_convolution(problem, window, 1, *planes, sizes)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_weight_gradient(problem, always_winograd):
    window = Window.of((3, 3), padding=[problem.number(0, 3)] * 2)
    planes = 16 * problem.number(1, 10), 16 * problem.number(1, 10)
    check_convolution(problem, window, 1, *planes, [problem.number(3, 40), problem.number(3, 40)])


@pytest.mark.parametrize("seed", range(4))
def test_convolution_whose_sum_is_split(problem):
    window = Window.of((3, 3), padding=(1, 1))
    check_convolution(problem, window, 1, problem.number(600, 700), problem.number(17, 90), [5, 9])


@seeds
def test_linear(problem):
    rows, inputs, outputs = (
        problem.number(1, 9) ** 2 // 3 + 1,
        problem.channels(),
        problem.channels(),
    )
    x, weight = problem.array(rows, inputs), problem.array(outputs, inputs)
    assert_twins_agree(reductions.Linear(), x, weight, problem.array(outputs))
    grad = problem.array(rows, outputs)
    assert_twins_agree(reductions.Linear(), grad, weight.T, None)
    assert_twins_agree(reductions.Linear(), grad.T, x.T, None)


@seeds
def test_pooling(problem, seed):
    window, rounding = (
        problem.window({0: 1, 3: 3, 4: 3}.get(seed % 8, 2), seed % 2),
        ("floor", "ceil")[seed % 3 > 0],
    )
    x = problem.images(2, problem.channels(), *problem.sizes_for(window), mean=-5)
    x[...] = np.round(x)  # ties go to the first maximum
    x[0, 0, ..., 0] = np.nan
    sizes = pooling.MaxPool(window, rounding).shape(x.shape)[2:]
    grad = problem.images(*x.shape[:2], *sizes)
    average = window, rounding, seed % 4 == 0
    assert_twins_agree(pooling.MaxPool(window, rounding), x)
    assert_twins_agree(pooling.MaxPoolGradient(window), grad, x)
    assert_twins_agree(pooling.AveragePool(*average), x)
    assert_twins_agree(pooling.AveragePoolGradient(*average, x.shape), grad)


@seeds
def test_normalization(problem, seed):
    sizes = [problem.number(1, 40) for _ in range(seed % 3)] + [3] * (seed % 6 == 5)
    x = problem.images(problem.number(2, 4), problem.channels(), *sizes, mean=1000)
    grad, per_sample = problem.images(*x.shape), bool(sizes) and seed % 2 == 0
    moments = reference.moments(x.astype(np.float64), per_sample)
    np.testing.assert_allclose(by_kernels(normalization.Moments(per_sample), x), moments, rtol=1e-4)
    mean = moments[0].astype(np.float32)
    table = np.stack([mean, *problem.array(3, *mean.shape)])
    assert_twins_agree(normalization.CentredSums(), x, grad, mean)
    assert_twins_agree(normalization.ChannelAffine(), x, table[:3], None)
    assert_twins_agree(normalization.ChannelAffine(), x, table, grad)
    weight, bias, variance = problem.array(3, x.shape[1])
    assert_twins_agree(normalization.Normalize(1e-5), x, mean[0], abs(variance), weight, bias)
    assert_twins_agree(normalization.Standardize(1e-2, per_sample), grad, None, weight, bias)
    response = normalization.LocalResponse(1 + seed % 6, 0.9, (0.75, 0.6)[seed % 2], 2.0)
    assert_twins_agree(response, grad)


@pytest.mark.parametrize("seed", range(20))
def test_glue(problem, seed):
    x = problem.images(2, problem.channels(), problem.number(4, 9), problem.number(4, 9))
    other, mode = (
        problem.images(*x.shape),
        ("constant", "edge", "reflect", "symmetric", "wrap")[seed % 5],
    )
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    assert_twins_agree(pointwise.Add(), x, other)
    assert_twins_agree(pointwise.Clamp(0, np.inf), x)
    assert_twins_agree(pointwise.Clamp(-0.5, 0.25), x)
    assert_twins_agree(pointwise.Threshold(0.5, -2), x)
    assert_twins_agree(pointwise.Leaky(), x, problem.array(x.shape[1], 1, 1))
    assert_twins_agree(pointwise.Leaky(), x, problem.array())
    assert_twins_agree(pointwise.ClampGradient(-0.5, 0.25), x, other)
    assert_twins_agree(pointwise.Unary(("tanh", "sigmoid", "sqrt", "square")[seed % 4]), x)
    assert_twins_agree(reductions.Softmax(1, log=bool(seed % 2)), x)
    assert_twins_agree(reductions.Sum((2, 3), average=bool(seed % 2)), other)
    assert_twins_agree(layout.Concatenate(seed % 4), x, other)
    assert_twins_agree(layout.Pad(((0, 0), (0, 0), (1, 3), (2, 0)), mode, 1.5), x)
    assert_twins_agree(Resize("nearest", (2 * x.shape[2], 3 * x.shape[3])), x)
    assert_twins_agree(layout.Contiguous(), x)


@pytest.mark.parametrize("seed", range(12))
def test_shuffle(problem):
    factor, sizes = problem.number(1, 4), (problem.number(1, 9), problem.number(1, 9))
    x = problem.images(problem.number(1, 2), problem.channels() * factor**2, *sizes)
    assert_twins_agree(Shuffle(factor), x, tolerance=0)


@seeds
def test_a_pictures_few_planes_go_into_its_pixels_and_back(problem):
    planes = problem.array(problem.number(1, 2), problem.number(1, 9), problem.number(1, 900))
    pixels, again = (problem.memory.empty(x.shape) for x in (planes.swapaxes(1, 2), planes))
    run(copying_job(planes.swapaxes(1, 2), pixels), copying_job(pixels.swapaxes(1, 2), again))
    assert np.array_equal(pixels, planes.swapaxes(1, 2)) and np.array_equal(again, planes)


@seeds
def test_an_arrays_address_is_numpys(problem):
    view = problem.images(2, problem.channels(), 3, 1)[::-1, -1:, 1:]
    assert storage.address(view) == view.ctypes.data
