"""The torchfile package's interface, on t7's reader: `from t7.compat import torchfile`."""

from typing import IO, Any, NamedTuple

import numpy as np

from t7.errors import FormatError
from t7.files import PathOrFile
from t7.loaders import values
from t7.loaders.format import reader

T7ReaderException = FormatError


class LuaFunction(NamedTuple):
    size: int
    dumped: bytes
    upvalues: Any


class hashable_uniq_dict(dict[Any, Any]):
    """A Lua table: its entries are attributes, an absent one is None, and it equals only itself.

    A `str` finds the key that is its bytes, as it did in Python 2.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__, __ne__ = object.__eq__, object.__ne__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._stored(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._stored(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._stored(key), default)

    def _stored(self, key: Any) -> Any:
        return _encoded(key) if isinstance(key, str) and not super().__contains__(key) else key


class TorchObject:
    """An instance of a Lua class. Its fields are attributes and items; an absent one is None."""

    __iter__ = None  # Or Python would iterate by asking for the items 0, 1, 2...

    def __init__(self, typename: bytes, obj: Any = None, version_number: int = 0) -> None:
        self._typename, self._obj, self._version_number = typename, obj, version_number

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_obj":  # not set yet, while unpickling
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return self._obj.get(key)

    def torch_typename(self) -> bytes:
        return self._typename

    def __dir__(self) -> list[str]:
        keys = (key for key in self._obj if isinstance(key, str | bytes))
        names = (key if isinstance(key, str) else key.decode(errors="replace") for key in keys)
        return [*names, "torch_typename"]

    def __repr__(self) -> str:
        return f"TorchObject({self._typename!r}, {self._obj!r})"


class T7Reader:
    """Reads one object after another. The `force_` options have no effect: both are detected."""

    def __init__(
        self,
        fileobj: PathOrFile | IO[bytes],
        use_list_heuristic: bool = True,
        use_int_heuristic: bool = True,
        utf8_decode_strings: bool = False,
        force_deserialize_classes: bool | None = None,
        force_8bytes_long: bool = False,
    ) -> None:
        self._file, self._decodes = fileobj, utf8_decode_strings
        self._lists, self._ints = use_list_heuristic, use_int_heuristic

    def read_obj(self) -> Any:
        made: dict[int, Any] = {}
        pending: list[tuple[Any, Any]] = []

        def twin(value: Any) -> Any:
            """A table starts empty and is filled later, so neither cycles nor depth matter."""
            if isinstance(value, values.Key):
                key = twin(value.value)
                return values.Key(key) if isinstance(key, list | tuple | np.ndarray) else key
            if isinstance(value, str):
                return value if self._decodes else _encoded(value)
            if type(value) is int and not self._ints:
                return float(value)
            if id(value) not in made:
                made[id(value)] = self._blank(value, pending)
            return made[id(value)]

        stored = reader.read(self._file)
        root = twin(stored)
        for table, blank in pending:
            if isinstance(blank, list):
                blank += map(twin, table)
            else:
                pairs = enumerate(table, 1) if isinstance(table, list) else table.items()
                blank.update((twin(key), twin(item)) for key, item in pairs)
        return root

    def _blank(self, value: Any, pending: list[tuple[Any, Any]]) -> Any:
        if isinstance(value, values.TorchObject):
            pending.append((value.fields, fields := hashable_uniq_dict()))
            return TorchObject(_encoded(value.typename), fields, value.version)
        if isinstance(value, values.LuaFunction):
            upvalues = self._blank(value.upvalues, pending)
            return LuaFunction(len(value.bytecode), value.bytecode, upvalues)
        if isinstance(value, list | dict):
            is_list = self._lists and (isinstance(value, list) or not value)
            pending.append((value, [] if is_list else hashable_uniq_dict()))
            return pending[-1][1]
        return np.asarray(value) if isinstance(value, np.ndarray) else value


def load(filename: PathOrFile, **options: Any) -> Any:
    """A file's contents as plain data, with bytes for strings. The options are `T7Reader`'s."""
    return T7Reader(filename, **options).read_obj()


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
