"""The kernels that take any rank and any strides, against their references."""

import numpy as np
import pytest

import t7
from t7 import nn, ops
from t7.runtime.ops import layout, pointwise, reductions
from t7.runtime.ops.grid_sampling import GradientToGrid, GradientToImages, GridSample
from t7.runtime.ops.resampling import Resize, ResizeGradient
from t7.runtime.passes import infer
from tests.gradients import Function
from tests.runtime.plan.networks import chain, picture
from tests.runtime.test_kernels import Problem, assert_twins_agree, by_kernels, seeds

EXTREMES = [0.0, 1e-45, 1e-38, 1e-20, 0.5, 1, 2, 20, 87.5, 88.7, 89, 100, 1e20, 3.4e38, np.inf]
EXPONENTS = [-2, -1, -0.75, -0.5, 0, 0.5, 0.75, 1, 1.625, 2, 3]
OF_ONE = [
    *map(pointwise.Unary, pointwise.FUNCTIONS),
    *map(pointwise.Power, EXPONENTS),
    *(pointwise.Clamp(*limits) for limits in [(0, np.inf), (-0.5, 2), (-np.inf, np.inf)]),
    pointwise.Threshold(0.5, -2),
]
OF_TWO = [
    *map(pointwise.Binary, pointwise.OPERATORS),
    *map(pointwise.Compare, ["less", "less_equal", "equal"]),
    *(pointwise.Add(), pointwise.Leaky(), pointwise.ClampGradient(-0.5, 1)),
]
OF_THREE = [pointwise.Where(), pointwise.LeakyGradient()]


class Strided(Problem):
    def pick(self, options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, rank):
        sizes = [self.pick([1, 1, 2, 3, 8, self.number(4, 20)]) for _ in range(rank)]
        sizes[self.number(0, rank - 1)] = self.pick([1, 16, 33, self.number(2, 5000 // rank**3)])
        return sizes if np.prod(sizes) < 50_000 else self.shape(rank)

    def strided(self, shape):
        """With its axes in any order, some of them reversed, narrowed or with gaps."""
        order = self.rng.permutation(len(shape))
        cuts = [self.pick([np.s_[:]] * 6 + [np.s_[::-1], np.s_[::2], np.s_[1:]]) for _ in shape]
        sizes = [
            n * abs(cut.step or 1) + (cut.start or 0) for n, cut in zip(shape, cuts, strict=True)
        ]
        stored = self.array(*(sizes[axis] for axis in order))
        return stored.transpose(np.argsort(order))[(*cuts, ...)]

    def broadcasting(self, shape):
        kept = [self.pick([size, size, 1]) for size in shape]
        return self.strided(self.pick([shape, kept, kept[1:], []]))


@pytest.fixture
def problem(seed, guarded):
    return Strided(seed, guarded)


def extremes():
    return np.array([np.nan, *EXTREMES, *np.negative(EXTREMES)], np.float32)


def assert_exact_to_float32(op, *arrays):
    with np.errstate(all="ignore"):
        exact = op.evaluate(*(array.astype(np.float64) for array in arrays)).astype(np.float32)
    fades_early = vars(op).get("function") in ("sigmoid", "softplus") or "exponent" in vars(op)
    least = 2e-38 if fades_early else 2e-45
    np.testing.assert_allclose(by_kernels(op, *arrays), exact, rtol=4e-7, atol=least)


@pytest.mark.parametrize("op", OF_ONE, ids=str)
def test_functions_over_the_whole_range(op):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
    any_bits = any_bits[~np.isnan(any_bits)]  # numpy would quieten some as it converts them
    ordinary = np.float32(rng.standard_normal((3, 10_000)) * [[0.1], [2], [40]]).ravel()
    assert_exact_to_float32(op, np.concatenate([extremes(), any_bits, ordinary]))


@pytest.mark.parametrize("op", OF_TWO + OF_THREE, ids=str)
def test_operators_on_extremes(op):
    assert_exact_to_float32(op, *np.ix_(*[extremes()] * (2 if op in OF_TWO else 3)))


@pytest.mark.parametrize("function", pointwise.FUNCTIONS)
def test_gradients_of_functions(function):
    x, grad = np.random.default_rng(0).standard_normal((2, 999), np.float32)
    x[0] = 0
    with np.errstate(all="ignore"):
        y = pointwise.Unary(function).evaluate(x)
        assert_twins_agree(pointwise.UnaryGradient(function), y, x, grad)


@seeds
def test_broadcasting_and_copies(problem, seed):
    shape = problem.shape(1 + seed % 5)
    x, a, b = problem.strided(shape), problem.broadcasting(shape), problem.broadcasting(shape)
    assert_twins_agree(problem.pick(OF_TWO), *problem.pick([(x, a), (a, x)]))
    assert_twins_agree(pointwise.LeakyGradient(), b, a, x)
    assert_twins_agree(reductions.SoftmaxGradient(log=bool(seed % 2)), x, a, b)
    assert_twins_agree(layout.Contiguous(), x, tolerance=0)
    axis = problem.number(0, x.ndim - 1)
    assert_twins_agree(layout.Concatenate(axis), x, problem.strided(shape), tolerance=0)
    mode = problem.pick(["constant", "edge", "reflect", "symmetric", "wrap"])
    widths = tuple(
        (problem.number(0, min(n - 1, 2)), problem.number(0, min(n - 1, 1))) for n in shape
    )
    assert_twins_agree(layout.Pad(widths, mode, seed % 2 * 1.5), x, tolerance=0)


@seeds
def test_reductions(problem, seed):
    x = problem.strided(problem.shape(1 + seed % 5))
    x *= problem.pick([1, 1, 50])
    if seed % 3 == 0:
        x[tuple(problem.number(0, n - 1) for n in x.shape)] = problem.pick(
            [np.nan, np.inf, -np.inf]
        )
    for axis in range(x.ndim):
        assert_twins_agree(reductions.Softmax(axis, log=bool(seed % 2)), x)
        assert_twins_agree(reductions.Maximum(axis), x, tolerance=0)
    axes = problem.rng.permutation(x.ndim)[: problem.number(1, x.ndim)]
    np.abs(x, out=x)
    assert_twins_agree(reductions.Sum(tuple(axes.tolist()), bool(seed % 2)), x, tolerance=1e-6)


@seeds
def test_resizing(problem, seed):
    mode, rank = ("linear", "cubic", "nearest")[seed % 3], problem.pick([1, 2, 2, 2, 3])
    lengths = tuple(problem.pick([1, 2, problem.number(3, 9)]) for _ in range(rank))
    sizes = tuple(
        n * problem.number(1, 3) if mode == "nearest" else problem.number(1, 14) for n in lengths
    )
    leading = problem.number(1, 2), problem.channels()
    draw = problem.strided if seed % 4 == 0 else lambda shape: problem.images(*shape)
    x, grad = draw((*leading, *lengths)), draw((*leading, *sizes))
    x[(0,) * x.ndim] = grad[(0,) * x.ndim] = np.nan
    if sizes != lengths:
        assert_twins_agree(Resize(mode, sizes), x)
        assert_twins_agree(ResizeGradient(mode, lengths), grad)


@pytest.mark.parametrize("seed", range(20))
def test_grid_sampling(problem):
    batch, *sizes = (problem.number(1, most) for most in (2, 9, 9, 12, 12))
    x = problem.images(batch, problem.channels(), *sizes[:2])
    grid = problem.strided((batch, *sizes[2:], 2))
    for value in (np.nan, np.inf, -1e30, 1, -1):
        grid[tuple(problem.number(0, n - 1) for n in grid.shape)] = value
    assert_twins_agree(GridSample(), x, grid)
    grad = problem.images(*x.shape[:2], *sizes[2:])
    assert_twins_agree(GradientToImages(x.shape[2:]), grad, grid)
    assert_twins_agree(GradientToGrid(), grad, grid, x)


def test_resizing_to_the_same_size_spreads_no_nan():
    x = np.ones((1, 16, 64, 64), np.float32)
    x[0, 0, 5, 5] = np.nan
    same = nn.SpatialUpSamplingBilinear({"oheight": 64, "owidth": 64})
    np.testing.assert_array_equal(same.forward(x), x)


STEPS = [
    lambda a, b: ops.tanh(a) * ops.sigmoid(b),
    lambda a, b: a + b,
    lambda a, b: a - ops.softplus(b),
    lambda a, b: ops.larger(a, b * 0.5),
    lambda a, b: ops.relu(a),
    lambda a, b: a**1,
    lambda a, b: ops.flip(a, -1) + b,
    lambda a, b: ops.softmax(a, 0) + b,
    lambda a, b: b - ops.tanh(ops.largest(a, -1)),
    lambda a, b: ops.concatenate([a, b], 0).narrow(0, 1, a.shape[0]),
    lambda a, b: a.narrow(0, 0, 1).expand(*a.shape) * 0.5,
]


@seeds
def test_random_graphs_of_elementwise_ops(problem, seed):
    count = problem.pick([3, 8, 20, 80])
    steps = STEPS[:6] if seed % 2 else STEPS
    picks = [
        (problem.pick(steps), *(-problem.number(1, 2 + min(i, 2)) for _ in "ab"))
        for i in range(count)
    ]
    wanted = [-1, *(problem.number(0, count) for _ in range(seed % 4))]

    def function(*values):
        values = list(values)
        for step, a, b in picks:
            values.append(step(values[a], values[b]))
        return [values[index] for index in wanted]

    shape = problem.shape(1 + seed % 5)
    inputs = [problem.strided(shape), problem.strided(shape)]
    compiled = t7.compile(Function(function).float())
    assert "numpy" not in str(compiled.plan(inputs))
    for got, exact in zip(
        compiled(inputs), infer(Function(function).double(), inputs), strict=True
    ):
        np.testing.assert_allclose(got, exact, atol=2e-5 * max(1, np.abs(exact).max()))


def test_a_gate_is_one_step():
    def cell(gates, c):
        i, f, o, g = (gates.narrow(1, 8 * part, 8) for part in range(4))
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        return [c, ops.sigmoid(o) * ops.tanh(c)]

    inputs = [np.ones((3, 32), np.float32), np.ones((3, 8), np.float32)]
    assert len(t7.compile(Function(cell).float()).plan(inputs).steps) == 1


def algorithms(model, x):
    """Of the plan's steps, once its result has been checked."""
    compiled = t7.compile(model)
    np.testing.assert_allclose(compiled(x), infer(model.clone().double(), x), atol=1e-5)
    return [step.algorithm for step in compiled.plan(x).steps]


@pytest.mark.parametrize(
    "activation", [nn.ELU(), nn.ELU(0.3), nn.ELU(-1), nn.Tanh(), nn.Sigmoid()], ids=str
)
@pytest.mark.parametrize("pools", [False, True])
def test_an_activation_joins_the_convolution(activation, pools, guarded):
    model = chain(nn.SpatialConvolution(3, 21, 3, 3), activation)
    if pools:
        model.add(nn.SpatialMaxPooling(2, 2))
    assert "elementwise" not in algorithms(model, picture(2, 3, 10, 12))


@pytest.mark.parametrize("kind", [nn.SpatialAdaptiveMaxPooling, nn.SpatialAdaptiveAveragePooling])
@pytest.mark.parametrize("sizes", [(1, 1), (3, 5), (7, 7), (14, 20)])
def test_adaptive_pooling_needs_no_numpy(kind, sizes, guarded):
    assert "numpy" not in algorithms(kind(*sizes), picture(2, 5, 13, 10))


def test_a_growing_concatenation_copies_no_part_twice():
    def dense(x):
        parts = [ops.tanh(x)]
        for _ in range(4):
            parts.append(ops.largest(ops.concatenate(parts, 1), 1))
        return ops.concatenate(parts, 1)

    assert algorithms(Function(dense).float(), [picture(2, 3, 4, 5)]).count("copy") == 1
