"""A watch sees every change to a model, and reads no memory that cannot have changed."""

import copy
import pickle
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import t7
from t7 import nn, ops
from t7.backends.cpu import routine
from t7.backends.cpu.routine import Routine
from t7.runtime import changes
from t7.runtime.changes import Watch
from tests.runtime.plan.networks import assert_close, chain, picture

X = picture(1, 64, 5, 5)


def built():
    t7.manual_seed(0)
    return chain(nn.SpatialConvolution(64, 64, 3, 3), nn.SpatialBatchNormalization(64)).evaluate()


@pytest.fixture(params=["built", "flat", "loaded", "pickled", "run"])
def model(request, tmp_path):
    model = built()
    if request.param in ("flat", "loaded"):
        model.getParameters()
    if request.param == "loaded":
        t7.save(tmp_path / "model.t7", model)
        return t7.load(tmp_path / "model.t7")
    if request.param == "run":
        model.backward(X, model.forward(X))
    return pickle.loads(pickle.dumps(model, 4)) if request.param == "pickled" else model


@pytest.fixture
def hashed(monkeypatch):
    """The sizes of the large blocks that have been read."""
    sizes, hash_of = [], changes.hash_of

    def counting(part):
        sizes.extend([len(part)] * (len(part) > 100_000))
        return hash_of(part)

    monkeypatch.setattr(changes, "hash_of", counting)
    return sizes


def holding(thing, unwrap=lambda held: held):
    return lambda: unwrap(thing)


ROUTES = {
    "the field": lambda model: lambda: model[0].weight,
    "vars": lambda model: lambda: vars(model[0])["weight"],
    "parameters": lambda model: lambda: model.parameters()[0][0],
    "a copy": lambda model: lambda: copy.copy(model[0]).weight,
    "the array, held": lambda model: holding(model[0].weight),
    "a view, held": lambda model: holding(model[0].weight[3:, ::2].T),
    "vars, held": lambda model: holding(vars(model[0]), lambda fields: fields["weight"]),
    "a buffer, held": lambda model: holding(model[0].weight.data, np.asarray),
    "a weak reference": lambda model: weakref.ref(model[0].weight),
    "flat parameters": lambda model: holding(model.getParameters()[0]),
    "a sharing twin": lambda model: holding(model.clone("weight"), lambda twin: twin[0].weight),
}


@pytest.mark.parametrize("is_taken_first", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_one_bit_of_one_element_by_any_route(model, route, is_taken_first):
    reach = ROUTES[route](model) if is_taken_first else None
    model.getParameters() if route == "flat parameters" else None
    rng = np.random.default_rng(len(route))
    for checks in (0, 1, 5):
        watch, other = Watch(model), Watch(model)
        reach_now = reach or ROUTES[route](model)
        assert not any(watch.saw_change() for _ in range(checks))
        place = tuple(rng.integers(reach_now().shape))
        reach_now()[place] = np.nextafter(reach_now()[place], 9)
        del reach_now
        assert watch.saw_change() and watch.saw_change() and other.saw_change()


def test_memory_reached_through_a_neighbour():
    model = built()
    model.getParameters()
    watch = Watch(model)
    model[1].bias.base[77] += 1
    assert watch.saw_change()


def test_a_model_that_nobody_touches_is_never_read(model, hashed):
    fast = t7.compile(model)
    for size in (5, 6, 5):
        fast(picture(1, 64, size, size))
        model.evaluate().backward(X, model.forward(X))
        model.zeroGradParameters()
    assert not hashed


def test_reading_stops_once_the_array_is_let_go(model, hashed):
    fast = t7.compile(model)
    route, view = fast.plan(X), model[0].weight[0]
    model.forward(X)
    fast(X)
    assert hashed
    del view
    for _ in range(3):
        fast(X)
    hashed.clear()
    assert fast.plan(X) is route and not hashed


class Mixin:
    pass


class Odd(Mixin, nn.Module):
    def __init__(self):
        self.weight, self.factor = np.ones(1), 2
        self.terms = [np.ones(1), {"more": [1]}]
        self.options, self.state = SimpleNamespace(shift=0), 0
        self.helper = nn.MulConstant(2)

    def compute(self, input):
        extra = self.terms[0] + sum(self.terms[1]["more"]) + self.options.shift + self.state
        return self.helper.call(input) * ops.tensor(self.weight) * self.factor + extra


def replace_and_edit(odd, fast):
    odd.terms[0] = np.ones(1)
    fast(np.ones(1))
    odd.terms[0] += 1


EDITS = {
    "an option": lambda odd, _: vars(odd).update(factor=3),
    "a weight": lambda odd, _: vars(odd)["weight"].fill(5),
    "an array in a list": lambda odd, _: odd.terms[0].fill(3),
    "an equal array in a list": replace_and_edit,
    "a list in a table": lambda odd, _: odd.terms[1]["more"].append(1),
    "an object": lambda odd, _: setattr(odd.options, "shift", 1),
    "a field named state": lambda odd, _: setattr(odd, "state", 1),
    "a module that is no child": lambda odd, _: setattr(odd.helper, "constant_scalar", 5),
    "a method": lambda odd, _: setattr(odd.helper, "updateOutput", np.negative),
}


@pytest.mark.parametrize("edit", EDITS)
def test_options_and_structure(edit):
    odd, x = Odd(), np.ones(1)
    fast = t7.compile(odd)
    before = fast(x)
    EDITS[edit](odd, fast)
    assert before != fast(x) == odd.forward(x)


def test_what_a_pass_itself_writes():
    table = nn.LookupTable(4, 3, 0, 0.1).evaluate()
    sparse = nn.IndexLinear(4, 2, False, None, None, None, 1).training()
    keys = np.array([1, 2])
    for model, input in ((table, keys), (sparse, [keys, np.array([5.0, 6.0])])):
        watch = Watch(model)
        model.forward(input)
        assert watch.saw_change()


def test_a_model_that_runs_eagerly_follows_its_type():
    model = nn.FastLSTM(2, 2).evaluate()
    fast = t7.compile(model)
    fast(np.ones((1, 2)))
    model.double()
    assert fast(np.ones((1, 2))).dtype == np.float64


def test_watched_fields_stay_plain_attributes():
    layer = nn.Linear(2, 2)
    Watch(layer)
    del layer.bias
    assert layer.bias is None and "bias" not in vars(layer)
    with pytest.raises(AttributeError):
        del layer.bias


def test_edits_while_other_threads_call():
    model = built()
    fast, done = t7.compile(model), threading.Event()

    def call():
        while not done.is_set():
            fast(X)

    other = threading.Thread(target=call)
    other.start()
    try:
        for plane in range(10):
            model[0].weight[plane, 7, 1, 1] += 1
            assert_close(fast(X), model.clone().forward(X))
    finally:
        done.set()
        other.join()


@pytest.mark.parametrize("is_taken_first", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_forward_sees_a_change_by_any_route(model, route, is_taken_first):
    reach = ROUTES[route](model) if is_taken_first else None
    before = [model.forward(X) for _ in range(6)][-1]
    (reach or ROUTES[route](model))()[...] *= 2
    after = model.forward(X)
    assert not np.allclose(after, before) and np.array_equal(after, model.clone().forward(X))


def test_forward_stops_reading_weights_that_nobody_touches(model, monkeypatch):
    first, *_ = (model.forward(X) for _ in range(6))
    monkeypatch.setattr(routine, "xxh3_64_intdigest", lambda _: pytest.fail("weights were read"))
    assert np.array_equal(model.forward(X), first)


def test_forward_keeps_packed_weights_only_while_they_stay_the_same(monkeypatch):
    packs, pack = [], Routine._pack
    monkeypatch.setattr(Routine, "_pack", lambda *given: packs.append(1) or pack(*given))
    layer, x = nn.SpatialConvolution(32, 32, 3, 3), np.ones((1, 32, 5, 5), np.float32)
    weight = layer.weight
    first, *later = (layer.forward(x) for _ in range(5))
    assert len(packs) == 2 and all(np.array_equal(first, y) for y in later)
    weight[31, 31, 2, 2] += 1
    np.testing.assert_allclose(layer.forward(x)[0, 31], first[0, 31] + 1, atol=1e-5)
