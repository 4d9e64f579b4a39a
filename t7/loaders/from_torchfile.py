"""Object trees that the torchfile package has read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from t7.errors import FormatError
from t7.loaders.modules import to_modules
from t7.loaders.values import Key, LuaFunction, TorchObject


def from_torchfile(tree: Any) -> Any:
    """What `t7.load` gives, made from what `torchfile.load` gave. The two share their arrays."""
    made: dict[int, Any] = {}
    pending: list[tuple[Any, Any]] = []

    def twin(value: Any) -> Any:
        """A holder starts empty and is filled later, so neither cycles nor depth matter."""
        if isinstance(value, bytes | float):
            return _scalar(value)
        if id(value) not in made:
            made[id(value)] = blank = _blank(value)
            if blank is not value:
                pending.append((value, blank))
        return made[id(value)]

    root = twin(tree)
    for value, blank in pending:
        if isinstance(blank, list):
            blank += [twin(item) for _, item in sorted(_pairs(value), key=lambda pair: pair[0])]
        elif isinstance(blank, LuaFunction):
            blank.upvalues = twin(value.upvalues)
        else:
            table = blank.fields if isinstance(blank, TorchObject) else blank
            table.update((_key(twin(key)), twin(item)) for key, item in _pairs(value))
    return to_modules(root)


def _scalar(value: bytes | float) -> Any:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def _key(key: Any) -> Any:
    return key if isinstance(key, str | int | float) else Key(key)


def _blank(value: Any) -> Any:
    if isinstance(value, list):
        return [] if value else {}
    if isinstance(value, dict):
        return [] if value and set(value) == set(range(1, len(value) + 1)) else {}
    if isinstance(value, tuple) and hasattr(value, "dumped"):
        return LuaFunction(value.dumped)
    if hasattr(type(value), "torch_typename"):
        return TorchObject(_scalar(value.torch_typename()), {}, value._version_number)
    if isinstance(value, np.ndarray | str | int | None):
        return value
    raise FormatError(f"torchfile makes no values of type {type(value).__name__}")


def _pairs(holder: Any) -> Iterator[tuple[Any, Any]]:
    table = holder if isinstance(holder, list | dict) else holder._obj
    if isinstance(table, list) and table and table is not holder:
        typename = _scalar(holder.torch_typename())
        raise FormatError(f"torchfile does not read all of an {typename}: use t7.load on the file")
    return iter(table.items() if isinstance(table, dict) else enumerate(table or (), 1))
