"""The weights of a Lua class that has its own `parameters`.

t7 finds a weight in a field of a module's own, or in a child, and its gradient under a name that
follows from that field's. A weight that Lua keeps otherwise gets such fields too: its aliases.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from t7.lua import fields
from t7.runtime.module import Module
from t7.runtime.storage import address, gradient_name, gradient_of, identity

_LISTING = fields.own_key("listing")
_PLACES = fields.own_key("places")


class Listing(NamedTuple):
    parameter_names: tuple[str, ...]
    child_names: tuple[str, ...]
    aliases: tuple[str, ...]
    found: int = -1  # the length of t7's list
    order: tuple[int, ...] = ()  # the positions in that of Lua's


class Listed:
    """A class attribute in which a module may differ from its class."""

    def __set_name__(self, cls: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, cls: Any) -> Any:
        listing = None if module is None else module._hidden.get(_LISTING)
        return getattr(listing or getattr(cls, "_native", Module), self._name)


def are_adopted(module: Module) -> bool:
    return _LISTING in module._hidden


def aliases(module: Module) -> tuple[str, ...]:
    return module._hidden[_LISTING].aliases if _LISTING in module._hidden else ()


def adopt(module: Any, weights: list[Any], gradients: list[Any]) -> None:
    """Have t7 find these weights in the module, and no others."""
    own = vars(module)
    for name in aliases(module):
        own.pop(name, None)
    listed = {
        identity(weight): (weight, grad) for weight, grad in zip(weights, gradients, strict=False)
    }
    children, covered = _children_among(module, set(listed))
    fields_of = {
        identity(v): k for k, v in own.items() if isinstance(v, np.ndarray) and k.isidentifier()
    }
    names, made = [], []
    for number, (place, (weight, grad)) in enumerate(listed.items(), 1):
        if place not in covered:
            name = fields_of.get(place, f"parameter{number}")
            held = own.get(gradient_name(name), grad)
            if not isinstance(held, np.ndarray) or address(held) != address(grad):
                name = f"parameter{number}"
            names.append(name)
            made += [key for key in (name, gradient_name(name)) if key not in own]
            own |= {name: weight, gradient_name(name): grad}
    module._hidden[_LISTING] = Listing(tuple(names), tuple(children), tuple(made))
    found, positions = _weights(module), defaultdict(list)
    for position, weight in enumerate(found):
        positions[identity(weight)].append(position)
    shared = [positions[identity(weight)] for weight in weights]
    order = tuple(each.pop(0) if len(each) > 1 else each[0] for each in shared if each)
    module._hidden[_LISTING] = module._hidden[_LISTING]._replace(found=len(found), order=order)


def _children_among(module: Any, listed: set[Any]) -> tuple[list[str], set[Any]]:
    """The fields whose modules' weights are all listed, and not met before, and those weights."""
    children, covered = list(module._native.child_names), set[Any]()
    for name in dict.fromkeys([*children, *module._peek()]):
        field = module._peek().get(name)
        parts = [x for x in (field if type(field) is list else [field]) if isinstance(x, Module)]
        found = [identity(weight) for x in parts if x is not module for weight in _weights(x)]
        are_clones = len(parts) > 1 and len(set(found)) < len(found)
        is_new = found and covered.isdisjoint(found) and listed >= set(found) and not are_clones
        if name in children or is_new:
            children += [name] * (name not in children)
            covered.update(found)
    return children, covered


def _weights(module: Module) -> list[np.ndarray]:
    return [owner._peek()[name] for owner, name in module._parameter_slots()]


def in_order(module: Module, slots: list[Any]) -> list[Any]:
    listing = module._hidden.get(_LISTING)
    is_current = listing is not None and listing.found == len(slots)
    return [slots[position] for position in module._hidden[_LISTING].order] if is_current else slots


# `getParameters` moves the weights that t7 finds. Lua may hold the same ones elsewhere too.


def _arrays(module: Module) -> list[np.ndarray]:
    slots = [(owner._peek(), name) for owner, name in module._parameter_slots()]
    return [array for own, name in slots for array in (own[name], gradient_of(own, name))]


def fit_gradients(module: Module) -> None:
    """Torch7 asks of a gradient only that it has as many elements as its weight."""
    own = module._peek()
    for name in module.parameter_names:
        weight, grad = own.get(name), own.get(gradient_name(name))
        if isinstance(weight, np.ndarray) and isinstance(grad, np.ndarray):
            is_odd = (grad.shape, grad.dtype) != (weight.shape, weight.dtype)
            if is_odd and grad.size == weight.size:
                own[gradient_name(name)] = grad.reshape(weight.shape).astype(
                    weight.dtype, copy=False
                )


def note_places(module: Module) -> None:
    children = {id(child) for _, child in module._children()}
    held = fields.contents(module._peek())
    if aliases(module) or any(isinstance(x, Module) and id(x) not in children for x in held):
        module._hidden[_PLACES] = {"arrays": _arrays(module)}


def follow_moves(module: Module) -> None:
    if _PLACES not in module._hidden:
        return
    before, now = module._hidden[_PLACES]["arrays"], _arrays(module)
    pairs = zip(before, now, strict=True) if len(before) == len(now) else ()
    moved = {identity(a): b for a, b in pairs if a is not b and a.shape == b.shape}
    if moved:
        replace_arrays(module, lambda array: moved.get(identity(array), array))


def replace_arrays(module: Module, function: Callable[[np.ndarray], Any]) -> None:
    """In all the module's fields, and in those of the modules that it holds."""
    done: dict[int, Any] = {}
    tables = [table for each in _reached(module, set()) for table in (vars(each), each._hidden)]
    for table, changed in [(t, fields.with_arrays(function, t, done)) for t in tables]:
        table.update(changed)


def _reached(module: Module, seen: set[Module]) -> Iterator[Module]:
    if module not in seen:
        seen.add(module)
        yield module
        for held in fields.contents([module._peek(), module._hidden]):
            yield from _reached(held, seen) if isinstance(held, Module) else ()
