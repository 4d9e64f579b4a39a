"""Text from char-rnn's and torch-rnn's checkpoints."""

import json

import numpy as np
import pytest

import t7
from t7 import nn
from t7.running.sampling import Vocabulary
from tests.corpus import CORPUS, needs_corpus

LETTERS = list("abcde")


def torch_rnn(letters=LETTERS):
    t7.manual_seed(3)
    sizes = {"wordvec_size": 4, "rnn_size": 8, "num_layers": 2}
    model = nn.LanguageModel(idx_to_token=letters, model_type="lstm", **sizes).evaluate()
    for weight in model.parameters()[0]:
        weight *= 6
    return model


def char_rnn(path, letters=LETTERS, scores=None):
    """Its state counts the steps, and it writes the letter of that number, or has these scores."""
    token, count = nn.CharRnnOneHot(5)(), nn.Identity()()
    more, read, unread = nn.AddConstant(1)(count), nn.Linear(1, 5), nn.MulConstant(0)(token)
    read.weight[:, 0] = 0 if scores else 2 * np.arange(1, 6)
    read.bias[:] = scores or -(np.arange(1, 6) ** 2)
    logs = nn.LogSoftMax()(nn.CAddTable()([read(more), unread]))
    vocab = {letter: index for index, letter in enumerate(letters, 1)}
    protos = {"rnn": nn.gModule([token, count], [more, logs])}
    t7.save(path, {"protos": protos, "vocab": vocab, "opt": {"rnn_size": 1}})
    return path


def test_torch_rnn_at_temperature_0_follows_the_likeliest_characters(command):
    model, tokens = torch_rnn(), [2, 1]
    t7.save("m.t7", {"model": model})
    for _ in range(12):  # the whole text afresh at each step, where sampling carries a state
        tokens.append(int(model.forget().forward(np.array([tokens]))[0, -1].argmax()) + 1)
    text = command("run m.t7 --prompt ba --length 12 --temperature 0").out
    assert len(set(text[2:-1])) > 1
    assert text == "".join(LETTERS[token - 1] for token in tokens) + "\n"


def test_char_rnn_carries_its_state_and_each_sample_starts_afresh(tmp_path):
    model = t7.TextModel(char_rnn(tmp_path / "m.t7"))
    assert [model.sample("ee", 3, temperature=0) for _ in range(2)] == ["eebcd"] * 2


def test_the_temperature_divides_the_scores(tmp_path):
    model = t7.TextModel(char_rnn(tmp_path / "m.t7", scores=[np.log(2), 0, -99, -99, -99]))
    text = model.sample("a", 2000, temperature=0.5, seed=0)
    assert text.count("a") / len(text) == pytest.approx(4 / 5, abs=0.03)


def test_a_seed_repeats_the_text(command):
    char_rnn("m.t7", scores=[0.1] * 5)
    texts = [command(f"run m.t7 --length 40 --seed {seed}").out for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert texts[0] == t7.TextModel("m.t7").sample(length=40, seed=1) + "\n"


@pytest.mark.parametrize(
    ("tokens", "positions"),
    [
        (["é", " ", "a"], [2, 1, 0]),
        (["\udcc3", "\udca9", " ", "a"], [3, 2, 0, 1]),
        (["[195]", "[169]", " ", "a"], [3, 2, 0, 1]),
        (["the", "é", "a", "cat", "sat"], [2, 1]),
    ],
)
def test_characters_bytes_and_words(tokens, positions):
    vocabulary = Vocabulary(tokens)
    assert vocabulary.encode("a é") == positions
    assert "".join(vocabulary.decode(iter(positions))) == "a é"


def test_the_model_s_text_stays_text(command):
    char_rnn("m.t7", ["a", "\x1b", "\n", "\udcff", "e"])
    line = "run m.t7 --prompt aa --length 3 --temperature 0"
    assert command(line).out == "aa\\x1b\n\ufffd\n"
    assert json.loads(command(line, "--json").out)["text"] == "aa\x1b\n\ufffd"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m.t7 --prompt aéb", "the prompt has 'é'"),
        ("m.t7 --prompt a --temperature nan", "temperature"),
        ("m.t7 samples --prompt a", "--prompt alone"),
        ("m.t7", "--prompt"),
        ("digits.t7 --prompt a", "digits.t7: this is no text model"),
    ],
)
def test_refusals(command, line, cause):
    char_rnn("m.t7")
    status, out, err = command(f"run {line}")
    assert (status, out, cause in err) == (2, "", True)


@needs_corpus
def test_released_checkpoints():
    places = t7.TextModel(CORPUS / "wild/danhon+british-placenames/checkpoint_1000.t7")
    names = places.sample("Little ", 200, 0.7, seed=1).splitlines()
    assert len(names) > 8
    assert all(name[0].isupper() for name in names if name)
    domains = t7.TextModel(CORPUS / "wild/andrewaeva+lstm_dga/lm_lstm_epoch2.20_1.4822.t7")
    lines = domains.sample("\n", 300, 0.5, seed=1).split()[:-1]
    assert len(lines) > 5
    assert all(line.count(".") == 1 for line in lines)
