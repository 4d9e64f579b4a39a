"""The cells' kernels against their reference in float64, at sizes that take every path."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.cpu import eager
from t7.backends.cpu.kernels.recurrent import stepping
from t7.backends.cpu.rules import recurrent
from t7.runtime import functions as ops
from t7.runtime.ops.recurrent import GATES, RNN, OuterProducts, RNNGradient
from t7.thread_count import get_num_threads
from tests.gradients import Function
from tests.runtime.test_kernels import assert_twins_agree


@pytest.fixture(params=["by samples", "by units"])
def division(request, monkeypatch):
    before = get_num_threads()
    t7.set_num_threads(3)
    monkeypatch.setattr(recurrent, "_WORTH_PACKING", 0)
    monkeypatch.setattr(stepping, "_WORTH_MEETING", 1 if request.param == "by units" else 1 << 40)
    monkeypatch.setattr(stepping, "_CACHED_BYTES", 0)
    yield
    t7.set_num_threads(before)
    eager.routine_for.cache_clear()


def assert_agree(got, exact):
    for ours, theirs in zip(got, exact, strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, 0, 2e-5 * max(1, abs(theirs).max()))


def drawn(op, rng, guarded):
    """Inputs, and the function that drew them: in any order of axes, and perhaps reversed."""

    def array(*shape, scale=1.0):
        order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
        stored = guarded.copy(rng.standard_normal([shape[axis] for axis in order]) * scale)
        return stored.transpose(np.argsort(order))

    steps, samples = rng.choice([1, 1, 2, 3, 6]), rng.choice([1, 1, 2, 3, 5, 13, 50])
    inputs, units = rng.choice([1, 3, 16, 21]), rng.choice([1, 2, 7, 8, 16, 19, 33, 64, 70, 150])
    rows, (steps, samples, inputs, units) = (
        op.gates * units,
        map(int, (steps, samples, inputs, units)),
    )
    weights = array(rows, inputs, scale=inputs**-0.5), array(rows, units, scale=units**-0.5)
    state = [array(samples, units) for _ in range(op.states)]
    return [array(steps, samples, inputs), *weights, array(op.biases * units), *state], array


def by_kernel(op, *arrays):
    layouts = [(array.shape, array.strides, array.dtype) for array in arrays]
    routine = eager.routine_for(type(op), (op.cell,), get_num_threads(), *layouts)
    got = routine(arrays)
    assert_agree(got, op.evaluate(*(array.astype(float) for array in arrays)))
    return got


@pytest.mark.parametrize("cell", GATES)
def test_random_sequences(cell, division, guarded):
    for seed in range(25):
        print("seed", seed)
        inputs, array = drawn(RNN(cell), np.random.default_rng(seed), guarded)
        outputs, activations, *last = by_kernel(RNN(cell), *inputs)
        grads = [array(*result.shape) for result in (outputs, *last)]
        by_kernel(RNNGradient(cell), activations, outputs, *inputs[2:4], *grads, *inputs[5:])


@pytest.mark.parametrize("cell", GATES)
def test_a_planned_cell_runs_backwards_along_the_sequence(cell, division, guarded):
    for seed in range(5):
        (x, *weights), _ = drawn(RNN(cell), np.random.default_rng(seed), guarded)

        def reversed_cell(x, weights=weights):
            outputs, last = ops.rnn(cell, ops.flip(x, 0), *weights[:3], weights[3:])
            return [outputs, *last]

        compiled = t7.compile(Function(reversed_cell).float())
        assert cell in [step.algorithm for step in compiled.plan([x]).steps]
        outputs, _, *last = RNN(cell).evaluate(*(a.astype(float) for a in (x[::-1], *weights)))
        assert_agree(compiled([x]), [outputs, outputs[-1], *last])


@pytest.mark.parametrize("cell", GATES)
def test_a_nan_spreads_as_in_the_reference(cell, division, guarded):
    inputs, _ = drawn(RNN(cell), np.random.default_rng(3), guarded)
    inputs[0][0, 0, 0] = np.nan
    got, exact = eager.evaluate(RNN(cell), *inputs)[0], RNN(cell).evaluate(*inputs)[0]
    assert np.array_equal(np.isnan(got), np.isnan(exact))


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("weight", [1, np.inf])
def test_a_first_state_of_zeros_still_meets_an_infinite_weight(cell, weight, division, guarded):
    (x, *weights), _ = drawn(RNN(cell), np.random.default_rng(5), guarded)
    weights[1][0, 0], weights[3][...] = weight, 0
    model = Function(lambda x: ops.rnn(cell, x, *weights[:3], weights[3:])[0]).float()
    with np.errstate(invalid="ignore"):
        exact = RNN(cell).evaluate(*(a.astype(float) for a in (x, *weights)))[0]
    np.testing.assert_allclose(t7.compile(model)([x]), exact, atol=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_outer_products(seed, guarded):
    rng = np.random.default_rng(seed)
    rows, *widths = rng.choice([1, 1, 2, 7, 16, 65, 200, 700], 3)
    matrices = [guarded.copy(rng.standard_normal((rows, width + 3)))[:, 3:] for width in widths]
    assert_twins_agree(OuterProducts(), *matrices)


@pytest.mark.parametrize("seed", range(20))
def test_indices(seed, guarded):
    rng = np.random.default_rng(seed)
    rows, width, *shape = map(int, rng.choice([1, 1, 2, 9, 16, 70], rng.integers(3, 5)))
    layer = nn.LookupTable(rows, width) if seed % 2 else nn.OneHot(rows)
    compiled = t7.compile(nn.Sequential().add(layer).add(nn.Tanh()).float())
    for dtype in (np.float32, np.int64):
        x = rng.integers(1, rows + 1, shape).astype(dtype)
        assert "numpy" not in [step.algorithm for step in compiled.plan(x).steps]
        assert_agree([compiled(x)], [np.tanh(layer(x))])
        for bad in (0, rows + 1, -(2**40), *[np.nan, np.inf] * (dtype is np.float32)):
            x.flat[-1] = bad
            with pytest.raises(t7.T7Error, match=r"model\[0\].* is outside"):
                compiled(x)
