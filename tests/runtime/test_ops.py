import numpy as np
import pytest

from t7.runtime import sizes
from t7.runtime.graph import Input, trace
from tests.gradients import Function, assert_true_gradient
from tests.runtime.op_cases import IMAGES, OP_CASES

every_case = pytest.mark.parametrize("case", OP_CASES.values(), ids=OP_CASES)


def random_arrays(shapes):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape) for shape in shapes]


@every_case
def test_gradient_is_the_derivative(case):
    function, *shapes = case
    assert_true_gradient(Function(function), random_arrays(shapes))


@every_case
def test_float32_follows_float64(case):
    function, *shapes = case
    if case is OP_CASES["noise"]:
        function = lambda x: x + 0 * case[0](x)  # noqa: E731  (each type draws its own numbers)
    input, results = random_arrays(shapes), []
    for module in (Function(function).double(), Function(function).float()):
        output = module.forward(input)
        results.append([output, *module.backward(input, random_arrays([output.shape])[0])])
    for expected, got in zip(*results, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, expected, atol=2e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("name", [name for name, case in OP_CASES.items() if case[1] == IMAGES])
def test_shape_rule_accepts_free_sizes(name):
    function, _, *others = OP_CASES[name]
    others = [(3, 1, 7, 9) if shape == (2, 1, 7, 6) else shape for shape in others]
    free = Input([("n", 2), 4, 7, ("w", 6)])
    inputs = [Input([("n", 2), 1, 7, ("w", 6)]) if s == (3, 1, 7, 9) else Input(s) for s in others]
    graph = trace(Function(function), [free, *inputs])
    assert all(guard.holds({"n": 3, "w": 9}) for guard in graph.guards)
    output = Function(function).forward(random_arrays([(3, 4, 7, 9), *others]))
    assert sizes.evaluate(graph.outputs.shape, {"n": 3, "w": 9}) == output.shape
