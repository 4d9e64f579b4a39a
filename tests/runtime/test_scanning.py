"""Whole sequences at once, on each back end, against their steps one by one."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.cpu.plan.profile import profile
from t7.export import to_onnx
from t7.layers.shorthand import added, branches, item, series
from t7.runtime import scanning
from t7.runtime.graph import Input, trace
from t7.runtime.nested import leaves
from t7.runtime.ops.recurrent import RNN, Scan
from t7.runtime.tensor import tensor
from tests.layers.contrib.test_recurrent import SEQUENCES
from tests.runtime.op_cases import OP_CASES
from tests.runtime.plan.networks import assert_close, picture


def with_user_state():
    cell = nn.FastLSTM(3, 4)
    cell.userPrevOutput = picture(2, 4)
    return nn.Sequencer(cell)


def tagger():
    cells = nn.FastLSTM(5, 4), nn.Dropout(), nn.GRU(4, 6), nn.Linear(6, 2), nn.LogSoftMax()
    return nn.Sequencer(series(nn.Linear(3, 5), nn.ReLU(True), *cells))


def with_tables(*modules):
    return series(nn.SplitTable(1), *modules, nn.JoinTable(1))


def crnn():
    both = branches(nn.LstmLayer(3, 4, 9), nn.LstmLayer(3, 4, 9, 0, True))
    scores = nn.BiRnnJoin(4, 5, 9), nn.SharedParallelTable(nn.LogSoftMax(), 9)
    return series(nn.SplitTable(1), both, *scores, nn.JoinTable(2))


def outputs_feed_another_state():
    """So the first cell's outputs are a sequence for a Scan."""
    return nn.Sequencer(series(nn.FastLSTM(3, 4), nn.FastLSTM(4, 2).maskZero(1)))


def one_peephole_fewer():
    cell = nn.LSTM(3, 4)
    cell.forgetGate[0].remove(3)
    return nn.Sequencer(cell)


MODELS = {
    **SEQUENCES,
    "masked SeqLSTM": lambda: nn.SeqLSTM(3, 4).maskZero(),
    "masked SeqGRU": lambda: nn.SeqGRU(3, 4).maskZero(),
    "masked FastLSTM": lambda: nn.Sequencer(nn.FastLSTM(3, 4).maskZero(1)),
    "one peephole fewer": one_peephole_fewer,
    "no peepholes": lambda: nn.Sequencer(nn.LSTM(3, 4, cell2gate=False)),
    "dropout in a cell": lambda: nn.Sequencer(nn.FastLSTM(3, 4, p=0.3)),
    "tagger": tagger,
    "two kinds": outputs_feed_another_state,
    "across the batch": lambda: nn.Sequencer(series(nn.Transpose([1, 2]), nn.SoftMax())),
    "SeqBRNN": lambda: nn.SeqBRNN(3, 4),
    "user's state": with_user_state,
    "table": lambda: with_tables(nn.Sequencer(nn.FastLSTM(3, 4))),
    "BiSequencer": lambda: with_tables(nn.BiSequencer(nn.GRU(3, 4))),
    "CRNN": crnn,
}
# What runs each of them, where it is not a single LSTM.
RUN_BY = {
    **dict.fromkeys(["SeqLSTMP", "dropout in a cell", "across the batch"], "scan"),
    **dict.fromkeys(["masked SeqLSTM", "masked SeqGRU", "masked FastLSTM"], "scan"),
    **dict.fromkeys(["GRU", "SeqGRU"], "gru"),
    **dict.fromkeys(["Recurrence", "VanillaRNN"], "tanh"),
    **dict.fromkeys(["SeqBRNN", "CRNN"], "lstm lstm"),
    "LSTM": "peephole_lstm",
    "one peephole fewer": "scan",
    "Recurrent": "sigmoid",
    "Recursor": "gru lstm",
    "tagger": "lstm gru",
    "two kinds": "lstm scan",
    "BiSequencer": "gru gru",
}
each_model = pytest.mark.parametrize("name", MODELS)
WITH_TABLES = {"table", "BiSequencer", "CRNN"}


def built(name):
    t7.manual_seed(0)
    return MODELS[name]().evaluate()


def steps(length, samples=2, seed=0):
    x = picture(length, samples, 3, seed=seed)
    x[length // 2, 0] = 0
    return x


@pytest.fixture
def one_by_one(monkeypatch):
    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(scanning, "_all_at_once", lambda *_: None)
            return function(*arguments)

    return call


@each_model
def test_a_trace_knows_the_standard_cells(name):
    nodes = trace(built(name), Input((9, 2, 3))).needed_nodes()
    kinds = [getattr(n.op, "cell", "scan") for n in nodes if isinstance(n.op, RNN | Scan)]
    assert " ".join(kinds) == RUN_BY.get(name, "lstm")


@each_model
def test_a_plan_does_not_grow_with_the_length(name):
    compiled = t7.compile(built(name))
    short, long = (compiled.plan(steps(length)).steps for length in (8, 50))
    assert len(short) == len(long)
    assert not any(step.algorithm == "eager" for step in long)


@each_model
@pytest.mark.parametrize("mode", ["both", "neither"])
def test_a_compiled_model_carries_the_state_that_forward_does(name, mode, one_by_one):
    model = built(name).remember(mode)
    twin, compiled = model.clone(), t7.compile(model)
    for call, length in enumerate([7, 7, 1, 7, 7, 7]):
        x = steps(length, seed=call)
        assert_close((model if call == 3 else compiled)(x), one_by_one(twin, x))
        if call == 4:
            model.forget(), twin.forget()
    assert_close(model.remember()(x), one_by_one(twin.remember(), x))


@each_model
def test_forward_and_backward_give_what_single_steps_give(name, one_by_one):
    def results(model):
        x = steps(8).astype(float)
        y = model(x)
        inner = [module.output for module in model.listModules() if module.output is not None]
        return [y, model.backward(x, picture(*y.shape)), model.parameters()[1], inner]

    ours, theirs = results(built(name).double()), one_by_one(results, built(name).double())
    for got, expected in zip(leaves(ours), leaves(theirs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["FastLSTM", "GRU", "LSTM", "Recurrent", "tagger"])
def test_a_single_sample(name, one_by_one):
    model, x = built(name), picture(8, 3)
    assert_close(t7.compile(model)(x), one_by_one(model.clone(), x))
    assert_close(model(x), one_by_one(model.clone(), x))


@pytest.mark.parametrize(
    ("name", "extension"),
    [(name, ".onnx") for name in MODELS if name not in {*WITH_TABLES, "user's state"}]
    + [(name, ".pt2") for name in ("SeqLSTM", "LSTM")],
)
def test_an_export_takes_any_length(name, extension):
    pytest.importorskip("onnxruntime" if extension == ".onnx" else "torch")
    from tests.export.checks import exported

    model = built(name)
    run = exported(model, steps(5), extension)[2]
    for x in (steps(1), steps(11, 3)):
        assert_close(run([x])[0], model.clone()(x))


@pytest.mark.parametrize(
    ("name", "operator"),
    [("FastLSTM", "LSTM"), ("SeqGRU", "GRU"), ("VanillaRNN", "RNN"), ("LSTM", "Scan")],
)
def test_onnx_has_its_own_operators(name, operator):
    pytest.importorskip("onnx")
    kinds = [node.op_type for node in to_onnx(built(name), [(50, 2, 3)]).graph.node]
    assert kinds.count(operator) == 1


@each_model
def test_pytorch_has_the_gradients(name):
    pytest.importorskip("torch")
    from t7.regression.cases import Case
    from tests.export.checks import assert_bridges

    model, x = built(name), steps(7)
    twin = model.clone()
    y = twin(x)
    gradients = {"gradInput": twin.backward(x, y), "gradParameters": twin.parameters()[1]}
    assert_bridges(Case(name, x, y, gradOutput=y, **gradients), model)


@pytest.mark.parametrize("name", sorted(OP_CASES.keys() - {"noise"}))
@pytest.mark.parametrize("varying", [0, -1])
def test_any_op_may_be_in_a_step(name, varying, one_by_one):
    function, *shapes = OP_CASES[name]
    others = [picture(*shape, seed=1) for shape in shapes]

    def step(x):
        inputs = list(map(tensor, others))
        inputs[varying] = x
        return function(*inputs)

    model, x = nn.Sequencer(Step(step)).float(), picture(3, *shapes[varying])
    graph = trace(model, Input(x.shape))
    assert_close(np.array(graph([x])[0], order="C"), one_by_one(model, x))


def test_rows_that_become_columns(one_by_one):
    model, x = built("across the batch"), steps(8, 3)
    assert_close(model(x), one_by_one(model, x))


class Step(nn.Module):
    def __init__(self, function):
        self.function = function

    def compute(self, input):
        return self.function(input)


class Counting(nn.Module):
    count = 0

    def compute(self, input):
        self.count += 1
        return input * self.count


def test_a_users_layer_may_count_its_steps():
    expected = np.arange(1, 9, dtype=np.float32)[:, None] * np.ones(3, np.float32)
    for run in (nn.Sequencer(Counting()), t7.compile(nn.Sequencer(Counting()))):
        assert_close(run(np.ones((8, 3), np.float32)), expected)


def test_an_in_place_step_reaches_the_table_that_a_sibling_reads():
    last = added(item(1, item(4)), item(2, item(4)))
    model, x = series(branches(nn.Sequencer(nn.ReLU(True)), nn.Identity()), last), steps(8)
    for run in (model, t7.compile(model)):
        assert_close(run(list(x)), 2 * np.maximum(x[3], 0))


def test_a_layer_that_runs_eagerly_keeps_its_own_state():
    model = series(nn.SeqGRU(3, 3), nn.Sequencer(nn.GRU(3, 4).trimZero(1))).remember().evaluate()
    twin, compiled = model.clone(), t7.compile(model)
    for seed in range(3):
        assert_close(compiled(steps(4, seed=seed)), twin(steps(4, seed=seed)))
    assert [step.algorithm for step in compiled.plan(steps(4)).steps].count("eager") == 1


@pytest.mark.parametrize("name", ["FastLSTM", "GRU", "LSTM", "SeqLSTM"])
def test_plans_for_other_lengths_share_their_weights(name):
    compiled = t7.compile(built(name))
    compiled(steps(8))
    kept = len(compiled._snapshot.weights)
    compiled(steps(9))
    assert len(compiled._snapshot.weights) == kept


def test_a_plan_with_a_state_can_be_profiled():
    compiled = t7.compile(built("SeqLSTM").remember())
    compiled(steps(4))
    assert "lstm" in [step.algorithm for step in profile(compiled, steps(4), 1)[0]]


def test_the_work_of_a_scan_is_that_of_its_steps(one_by_one):
    def flops(name):
        return sum(node.flops for node in trace(built(name), Input((9, 2, 3))).needed_nodes())

    for name in ("LSTM", "FastLSTM", "GRU"):
        assert flops(name) == one_by_one(flops, name) > 0
