"""Write Python values as a Torch7 file, without recursion.

The values are first listed in the order of the file. That finds whatever cannot be saved before a
byte is written, and every array before the first storage must be sized.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from t7.errors import FormatError
from t7.files import PathOrFile, replacing, require_binary
from t7.loaders.format import layout, storages
from t7.loaders.format.encoders import AsciiEncoder, BinaryEncoder
from t7.loaders.format.layout import Body
from t7.loaders.values import Key, LuaFunction, Storage, TorchObject

Convert = Callable[[Any], Any]

_TYPE_NAMES = {dtype: name for name, dtype in layout.ELEMENT_TYPES.items()}
_SCALARS = (type(None), bool, float, bytes)
_OBJECTS = (Mapping, list, tuple, np.ndarray, TorchObject, LuaFunction)


def write(
    target: PathOrFile, *values: Any, ascii: bool = False, convert: Convert | None = None
) -> None:
    """Save values to a path, which is replaced only by a complete file, or to an open file.

    `convert` is called once for each object of a type that the format lacks, such as a module.
    It returns the table or TorchObject to write in its place, or the object itself to decline.
    """
    lister = _Lister(convert)
    entries = [entry for value in values for entry in lister.entries(value)]
    if isinstance(target, str | os.PathLike):
        with replacing(target) as file:
            _Emitter(file, ascii, entries).emit()
    else:
        _Emitter(require_binary(target, "write"), ascii, entries).emit()


@dataclass(eq=False, slots=True)
class _Table:
    count: int


@dataclass(eq=False, slots=True)
class _Array:
    array: np.ndarray
    is_storage: bool


class _Lister:
    """Lists values in the order of the file. One that comes again is the same entry again."""

    def __init__(self, convert: Convert | None) -> None:
        self._convert = convert
        # Each original is held as well, so that no other object can take its id.
        self._converted: dict[int, tuple[Any, Any]] = {}
        self._listed: dict[int, tuple[Any, Any]] = {}

    def entries(self, root: Any) -> list[Any]:
        entries = []
        stack: list[Iterator[tuple[Any, Any]]] = [iter([(None, root)])]
        path: list[Any] = [None]
        try:
            while stack:
                for path[-1], value in stack[-1]:
                    entry, children = self._entry(value)
                    entries.append(entry)
                    if children:
                        stack.append(iter(children))
                        path.append(None)
                        break
                else:
                    stack.pop()
                    path.pop()
        except FormatError as error:
            where = layout.field_path(path)
            raise FormatError(f"{error} (in {where})" if where else str(error)) from None
        return entries

    def _entry(self, value: Any) -> tuple[Any, list[tuple[Any, Any]]]:
        """What stands for the value, and the values that follow it, each with its key."""
        value = _scalar(value)
        if isinstance(value, _SCALARS):
            return value, []
        if not isinstance(value, _OBJECTS):
            value = self._substitute(value)
        if id(value) in self._listed:
            return self._listed[id(value)][1], []
        entry, children = _expand(value)
        self._listed[id(value)] = value, entry
        return entry, children

    def _substitute(self, value: Any) -> Any:
        if id(value) not in self._converted:
            substitute = self._convert(value) if self._convert else value
            if not isinstance(substitute, _OBJECTS):
                raise FormatError(f"a value of type {type(value).__name__} cannot be saved")
            self._converted[id(value)] = value, substitute
        return self._converted[id(value)][1]


def _scalar(value: Any) -> Any:
    """The value as None, bool, float or bytes if it is a scalar, or else unchanged."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        if value.dtype.kind not in "biufSU":
            raise FormatError(f"a value of type {value.dtype} cannot be saved")
        value = float(value) if value.dtype.kind == "f" else value.item()
    if isinstance(value, str):
        try:
            return value.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise FormatError(f"the string {value[:40]!r} is not valid Unicode") from None
    if isinstance(value, int) and not isinstance(value, bool):
        if value.bit_length() > 1023 or float(value) != value:
            raise FormatError("an integer is too large for a Lua number to hold exactly")
        return float(value)
    return value


def _expand(value: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    if isinstance(value, np.ndarray):
        is_storage = isinstance(value, Storage) and value.ndim == 1
        return _Array(storages.storable(value), is_storage), []
    if isinstance(value, LuaFunction):
        return value, [("upvalues", value.upvalues)]
    if isinstance(value, TorchObject):
        return value, [(None, child) for child in _body_values(value)]
    children = []
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value, 1):
        key = key.value if isinstance(key, Key) else key
        if key is None or (isinstance(key, float | np.floating) and math.isnan(key)):
            raise FormatError("None and NaN cannot be the keys of a Lua table")
        if item is not None:
            children += [(None, key), (key, item)]
    return _Table(len(children) // 2), children


def _body_values(instance: TorchObject) -> list[Any]:
    body = layout.body_of(instance.typename, instance.version)
    if body is Body.GENERATOR and len(instance.payload or b"") != layout.GENERATOR_BYTES[8]:
        raise FormatError("only a torch.Generator that was saved on a 64-bit machine can be saved")
    if body is Body.HEADER_AND_FIELDS:
        return [instance.payload or {}, instance.fields]
    return [instance.fields] if body is Body.FIELDS else []


class _Emitter:
    def __init__(self, file: IO[bytes], ascii: bool, entries: list[Any]) -> None:
        self._out = AsciiEncoder(file) if ascii else BinaryEncoder(file)
        self._entries = entries
        self._indices: dict[int, int] = {}
        arrays = {id(entry.array): entry.array for entry in entries if isinstance(entry, _Array)}
        self._placements = storages.place(array for array in arrays.values() if array.size)

    def emit(self) -> None:
        for entry in self._entries:
            self._entry(entry)

    def _entry(self, entry: Any) -> None:
        out = self._out
        match entry:
            case None:
                out.int32(layout.NIL)
            case bool():
                out.int32(layout.BOOLEAN)
                out.int32(entry)
            case float():
                out.int32(layout.NUMBER)
                out.double(entry)
            case bytes():
                out.int32(layout.STRING)
                self._string(entry)
            case _Table() if self._begin(layout.TABLE, entry):
                out.int32(entry.count)
            case _Array(array, is_storage=True):
                self._storage(self._whole_storage(array))
            case _Array(array) if self._begin(layout.OBJECT, entry):
                self._tensor(array)
            case TorchObject() if self._begin(layout.OBJECT, entry):
                self._instance(entry)
            case LuaFunction():
                self._function(entry)

    def _begin(self, tag: int, identity: Any) -> bool:
        """Write the tag and the reference number. True if the body is still to be written."""
        is_new = id(identity) not in self._indices
        self._out.int32(tag)
        self._out.int32(self._indices.setdefault(id(identity), len(self._indices) + 1))
        return is_new

    def _string(self, data: bytes) -> None:
        self._out.int32(len(data))
        self._out.raw(data)

    def _class(self, typename: str, version: int = 1) -> None:
        self._string(b"V %d" % version)
        self._string(_scalar(typename))

    def _instance(self, instance: TorchObject) -> None:
        self._class(instance.typename, instance.version)
        body = layout.body_of(instance.typename, instance.version)
        if body is Body.GENERATOR:
            self._out.raw(instance.payload)
        elif body is Body.LONG:
            self._out.longs([instance.payload or 0])

    def _function(self, function: LuaFunction) -> None:
        # The oldest tag cannot refer back; the next has the same body and can.
        if self._begin(max(function.tag, layout.LEGACY_FUNCTION), function):
            self._string(function.bytecode)

    def _tensor(self, array: np.ndarray) -> None:
        self._class(f"torch.{_TYPE_NAMES[array.dtype]}Tensor")
        if array.size == 0:
            self._out.int32(0)
            self._out.longs([1])
            self._out.int32(layout.NIL)
            return
        placement = self._placements[id(array)]
        self._out.int32(array.ndim)
        self._out.longs(array.shape)
        self._out.longs(placement.strides)
        self._out.longs([placement.start + 1])
        self._storage(placement.elements)

    def _whole_storage(self, array: np.ndarray) -> np.ndarray:
        """The elements that tensors share with a Storage, unless it is only a part of them."""
        placement = self._placements.get(id(array))
        if placement and placement.strides == (1,) and len(placement.elements) == len(array):
            return placement.elements
        return array

    def _storage(self, elements: np.ndarray) -> None:
        if self._begin(layout.OBJECT, elements):
            self._class(f"torch.{_TYPE_NAMES[elements.dtype]}Storage")
            self._out.longs([len(elements)])
            self._out.array(elements)
