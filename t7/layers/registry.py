"""Which Python class stands for which Lua class."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from t7.runtime.protocol import own_annotations

Class = TypeVar("Class", bound=type)
Fields = Mapping[Any, Any]


class Meaning(NamedTuple):
    cls: Any
    when: Callable[[Fields], bool] | None


CLASSES: dict[str, list[Meaning]] = {}
FINDERS: list[Callable[[str], None]] = []  # each may register a class that is missing


@dataclass_transform(eq_default=False)
def layer(
    typename: str, *aliases: str, when: Callable[[Fields], bool] | None = None, init: bool = True
) -> Callable[[Class], Class]:
    """Register a class for a Lua class name, and for other names with the same behaviour.

    Annotated attributes are the class's Torch7 fields, and their defaults stand in for absent
    ones. They also make the constructor, unless the class has its own or `init` is False.
    Where a name has several meanings, `when` tells this one from the stored fields.
    """

    def register(cls: Any) -> Any:
        cls.typename = typename
        if init and "__init__" not in vars(cls) and own_annotations(cls):
            dataclasses.dataclass(cls, eq=False, repr=False, match_args=False)
        has_constructor = cls.__init__ is not object.__init__
        cls.__init__ = _with_lua_arguments(cls.__init__) if has_constructor else _no_arguments
        for name in (typename, *aliases):
            CLASSES.setdefault(name, []).append(Meaning(cls, when))
        return cls

    return register


@dataclass_transform(eq_default=False)
def shared_arguments(cls: Class) -> Class:
    """Put a base class's fields in its subclasses' constructors. Later bases come first."""
    dataclasses.dataclass(cls, init=False, eq=False, repr=False, match_args=False)
    return cls


def _no_arguments(self: Any) -> None:
    """Takes no arguments."""  # object's constructor would accept any, and ignore them


def _with_lua_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    """In Lua, passing nil is how to skip an argument, and (3 - 1) / 2 is as good a size as 1."""

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        signature = inspect.signature(constructor)
        bound = signature.bind(*map(_whole, args), **{k: _whole(v) for k, v in kwargs.items()})
        for name, value in bound.arguments.items():
            default = signature.parameters[name].default
            if value is None and default is not inspect.Parameter.empty:
                bound.arguments[name] = default
        constructor(*bound.args, **bound.kwargs)

    return construct


def _whole(value: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**31
    return int(value) if is_whole else value


def find_class(typename: str, fields: Fields) -> Any:
    """The class for a stored object, or None. A fitting `when` wins, and then the latest."""
    for find in FINDERS if _registered(typename, fields) is None else ():
        find(typename)
    return _registered(typename, fields)


def _registered(typename: str, fields: Fields) -> Any:
    meanings = CLASSES.get(typename, [])[::-1]
    fitting = [meaning for meaning in meanings if meaning.when and meaning.when(fields)]
    general = [meaning for meaning in meanings if not meaning.when]
    return next((meaning.cls for meaning in fitting + general), None)
