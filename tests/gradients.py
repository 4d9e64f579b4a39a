"""The one finite-difference harness, for ops and for layers."""

import numpy as np

import t7
from t7.runtime.nested import leaves, map_nested

STEP = 1e-6


class Function(t7.nn.Module):
    """A module around a function of Tensors."""

    def __init__(self, function):
        self.function = function

    def compute(self, input):
        return self.function(*input)


def _dot(first, second):
    return sum(np.vdot(a, b) for a, b in zip(leaves(first), leaves(second), strict=True))


def assert_true_gradient(module, input, seed=0):
    """Compare backward with a central difference, along a random direction for each array."""
    rng = np.random.default_rng(seed)
    module.double()

    def forward():
        t7.manual_seed(seed)  # the same dropout masks each time
        return module.forward(input)

    weighting = map_nested(lambda y: rng.standard_normal(y.shape), forward())
    module.zeroGradParameters()
    grad_input = module.backward(input, weighting)
    weights, grad_weights = module.parameters()
    arrays, grads = [*leaves(input), *weights], [*leaves(grad_input), *grad_weights]
    for position, (array, grad) in enumerate(zip(arrays, grads, strict=True)):
        if array.dtype.kind != "f":
            continue
        direction, original = rng.standard_normal(array.shape), array.copy()
        losses = []
        for step in (STEP, -STEP):
            array[...] = original + step * direction
            losses.append(_dot(forward(), weighting))
        array[...] = original
        numeric = (losses[0] - losses[1]) / (2 * STEP)
        assert grad.shape == array.shape
        np.testing.assert_allclose(
            np.vdot(grad, direction), numeric, rtol=1e-5, atol=1e-6, err_msg=f"array {position}"
        )
