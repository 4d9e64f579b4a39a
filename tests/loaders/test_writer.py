import io
import os
import stat

import numpy as np
import pytest

from t7.errors import FileError, FormatError, T7Error
from t7.loaders.format import encoders, reader, writer
from t7.loaders.values import Key, LuaFunction, Storage, TorchObject
from tests.corpus import MODELS
from tests.loaders.raw import ENCODINGS, assert_same, dumps, loads

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


@pytest.fixture(params=[False, True], ids=["binary", "ascii"])
def round_trip(request):
    return lambda value, **options: loads(dumps(value, ascii=request.param, **options))


@pytest.mark.parametrize("name", ["binary", "ascii"])
def test_bytes_follow_the_format(name):
    raw = ENCODINGS[name]
    tensor = raw.tensor(3, [2, 1], [1, 1], 1, raw.storage(4, [0.5, 2]))
    fields = raw.table(2, raw.string("w"), tensor, raw.string(""), raw.ints(5, 1))
    value = TorchObject("nn.X", {"w": np.float32([[0.5], [2]]), "": True}, 2)
    assert dumps(value, ascii=raw.ascii) == raw.object(1, "nn.X", fields, 2)


def test_every_kind_of_value_comes_back(round_trip):
    table = {"a": 1}
    value = {
        "numbers": [0, -0.0, 0.1, 2**53, 2.0**60, 5e-324, np.inf, -np.inf, np.nan],
        "strings": ["", "a\r\nb\n", "café", "\udcff\0"],
        "keys": {Key(table): table, 1: "one", Key(True): "true", False: "false", 0.5: {}},
        "objects": [
            TorchObject("nn.GPU", {"device": 2}, payload=["torch.CudaTensor", 2]),
            TorchObject("nn.DataParallelTable", {"dimension": 1}, 3, [1, 2]),
            TorchObject("torch.Generator", payload=b"\n" * 5048),
            TorchObject("tds.AtomicCounter", payload=7),
            TorchObject("torch.Timer", version=0),
        ],
        "function": LuaFunction(b"\x1bLJ\n", [{"name": "up", "value": table}]),
        "size": Storage([3, 224, 224]),
    }
    value["objects"].append(value["objects"])
    assert_same(round_trip(value), value)


def test_python_values_become_their_lua_twins(round_trip):
    value = (np.float32(0.5), np.int8(3), np.True_, np.array(2.5), b"\xff", np.str_("s"), ())
    assert_same(round_trip(value), [0.5, 3, True, 2.5, "\udcff", "s", {}])
    assert round_trip({"absent": None, "holes": [1, None, 3]}) == {"holes": {1: 1, 3: 3}}
    assert round_trip(None) is None


def test_the_oldest_function_tag_is_saved_as_the_next(round_trip):
    function = LuaFunction(b"\x1bLua", [1], tag=6)
    first, second = round_trip([function, function])
    assert first is second
    assert (first.tag, first.bytecode, first.upvalues) == (7, b"\x1bLua", [1])


GRID = np.arange(24.0).reshape(4, 6)
RECORDS = np.array([(1, 2.5), (3, 4.5)], "u1,f4")


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        *[(GRID.astype(code), code) for code in ["u1", "i1", "i2", "i4", "i8", "f2", "f4"]],
        *[(view, "f8") for view in [GRID.T, GRID[::-1, ::-2], GRID[1:3, 2:], GRID[None, :, 1]]],
        (np.broadcast_to(GRID[0], (3, 6)), "f8"),
        (GRID > 5, "u1"),
        (GRID.astype(">f4"), "f4"),
        (GRID.astype(">u2"), "i4"),
        (GRID.astype("u4"), "i8"),
        (GRID.astype("u8"), "i8"),
        (GRID.astype(np.longlong), "i8"),
        (np.array([-(2**63), 2**63 - 1]), "i8"),
        (RECORDS["f1"], "f4"),
        (np.random.default_rng(0).normal(size=70_000).astype("f4"), "f4"),
        (np.float32([np.inf, np.nan, 1e-45, 3.4028235e38]), "f4"),
    ],
)
def test_any_array(round_trip, array, dtype):
    np.testing.assert_array_equal(round_trip(array), array.astype(dtype), strict=True)


def test_an_array_without_elements_is_the_empty_tensor(round_trip):
    assert_same(round_trip([np.zeros((2, 0), "f4")]), [np.zeros(0, "f4")])
    assert_same(round_trip(Storage([], "i8")), Storage([], "i8"))


def test_views_share_one_storage(round_trip):
    flat = np.arange(12.0)
    views = [flat[:6].reshape(2, 3), flat[6:], flat[4:8], Storage(flat)]
    loaded = round_trip([*views, views[0], flat.copy()])
    assert_same(loaded[:4], views)
    assert all(view.base is loaded[0].base for view in loaded[:4])
    assert loaded[4] is loaded[0]
    assert loaded[5].base is not loaded[0].base


def test_flattened_parameters_stay_in_one_storage(round_trip):
    flat = np.arange(10_000.0)
    weight, bias = round_trip([flat[:9000], flat[9000:]])
    assert weight.base is bias.base


def test_sharing_is_found_from_memory_alone(round_trip):
    memory = bytearray(32)
    first, second = round_trip([np.frombuffer(memory), np.frombuffer(memory, offset=8)])
    first[1] = 5
    assert second[0] == 5


def test_small_views_leave_their_huge_array_behind():
    huge = np.arange(1e6).reshape(100, -1)
    views = [huge[0, :3], huge[-1, -3:], huge[:, 5], huge[:, 5], huge[:, 6:8], Storage(huge[5, :2])]
    views.append(np.broadcast_to(huge[:, 9], (1000, 100)))
    assert len(dumps(views)) < 5000
    loaded = loads(dumps(views))
    assert_same(loaded, views)
    assert loaded[2].base is loaded[3].base


def test_sparse_views_that_cross_stay_shared():
    grid = np.zeros((100, 100))
    column, diagonal = loads(dumps([grid[:, 3], grid.diagonal()]))
    column[3] = 7
    assert diagonal[3] == 7


def test_convert_is_called_once_for_each_foreign_object(round_trip):
    class Layer:
        pass

    def convert(layer):
        calls.append(layer)
        return TorchObject("nn.Layer", {"me": layer})

    calls, layer = [], Layer()
    first, second = round_trip([layer, layer], convert=convert)
    assert first is second is first.me
    assert calls == [layer]


def test_depth_is_not_bound_by_the_recursion_limit(round_trip):
    value = [1]
    for _ in range(3000):
        value = [value]
    assert_same(round_trip(value), value)


@pytest.mark.parametrize(
    "value",
    [
        {1, 2},
        1j,
        2**53 + 1,
        10**400,
        "\ud800",
        {None: 1},
        {float("nan"): 1},
        np.array(["a"]),
        np.array([1j]),
        np.array([2**63], "u8"),
        np.ma.masked_equal([1, 2], 2),
        np.datetime64("2016-01-01"),
        TorchObject("torch.Generator", payload=bytes(2540)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_saved_is_located_before_a_byte_is_written(value):
    file = io.BytesIO()
    with pytest.raises(FormatError, match=r"\(in opt\.items\[2\]\)"):
        writer.write(file, {"opt": {"items": [0, value]}})
    assert file.getvalue() == b""


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.t7"
    writer.write(path, "old")
    monkeypatch.setattr(encoders.BinaryEncoder, "array", fail)
    with pytest.raises(FileError, match=r"model\.t7: No space left"):
        writer.write(path, [GRID])
    assert reader.read(path) == "old"
    assert list(tmp_path.iterdir()) == [path]


@posix_only
def test_links_and_permissions_are_kept(tmp_path):
    real, link, plain = tmp_path / "real.t7", tmp_path / "link.t7", tmp_path / "plain"
    writer.write(str(real), 1)
    plain.touch()
    assert real.stat().st_mode == plain.stat().st_mode
    real.chmod(0o640)
    link.symlink_to("real.t7")
    writer.write(link, 2)
    assert link.is_symlink()
    assert (reader.read(real), stat.S_IMODE(real.stat().st_mode)) == (2, 0o640)


@posix_only
def test_a_named_pipe_is_written_into(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        writer.write(tmp_path / "pipe", "through")
        assert reader.read(pipe) == "through"


@pytest.mark.parametrize("name", ["absent/model.t7", "."])
def test_a_target_that_cannot_be_written(tmp_path, name):
    with pytest.raises(T7Error):
        writer.write(tmp_path / name, 1)


def test_a_file_that_takes_a_few_bytes_at_a_time():
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:3])

    file = Slow()
    writer.write(file, {"grid": GRID})
    assert file.getvalue() == dumps({"grid": GRID})


def test_torchfile_reads_what_was_saved(tmp_path):
    torchfile = pytest.importorskip("torchfile")
    checkpoint = reader.read(MODELS / "digits.t7")
    writer.write(tmp_path / "copy.t7", checkpoint)
    theirs = torchfile.load(tmp_path / "copy.t7")[b"model"].modules[0].weight
    np.testing.assert_array_equal(theirs, checkpoint["model"].modules[0].weight, strict=True)
