"""A module's fields under Torch7's names and types, wherever t7 keeps them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from t7.layers.nngraph import gModule
from t7.loaders.modules.scratch import STORAGES, scratch_of
from t7.loaders.values import Storage, TorchObject
from t7.runtime.module import Module
from t7.runtime.protocol import annotations_of
from t7.runtime.storage import gradient_name, gradient_of

RESULTS = "output", "gradInput"


def runs_lua(owner: Any) -> bool:
    """Whether its passes are Lua's. Its `output` and `gradInput` are then Lua's own buffers."""
    return getattr(type(owner), "_runs_lua", not isinstance(owner, Module))


def is_derived(owner: Any, name: Any) -> bool:
    """Whether t7 works this field out, so that Lua gets only a copy."""
    return name in (*RESULTS, "forwardnodes") and not runs_lua(owner)


def own_key(name: str) -> tuple[str, str]:
    """A key among a module's hidden fields that no Lua table can have."""
    return "lua", name


def is_own_key(key: Any) -> bool:
    return isinstance(key, tuple) and key[0] == "lua"


def read(owner: Any, name: Any) -> Any:
    if isinstance(owner, TorchObject):
        return owner.fields.get(name)
    if name in RESULTS:
        return owner._hidden.get(own_key(name)) if runs_lua(owner) else getattr(owner, name)
    own = vars(owner)
    if name in own:
        return own[name]
    for weight in ("weight", "bias", *owner.parameter_names):  # t7 makes gradients when asked
        if name == gradient_name(weight) and isinstance(own.get(weight), np.ndarray):
            return gradient_of(own, weight)
    return owner._hidden.get(name)


def write(owner: Any, name: Any, value: Any) -> None:
    if isinstance(owner, TorchObject):
        holders = [owner.fields]
        owner.fields[name] = value
    elif name in RESULTS:
        holders, name = [owner._hidden], own_key(name)
        owner._hidden[name] = value
    else:
        holders = [vars(owner), owner._hidden]
        Module._set_fields(owner, {name: value})
    for holder in holders if value is None else ():
        holder.pop(name, None)


def names(owner: Any) -> list[Any]:
    if isinstance(owner, TorchObject):
        return list(owner.fields)
    return [*RESULTS, *(name for name in Module._fields(owner) if not is_own_key(name))]


def _default(owner: Any, name: Any) -> Any:
    """An option that a class of t7's leaves out of the fields."""
    cls: Any = type(owner)
    is_option = isinstance(owner, Module) and name != "train" and name in annotations_of(cls)
    default = getattr(cls, name, None) if is_option else None
    return default if isinstance(default, int | float | str) else None


def is_default(owner: Any, name: Any, value: Any) -> bool:
    default = _default(owner, name)
    return type(value) is type(default) and value == default and read(owner, name) is None


def as_in_torch7(owner: Any, name: Any, value: Any, dtype: np.dtype) -> Any:
    if value is None and name in RESULTS and not runs_lua(owner):
        make: Any = scratch_of(owner.__class__)[name]
        return make(owner, dtype)
    if name == "forwardnodes" and isinstance(owner, gModule):
        notes = (node.data for node in owner.forwardnodes)
        return [{"data": {"module": d.module, "annotations": dict(d.annotations)}} for d in notes]
    if value is None:
        return _default(owner, name)
    kind = _storages(owner).get(name)
    return Storage(value, kind) if kind and type(value) is np.ndarray else value


def as_in_t7(owner: Any, name: Any, value: Any) -> Any:
    if isinstance(value, Storage) and name in _storages(owner):
        old = read(owner, name)
        return old if old is not None and np.array_equal(old, value) else np.asarray(value)
    is_list = name == "modules" or type(read(owner, name)) is list
    return [] if is_list and isinstance(value, dict) and not value else value


def _storages(owner: Any) -> dict[str, type]:
    return STORAGES.get(getattr(owner, "_native", owner).typename, {})


# All that a field holds, through its tables


def contents(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    table = value.fields if isinstance(value, TorchObject) else value
    if type(table) not in (list, dict):
        yield value
    elif id(table) not in seen:
        seen.add(id(table))
        for item in table.values() if type(table) is dict else table:
            yield from contents(item, seen)


def with_arrays(function: Callable[[np.ndarray], Any], value: Any, done: dict[int, Any]) -> Any:
    """The value with a function applied to its arrays. Its tables are new ones."""
    if isinstance(value, np.ndarray):
        return function(value)
    if type(value) not in (list, dict, TorchObject):
        return value
    if id(value) not in done:
        if type(value) is list:
            done[id(value)] = []
            done[id(value)] += [with_arrays(function, item, done) for item in value]
        elif type(value) is dict:
            done[id(value)] = {}
            done[id(value)] |= {k: with_arrays(function, v, done) for k, v in value.items()}
        else:
            made = done[id(value)] = TorchObject(value.typename, {}, value.version, value.payload)
            made.fields = with_arrays(function, value.fields, done)
    return done[id(value)]
