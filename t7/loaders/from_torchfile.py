"""Object trees that the torchfile package has read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from t7.errors import FormatError
from t7.loaders.modules.building import to_modules
from t7.loaders.values import Key, LuaFunction, TorchObject
from t7.runtime import storage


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
            if isinstance(blank, list | dict | LuaFunction | TorchObject):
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
        return [] if _is_sequence(value) else {}
    if isinstance(value, tuple) and hasattr(value, "dumped"):
        return LuaFunction(value.dumped)
    if hasattr(type(value), "torch_typename"):
        return TorchObject(_scalar(value.torch_typename()), {}, value._version_number)
    if isinstance(value, np.ndarray):
        return _on_its_storage(value)
    if isinstance(value, str | int | None):
        return value
    raise FormatError(f"torchfile makes no values of type {type(value).__name__}")


def _is_sequence(table: Any) -> bool:
    if isinstance(table, dict):
        return bool(table) and set(table) == set(range(1, len(table) + 1))
    return isinstance(table, list) and bool(table)


def _on_its_storage(tensor: np.ndarray) -> np.ndarray:
    """torchfile's views are unchecked, and hide the storage that tied weights have in common."""
    if tensor.base is None or isinstance(tensor.base, np.ndarray):
        return tensor
    start = getattr(tensor.base, "base", None)  # as_strided keeps its source one step further
    if not isinstance(start, np.ndarray):
        return tensor
    whole = storage.owner(start)
    offset = storage.address(start) - storage.address(whole) if start.size else whole.nbytes
    try:
        return np.ndarray(tensor.shape, tensor.dtype, whole, offset, tensor.strides)
    except ValueError:
        raise FormatError(f"a tensor of shape {tensor.shape} reaches outside its storage") from None


def _pairs(holder: Any) -> Iterator[tuple[Any, Any]]:
    table = holder if isinstance(holder, list | dict) else holder._obj
    if table is not holder and _is_sequence(table):
        typename = _scalar(holder.torch_typename())
        raise FormatError(f"torchfile does not read all of an {typename}: use t7.load on the file")
    return iter(table.items() if isinstance(table, dict) else enumerate(table or (), 1))
