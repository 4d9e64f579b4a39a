"""The pages on layers: their list of classes is current, and their examples run."""

import re

import numpy as np
import pytest

import t7
from docs import make_layers
from tests.gradients import assert_true_gradient

CUSTOM_LAYERS = make_layers.PAGE.with_name("custom-layers.md")


pytestmark = pytest.mark.usefixtures("scratch_registry")


def run_examples(page):
    names = {"__name__": __name__}
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), names)
    return names


def test_the_list_of_classes_is_current():
    current = make_layers.PAGE.read_text(encoding="utf-8") == make_layers.page()
    assert current, "run `python -m docs.make_layers`"


def test_the_models_of_the_layers_page_are_built():
    assert run_examples(make_layers.PAGE)["model"].output.shape == (2, 10)


def test_the_worked_example_takes_over_its_name_and_is_right(tmp_path):
    builtin, x = t7.nn.Rack(0.7), np.random.default_rng(0).standard_normal(50)
    t7.save(tmp_path / "rack.t7", builtin)
    custom = run_examples(CUSTOM_LAYERS)["Rack"]
    loaded = t7.load_model(tmp_path / "rack.t7").double()
    assert type(loaded) is custom
    np.testing.assert_array_equal(loaded(x), builtin(x))
    assert_true_gradient(loaded, x)


def test_a_custom_class_with_weights_and_a_child_survives_saving(tmp_path):
    block = run_examples(CUSTOM_LAYERS)["block"]
    t7.save(tmp_path / "block.t7", block)
    np.testing.assert_array_equal(t7.load_model(tmp_path / "block.t7")(np.ones(1)), [1.5])


def test_every_public_op_is_documented():
    documented = re.findall(r"`(\w+)[`(]", CUSTOM_LAYERS.read_text(encoding="utf-8"))
    assert set(t7.ops.__all__) - set(documented) == set()
