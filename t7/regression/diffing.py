"""Everything in which two files' contents differ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from t7.errors import T7Error
from t7.layers.nngraph import gModule
from t7.loaders.checkpoints import find_network, networks_in
from t7.loaders.values import Key, LuaFunction, TorchObject
from t7.regression.alignment import aligned
from t7.regression.compare import SMALLEST_SCALE, distances, scale_of
from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.ops.base import Array

Kind = Literal["structure", "option", "weights", "field"]

_AT_ONCE = 2**20  # elements
_LONGEST_PATH, _LONGEST_VALUE = 500, 70  # characters
_NOT_THE_MODELS = {"output", "gradInput", "_type"}  # a weight's type is compared with the weight


@dataclass(frozen=True)
class Change:
    kind: Kind
    path: str
    """In the first file, or in the second for what only that has."""
    detail: str
    numbers: dict[str, Any] = field(default_factory=dict)
    """For tensors of one shape: how many elements differ, and which differs most."""


@dataclass(frozen=True)
class _Place:
    """Two values to compare."""

    path: str
    first: Any
    second: Any
    in_module: bool = False

    def inner(self, step: str, first: Any, second: Any) -> "_Place":
        path = self.path + step if self.path else step.removeprefix(".")
        is_inside = self.in_module or isinstance(self.first, Module)
        return _Place(path[-_LONGEST_PATH:], first, second, is_inside)

    def change(self, detail: str, **numbers: Any) -> Change:
        values, kind = (self.first, self.second), "field"
        if any(isinstance(value, Module) for value in values):
            kind = "structure"
        elif self.in_module:
            kind = "weights" if any(map(_is_floating, values)) else "option"
        return Change(kind, self.path or "the file", detail, numbers)  # type: ignore[arg-type]


def changes_between(first: Any, second: Any) -> list[Change]:
    """Between what two files hold, in the order of the layers."""
    is_bare = isinstance(first, Module) and isinstance(second, Module)
    pending = [_Place("model" if is_bare else "", first, second), *_moved_network(first, second)]
    comparison, changes = _Comparison(), []
    while pending:  # not by recursion: tables may nest to any depth
        place = pending.pop()
        if isinstance(place, Change):
            changes.append(place)
        else:
            pending += list(comparison.steps(place))[::-1]
    return changes


def _moved_network(first: Any, second: Any) -> list[Any]:
    """Each file's network, if the keys differ, as between a checkpoint and a bare network."""
    if networks_in(first).keys() & networks_in(second).keys():
        return []
    try:
        (key, network), (_, other) = find_network(first), find_network(second)
    except T7Error:
        return []
    return [_Place(key or "model", network, other)]


class _Comparison:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], _Place] = {}
        self._uses: tuple[dict[Any, str], dict[Any, str]] = {}, {}

    def steps(self, place: _Place) -> Iterator[Change | _Place]:
        """What differs here, and the places within."""
        first, second = place.first, place.second
        if first is None or second is None:
            if first is not second:
                side, value = ("A", first) if second is None else ("B", second)
                yield place.change(f"only in {side}: {_shown(value)}")
        elif _family(first) is not _family(second):
            yield place.change(f"{_shown(first)} -> {_shown(second)}")
        elif isinstance(first, np.ndarray):
            yield from _tensor_changes(place)
        elif isinstance(first, list | tuple | dict | Module | TorchObject | LuaFunction):
            if self._seen.setdefault((id(first), id(second)), place) is place:
                yield from self._parts(place)
        elif first != second and not (first != first and second != second):
            yield place.change(f"{_shown(first)} -> {_shown(second)}")

    def _parts(self, place: _Place) -> Iterator[Change | _Place]:
        first, second = place.first, place.second
        if isinstance(first, Module):
            yield from self._module_parts(place)
        elif isinstance(first, LuaFunction):
            if first.bytecode != second.bytecode:
                yield place.change("another Lua function")
            yield place.inner(".upvalues", first.upvalues, second.upvalues)
        elif isinstance(first, TorchObject):
            if first.typename != second.typename:
                yield place.change(f"{first.typename} -> {second.typename}")
            yield place.inner("", first.fields, second.fields)
            yield place.inner(".payload", first.payload, second.payload)
        else:
            yield from _entries(place, _table(first), _table(second))

    def _module_parts(self, place: _Place) -> Iterator[Change | _Place]:
        first, second = place.first, place.second
        if first.typename != second.typename:
            yield place.change(f"{first._heading()} -> {second._heading()}")
        ours, theirs = _own_fields(first), _own_fields(second)
        if isinstance(first, gModule) and isinstance(second, gModule):
            yield from _graph_parts(place, ours.pop("steps"), theirs.pop("steps"))
        if first.typename != second.typename:  # their options mean other things
            shared = [name for name in ours if name in theirs]
            ours, theirs = ({name: own[name] for name in shared} for own in (ours, theirs))
        for fields, other, module in ((ours, theirs, first), (theirs, ours, second)):
            fields |= {name: _default(module, name) for name in other if name not in fields}
        yield from _entries(place, ours, theirs)
        yield from self._sharing(place)
        yield from _children(place)

    def _sharing(self, place: _Place) -> Iterator[Change]:
        """Weights that are one tensor in one file and two in the other train differently."""
        for name in place.first.parameter_names:
            arrays = [vars(module).get(name) for module in (place.first, place.second)]
            if all(isinstance(array, np.ndarray) and array.size for array in arrays):
                path = f"{place.path}.{name}"
                pairs = zip(self._uses, arrays, strict=True)
                owners = [uses.setdefault(storage.identity(array), path) for uses, array in pairs]
                if owners[0] != owners[1]:
                    side, owner = ("B", owners[1]) if owners[0] == path else ("A", owners[0])
                    yield Change("structure", path, f"only in {side}: shared with {owner}")


def _family(value: Any) -> type:
    """Lua has one kind of table, and one of number."""
    if isinstance(value, list | tuple | dict):
        return dict
    if type(value) is int:
        return float
    return next((kind for kind in (Module, np.ndarray) if isinstance(value, kind)), type(value))


def _table(value: Any) -> dict[Any, Any]:
    """Keys that are tables have no name to match by, so they go by their order."""
    if not isinstance(value, dict):
        return dict(enumerate(value, 1))
    table = {key: item for key, item in value.items() if not isinstance(key, Key)}
    keyed = ([key.value, item] for key, item in value.items() if isinstance(key, Key))
    return table | {f"<pair {number}>": pair for number, pair in enumerate(keyed, 1)}


def _entries(place: _Place, first: dict[Any, Any], second: dict[Any, Any]) -> Iterator[_Place]:
    for key in sorted(first | second, key=lambda key: (isinstance(key, str), key)):
        yield place.inner(f".{key}", first.get(key), second.get(key))


def _own_fields(module: Module) -> dict[Any, Any]:
    """Without its children, and what only a pass leaves."""
    gradients = map(storage.gradient_name, ("weight", "bias", *module.parameter_names))
    left_out = {*_NOT_THE_MODELS, *module.child_names, *gradients}
    return {name: value for name, value in _table(module._fields()).items() if name not in left_out}


def _default(module: Module, name: Any) -> Any:
    """What an absent field stands for."""
    value = getattr(type(module), name, None) if isinstance(name, str) else None
    return value if isinstance(value, int | float | str) else None


def _children(place: _Place) -> Iterator[_Place]:
    ours, theirs = place.first._children(), place.second._children()
    for one, other in aligned([child for _, child in ours], [child for _, child in theirs]):
        step, child = ("", None) if one is None else ours[one]
        other_step, other_child = ("", None) if other is None else theirs[other]
        yield place.inner(step or other_step, child, other_child)


def _graph_parts(place: _Place, first: Any, second: Any) -> Iterator[Change | _Place]:
    if [step[:3] for step in first] != [step[:3] for step in second]:
        yield place.change("its nodes are wired differently")
    else:
        notes = ([step.annotations or {} for step in steps] for steps in (first, second))
        yield place.inner(".annotations", *notes)


def _tensor_changes(place: _Place) -> Iterator[Change]:
    first, second = place.first, place.second
    if first.shape != second.shape or first.dtype != second.dtype:
        yield place.change(f"{_shown(first)} -> {_shown(second)}")
    if first.shape == second.shape and (numbers := _measured(first, second)):
        size = "{largest:.3g} ({relative:.2g} of its largest value)".format(**numbers)
        most = f"by up to {size}" if math.isfinite(numbers["largest"]) else "as"
        detail = "{differing:,} of {size:,} differ, {most} at {at}: {a:.9g} -> {b:.9g}"
        yield place.change(detail.format(most=most, **numbers), **numbers)


def _measured(first: Array, second: Array) -> dict[str, Any]:
    """In pieces, since a float64 copy of a large layer would take gigabytes."""
    ours, theirs = first.ravel(), second.ravel()
    differing, largest, at, scale = 0, -1.0, 0, SMALLEST_SCALE
    for start in range(0, ours.size, _AT_ONCE):
        one, other = ours[start : start + _AT_ONCE], theirs[start : start + _AT_ONCE]
        scale = max(scale, scale_of(one))
        places = np.flatnonzero((one != other) & ~(np.isnan(one) & np.isnan(other)))
        gaps = distances(one[places], other[places])
        differing += len(places)
        if len(places) and gaps.max() > largest:
            largest, at = float(gaps.max()), start + int(places[gaps.argmax()])
    if not differing:
        return {}
    position = [int(index) for index in np.unravel_index(at, first.shape)]
    counts = {"differing": differing, "size": first.size, "shape": list(first.shape)}
    worst = {"at": position, "a": ours[at].item(), "b": theirs[at].item()}
    return counts | worst | {"largest": largest, "relative": largest / scale}


def _is_floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _shown(value: Any) -> str:
    if isinstance(value, Module):
        return value._heading()
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {'x'.join(map(str, value.shape))}"
    if isinstance(value, list | tuple | dict):
        names = f" ({', '.join(map(str, value)):.{_LONGEST_VALUE}})" if type(value) is dict else ""
        return f"a table of {len(value)}{names if value else ''}"
    if isinstance(value, TorchObject):
        return value.typename
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
