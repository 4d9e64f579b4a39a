"""A compiled model over its life: new weights, sizes, threads and processes."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.cpu.plan import compiled as compiling
from t7.runtime.passes import infer
from tests.runtime.plan.networks import assert_close, chain, picture, same_convolution

X = picture(2, 3, 14, 14)


@pytest.fixture
def model():
    t7.manual_seed(0)
    first = same_convolution(3, 64), nn.SpatialBatchNormalization(64), nn.LeakyReLU(0.1)
    return chain(*first, same_convolution(64, 64).noBias()).evaluate()


def train(model):
    model.backward(X, model.forward(X))
    model.updateParameters(0.01)


def scale(array):
    array *= 1.5


CHANGES = {
    "a training step": train,
    "flat parameters": lambda model: scale(model.getParameters()[0]),
    "one small weight": lambda model: scale(model[0].weight[5, 1, 2]),
    "one large filter": lambda model: scale(model[3].weight[37]),
    "running statistics": lambda model: model.clone("running_mean").training().forward(X + 3),
    "a new array": lambda model: setattr(model[0], "bias", model[0].bias + 1),
    "an option": lambda model: setattr(model[2], "negval", 0.5),
    "the mode": lambda model: model.training(),
    "a deleted field": lambda model: delattr(model[1], "weight"),
    "a new layer": lambda model: model.add(nn.Tanh()),
    "the list of modules": lambda model: model.modules.pop(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_never_runs_stale(model, change):
    compiled = t7.compile(model)
    before = compiled(X)
    CHANGES[change](model)
    expected = infer(model.clone(), X)
    assert not np.allclose(before, expected, atol=1e-3)
    assert_close(compiled(X), expected)


def test_it_changes_neither_the_model_nor_earlier_outputs(model):
    compiled = t7.compile(model.training())
    first = compiled(X)
    kept = first.copy()
    compiled(X + 1)
    assert np.array_equal(first, kept) and not model[1].running_mean.any()


def test_other_models_and_gradients_cause_no_new_plan(model):
    compiled = t7.compile(model)
    route = compiled.plan(X)
    nn.Linear(2, 2).training()
    model.backward(X, model.forward(X))
    assert compiled.plan(X) is route


def test_new_sizes_share_weights_and_old_plans_go(model):
    compiled = t7.compile(model)
    for width in range(20, 24 + compiling._MOST_PLANS):
        x = picture(1, 3, 20, width)
        assert_close(compiled(x), infer(model, x))
    assert len(compiled._snapshot.routes) == compiling._MOST_PLANS
    assert len(compiled._snapshot.weights) == 2


def test_inputs_of_any_type_and_layout(model):
    compiled, expected = t7.compile(model), infer(model, X.round())
    for x in (X.round().astype(float), X.round().astype(int), np.asfortranarray(X.round())):
        assert_close(compiled(x), expected)


def test_a_bad_input_is_located(model):
    with pytest.raises(t7.T7Error, match=r"model\[0\] \(nn.SpatialConvolution\): expected 3 input"):
        t7.compile(model)(X[:, :2])
    with pytest.raises(t7.T7Error, match=r"model\[0\] \(nn.LookupTable\): index 9"):
        t7.compile(chain(nn.LookupTable(4, 2)))(np.array([1, 9]))


def test_a_nan_check_still_stops_the_pass():
    with pytest.raises(t7.T7Error, match=r"model\[1\] \(nn.NaN\): NaN found"):
        t7.compile(chain(nn.Tanh(), nn.NaN(nn.Sqrt())))(-abs(X))


def test_many_threads(model):
    compiled = t7.compile(model)
    inputs = [picture(1, 3, 20, 20 + seed % 3, seed=seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(inputs, pool.map(compiled, inputs), strict=True):
            assert_close(y, infer(model, x))


def test_pickling(model):
    compiled = t7.compile(model)
    assert np.array_equal(compiled(X), pickle.loads(pickle.dumps(compiled))(X))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork(model):
    compiled = t7.compile(model)
    expected = compiled(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(compiled(X), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_recurrent_layer_is_planned_and_keeps_its_state():
    model = chain(nn.Linear(5, 4), nn.FastLSTM(4, 3), nn.Linear(3, 2)).evaluate()
    twin, compiled = model.clone(), t7.compile(model)
    for step in range(3):
        x = picture(2, 5, seed=step)
        assert_close(compiled(x), twin.forward(x))
    algorithms = [step.algorithm for step in compiled.plan(x).steps]
    assert (algorithms.count("eager"), algorithms.count("rows")) == (0, 4)


def test_an_output_whose_shape_depends_on_the_data():
    compiled, x = t7.compile(chain(nn.MaskedSelect(), nn.Abs())), picture(4)
    for mask in ([1, 0, 0, 1], [1, 1, 1, 0]):
        assert_close(compiled([x, np.array(mask, np.uint8)]), abs(x[np.array(mask, bool)]))


def test_unpooling_into_a_concatenation():
    pool, x = nn.SpatialMaxPooling(2, 2), picture(2, 3, 4, 4)
    model = nn.Concat(2).add(nn.Tanh()).add(chain(pool, nn.SpatialMaxUnpooling(pool)))
    assert_close(t7.compile(model)(x), infer(model, x))
