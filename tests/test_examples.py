import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import t7
from t7 import nn
from tests.corpus import CORPUS, needs_corpus
from tests.recipes.networks import chain, colour_picture, pass_through

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return run


def test_adain_gives_the_photo_the_statistics_of_the_style(example):
    later = nn.MulConstant(0)  # Beyond relu4_1, so it must not run.
    t7.save("encoder.t7", chain(pass_through(), *(nn.Identity() for _ in range(30)), later))
    t7.save("decoder.t7", chain(pass_through()))
    halves = np.zeros((512, 512, 3), np.uint8)
    Image.fromarray(halves + np.uint8(np.arange(512) < 256)[:, None] * 200).save("photo.png")
    halves[:256], halves[256:] = (90, 20, 200), (30, 60, 100)
    Image.fromarray(halves).save("style.png")
    example("adain.py", "encoder.t7", "decoder.t7", "photo.png", "style.png", "painted.png")
    assert_allclose(
        np.asarray(Image.open("painted.png"))[0, [0, -1]], [[90, 60, 200], [30, 20, 100]]
    )


def test_comparing_faces_gives_the_squared_distance(example):
    t7.save("net.t7", chain(nn.SpatialAveragePooling(96, 96), nn.View(3), nn.Normalize(2)))
    colour_picture((50, 50), (255, 0, 0)).save("red.png")
    colour_picture((120, 100), (30, 40, 0)).save("olive.png")
    assert example("compare_faces.py", "net.t7", "red.png", "red.png") == "0.000\n"
    assert example("compare_faces.py", "net.t7", "red.png", "olive.png") == "0.800\n"


def test_cautious_sampling_follows_the_likeliest_characters(example):
    t7.manual_seed(3)
    letters = list("abcde")
    model = nn.LanguageModel(
        idx_to_token=letters, model_type="lstm", wordvec_size=4, rnn_size=8, num_layers=2
    ).evaluate()
    for weight in model.parameters()[0]:
        weight *= 6
    t7.save("checkpoint.t7", {"model": model})
    tokens = [2, 1]
    for _ in range(12):  # The whole text afresh at each step, where the example carries state.
        tokens.append(int(model.forget().forward(np.array([tokens]))[0, -1].argmax()) + 1)
    text = example("sample_text.py", "checkpoint.t7", "ba", "--length=12", "--temperature=1e-9")
    assert len(set(text[2:-1])) > 1
    assert text == "".join(letters[token - 1] for token in tokens) + "\n"


@needs_corpus
def test_sampling_a_released_checkpoint(example):
    checkpoint = CORPUS / "wild/danhon+british-placenames/checkpoint_1000.t7"
    names = example("sample_text.py", checkpoint, "Little ", "--seed=1").splitlines()
    assert len(names) > 8
    assert all(name[0].isupper() for name in names if name)
