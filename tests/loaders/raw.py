"""Files built byte by byte, apart from the writer, and a strict comparison of loaded values."""

import io
import struct

import numpy as np

from t7.loaders.format import reader, writer
from t7.loaders.values import Key, LuaFunction, TorchObject


class Raw:
    """The pieces of a file in one of its encodings."""

    def __init__(self, order="<", long="q", ascii=False):
        self.order, self.long, self.ascii = order, long, ascii

    def run(self, code, *numbers):
        if self.ascii:
            return " ".join(map(str, numbers)).encode() + b"\n" * bool(numbers)
        return struct.pack(f"{self.order}{len(numbers)}{code.replace('l', self.long)}", *numbers)

    def ints(self, *numbers):
        return b"".join(self.run("i", number) for number in numbers)

    def bytes(self, data):
        return data + b"\n" * bool(self.ascii and data)

    def text(self, data):
        data = data.encode() if isinstance(data, str) else data
        return self.ints(len(data)) + self.bytes(data)

    def number(self, value):
        return self.ints(1) + self.run("d", value)

    def string(self, value):
        return self.ints(2) + self.text(value)

    def table(self, index, *keys_and_items):
        return self.ints(3, index, len(keys_and_items) // 2) + b"".join(keys_and_items)

    def object(self, index, typename, body=b"", version=1):
        versioned = b"" if version is None else self.text(f"V {version}")
        return self.ints(4, index) + versioned + self.text(typename) + body

    def storage(self, index, elements, kind="Float", code="f"):
        body = self.run("l", len(elements)) + self.run(code, *elements)
        return self.object(index, f"torch.{kind}Storage", body)

    def tensor(self, index, shape, strides, offset, storage, kind="Float"):
        sizes = self.run("l", *shape) + self.run("l", *strides) + self.run("l", offset)
        return self.object(index, f"torch.{kind}Tensor", self.ints(len(shape)) + sizes + storage)


ENCODINGS = {
    "binary": Raw(),
    "long32": Raw(long="i"),
    "big": Raw(">"),
    "big-long32": Raw(">", "i"),
    "ascii": Raw(ascii=True),
}


def loads(data):
    return reader.read(io.BytesIO(data))


def dumps(value, **options):
    file = io.BytesIO()
    writer.write(file, value, **options)
    return file.getvalue()


def assert_same(first, second, sharing=True):
    """Equal types, values and sharing of objects. Keys that are objects pair up in order."""
    twins, pending = {}, [(first, second)]
    while pending:
        a, b = pending.pop()
        assert type(a) is type(b)
        if a is None or isinstance(a, str | int | float | bytes):
            assert repr(a) == repr(b)
        elif isinstance(a, Key):
            pending.append((a.value, b.value))
        elif sharing and (id(a) in twins or id(b) in twins):
            assert twins.get(id(a)) is b
        else:
            twins[id(a)], twins[id(b)] = b, a
            pending += _compare_parts(a, b)


def _compare_parts(a, b):
    if isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
        return []
    if isinstance(a, TorchObject):
        assert (a.typename, a.version) == (b.typename, b.version)
        return [(a.fields, b.fields), (a.payload, b.payload)]
    if isinstance(a, LuaFunction):
        return [(a.bytecode, b.bytecode), (a.upvalues, b.upvalues)]
    if isinstance(a, dict):
        a, b = ([x for key in sorted(d, key=repr) for x in (key, d[key])] for d in (a, b))
    return list(zip(a, b, strict=True))
