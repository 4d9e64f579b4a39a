"""Comparing a layer with its PyTorch twin, on seeded random geometries."""

import numpy as np
import pytest

import t7

each_seed = pytest.mark.parametrize("seed", range(12))


class Draw:
    """Random sizes and arrays. Sizes for several axes come outermost first, as in PyTorch."""

    def __init__(self, seed):
        t7.manual_seed(seed)
        self.rng = np.random.default_rng(seed)

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, rank, low, high):
        return [self.size(low, high) for _ in range(rank)]

    def below(self, limits):
        return [self.size(0, limit - 1) for limit in limits]

    def flag(self):
        return bool(self.size(0, 1))

    def batch(self, *sample):
        return self.rng.standard_normal((self.size(1, 3), *sample))


def in_torch7_order(*options):
    """Constructors take (W, H) or (T, W, H) for each option."""
    return [size for sizes in options for size in (*sizes[:-2], *sizes[-2:][::-1])]


def assert_twins(module, twin, x, tolerance=1e-9, takes_samples=True):
    """`twin` takes torch tensors: a batch, and then the module's parameters."""
    torch = pytest.importorskip("torch")
    weights, _ = module.double().parameters()
    leaves = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in (x, *weights)]
    expected = twin(*leaves)
    grad = np.random.default_rng(0).standard_normal(expected.shape)
    expected.backward(torch.tensor(grad))

    def assert_close(got, wanted):
        wanted = wanted.detach().numpy()
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)

    assert_close(module.forward(x), expected)
    module.zeroGradParameters()
    gradients = [module.backward(x, grad), *module.parameters()[1]]
    for got, leaf in zip(gradients, leaves, strict=True):
        if leaf.requires_grad:
            assert_close(got, leaf.grad)
    if takes_samples:
        assert_close(module.forward(x[0]), expected[0])
