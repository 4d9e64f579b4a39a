"""What torch.lua asks of Python about tensors, modules and graph nodes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from t7.errors import T7Error
from t7.loaders.values import LuaFunction, TorchObject
from t7.lua import natives
from t7.lua.interpreter import Function, interpreter, is_table
from t7.lua.session import collect_garbage, current_session
from t7.lua.tensors import operators, sources
from t7.lua.tensors.calls import FUNCTIONS, METHODS
from t7.lua.tensors.operators import Pointer
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import TYPE_NAMES, View, type_named
from t7.lua.values import Handle
from t7.runtime.wiring import Wire

NEEDS_C = "which t7 cannot run: write this class in Python (docs/custom-layers.md)"
_DEEPEST_TABLE = 64


def _plain(value: Any, depth: int = 0) -> Any:
    """Tables as lists, for the tensor library."""
    if not is_table(value):
        return value
    if depth > _DEEPEST_TABLE:
        raise T7Error("a table is nested too deeply")
    entries = dict(value.items())
    return [_plain(entries.get(key), depth + 1) for key in range(1, len(value) + 1)]


def _for_lua(result: Any) -> Any:
    if isinstance(result, list):
        return interpreter().table(list(map(_for_lua, result)))
    return result


def exposed(function: Callable[..., Any]) -> Function:
    """A function of the tensor library, for Lua."""

    def call(*arguments: Any) -> Any:
        collect_garbage()
        while arguments and arguments[-1] is None:
            arguments = arguments[:-1]
        return _for_lua(function(*map(_plain, arguments)))

    return Function(call)


_METHODS = {
    View: {name: exposed(method) for name, method in METHODS.items()},
    Storage: {name: exposed(method) for name, method in operators.STORAGE_METHODS.items()},
}


def index(x: Any, key: Any) -> Any:
    """`x[key]`. After None, Lua looks in x's class."""
    if type(key) is int and type(x) is View:
        return operators.get_item(x, key)
    if isinstance(x, Handle):
        if isinstance(x.target, Wire):
            return _NODE_METHODS.get(key)
        return current_session().get(x.target, _field_name(key)) if x.has_fields else None
    if not isinstance(x, View | Storage | Pointer):
        return None
    if not isinstance(key, str):
        return operators.get_item(x, _plain(key))
    if key == "new" and not isinstance(x, Pointer):
        return exposed(operators.constructor_like(x))
    return _METHODS.get(type(x), {}).get(key)


def _field_name(key: Any) -> Any:
    return key if type(key) is str and key.isascii() else current_session().key_for(key)


def assign(x: Any, key: Any, value: Any) -> None:
    if isinstance(x, Handle) and x.has_fields:
        current_session().set(x.target, _field_name(key), value)
    elif isinstance(x, View | Storage | Pointer) and not isinstance(key, str):
        operators.set_item(x, _plain(key), value)
    elif not (isinstance(x, Handle) and isinstance(x.target, Wire)):  # a node's name is a mere note
        raise T7Error(f"cannot set the field {key} of a {kind(x)}")


def kind(x: Any) -> str:
    """What Lua's `type` would say in Torch7."""
    if isinstance(x, Handle):
        return "function" if isinstance(x.target, LuaFunction) else "table"
    return (
        "userdata"
        if isinstance(x, View | Storage | Pointer)
        else "function"
        if callable(x)
        else "string"
    )


def typename(x: Any) -> str | None:
    if isinstance(x, Handle):
        return (
            "nngraph.Node"
            if isinstance(x.target, Wire)
            else x.target.typename
            if x.has_fields
            else None
        )
    return operators.typename(x) if isinstance(x, View | Storage) else None


def described(x: Any) -> str:
    return operators.described(x) if isinstance(x, View | Storage) else typename(x) or str(x)[:200]


def field_names(x: Handle) -> Any:
    session = current_session()
    return session.lift(session.names(x.target) if x.has_fields else [])


# nngraph


def node(module: Handle, inputs: Any = None) -> Handle | None:
    """What calling a module on nodes gives, or None if it is called on data."""
    if isinstance(module.target, LuaFunction):
        raise T7Error("it calls a function that the file stores, and nothing in a file is ever run")
    given = _plain(inputs)
    items = [] if given is None else given if isinstance(given, list) else [given]
    if not all(isinstance(x, Handle) and isinstance(x.target, Wire) for x in items):
        return None
    return Handle.of(module.target([x.target for x in items] or None))


_NODE_METHODS = {
    "split": Function(lambda x, count: tuple(map(Handle.of, x.target.split(min(count, 7000))))),
    "annotate": Function(
        lambda x, notes: Handle.of(x.target.annotate(current_session().lower(notes)))
    ),
    "graphNodeName": Function(lambda x: None),
}

_BITS = {"band": operator.and_, "bor": operator.or_, "bxor": operator.xor}


def for_prelude() -> dict[str, Any]:
    table = interpreter().table
    plain: list[Any] = [kind, typename, described, field_names, node, natives.cloned]
    return {function.__name__: Function(function) for function in plain} | {
        "index": index,  # these two are too quick, and too frequent, to look at the clock
        "assign": assign,
        "functions": table({name: exposed(function) for name, function in FUNCTIONS.items()}),
        "methods": table(_METHODS[View]),
        "operators": table({name: exposed(f) for name, f in operators.OPERATORS.items()}),
        "tensor_of": Function(
            lambda name: exposed(lambda *a: sources.new_tensor(type_named(name), *a))
        ),
        "storage_of": Function(
            lambda name: exposed(lambda *a: sources.new_storage(type_named(name), *a))
        ),
        "real_type": Function(lambda name: f"torch.{TYPE_NAMES[type_named(name)]}Tensor"),
        "random": exposed(sources.lua_random),
        "bits": table(
            {k: Function(partial(lambda f, a, b: f(int(a), int(b)), f)) for k, f in _BITS.items()}
        ),
        "pointer": Function(id),
        "timer": Function(lambda: Handle.of(TorchObject("torch.Timer"))),
        "needs_c": NEEDS_C,
    }
