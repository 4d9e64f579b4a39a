"""Lua values from a cursor, without recursion.

A value that holds others is read by a generator. Each time it needs a value it yields the key
that the value will have, for error messages, and is sent the value.
"""

import math
import re
from collections.abc import Generator
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

import numpy as np

from t7.errors import FormatError, LimitError
from t7.limits import limits, require_memory
from t7.loaders.format import layout
from t7.loaders.format.cursors import OUT_OF_STEP, BinaryCursor, Cursor
from t7.loaders.format.layout import Body
from t7.loaders.values import Key, LuaFunction, Storage, TorchObject

Steps = Generator[Any, Any, Any]

_OBJECT_BYTES = 600  # about what one takes in memory
_MAX_RANK = 64  # numpy's
_LONGEST_CLASS_NAME = 1000
_LARGEST_KEPT_WIDE, _NARROWED_AT_ONCE = 2**12, 2**15  # elements
_VERSION = re.compile(r"V (\d{1,9})")
_BYTECODE = b"\x1bL"
_INDEXED_BYTECODE = re.compile(rb"(?:.{4}|\d+\n)\x1bL", re.DOTALL)


@dataclass(eq=False, slots=True)
class _Table:
    """A table being read. Only its last key shows if it is a list, and a cycle cannot wait."""

    keys: list[Any] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)
    value: Any = None
    """The list or dict that it becomes."""

    def is_list(self) -> bool:
        count = len(self.keys)
        in_range = all(type(key) is int and 1 <= key <= count for key in self.keys)
        return in_range and len(set(self.keys)) == count > 0

    def fill(self) -> None:
        if isinstance(self.value, list):
            self.value.extend(self.items)
            for key, item in zip(self.keys, self.items, strict=True):
                self.value[key - 1] = _finished(item)
            return
        numbers = {key for key in self.keys if type(key) is int}
        for key, item in zip(self.keys, self.items, strict=True):
            if not isinstance(key, str | int | float) or (type(key) is bool and key in numbers):
                key = Key(_finished(key))
            self.value[key] = _finished(item)


class Parser:
    """Reads values one after another. A later one may refer to parts of an earlier one."""

    def __init__(self, cursor: Cursor, narrow: bool = False) -> None:
        self.cursor = cursor
        self._narrow = narrow and isinstance(cursor, BinaryCursor)
        self.objects = 0
        self.references: dict[int, Any] = {}
        self._tables: list[_Table] = []
        self._holders: list[TorchObject | LuaFunction] = []

    def read(self) -> Any:
        """The next value. An error says at which byte and in which field it arose."""
        stack: list[Steps] = []
        path: list[Any] = []
        try:
            while True:
                offset = self.cursor.offset
                value = self._start_value()
                if isinstance(value, GeneratorType):
                    stack.append(value)
                    path.append(None)
                    limits.check("nesting", len(stack), "the depth of nesting")
                    value = None
                while stack:
                    try:
                        path[-1] = stack[-1].send(value)
                        break
                    except StopIteration as done:
                        stack.pop()
                        path.pop()
                        value = done.value
                else:
                    return self._finish(value)
        except (FormatError, LimitError) as error:
            where = layout.field_path(path)
            place = f"at byte {offset:,}, in {where}" if where else f"at byte {offset:,}"
            raise type(error)(f"{error} ({place})") from None

    def _finish(self, value: Any) -> Any:
        for table in self._tables:
            if table.value is None:
                table.value = [] if table.is_list() else {}
        for table in self._tables:
            table.fill()
        for holder in self._holders:
            if isinstance(holder, TorchObject):
                holder.payload = _finished(holder.payload)
            else:
                holder.upvalues = _finished(holder.upvalues)
        self._tables, self._holders = [], []
        return _finished(value)

    def _start_value(self) -> Any:
        """The next value, or the generator that will read it."""
        tag = self.cursor.int32()
        if tag == layout.STRING:
            return self._string()
        if tag == layout.NUMBER:
            return _number(self.cursor.double())
        if tag == layout.BOOLEAN:
            return self.cursor.boolean()
        if tag == layout.NIL:
            return None
        if not layout.NIL < tag <= layout.FUNCTION:
            raise FormatError(f"{tag} is not the tag of a value: {OUT_OF_STEP}")
        index = self.cursor.int32()
        if tag == layout.PLAIN_FUNCTION and not self._function_has_index(index):
            self._count_object()
            return self._function(tag, None, index)
        if index in self.references:
            return self.references[index]
        self._count_object()
        if tag == layout.TABLE:
            return self._pairs(self._new_table(index), self.cursor.int32())
        if tag == layout.OBJECT:
            return self._start_object(index)
        return self._function(tag, index, self.cursor.int32())

    def _count_object(self) -> None:
        self.objects += 1
        limits.check("objects", self.objects, "the number of objects")
        require_memory(_OBJECT_BYTES, "the rest of the file")

    def _string(self) -> str:
        return self.cursor.raw(self.cursor.int32()).decode("utf-8", "surrogateescape")

    def _new_table(self, index: int, value: Any = None) -> _Table:
        table = self.references[index] = _Table(value=value)
        self._tables.append(table)
        return table

    def _table_of(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A dict that has these fields once the tables among them are finished."""
        present = {name: item for name, item in fields.items() if item is not None}
        self._tables.append(_Table(list(present), list(present.values()), {}))
        return self._tables[-1].value

    def _pairs(self, table: _Table, count: int) -> Steps:
        self.cursor.require(4 * count)
        for _ in range(count):
            key = yield None
            if key is None or (type(key) is float and math.isnan(key)):
                raise FormatError("the file is damaged: a table's key is nil or NaN")
            item = yield key
            if item is not None:
                table.keys.append(key)
                table.items.append(item)
        return table

    def _vector(self, table: _Table, count: int) -> Steps:
        self.cursor.require(2 * count)
        for key in range(1, count + 1):
            table.keys.append(key)
            table.items.append((yield key))
        return table

    def _function_has_index(self, number: int) -> bool:
        """The oldest function tag has no index, except in files from two days of July 2014."""
        ahead = self.cursor.peek(16)
        if ahead.startswith(_BYTECODE):
            return False
        is_repeat = isinstance(self.references.get(number), LuaFunction)
        return is_repeat or _INDEXED_BYTECODE.match(ahead) is not None

    def _function(self, tag: int, index: int | None, length: int) -> Steps:
        function = LuaFunction(self.cursor.raw(length), tag=tag)
        if index is not None:
            self.references[index] = function
        self._holders.append(function)
        function.upvalues = yield "upvalues"
        return function

    def _start_object(self, index: int) -> Any:
        typename, version = self._string(), 0
        if versioned := _VERSION.fullmatch(typename):
            typename, version = self._string(), int(versioned[1])
        if len(typename) > _LONGEST_CLASS_NAME:
            raise FormatError(f"this is too long for the name of a class: {OUT_OF_STEP}")
        if typename in layout.TENSOR_TYPES:
            return self._tensor(index, layout.TENSOR_TYPES[typename])
        if typename in layout.STORAGE_TYPES:
            return self._storage(index, typename)
        if typename in ("tds.Hash", "tds_hash"):
            return self._pairs(self._new_table(index, {}), self._long())
        if typename == "tds.Vec":
            return self._vector(self._new_table(index, []), self._long())
        instance = self.references[index] = TorchObject(typename, {}, version)
        self._holders.append(instance)
        return self._instance(instance)

    def _long(self) -> int:
        return self.cursor.longs(1)[0]

    def _instance(self, instance: TorchObject) -> Steps:
        body = layout.body_of(instance.typename, instance.version)
        if body is Body.GENERATOR:
            self.cursor.met_long = True
            instance.payload = self.cursor.raw(layout.GENERATOR_BYTES[self.cursor.long_bytes])
        elif body is Body.LONG:
            instance.payload = self._long()
        elif body is not Body.NOTHING:
            if body is Body.HEADER_AND_FIELDS:
                instance.payload = yield None
            instance.fields = _as_fields((yield None), instance.typename)
        return instance

    def _storage(self, index: int, typename: str) -> np.ndarray:
        dtype, count = layout.STORAGE_TYPES[typename], self._long()
        narrows = self._narrow and dtype == np.float64 and count > _LARGEST_KEPT_WIDE
        elements = self._narrowed(count) if narrows else self.cursor.array(dtype, count)
        storage = self.references[index] = elements.view(Storage)
        return storage

    def _narrowed(self, count: int) -> np.ndarray:
        self.cursor.require(8 * count)
        limits.check("tensor_bytes", 4 * count, "a storage's size in bytes")
        require_memory(4 * count, "a storage")
        elements = np.empty(count, np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, count, _NARROWED_AT_ONCE):
                part = elements[start : start + _NARROWED_AT_ONCE]
                part[:] = self.cursor.array(np.dtype(np.float64), len(part))
        return elements

    def _tensor(self, index: int, dtype: np.dtype) -> Steps:
        rank = self.cursor.int32()
        if not 0 <= rank <= _MAX_RANK:
            raise FormatError(f"the file is damaged: a tensor has {rank:,} dimensions")
        shape, strides = self.cursor.longs(rank), self.cursor.longs(rank)
        start = self._long() - 1
        if min([start, *shape]) < 0:
            raise FormatError("the file is damaged: a tensor has a negative size or offset")
        storage = yield None
        types = (dtype, np.float32) if self._narrow and dtype == np.float64 else (dtype,)
        if storage is not None and not (isinstance(storage, Storage) and storage.dtype in types):
            raise FormatError(f"the file is damaged: a {dtype} tensor has no {dtype} storage")
        elements: Any = np.empty(0, dtype) if storage is None else storage.base
        tensor = self.references[index] = _view(elements, shape or [0], strides, start)
        return tensor


def _finished(value: Any) -> Any:
    return value.value if type(value) is _Table else value


def _number(value: float) -> int | float:
    is_whole = value.is_integer() and abs(value) <= layout.MAX_EXACT_INTEGER
    is_negative_zero = value == 0 and math.copysign(1, value) < 0
    return int(value) if is_whole and not is_negative_zero else value


def _as_fields(table: Any, typename: str) -> dict[Any, Any]:
    if not isinstance(table, _Table) or isinstance(table.value, list):
        raise FormatError(
            f"{typename[:60]!r} is not followed by a table of fields: it was saved in a layout "
            "of its own, which only the code that wrote it can read"
        )
    if table.value is None:
        table.value = {}
    return table.value


def _view(elements: np.ndarray, shape: list[int], strides: list[int], start: int) -> np.ndarray:
    """A tensor over the elements of its storage, all of it inside them."""
    width = elements.itemsize
    # A stride that is never taken may hold anything.
    strides = [
        stride if size > 1 or 0 <= stride <= len(elements) else 1
        for size, stride in zip(shape, strides, strict=False)
    ]
    if 0 not in shape:
        end = start + 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if min(strides) < 0 or end > len(elements):
            raise FormatError(
                f"the file is damaged: a tensor of shape {tuple(shape)}, strides {tuple(strides)} "
                f"and offset {start + 1} lies outside its storage of {len(elements):,} elements"
            )
    limits.check("tensor_bytes", math.prod(filter(None, shape)) * width, "a tensor's size in bytes")
    if 0 in shape:
        return np.empty(0, elements.dtype).reshape(shape)
    byte_strides = [stride * width for stride in strides]
    return np.ndarray(shape, elements.dtype, elements, start * width, byte_strides)
