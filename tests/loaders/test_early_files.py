"""The layouts of 2011, and Caffe's files."""

import io

import numpy as np
import pytest

import t7


def text(*parts):
    return io.BytesIO("".join(f"{line}\n" for part in parts for line in part).encode())


def instance(index, name):
    return [4, index, 3, "V 1", len(name), name]


def empty(index):
    return [*instance(index, "torch.DoubleTensor"), 0, 1, 0]


def key(name):
    return [2, len(name), name]


def test_fields_in_a_row():
    layer = instance(4, "nn.Threshold") + empty(5) + empty(6) + [0.5, -2]
    model = t7.load_model(text(empty(1), empty(2), [3, 3, 1, 1, 1], layer))
    np.testing.assert_array_equal(model(np.array([0.25, 1])), [-2, 1])


def test_a_row_behind_the_table():
    table = [3, 4, 2, *key("threshold"), 1, 0.5, *key("val"), 1, -2]
    layer = instance(3, "nn.Threshold") + table + [0.5, -2]
    buffers = key("gradInput") + empty(5) + key("output") + empty(6)
    model = t7.load_model(text([3, 1, 3], key("modules"), [3, 2, 1, 1, 1], layer, buffers))
    np.testing.assert_array_equal(model(np.array([0.25, 1])), [-2, 1])


@pytest.mark.parametrize(
    "head",
    [
        b"\n\x08CaffeNet\xa2\x06\xf2\xc3\x08\n\x05conv1",
        b"\n\x14VGG_ILSVRC_16_layers\x12\xb7\x38\x12\x04data",
        b"\n\x05LeNet\x1a\x04data \x01",
        b"\xa2\x06\x1e\n\x04data",
        b'# deploy\nname: "AlexNet"\n',
        b"layer {\n",
        b"\x08\x01\x10\x03\x18\x80\x02",
    ],
)
def test_caffe_is_refused_by_name(head):
    with pytest.raises(t7.T7Error, match="this is a Caffe"):
        t7.load(io.BytesIO(head))
