"""Every class has its help, and the pages on layers are current, with examples that run."""

import inspect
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


@pytest.mark.parametrize("name", sorted(set(t7.nn.__all__) - {"Module", "tables"}))
def test_help_gives_the_shapes_and_every_argument(name):
    cls = getattr(t7.nn, name)
    doc, arguments = vars(cls)["__doc__"] or "", list(inspect.signature(cls).parameters)
    assert "Shapes:" in doc
    assert arguments == list(inspect.signature(cls.__init__).parameters)[1:]
    assert set(arguments) - set(re.findall(r"\w+", doc)) == set()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: t7.nn.SeqLSTM(3, 4, 5), "use a SeqLSTMP"),
        (lambda: t7.nn.SpatialConvolution(3, 4, 1, 1, groups=2), "into 2 groups"),
        (lambda: t7.nn.SpatialDepthWiseConvolution(4, 2, 1, 1, groups=2), "takes no groups"),
    ],
)
def test_arguments_that_cannot_work_are_refused(build, message):
    with pytest.raises(t7.T7Error, match=message):
        build()


def test_a_class_without_arguments_ignores_none():
    with pytest.raises(TypeError, match="dim"):
        t7.nn.SoftMax(dim=0)


def test_an_inherited_constructor_takes_lua_arguments_too():
    layer = t7.nn.SpatialZeroPadding((3 - 1) / 2)
    assert type(layer.pad_l) is int
    assert layer(np.ones((1, 2, 2))).shape == (1, 4, 4)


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
