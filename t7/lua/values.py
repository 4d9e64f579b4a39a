"""Values on their way into Lua and out of it. Tensors go on sharing their memory."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from t7.errors import T7Error
from t7.loaders import values as stored
from t7.lua.interpreter import (
    Function,
    interpreter,
    is_lua_object,
    is_table,
    lua_text,
    python_text,
)
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import TYPE_NAMES, View, numbers
from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.tape import as_tensor
from t7.runtime.tensor import Tensor


class Handle:
    """What Lua holds of a module, or of any other Python object, which it never gets itself."""

    __slots__ = ("__weakref__", "target")
    _known: ClassVar[weakref.WeakValueDictionary[int, Handle]] = weakref.WeakValueDictionary()

    def __init__(self, target: Any) -> None:
        self.target = target

    @classmethod
    def of(cls, target: Any) -> Handle:
        return cls._known.get(id(target)) or cls._known.setdefault(id(target), cls(target))

    def __call__(self, *arguments: Any) -> Any:
        return interpreter().call(interpreter().inside.call_module, self, *arguments)

    def invoke(self, name: str, *arguments: Any) -> tuple[Any, ...]:
        """The results of `handle:name(...)`."""
        lua = interpreter()
        return lua.call(lua.call(lua.inside.index, self, name)[0], self, *arguments)

    @property
    def has_fields(self) -> bool:
        return isinstance(self.target, Module | stored.TorchObject)


class Held:
    """What Python holds of a value that only Lua can use: a function, or a table with methods."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: Any) -> Held:
        return self

    def __reduce__(self) -> Any:
        raise T7Error("a layer holds a Lua function, which cannot leave this process")


class Crossing:
    """Keeps what is one object on one side one object on the other."""

    def __init__(self) -> None:
        self._lifted: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id unique
        self._storages: dict[int, tuple[np.ndarray, Storage]] = {}
        self._lowered: dict[View | Storage, tuple[Any, Any, np.ndarray]] = {}

    def lift(self, value: Any) -> Any:
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            value = value.item()
        if isinstance(value, int | float | None):
            return value
        if isinstance(value, str):
            return lua_text(value)
        if id(value) in self._lifted:
            return self._lifted[id(value)][1]
        if type(value) in (list, dict):
            table = interpreter().table()
            self._lifted[id(value)] = value, table
            for key, item in value.items() if type(value) is dict else enumerate(value, 1):
                table[self.lift(key)] = self.lift(item)
            return table
        if isinstance(value, np.ndarray):
            self._lifted[id(value)] = value, self._sharing(value)
            return self._lifted[id(value)][1]
        if isinstance(value, Tensor):
            return self.copy_in(value)
        if isinstance(value, stored.Key):
            return self.lift(value.value)
        return value.value if isinstance(value, Held) else Handle.of(value)

    def forget(self, table: list[Any]) -> None:
        """Python has changed this list, so Lua's table for it is out of date."""
        self._lifted.pop(id(table), None)

    def was_written(self, array: np.ndarray) -> bool:
        known = self._storages.get(id(storage.owner(array)))
        return known is not None and known[1].writes > 0

    def _sharing(self, array: np.ndarray) -> View | Storage:
        if array.dtype not in TYPE_NAMES:
            array = array.astype(np.uint8 if array.dtype == bool else np.int64)
        whole = storage.owner(array)
        can_share = whole.flags.c_contiguous and array.flags.writeable and min(array.strides) >= 0
        if not (can_share and array.size):
            array = whole = np.array(array, order="C", subok=True)
        if id(whole) not in self._storages:
            self._storages[id(whole)] = whole, Storage(np.asarray(whole).reshape(-1))
        shared = self._storages[id(whole)][1]
        offset = (storage.address(array) - storage.address(whole)) // array.itemsize
        steps = tuple(step // array.itemsize for step in array.strides)
        view = View(shared, Layout(offset, array.shape, steps) if array.size else Layout())
        if not isinstance(array, stored.Storage):
            self._lowered[view] = np.asarray(whole), view.layout, array
            return view
        own = shared if array.size == whole.size else Storage(np.asarray(array))
        self._lowered[own] = np.asarray(whole if own is shared else array), None, array
        return own

    def copy_in(self, nested: Any) -> Any:
        """An input or a result, which Lua may write to, and keep."""
        if isinstance(nested, list | tuple):
            return interpreter().table(list(map(self.copy_in, nested)))
        if not isinstance(nested, Tensor | np.ndarray):
            return self.lift(nested)
        x = as_tensor(nested) if isinstance(nested, np.ndarray) else nested
        return View.holding(x) if x.ndim else numbers(x).item()

    def lower(self, value: Any, tables: dict[int, Any] | None = None) -> Any:
        """A traced tensor becomes a Tensor, and any other an array in the same memory."""
        if isinstance(value, View | Storage):
            return self._array(value)
        if isinstance(value, str):
            return python_text(value)
        if isinstance(value, Handle):
            return value.target
        return self.mapped(self.lower, value, {} if tables is None else tables)

    def listed(self, value: Any) -> Any:
        """A table as a list or a dict, with its tensors as Lua has them."""
        return self.mapped(lambda item: item, value, {})

    def mapped(self, function: Callable[[Any], Any], value: Any, done: dict[int, Any]) -> Any:
        """A table as a list or a dict, with a function applied to all else in it."""
        if not is_plain_table(value):
            return Held(value) if is_lua_object(value) or isinstance(value, Function) else value

        def item(entry: Any) -> Any:
            return self.mapped(function, entry, done) if is_lua_object(entry) else function(entry)

        address = interpreter().inside.address(value)
        if address not in done:
            entries = dict(value.items())
            if entries and entries.keys() == set(range(1, len(entries) + 1)):
                done[address] = []
                done[address] += [item(entries[key]) for key in range(1, len(entries) + 1)]
            else:
                done[address] = {}
                done[address] |= {self.key_for(k, done): item(v) for k, v in entries.items()}
        return done[address]

    def key_for(self, key: Any, tables: dict[int, Any] | None = None) -> Any:
        key = self.lower(key, tables)
        return key if isinstance(key, str | int | float) else stored.Key(key)

    def _array(self, x: View | Storage) -> np.ndarray | Tensor:
        view = x if isinstance(x, View) else View.whole(x)
        if view.storage.parts:
            return view.read()
        flat, layout = view.storage.array, view.layout if x is view else None
        memory, old_layout, array = self._lowered.get(x, (None, None, flat))
        is_in_place = memory is not None and (memory.size, storage.address(memory)) == (
            flat.size,
            storage.address(flat),
        )
        if not is_in_place or layout != old_layout:
            array = view.layout.of(flat) if x is view else flat.view(stored.Storage)
            self._lowered[x] = flat, layout, array
            self._lifted[id(array)] = array, x
            whole = storage.owner(flat)
            self._storages.setdefault(id(whole), (whole, view.storage))
        return array


def is_plain_table(value: Any) -> bool:
    return is_table(value) and interpreter().inside.getmetatable(value) is None


def is_same(first: Any, second: Any, seen: frozenset[int] = frozenset()) -> bool:
    """Whether two fields hold the same numbers and strings, and the very same objects."""
    if first is second or id(first) in seen:
        return True
    if type(first) is list and type(second) is list:
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(is_same(*p, seen | {id(first)}) for p in pairs)
    if type(first) is dict and type(second) is dict:
        pairs = zip(first.values(), map(second.get, first), strict=True)
        return len(first) == len(second) and all(is_same(*p, seen | {id(first)}) for p in pairs)
    if isinstance(first, Held) and isinstance(second, Held):
        return interpreter().inside.rawequal(first.value, second.value)
    is_plain = isinstance(first, str | int | float) and isinstance(second, str | int | float)
    return is_plain and isinstance(first, bool) == isinstance(second, bool) and first == second
