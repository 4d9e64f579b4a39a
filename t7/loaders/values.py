"""The Lua values that have no Python twin, and walks over graphs of values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


@dataclass(eq=False, repr=False, slots=True)
class TorchObject:
    """An instance of a Torch7 class, as data. Its fields read as attributes or as items.

    `payload` is what a few classes store beside their fields: the GPU list of a
    DataParallelTable, the header of an nn.GPU, the bytes of a Generator, a counter's value.
    """

    typename: str
    fields: dict[Any, Any] = field(default_factory=dict)
    version: int = 1
    payload: Any = None

    __iter__ = None  # Or Python would iterate by asking for the items 0, 1, 2...

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:  # Not set yet, as while unpickling.
            raise AttributeError(name)
        if name not in self.fields:
            raise AttributeError(f"{self.typename} has no field {name!r}")
        return self.fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            self.fields[name] = value

    def __getitem__(self, key: Any) -> Any:
        return self.fields[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.fields[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.fields

    def __dir__(self) -> list[str]:
        return [*object.__dir__(self), *(key for key in self.fields if isinstance(key, str))]

    def __repr__(self) -> str:
        return f"<TorchObject {self.typename!r} with fields {list(self.fields)}>"


@dataclass(eq=False, repr=False, slots=True)
class LuaFunction:
    """A Lua function. It is never run, only kept so that it can be saved again."""

    bytecode: bytes
    upvalues: Any = field(default_factory=dict)
    tag: int = 8
    """Which of the format's three function tags it had: they list upvalues differently."""

    def __repr__(self) -> str:
        return f"<LuaFunction of {len(self.bytecode)} bytes>"


@dataclass(eq=False, repr=False, frozen=True, slots=True)
class Key:
    """A table, object or tensor used as a key, which Lua compares by identity: `d[Key(table)]`.

    A boolean is wrapped too where its table also has the number that Python takes for it.
    """

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and other.value is self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.value,)  # On a cycle it is hashed before any state could be set.

    def __repr__(self) -> str:
        return f"Key({self.value if isinstance(self.value, bool) else type(self.value).__name__})"


class Storage(np.ndarray):
    """A flat array that is saved as a storage, not as a tensor: `Storage([3, 224, 224])`."""

    def __new__(cls, elements: ArrayLike, dtype: DTypeLike | None = None) -> Self:
        return np.asarray(elements, dtype).view(cls)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # What is computed from it is no storage.


_HOLDERS = (list, dict, TorchObject, LuaFunction)


def walk(root: Any) -> Iterator[Any]:
    """Every list, dict, TorchObject and LuaFunction under `root`, once each, children first."""
    seen = set()
    stack: list[tuple[Any, Iterator[Any]]] = [(None, iter([root]))]
    while stack:
        for child in stack[-1][1]:
            if isinstance(child, _HOLDERS) and id(child) not in seen:
                seen.add(id(child))
                stack.append((child, iter(_children(child))))
                break
        else:
            holder, _ = stack.pop()
            if stack:
                yield holder


def rewrite(root: Any, function: Callable[[TorchObject], Any]) -> Any:
    """Replace each TorchObject with `function(it)`, children first, and return the new root.

    Tables are changed in place and each object is converted once, so identity is kept. On a
    cycle, `function` meets an object that is not converted yet. That reference is mended
    afterwards in the table that holds it, which may be `fields` itself, but not in a copy.
    """
    top = [root]
    holders = list(walk(top))
    replacements: dict[int, Any] = {}
    for holder in holders:
        _substitute(holder, replacements)
        if isinstance(holder, TorchObject):
            replacements[id(holder)] = function(holder)
    for holder in holders:
        _substitute(holder, replacements)
    return top[0]


def _children(holder: Any) -> list[Any]:
    if isinstance(holder, dict):
        return [*holder.values(), *(key.value for key in holder if isinstance(key, Key))]
    if isinstance(holder, TorchObject):
        return [holder.fields]
    return [holder.upvalues] if isinstance(holder, LuaFunction) else holder


def _substitute(holder: Any, replacements: dict[int, Any]) -> None:
    if isinstance(holder, list):
        holder[:] = [replacements.get(id(item), item) for item in holder]
    elif isinstance(holder, dict):
        pairs = list(holder.items())
        holder.clear()
        for key, item in pairs:
            if isinstance(key, Key):
                key = Key(replacements.get(id(key.value), key.value))
            holder[key] = replacements.get(id(item), item)
