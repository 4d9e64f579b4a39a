import io
import math

import numpy as np
import pytest

from t7.errors import FormatError
from t7.loaders.format import cursors, layout, reader
from t7.loaders.values import Key, Storage
from tests.loaders.raw import ENCODINGS, assert_same, dumps, loads

BINARY, ASCII = ENCODINGS["binary"], ENCODINGS["ascii"]


@pytest.fixture(params=ENCODINGS)
def raw(request):
    return ENCODINGS[request.param]


def listed(raw, index, *items):
    pairs = [(raw.number(key), item) for key, item in enumerate(items, 1)]
    return raw.table(index, *(part for pair in pairs for part in pair))


@pytest.mark.parametrize("number", [0, -3, 2**53, 2.0**54, -0.0, 0.1, math.inf, math.nan])
def test_whole_numbers_are_ints(raw, number):
    assert_same(loads(raw.number(number)), number)


def test_other_scalars(raw):
    assert loads(raw.ints(0)) is None
    assert [loads(raw.ints(5, stored)) for stored in (0, 1, 2)] == [False, True, False]
    assert loads(raw.string(b"caf\xc3\xa9\r\n\xff")) == "café\r\n\udcff"
    assert loads(listed(raw, 1, raw.string(""), raw.string("\n"))) == ["", "\n"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([], {}),
        ([2, 1], ["1", "2"]),
        ([0, 1], {0: "0", 1: "1"}),
        ([1, 3], {1: "1", 3: "3"}),
        ([1, 1], {1: "1"}),
        ([1, 1.5], {1: "1", 1.5: "1.5"}),
    ],
)
def test_only_the_keys_one_to_n_make_a_list(raw, keys, expected):
    pairs = [part for key in keys for part in (raw.number(key), raw.string(str(key)))]
    assert_same(loads(raw.table(1, *pairs)), expected)


def test_true_and_one_are_different_keys(raw):
    true, one = (raw.ints(5, 1), raw.string("true")), (raw.number(1), raw.string("one"))
    assert_same(loads(raw.table(1, *true)), {True: "true"})
    assert loads(raw.table(1, *true, *one)) == {Key(True): "true", 1: "one"}


def test_cycles_and_tables_as_keys(raw):
    node = raw.object(2, "graph.Node", raw.table(3, raw.ints(3, 1), raw.ints(4, 2)))
    root = loads(listed(raw, 1, raw.ints(3, 1), node))
    assert isinstance(root, list)
    assert root[0] is root
    assert root[1][Key(root)] is root[1]


def test_views_of_one_storage(raw):
    matrix = raw.tensor(2, [2, 3], [1, 2], 1, raw.storage(3, range(6)))
    expanded = raw.tensor(4, [2, 1, 2], [0, 2**30, 1], 5, raw.ints(4, 3))
    matrix, expanded, storage = loads(listed(raw, 1, matrix, expanded, raw.ints(4, 3)))
    assert_same(matrix, np.float32([[0, 2, 4], [1, 3, 5]]))
    assert_same(expanded, np.float32([[[4, 5]], [[4, 5]]]))
    assert_same(storage, Storage(range(6), np.float32))
    assert matrix.base is expanded.base is storage.base
    assert matrix.base.flags.owndata
    matrix[1, 2] = 9
    assert expanded[0, 0, 1] == 9


@pytest.mark.parametrize("kind", [*layout.ELEMENT_TYPES, "Cuda", "CudaHalf", "CudaLong"])
def test_element_types(raw, kind):
    code = {"Byte": "B", "Char": "b", "Short": "h", "Int": "i", "Long": "l", "Half": "e"}
    code = (code | {"Double": "d"}).get(kind.removeprefix("Cuda"), "f")
    storage = raw.storage(2, [10, 32], kind, code)
    if code in "Bb":
        storage = raw.object(2, f"torch.{kind}Storage", raw.run("l", 2) + raw.bytes(b"\n "))
    tensor = loads(raw.tensor(1, [2], [1], 1, storage, kind))
    assert_same(tensor, np.array([10, 32], code.replace("l", "q")))


def test_empty_tensors(raw):
    bare = raw.tensor(2, [], [], 1, raw.ints(0))
    cleared = raw.tensor(3, [], [], 1, raw.storage(4, [1]))
    no_rows = raw.tensor(5, [0, 3], [3, 1], 1, raw.storage(6, []))
    tensors = loads(listed(raw, 1, bare, cleared, no_rows))
    assert [tensor.shape for tensor in tensors] == [(0,), (0,), (0, 3)]


def test_a_class_without_a_version(raw):
    fields = raw.table(2, raw.number(1), raw.string("a"))
    instance = loads(raw.object(1, "nn.Old", fields, version=None))
    assert (instance.typename, instance.version, instance.fields) == ("nn.Old", 0, {1: "a"})


@pytest.mark.parametrize(("tag", "index"), [(6, []), (6, [2]), (7, [2]), (8, [2])])
def test_functions_stay_opaque(raw, tag, index):
    function = raw.ints(tag, *index) + raw.text(b"\x1bLJ\1") + listed(raw, 3, raw.number(5))
    first, second = loads(listed(raw, 1, function, raw.ints(tag, 2) if index else raw.number(0)))
    assert (first.tag, first.bytecode, first.upvalues) == (tag, b"\x1bLJ\1", [5])
    assert second is first if index else second == 0


def test_tds_containers(raw):
    vector = raw.object(2, "tds.Vec", raw.run("l", 2) + raw.string("a") + raw.ints(4, 1))
    hashed = loads(raw.object(1, "tds.Hash", raw.run("l", 1) + raw.number(1) + vector))
    assert isinstance(hashed, dict)
    assert hashed[1][0] == "a"
    assert hashed[1][1] is hashed


def test_classes_with_a_payload(raw):
    def fields(index):
        return raw.table(index, raw.string("dimension"), raw.number(1))

    generator = bytes(5048 if raw.long == "q" else 2540)
    instances = loads(
        listed(
            raw,
            1,
            raw.object(2, "nn.DataParallelTable", listed(raw, 3, raw.number(4)) + fields(4), 3),
            raw.object(5, "nn.DataParallelTable", fields(6)),
            raw.object(7, "nn.GPU", listed(raw, 8, raw.string("type")) + fields(9)),
            raw.object(10, "torch.Generator", raw.bytes(generator)),
            raw.object(11, "tds.AtomicCounter", raw.run("l", 3)),
            raw.object(12, "torch.Timer"),
        )
    )
    assert [each.payload for each in instances] == [[4], None, ["type"], generator, 3, None]
    assert [each.dimension for each in instances[:3]] == [1, 1, 1]


def test_how_the_file_was_written(raw):
    contents = reader.read_contents(io.BytesIO(listed(raw, 1, raw.storage(2, [1])) + raw.ints(0)))
    order, width = {"<": "little", ">": "big"}[raw.order], {"q": 8, "i": 4}[raw.long]
    assert (contents.ascii, contents.unread_bytes) == (raw.ascii, len(raw.ints(0)))
    assert (contents.byte_order, contents.long_bytes) == (
        (None, None) if raw.ascii else (order, width)
    )


def test_objects_in_a_row_share_references(raw):
    data = raw.storage(1, [1]) + raw.ints(0) + listed(raw, 2, raw.ints(4, 1))
    storage, nothing, holder = reader.read_all(io.BytesIO(data))
    assert nothing is None
    assert holder[0] is storage
    assert_same(loads(data), storage)


def test_files_joined_end_to_end(raw):
    data = b"".join(listed(raw, 1, raw.storage(2, [number])) for number in (5, 6))
    assert [table[0][0] for table in reader.read_all(io.BytesIO(data))] == [5, 6]


def test_an_open_file_goes_on_from_where_it_stands(raw):
    file = io.BytesIO(b"header" + raw.string("a") + raw.number(2))
    file.seek(6)
    assert [reader.read(file), reader.read(file)] == ["a", 2]


def test_what_follows_the_first_value_is_ignored_as_by_torch(raw):
    assert loads(listed(raw, 1, raw.storage(2, [1]), raw.table(3)) + b"junk")[0][0] == 1


def test_a_network_saved_as_loose_fields_is_not_an_empty_tensor(raw):
    empty = raw.tensor(1, [], [], 1, raw.ints(0))
    with pytest.raises(FormatError, match="layout of its own"):
        loads(empty + raw.object(2, "nn.Tanh", raw.string("raw")))


def ascii_storage(count, text):
    return ASCII.object(1, "torch.DoubleStorage", ASCII.ints(count) + text)


@pytest.mark.parametrize("spelling", [b"%.9g", b"%.17g", b"%+.3e"])
def test_ascii_gives_the_same_bits_as_float(spelling):
    random = np.random.default_rng(0)
    numbers = random.normal(size=500) * 10.0 ** random.integers(-300, 300, 500)
    words = [b"-0", b"9007199254740993", *(spelling % number for number in numbers)]
    storage = loads(ascii_storage(len(words), b" ".join(words) + b"\n"))
    assert storage.tobytes() == np.array(list(map(float, words))).tobytes()


def test_ascii_zeros_are_counted_and_keep_their_signs():
    for last in (b"00", b"-0", b"10"):
        storage = loads(ascii_storage(100_001, b"0 " * 100_000 + last + b"\n"))
        assert storage.tobytes() == np.append(np.zeros(100_000), float(last)).tobytes()


def test_ascii_beyond_the_range_of_its_type_is_infinite():
    storage = loads(ASCII.object(1, "torch.FloatStorage", ASCII.ints(2) + b"1e300 -1e300\n"))
    assert storage.tolist() == [math.inf, -math.inf]


def test_ascii_as_each_c_library_spells_it():
    storage = loads(ascii_storage(7, b"-nan -inf 1.#INF -1.#IND 1.#QNAN -nan(ind) 1e+005\n"))
    assert_same(storage, Storage([np.nan, -np.inf, np.inf, np.nan, np.nan, np.nan, 1e5]))


@pytest.mark.parametrize("text", [b"1 2.5 3 \n\n", b"1\n2.5\t 3\n"])
def test_ascii_after_an_editor(text):
    (storage,) = reader.read_all(io.BytesIO(b"\xef\xbb\xbf" + ascii_storage(3, text)))
    assert storage.tolist() == [1, 2.5, 3]


def test_ascii_that_ends_in_a_string_needs_no_last_line_end():
    assert loads(ASCII.string("last").rstrip()) == "last"


@pytest.mark.parametrize("value", [True, False, {}, np.zeros(0)], ids=repr)
def test_nor_does_a_last_number_that_cannot_have_been_longer(value):
    assert_same(loads(dumps(value, ascii=True).rstrip()), value)


@pytest.mark.parametrize("value", [1.25, np.float32([1, 2.5e-7]), [[n] for n in range(12)] * 2])
@pytest.mark.parametrize("lost", [1, 2])
def test_ascii_cut_within_its_last_number(value, lost):
    with pytest.raises(FormatError, match="truncated within its last number"):
        loads(dumps(value, ascii=True)[:-lost])


@pytest.mark.parametrize("chunk", range(1, 14))
def test_ascii_numbers_cut_by_a_chunk(monkeypatch, chunk):
    monkeypatch.setattr(cursors, "_TEXT_CHUNK", chunk)
    data = ascii_storage(4, b"1.125 -20 3e2 45\n") + ASCII.string("next")
    assert_same(reader.read_all(io.BytesIO(data)), [Storage([1.125, -20, 300, 45]), "next"])


def test_an_error_gives_the_offset_and_the_path(raw):
    fields = raw.table(4, raw.string("weight"), raw.ints(99))
    data = raw.table(1, raw.string("my net"), listed(raw, 2, raw.object(3, "nn.X", fields)))
    offset = len(data) - len(raw.ints(99))
    with pytest.raises(FormatError, match=rf"99 .*at byte {offset}, in \['my net'\]\[1\]\.weight"):
        loads(data)


def test_truncation_says_how_much_is_missing():
    data = listed(BINARY, 1, BINARY.tensor(2, [1000], [1], 1, BINARY.storage(3, range(1000))))
    with pytest.raises(FormatError, match="truncated: at least 1,500 more bytes"):
        loads(data[:-1500])


def test_every_truncation_is_called_one(raw):
    tensor = raw.tensor(3, [3], [1], 1, raw.storage(4, [-1.5, math.inf, 1e-30]))
    fields = raw.table(2, raw.string("w"), tensor, raw.string("n"), raw.number(-1e-9))
    data = listed(raw, 5, raw.object(1, "nn.X", fields), raw.string("end"))
    for length in range(1, len(data) - raw.ascii):
        with pytest.raises(FormatError, match="truncated"):
            loads(data[:length])


def test_a_truncated_storage_is_not_taken_for_one_with_narrow_longs():
    with pytest.raises(FormatError, match="truncated"):
        loads(ENCODINGS["big"].storage(1, range(10))[:-8])
