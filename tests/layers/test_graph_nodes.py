"""A gModule's nodes, as nngraph's scripts use them."""

import numpy as np

import t7
from t7 import nn
from tests.loaders.stored import saved


def graph():
    x = nn.Identity()()
    hidden = nn.Linear(2, 2)(x).annotate({"name": "i2h"})
    return nn.gModule([x], [nn.CAddTable()([x, nn.Tanh()(hidden).annotate(name="squash")])])


def named(model, name):
    (node,) = (node for node in model.forwardnodes if node.data.annotations.name == name)
    return node


def test_annotations_survive_saving_and_cloning():
    model = graph()
    model.forwardnodes[-2].annotate(name="sum")
    for twin in (model.clone(), t7.load(saved(model))):
        assert named(twin, "i2h").data.module.typename == "nn.Linear"
        assert [node.data.annotations.name for node in named(twin, "i2h").children] == ["squash"]
        assert len(named(twin, "sum").data.mapindex) == 2


def test_a_node_s_module_can_be_replaced():
    model = graph()
    compiled = t7.compile(model)
    compiled(np.ones(2))
    named(model, "squash").data.module = nn.MulConstant(0)
    np.testing.assert_array_equal(compiled(np.ones(2)), [1, 1])
