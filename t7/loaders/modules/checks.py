"""Checks of stored modules, made once at load so that nothing later has to doubt them."""

import functools
import math
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from t7.errors import FormatError, T7Error
from t7.layers.enclosing import Enclosing
from t7.limits import limits, require_memory
from t7.loaders.values import TorchObject
from t7.runtime.locations import describe, path_of
from t7.runtime.module import Module
from t7.runtime.protocol import annotations_of

_WORDS: dict[type, str] = {
    bool: "a boolean",
    int: "a whole number",
    float: "a number",
    str: "a string",
    np.ndarray: "a tensor",
    list: "a list",
    dict: "a table",
    Module: "a module",
}


@functools.cache
def declared_kinds(cls: type) -> dict[str, tuple[type, ...]]:
    """For each field that a class annotates, the types allowed; none if anything is."""
    kinds = {}
    for name, hint in annotations_of(cls).items():
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        options = typing.get_args(hint) if is_union else [hint]
        found = [_kind(typing.get_origin(o) or o) for o in options if o is not type(None)]
        if "ClassVar" not in str(hint):
            kinds[name] = () if None in found else tuple(filter(None, found))
    return kinds


def _kind(cls: Any) -> type | None:
    return next((kind for kind in _WORDS if isinstance(cls, type) and issubclass(cls, kind)), None)


def as_declared(cls: type, fields: dict[Any, Any]) -> dict[Any, Any]:
    """The fields as Torch7 would take them. One that it could not use is an error."""
    taken = dict(fields)
    for name, kinds in declared_kinds(cls).items():
        if kinds and name in fields:
            taken[name] = _taken_as(kinds, name, fields[name])
    children = fields.get("modules", [])
    if "modules" in getattr(cls, "child_names", ()) and not _holds_modules(children):
        raise T7Error("modules should be a list of modules")
    return {name: value for name, value in taken.items() if value is not None}


def _taken_as(kinds: tuple[type, ...], name: str, value: Any) -> Any:
    kind = Module if isinstance(value, TorchObject) else _kind(type(value))  # not yet converted
    if kind in kinds or (kind is int and float in kinds):
        return value
    if kinds == (bool,):
        return True  # in Lua all else is true, even 0
    if value is False:
        return None
    if kind is float and int in kinds and abs(value) < 2**63:
        return int(value)  # as C does, with a padding of (4 - 1) / 2
    if kind is dict and list in kinds and not value:
        return []
    found = f"{value:g}" if kind in (int, float) else _WORDS.get(kind or object, "a function")
    raise T7Error(f"{name} should be {' or '.join(_WORDS[k] for k in kinds)}, not {found}")


def _holds_modules(children: Any) -> bool:
    return isinstance(children, list) and all(isinstance(c, Module | TorchObject) for c in children)


def check_weights(module: Module) -> None:
    """Refuse weights that are not of the shape that the module's other fields give them."""
    fields = vars(module)
    for name in module.parameter_names:
        if isinstance(fields.get(name), np.ndarray) and fields[name].dtype.kind != "f":
            raise T7Error(f"{name} should hold floating numbers, not {fields[name].dtype}")
    if not isinstance(fields.get("weight"), np.ndarray) or not hasattr(module, "weight_shape"):
        return
    groups = fields.get("groups", 1) if hasattr(type(module), "groups") else 1
    planes = [fields.get("nInputPlane", 0), fields.get("nOutputPlane", 0)]
    if groups < 1 or (groups > 1 and any(count % groups for count in planes)):
        raise T7Error(f"{planes[0]} and {planes[1]} planes cannot form {groups} groups")
    shape, expected = module.weight.shape, tuple(module.weight_shape())
    is_flattened = len(shape) == 2 and shape == (expected[0], math.prod(expected[1:]))
    if shape != expected and not is_flattened:
        raise T7Error(f"its fields call for a weight of shape {expected}, but it has {shape}")


def check_sharing(objects: Iterable[TorchObject]) -> None:
    """Refuse objects that are small only in the file: each one's parts are worked on apart."""
    seen: set[int] = set()
    repeated = expanded = 0
    for stored in objects:
        for table in (stored.fields, *filter(_lists_objects, stored.fields.values())):
            repeated += len(table) * (id(table) in seen)
            seen.add(id(table))
        for name, value in stored.fields.items():
            if isinstance(value, np.ndarray) and not value.flags.forc and not _is_scratch(name):
                low, high = byte_bounds(value)
                expanded += max(value.nbytes - (high - low), 0)
        limits.check("table_entries", repeated, "the number of entries that shared tables repeat")
        limits.check("expanded_bytes", expanded, "the number of bytes that expanded views add")
    require_memory(2 * expanded, "expanding the weights and their gradients")


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, TorchObject) for item in value[:1])


def _is_scratch(name: Any) -> bool:
    return str(name).startswith(("_", "output", "gradInput", "gradOutput"))


def check_nesting(modules: Iterable[Module]) -> None:
    """Refuse cycles, and trees that are too deep or too large once shared parts are spelt out."""
    measured: dict[int, tuple[int, int]] = {}  # each module's count of places, and its depth
    inner: set[int] = set()
    for root in modules:
        for module, children in _children_first(root, measured):
            below = [measured[id(child)] for child in children]
            places = 1 + sum(count for count, _ in below)
            depth = 1 + max((depth for _, depth in below), default=0)
            limits.check("modules", places, "the number of modules, counting each use,")
            limits.check("module_depth", depth, "the depth of modules within modules")
            measured[id(module)] = places, depth
            inner.update(map(id, children))
    total = sum(places for module, (places, _) in measured.items() if module not in inner)
    limits.check("modules", total, "the number of modules, counting each use,")


def _children_first(root: Module, done: dict[int, Any]) -> Iterator[tuple[Module, list[Module]]]:
    def entry(module: Module) -> tuple[Module, list[Module], Iterator[Module]]:
        children = [child for _, child in module._children()]
        children += module.inner_modules() if isinstance(module, Enclosing) else []
        return module, children, iter(children)

    stack = {} if id(root) in done else {id(root): entry(root)}
    while stack:
        _, _, pending = stack[next(reversed(stack))]
        child = next((child for child in pending if id(child) not in done), None)
        if child is None:
            yield stack.popitem()[1][:2]
        elif id(child) in stack:
            lineage = [*(module for module, _, _ in stack.values()), child]
            raise FormatError(f"{describe(path_of(lineage), child)} contains itself")
        else:
            stack[id(child)] = entry(child)
