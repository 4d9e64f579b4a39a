"""The linear family, beyond the recorded cases."""

import numpy as np
import pytest

import t7
from t7 import T7Error, nn
from tests.gradients import assert_true_gradient

close = np.testing.assert_allclose


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def drawn(module):
    for weight in module.double().parameters()[0]:
        weight[...] = noise(*weight.shape)
    return module


CASES = [
    (lambda: nn.Bilinear(3, 4, 2), [noise(5, 3), noise(5, 4)]),
    (lambda: nn.PartialLinear(3, 6).setPartition([5, 2, 5]), noise(4, 3)),
    (lambda: nn.LinearWeightNorm(3, 4), noise(2, 3)),
    (lambda: nn.WeightNorm(nn.Linear(3, 4, False)), noise(3)),
    (lambda: nn.WeightNorm(nn.SpatialFullConvolution(2, 3, 2, 4), 2), noise(2, 3, 3)),
    (lambda: nn.Cosine(3, 4), noise(2, 3)),
    (lambda: nn.WeightedEuclidean(3, 4), noise(2, 3)),
    (lambda: nn.Maxout(3, 4, 2, nn.Tanh()), noise(2, 3)),
    (lambda: nn.LayerNormalization(3), noise(2, 3)),
    (lambda: nn.IndexLinear(5, 2), [np.array([1, 5, 1]), noise(3), np.array([2, 1])]),
]
each_case = pytest.mark.parametrize(("build", "input"), CASES)


@each_case
def test_gradients_are_true(build, input):
    assert_true_gradient(drawn(build()), input)


@each_case
def test_training_survives_saving_and_cloning(build, input, tmp_path):
    module = drawn(build())
    weights, gradients = module.getParameters()
    before = module.forward(input)
    module.backward(input, before)
    weights -= 0.1 * gradients
    after = module.forward(input)
    assert not np.allclose(before, after)
    t7.save(tmp_path / "model.t7", module)
    for copy in (t7.load(tmp_path / "model.t7"), module.clone()):
        close(copy.forward(input), after)
        close(copy.getParameters()[0], weights)


def test_weight_norm_gives_each_output_the_length_g():
    module = nn.WeightNorm(nn.Linear(50, 2))
    module.g[:, 0] = 3, 7
    close(np.linalg.norm(module.forward(np.eye(50)), axis=0), [3, 7], rtol=1e-3)
    assert [weight.shape for weight in module.parameters()[0]] == [(2, 50), (2, 1), (2,)]


def test_linear_weight_norm_starts_from_a_weight():
    weight = noise(2, 3)
    module = nn.LinearWeightNorm(3, 2, False).initFromWeight(weight)
    close(module.forward(np.eye(3)), weight.T, rtol=1e-5)


@pytest.mark.parametrize("form", [np.array, lambda samples: list(map(np.array, samples))])
def test_sparse_linear_equals_the_dense_one(form):
    pairs = form([[[2, 0.5], [4, -1], [2, 2]], [[1, 3.0], [0, 0], [0, 0]]])
    dense, grad = np.array([[0, 2.5, 0, -1], [3, 0, 0, 0]]), noise(2, 3)
    module = drawn(nn.SparseLinear(4, 3))
    module.weightDecay = 0.1
    close(module.forward(pairs), dense @ module.weight.T + module.bias)
    for_first = module.backward(pairs, grad)[0]
    close(for_first, np.column_stack([np.zeros(3), grad[0] @ module.weight[:, [1, 3, 1]]]))
    close(module.gradWeight, grad.T @ dense + 0.1 * module.weight)


def test_index_linear_takes_three_forms_and_large_keys():
    first = 2**40
    module = drawn(nn.IndexLinear(3, 2, False, -first))
    keys, values = np.array([1, 3, 2]) + first, np.array([2.0, 1, -1])
    expected = np.array([[2, 0, 1], [0, -1, 0]]) @ module.weight + module.bias
    close(module.forward([keys, values, np.array([2, 1])]), expected)
    close(module.forward([np.split(keys, [2]), np.split(values, [2])]), expected)
    close(module.forward([keys[:2], values[:2]]), expected[0])


def test_index_linear_learns_the_largest_value_of_each_key_in_order():
    module = nn.IndexLinear(2, 1, normalize=True).training()
    module.weight[:, 4] = 1
    keys, singly = np.array([2, 1, 2, 2, 1]), np.ones(5, int)
    trained = module.forward([keys, np.array([2.0, -4, 8, 2, 1]), singly])
    assert trained.ravel().tolist() == [1, -1, 1, 0.25, 0.25]
    assert module.weight[:, :3].tolist() == [[4, 0.25, 1], [8, 0.125, 1]]
    evaluated = module.evaluate().forward([keys, np.array([-16.0, 2, 4, 9, 8]), singly])
    assert evaluated.ravel().tolist() == [-1, 0.5, 0.5, 1, 1]


def test_lookup_table_shortens_only_the_rows_that_it_is_asked_for():
    module = nn.LookupTable(3, 2).setMaxNorm(1)
    module.weight[...] = [[3, 4], [0.3, 0.4], [6, 8]]
    indices = np.array([1, 2, 1])
    close(module.forward(indices), [[0.6, 0.8], [0.3, 0.4], [0.6, 0.8]], rtol=1e-6)
    close(module.weight, [[0.6, 0.8], [0.3, 0.4], [6, 8]], rtol=1e-6)
    module.backward(indices, np.ones((3, 2)))
    assert module.gradWeight.tolist() == [[2, 2], [1, 1], [0, 0]]


@pytest.mark.parametrize("start", ["initRandom", "initKmeansPlus"])
def test_kmeans_moves_its_centres_to_the_means(start):
    t7.manual_seed(0)
    points = np.array([[0.0, 0], [0, 2], [50, 0], [54, 0]])
    module = getattr(nn.Kmeans(2, 2), start)(points)
    for _ in range(3):
        labels = module.forward(points)
        module.zeroGradParameters()
        assert not module.backward(points, np.zeros(4)).any()
        module.updateParameters(1)
    close(module.weight[labels.astype(int) - 1], [[0, 1], [0, 1], [52, 0], [52, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("module", "input", "message"),
    [
        (nn.LookupTable(3, 2), np.array([0.0]), r"index 0 is outside 1\.\.3"),
        (nn.SparseLinear(3, 2), np.array([[4.0, 1]]), r"index 4 is outside 1\.\.3"),
        (nn.SparseLinear(3, 2), noise(2, 3), "an index and a value"),
        (nn.IndexLinear(3, 2), [np.array([1, 2]), noise(2), np.array([3])], "add up to 2"),
        (nn.Euclidean(3, 2), noise(2, 1), "3 inputs per sample"),
        (nn.Bilinear(3, 4, 2), [noise(1, 3), noise(5, 4)], "a first input"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(module, input, message):
    with pytest.raises(T7Error, match=message):
        module.forward(input)


@pytest.mark.parametrize("bias", [True, False])
def test_linear_weight_norm_converts_both_ways(bias):
    linear, x = nn.Linear(4, 3, bias).double(), np.arange(4.0)
    normed = nn.LinearWeightNorm.fromLinear(linear)
    np.testing.assert_allclose(normed(x), linear(x), rtol=1e-12)
    normed.g *= 2
    assert type(normed.toLinear()) is nn.Linear
    np.testing.assert_allclose(normed.toLinear()(x), normed(x), rtol=1e-12)


def test_index_linear_decays_only_the_keys_that_it_saw():
    layer = nn.IndexLinear(3, 1, weight=np.ones((3, 1))).training()
    layer.weightDecay, input = 0.25, [np.array([2]), np.array([5.0])]
    layer.backward(input, layer(input))
    layer.updateParameters(0.01)
    np.testing.assert_allclose(layer.weight.ravel(), [1, 1 - 0.25 - 0.01 * 25, 1])
