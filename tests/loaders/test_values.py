import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from t7.loaders.values import Key, LuaFunction, Storage, TorchObject, rewrite, walk
from tests.loaders.raw import assert_same


def test_fields_are_attributes_and_items():
    layer = TorchObject("nn.X", {"kW": 3, "version": "mine"})
    layer.kH, layer["dW"] = 5, 2
    assert (layer.kW, layer["kH"], layer.dW) == (3, 5, 2)
    assert (layer.version, layer["version"]) == (1, "mine")
    assert "kW" in layer and "kW" in dir(layer)
    with pytest.raises(AttributeError, match=r"nn\.X has no field 'bias'"):
        _ = layer.bias


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_identity(clone):
    node = TorchObject("graph.Node", {"size": Storage([1]), "f": LuaFunction(b"x")})
    node.index = {Key(node): 1, Key(node.fields): 2}
    twin = clone(node)
    assert_same(twin, node)
    assert (twin.index[Key(twin)], twin.index[Key(twin.fields)]) == (1, 2)


def test_a_table_that_is_a_key_inside_itself_can_be_pickled():
    data = {}
    key = Key(data)
    data["index"] = {key: 1}
    twin = pickle.loads(pickle.dumps(key))
    assert twin.value["index"][Key(twin.value)] == 1


def test_arithmetic_on_a_storage_gives_plain_values():
    size = Storage([2, 3])
    assert type(size * 2) is np.ndarray
    assert type(size.prod()) is np.int64


def test_walk_gives_children_first_and_once():
    shared = [1]
    root = [shared, {"again": shared}]
    root.append(root)
    assert [id(holder) for holder in walk(root)] == [id(shared), id(root[1]), id(root)]


def test_rewrite_keeps_identity_and_cycles():
    def convert(instance):
        order.append(instance.typename)
        return SimpleNamespace(fields=instance.fields)

    order, child = [], TorchObject("child")
    child.parent = TorchObject("parent", {"modules": [child, child], Key(child): "key"})
    parent = rewrite(child.parent, convert)
    first, second = parent.fields["modules"]
    assert order == ["child", "parent"]
    assert first is second
    assert first.fields["parent"] is parent
    assert parent.fields[Key(first)] == "key"


def test_rewrite_needs_no_recursion():
    chain = 0
    for _ in range(3000):
        chain = TorchObject("link", {"next": chain})
    assert rewrite(chain, lambda link: link.next + 1) == 3000
