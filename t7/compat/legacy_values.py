"""Lua values as PyTorch 0.4 gave them: torch tensors, lists, and tables with attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from t7.layers.unknown import UnknownModule
from t7.loaders import values
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.text import printable


class Twin:
    """Stands for an object that t7 has loaded."""

    __slots__ = ("__weakref__", "_source")
    __iter__ = None  # Or Python would iterate by asking for the items 0, 1, 2...
    _source: Any

    def torch_typename(self) -> str:
        return self._source.typename

    _typename = property(torch_typename)


TwinOf = Callable[[Module], Twin]


class hashable_uniq_dict(dict[Any, Any]):  # scripts test for this name
    """A Lua table: its entries are attributes, an absent one is None, and it equals only itself."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__, __ne__ = object.__eq__, object.__ne__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)


class TorchObject(Twin):
    """An instance of a class that t7 does not know, as data."""

    def __init__(self, source: Any) -> None:
        self._source, self._obj = source, hashable_uniq_dict()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_obj", "_source"):  # not set yet, while unpickling
            raise AttributeError(name)
        return self._obj.get(name)

    def __getitem__(self, key: Any) -> Any:
        return self._obj.get(key)

    def __dir__(self) -> list[str]:
        return [*(key for key in self._obj if isinstance(key, str)), "torch_typename"]

    def __repr__(self) -> str:
        return f"TorchObject({printable(self._typename)}, fields {list(self._obj)})"


def is_unknown(value: Any) -> bool:
    if isinstance(value, UnknownModule):
        return not value.origin.fault
    return isinstance(value, values.TorchObject)


def to_legacy(root: Any, twin_of: TwinOf, lists: bool = True, ints: bool = True) -> Any:
    made: dict[int, Any] = {}
    pending: list[tuple[Any, Any]] = []

    def twin(value: Any) -> Any:
        if type(value) is int and not ints:
            return float(value)
        if isinstance(value, values.Key):
            key = twin(value.value)
            return values.Key(key) if isinstance(key, list | bool) else key
        if id(value) not in made:
            made[id(value)] = blank = _blank(value, twin_of, lists)
            if isinstance(blank, TorchObject):
                fields = value._fields() if isinstance(value, Module) else value.fields
                pending.append((fields, blank._obj))
            elif isinstance(blank, list | dict):
                pending.append((value, blank))
        return made[id(value)]

    result = twin(root)
    for table, blank in pending:
        if isinstance(blank, list):
            blank += map(twin, table)
        else:
            pairs = enumerate(table, 1) if isinstance(table, list) else table.items()
            blank.update((k if type(k) is int else twin(k), twin(v)) for k, v in pairs)
    return result


def _blank(value: Any, twin_of: TwinOf, lists: bool) -> Any:
    """A value's twin. That of a table starts empty, so that neither cycles nor depth matter."""
    if isinstance(value, list | dict):
        return [] if lists and (isinstance(value, list) or not value) else hashable_uniq_dict()
    if isinstance(value, values.Storage) and value.dtype == np.int64:
        return torch.Size(value.tolist())
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.asarray(value))
    if is_unknown(value):
        return TorchObject(value)
    return twin_of(value) if isinstance(value, Module) else value


def from_legacy(nested: Any) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.numpy(force=True)
        return value._source if isinstance(value, Twin) else value

    return np.array(nested) if isinstance(nested, torch.Size) else map_nested(convert, nested)
