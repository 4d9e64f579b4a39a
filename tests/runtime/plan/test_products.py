"""Products that only a plan gives to a kernel, or recasts for one."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.runtime.ops.convolution import TransposedConvolution
from tests.runtime.plan.networks import assert_close, chain, picture


def by_reference(model, x):
    given = [part.astype(float) for part in x] if isinstance(x, list) else x.astype(float)
    return np.ascontiguousarray(model.clone().double()(given), np.float32)


@pytest.mark.parametrize("seed", range(24))
def test_a_generators_last_layer_is_one_convolution(seed, guarded):
    rng, rank = np.random.default_rng(seed), 3 if seed % 4 == 0 else 2
    strides = rng.choice([2, 2, 3, 4], rank)
    sizes = strides * rng.integers(1, 3, rank)
    paddings = rng.integers(0, (sizes + 1) // 2)
    extras = rng.integers(0, np.minimum(paddings, strides - 1) + 1)
    planes = int(rng.choice([1, 3, 16, 37])), int(rng.integers(1, 3))
    kind = nn.VolumetricFullConvolution if rank == 3 else nn.SpatialFullConvolution
    layer = kind(*planes, *map(int, np.concatenate([sizes, strides, paddings, extras])))
    model = chain(layer.noBias() if seed % 3 == 0 else layer, nn.Tanh())
    x = picture(rng.integers(1, 3), planes[0], *rng.choice([1, 2, 5], rank), seed=seed)
    compiled = t7.compile(model)
    nodes = [node for step in compiled.plan(x).steps for node in step.nodes]
    assert not any(isinstance(node.op, TransposedConvolution) for node in nodes)
    x.flat[rng.integers(x.size)] = np.nan if seed % 2 else 0
    np.testing.assert_allclose(compiled(x), by_reference(model, x), atol=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_a_product_of_two_inputs(seed, guarded):
    rng = np.random.default_rng(seed)
    pairs, rows, terms, columns = map(int, rng.choice([1, 1, 2, 9, 17, 31], 4))
    flips = [bool(flip) for flip in rng.integers(2, size=2)]
    shapes = zip([(rows, terms), (terms, columns)], flips, strict=True)
    x = [picture(*[pairs] * (seed % 3 > 0), *shape[:: -1 if flip else 1]) for shape, flip in shapes]
    model = chain(nn.MM(*flips), nn.Tanh()).float()
    compiled = t7.compile(model)
    assert "direct" in [step.algorithm for step in compiled.plan(x).steps]
    assert_close(compiled(x), by_reference(model, x))
