"""Whatever the bytes, the reader gives a value or a T7Error."""

import gzip
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from t7.errors import FormatError, LimitError, T7Error
from t7.limits import limits
from t7.loaders.format import opening
from t7.loaders.format.layout import ELEMENT_TYPES
from t7.loaders.values import LuaFunction, Storage, TorchObject
from tests.loaders.raw import ENCODINGS, assert_same, dumps, loads

BINARY = ENCODINGS["binary"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize("raw", [BINARY, ENCODINGS["ascii"]], ids=["binary", "ascii"])
class TestLies:
    @pytest.mark.parametrize(
        ("shape", "strides", "offset"),
        [
            ([5], [1], 1),
            ([4], [1], 2),
            ([4], [1], 0),
            ([2], [-1], 1),
            ([-1], [1], 1),
            ([2, 2], [2**62, 2**62], 1),
            ([2**32 + 1, 2**32 + 1], [2**32, 2**32], 1),
            ([1] * 65, [1] * 65, 1),
        ],
    )
    def test_a_view_outside_its_storage(self, raw, shape, strides, offset):
        with pytest.raises(FormatError, match="damaged"):
            loads(raw.tensor(1, shape, strides, offset, raw.storage(2, range(4))))

    def test_a_tensor_without_its_storage(self, raw):
        for storage in [raw.ints(0), raw.table(2), raw.storage(2, [1], "Int", "i")]:
            with pytest.raises(FormatError, match="storage"):
                loads(raw.tensor(1, [1], [1], 1, storage))

    @pytest.mark.parametrize("count", [-1, 2**31 - 1])
    def test_a_count_that_the_file_cannot_hold(self, raw, count):
        long = raw.run("l", count * 2**31 - 1)
        objects = [raw.object(1, name, long) for name in ("torch.FloatStorage", "tds.Vec")]
        for data in [raw.ints(2, count), raw.ints(3, 1, count), raw.ints(8, 1, count), *objects]:
            with pytest.raises(FormatError, match=r"truncated|negative"):
                loads(data)

    def test_a_class_name_that_no_class_has(self, raw):
        with pytest.raises(FormatError, match="too long"):
            loads(raw.object(1, "x" * 2000, raw.table(2)))

    def test_a_key_that_lua_forbids(self, raw):
        for key in [raw.ints(0), raw.number(float("nan"))]:
            with pytest.raises(FormatError, match="key"):
                loads(raw.table(1, key, raw.number(1)))

    @pytest.mark.parametrize("shape", [[2**40], [2**62, 2**62], [0, 2**62]])
    def test_a_zero_stride_view_that_spans_too_much(self, raw, shape):
        with pytest.raises(LimitError, match=r"t7\.limits\.tensor_bytes"):
            loads(raw.tensor(1, shape, [0] * len(shape), 1, raw.storage(2, [1])))


@pytest.mark.parametrize(
    ("setting", "amount", "data"),
    [
        ("nesting", 3, dumps([[[1]]])),
        ("objects", 3, dumps([[1], [2]])),
        ("tensor_bytes", 80, dumps(Storage(np.zeros(10)))),
        ("unpacked_bytes", 5008, gzip.compress(dumps("x" * 5000))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_exact_and_names_itself(monkeypatch, setting, amount, data):
    monkeypatch.setattr(limits, setting, amount)
    loads(data)
    monkeypatch.setattr(limits, setting, amount - 1)
    with pytest.raises(LimitError, match=rf"t7\.limits\.{setting}"):
        loads(data)


def test_a_file_that_unpacks_to_far_more_than_a_model_does(monkeypatch):
    packed = gzip.compress(dumps(np.zeros(10**6)))
    assert loads(packed).size == 10**6
    monkeypatch.setattr(opening, "_HARMLESS_UNPACKED", 2**20)
    with pytest.raises(LimitError, match=r"t7\.limits\.packing_ratio"):
        loads(packed)


def test_endless_nesting_is_refused_briefly(monkeypatch):
    monkeypatch.setattr(limits, "nesting", 5000)
    levels = [BINARY.ints(3, index, 1) + BINARY.number(1) for index in range(limits.nesting + 5)]
    with pytest.raises(LimitError, match="nesting") as caught:
        loads(b"".join(levels))
    assert len(str(caught.value)) < 300


def test_references_do_not_multiply():
    value = ["laugh"]
    for _ in range(200):
        value = [value, value]
    assert_same(loads(dumps(value)), value)


def test_a_message_holds_no_control_characters():
    with pytest.raises(FormatError) as caught:
        loads(BINARY.table(1, BINARY.string(b"\x1b[2J\xff"), BINARY.object(2, "\a", bytes(4))))
    assert str(caught.value).isprintable()


tensors = st.sampled_from(list(ELEMENT_TYPES.values())).flatmap(
    lambda dtype: arrays.arrays(dtype, arrays.array_shapes(max_side=3))
)
fractions = st.floats().filter(lambda number: not number.is_integer())
values = st.recursive(
    st.booleans() | st.integers(-(2**53), 2**53) | fractions | st.text() | tensors,
    lambda inner: (
        st.lists(inner, min_size=1)
        | st.dictionaries(st.text() | st.integers(-5, 0), inner)
        | st.builds(TorchObject, st.just("nn.X"), st.dictionaries(st.text(), inner))
    ),
    max_leaves=8,
)


@seeded
@given(values, st.booleans())
def test_any_value_comes_back(value, ascii):
    assert_same(loads(dumps(value, ascii=ascii)), value)


@seeded
@given(st.lists(arrays.basic_indices((40, 50), min_dims=1), min_size=1, max_size=4))
def test_any_views_come_back(indices):
    grid = np.arange(2000.0).reshape(40, 50)
    views = [view for index in indices if (view := grid[index]).size] or [grid]
    assert_same(loads(dumps(views)), views)


GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
SAMPLE = [
    TorchObject("nn.GPU", {"w": GRID, "t": GRID.T, "size": Storage([2, 3])}, payload=["x", 1]),
    LuaFunction(b"\x1bLJ", [np.uint8([1, 2]), np.zeros(0), True]),
]
splices = st.binary(max_size=4) | st.sampled_from([b"\xff" * 8, b"9" * 30, b"-", b"\n", b" ", b"#"])


@settings(seeded, max_examples=400)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 700), splices, st.booleans()), max_size=3))
def test_damage_gives_a_value_or_an_error(ascii, edits):
    data = bytearray(dumps(SAMPLE, ascii=ascii))
    for position, splice, overwrite in edits:
        position %= len(data)
        data[position : position + len(splice) * overwrite] = splice
    with suppress(T7Error):
        value = loads(data)
        assert type(loads(dumps(value))) in (type(value), dict, list)
