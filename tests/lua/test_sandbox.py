"""What Lua cannot do, which files run, and what the errors say."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.errors import LimitError
from t7.loaders.values import LuaFunction, TorchObject

X = np.ones((2, 3), np.float32)
DOUBLE = """local Double = torch.class('nn.Double', 'nn.Module')
function Double:updateOutput(x) return x * {} end
"""


def stored(folder, typename="nn.Double"):
    t7.save(folder / "model.t7", TorchObject(typename, {"output": np.empty(0, np.float32)}))
    return folder / "model.t7"


@pytest.mark.parametrize(
    "name",
    [
        *("io", "os", "debug", "python", "ffi", "jit", "coroutine", "newproxy", "loadfile"),
        *("string.dump", "('').dump", "package.loadlib", "package.loaded.io", "getfenv(0).os"),
        *("input.__class__", "input.layout", "self.__dict__", "torch.add.__call__", "self.target"),
        "getmetatable(input).__gc",
        "select(2, pcall(input.narrow)).__traceback__",
        r"loadstring('\27Lua')",
        "pcall(require, 'ffi') or nil",
    ],
)
def test_lua_has_no_way_out(layer, name):
    np.testing.assert_array_equal(layer(f"assert(({name}) == nil); return input").forward(X), X)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("error('mine')", "mine"),
        ("return input:narrow(2, 3, 5)", "cannot take positions 3..7"),
        ("return input:add('one')", r"add cannot take \(tensor, string\)"),
        ("return input.missing.field", "attempt to index field 'missing'"),
        ("return input:data()[6]", "outside a storage"),
        ("local y = nn.Linear(4, 2):forward(input)", "expected 4 inputs"),
        ("input.THNN.Mine_updateOutput(input:cdata())", "C or CUDA.*in Python"),
        ("input.nn.Mine_updateOutput(self, input)", "C or CUDA.*in Python"),
        ("require('libmine').run(input)", "C or CUDA.*in Python"),
        ("local ffi = require 'ffi'", "C or CUDA.*in Python"),
        ("local io = require 'io'", "sandbox"),
        ("torch.load('model.t7')", "sandbox"),
        ("self:updateOutput(input)", "stack overflow"),
        ("('a'):rep(300):find(('a*'):rep(20) .. 'b')", "too long"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_layer(layer, body, message):
    model = nn.Sequential().add(nn.Identity()).add(layer(f"local _; {body}"))
    with pytest.raises(t7.T7Error, match=rf"model\[1\] \(nn.Mine\): .*Mine.lua:3: .*{message}"):
        model.forward(X)


def test_an_error_on_the_way_back_is_located_too(layer):
    back = "function Mine:updateGradInput(x, grad) grad:view(5) end"
    model = nn.Sequential().add(layer("return input", back))
    model.forward(X)
    with pytest.raises(t7.T7Error, match=r"model\[0\] \(nn.Mine\): .*Mine.lua:5: cannot view"):
        model.backward(X, X)


@pytest.mark.parametrize(
    "body",
    [
        "while true do end",
        "while true do input:add(1) end",
        "while true do nn.Abs():forward(input) end",
        "while true do pcall(function() while true do end end) end",
        "xpcall(function() while true do end end, function() while true do end end)",
        "local s = 'x'; while true do s = s .. s end",
        "local t = {}; while true do pcall(function() t[#t + 1] = ('x'):rep(1e5) .. #t end) end",
        "local t = {}; while true do t[#t + 1] = input:size():totable() end",
        "return torch.Tensor(1e6, 1e6)",
        "return input:view(6, 1):expand(6, 1e12) + 1",
        "return torch.range(1, 1e12)",
    ],
)
def test_endless_loops_and_huge_allocations_end(layer, body, monkeypatch):
    model = layer(body)
    monkeypatch.setattr(t7.limits, "lua_seconds", 0.2)
    monkeypatch.setattr(t7.limits, "lua_bytes", 2**24)
    with pytest.raises(t7.T7Error, match=r"raise t7\.limits") as caught:
        model.forward(X)
    assert isinstance(caught.value.__cause__, LimitError)
    monkeypatch.setattr(t7.limits, "lua_seconds", 30)
    assert layer("return input * 2").forward(X).max() == 2


def test_a_stored_function_is_never_run(layer):
    model = layer("return self.stored(input)")
    model.stored = LuaFunction(b"\x1bLua")
    with pytest.raises(t7.T7Error, match="nothing in a file is ever run"):
        model.forward(X)


@pytest.mark.parametrize(("content", "message"), [(b"\x1bLuaQ", "bytecode"), (b"\nx = = 1", ":2:")])
def test_a_file_that_is_not_lua_source(tmp_path, content, message):
    (tmp_path / "bad.lua").write_bytes(content)
    with pytest.raises(t7.T7Error, match=f"bad.lua.*{message}"):
        t7.require(tmp_path / "bad.lua")


@pytest.mark.parametrize("start", ["", "\ufeff", "#!/usr/bin/env th\n", "-- caf\xe9\r\n"])
def test_source_as_editors_save_it(tmp_path, start):
    (tmp_path / "Double.lua").write_text(start + DOUBLE.format(2), "utf-8", newline="\r\n")
    t7.require(tmp_path)
    assert t7.load_model(stored(tmp_path)).forward(X).max() == 2


def test_of_a_folder_only_the_files_of_missing_classes_run(tmp_path):
    (tmp_path / "Double.lua").write_text(DOUBLE.format(2))
    (tmp_path / "old.lua").write_text("-- torch.class('nn.Double')\nerror('ran')")
    (tmp_path / "other.lua").write_text("torch.class('nn.Other', 'nn.Module'); error('ran')")
    (tmp_path / "Abs.lua").write_text("torch.class('nn.Abs', 'nn.Module'); error('ran')")
    t7.require(tmp_path)
    assert t7.load_model(stored(tmp_path)).forward(X).max() == 2
    assert type(t7.load_model(stored(tmp_path, "nn.Abs"))) is nn.Abs


def test_the_folder_named_last_wins_and_two_meanings_in_one_are_refused(tmp_path):
    for factor in (2, 3):
        (tmp_path / str(factor)).mkdir()
        (tmp_path / str(factor) / "Double.lua").write_text(DOUBLE.format(factor))
        t7.require(tmp_path / str(factor))
        assert t7.load_model(stored(tmp_path)).forward(X).max() == factor
    t7.require(tmp_path)
    with pytest.raises(t7.T7Error, match=r"several files define nn\.Double"):
        t7.load_model(stored(tmp_path))


@pytest.mark.parametrize("name", ["../outside.lua", "link.lua"])
def test_no_file_outside_the_named_folder_runs(tmp_path, name):
    (tmp_path / "named").mkdir()
    (tmp_path / "outside.lua").write_text("error('ran')")
    (tmp_path / "named" / "link.lua").symlink_to(tmp_path / "outside.lua")
    (tmp_path / "named" / "Double.lua").write_text(f"dofile('{name}')\n" + DOUBLE.format(2))
    t7.require(tmp_path / "named")
    with pytest.raises(t7.T7Error, match="among the named files"):
        t7.load_model(stored(tmp_path))


@pytest.mark.parametrize("folder", [".", "models"])
def test_an_unknown_class_names_a_nearby_file_and_does_not_run_it(tmp_path, folder):
    for name in ("layers", "models"):
        (tmp_path / name).mkdir()
    (tmp_path / "layers" / "Double.lua").write_text(DOUBLE.format(2))
    for _ in range(2):
        with pytest.raises(t7.T7Error, match=r"--plugin \S*layers.Double\.lua"):
            t7.load_model(stored(tmp_path / folder))
