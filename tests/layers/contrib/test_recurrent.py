"""Recurrent layers: what they carry between calls, and those that have no recorded case."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import t7
from t7 import nn
from tests.gradients import assert_true_gradient

STEPS = np.random.default_rng(0).standard_normal((6, 2, 3))  # steps by samples by features


def recurrence():
    step = nn.Sequential().add(nn.JoinTable(1, 1)).add(nn.Linear(7, 4)).add(nn.Tanh())
    return nn.Recurrence(step, 4, 1)


def batch_first(layer):
    return nn.Sequential().add(nn.Transpose([1, 2])).add(layer).add(nn.Transpose([1, 2]))


CELLS = {
    "LSTM": lambda: nn.LSTM(3, 4),
    "FastLSTM": lambda: nn.FastLSTM(3, 4),
    "GRU": lambda: nn.GRU(3, 4),
    "Recurrent": lambda: nn.Recurrent(4, nn.Linear(3, 4), nn.Linear(4, 4)),
    "Recurrence": recurrence,
    "Recursor": lambda: nn.Recursor(nn.Sequential().add(nn.GRU(3, 5)).add(nn.FastLSTM(5, 4))),
}
SEQUENCES = {
    **{name: lambda cell=cell: nn.Sequencer(cell()) for name, cell in CELLS.items()},
    "SeqLSTM": lambda: nn.SeqLSTM(3, 4),
    "SeqLSTMP": lambda: nn.SeqLSTMP(3, 5, 4),
    "SeqGRU": lambda: nn.SeqGRU(3, 4),
    "TorchRnnLSTM": lambda: batch_first(nn.TorchRnnLSTM(3, 4)),
    "VanillaRNN": lambda: batch_first(nn.VanillaRNN(3, 4)),
}
each_cell = pytest.mark.parametrize("build", CELLS.values(), ids=CELLS)
each_sequence = pytest.mark.parametrize("build", SEQUENCES.values(), ids=SEQUENCES)


@each_cell
def test_a_cell_takes_a_step_at_each_call_until_it_forgets(build):
    cell = build().double()
    whole = nn.Sequencer(cell.clone())(STEPS)
    assert_allclose([cell(step) for step in STEPS], whole)
    assert not np.allclose(cell(STEPS[0]), whole[0])
    assert_allclose([cell.forget()(STEPS[0, 1]), cell(STEPS[1, 1])], whole[:2, 1])


@each_sequence
def test_a_sequence_starts_afresh_unless_it_remembers(build):
    model = build().double()
    whole = model(STEPS)
    assert_allclose(model(STEPS), whole)
    model.forget().remember()
    assert_allclose(np.concatenate([model(STEPS[:2]), model(STEPS[2:])]), whole)
    assert_allclose(model.forget()(STEPS), whole)


@each_sequence
def test_state_survives_cloning_pickling_and_saving(build, tmp_path):
    model = build().double().remember().evaluate()
    model(STEPS[:2])
    t7.save(tmp_path / "model.t7", model)
    twins = model.clone(), pickle.loads(pickle.dumps(model)), t7.load(tmp_path / "model.t7")
    rest = model(STEPS[2:])
    for twin in twins:
        assert_allclose(twin(STEPS[2:]), rest)


@each_sequence
def test_gradients_go_back_through_time(build):
    assert_true_gradient(build(), STEPS[:3].copy())


@pytest.mark.parametrize("name", ["GRU", "SeqLSTM"])
def test_remembering_can_depend_on_the_mode(name):
    model = SEQUENCES[name]().remember("eval")
    first = model.training()(STEPS)
    assert_allclose(model(STEPS), first)
    assert_allclose(model.evaluate()(STEPS), first)
    assert not np.allclose(model(STEPS), first)


@each_sequence
def test_another_batch_size_in_mid_sequence_is_refused(build):
    model = build().remember()
    model(STEPS)
    with pytest.raises(t7.T7Error):
        model(STEPS[:, :1])


def test_stepping_back_by_hand_is_refused():
    cell = nn.FastLSTM(3, 4)
    outputs = [cell(step) for step in STEPS[:2]]
    cell.backward(STEPS[1], outputs[1])
    with pytest.raises(t7.T7Error, match="Sequencer"):
        cell.backward(STEPS[0], outputs[0])


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequencer(nn.FastLSTM(3, 4).maskZero(1)),
        lambda: nn.Sequencer(nn.GRU(3, 4).trimZero(1)),
        lambda: nn.SeqLSTM(3, 4).maskZero(),
    ],
)
def test_a_step_of_zeros_ends_the_sequence_of_its_sample(build):
    model, padded = build().double(), STEPS.copy()
    padded[2, 0] = 0
    output = model(padded)
    assert not output[2, 0].any()
    assert_allclose(output[3:, 0], model(STEPS[3:])[:, 0])
    assert_allclose(output[:, 1], model(STEPS)[:, 1])


def test_trim_zero_hides_the_samples_of_zeros():
    model = nn.TrimZero(nn.Abs(), 1)
    assert model(np.array([[0.0, 0], [-1, 2]])).tolist() == [[0, 0], [1, 2]]
    assert model[0].output.tolist() == [[1, 2]]


def test_repeater_gives_its_input_at_every_step():
    cell = nn.GRU(3, 4)
    assert_allclose(nn.Repeater(cell, 3)(STEPS[0]), nn.Sequencer(cell)([STEPS[0]] * 3))


def test_a_bidirectional_language_model_sees_every_step_but_its_own():
    model, changed = nn.BiSequencerLM(nn.GRU(3, 4)), STEPS.copy()
    changed[2] += 1
    moved = (np.array(model(list(STEPS))) != model(list(changed))).any(1)
    assert moved[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    assert moved[:, 4].tolist() == [1, 1, 0, 0, 0, 0]


def test_expand_as_repeats_its_second_input():
    pair = [STEPS[0], STEPS[1, :1].copy()]
    assert_allclose(nn.ExpandAs()(pair), [STEPS[0], STEPS[1, [0, 0]]])


def test_a_projected_lstm_equals_pytorchs():
    torch = pytest.importorskip("torch")
    ours, theirs = nn.SeqLSTMP(3, 5, 4).double(), torch.nn.LSTM(3, 5, proj_size=4).double()
    order = np.arange(20).reshape(4, 5)[[0, 1, 3, 2]].ravel()
    weight, bias = ours.weight.T[order], ours.bias[order]
    arrays = weight[:, :3], weight[:, 3:], bias, bias * 0, ours.weightO.T
    for parameter, array in zip(theirs.parameters(), arrays, strict=True):
        parameter.data = torch.tensor(array)
    assert_allclose(ours(STEPS), theirs(torch.tensor(STEPS))[0].detach())


def test_a_language_model_continues_its_text():
    options = {"wordvec_size": 3, "rnn_size": 4, "num_layers": 2, "batchnorm": 1}
    model = nn.LanguageModel(idx_to_token=list("abc"), model_type="lstm", **options).evaluate()
    text = np.array([[1, 3, 2, 2]])
    whole = model(text)
    model.resetStates()
    assert_allclose(np.concatenate([model(text[:, [t]]) for t in range(4)], 1), whole, atol=1e-6)


@pytest.mark.parametrize(("averaged", "times"), [(True, 1), (False, 6)])
@pytest.mark.parametrize("form", [np.array, list])
def test_a_loss_for_each_step(averaged, times, form):
    criterion, pair = nn.SequencerCriterion(nn.MSECriterion(), averaged), (STEPS, STEPS[::-1])
    assert_allclose(criterion(*map(form, pair)), nn.MSECriterion()(*pair) * times)
    assert_allclose(criterion.backward(*map(form, pair)), nn.MSECriterion().backward(*pair) * times)
