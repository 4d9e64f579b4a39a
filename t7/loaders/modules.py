"""Stored objects become modules and criteria."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from t7.errors import FormatError, T7Error
from t7.layers.registry import find_class
from t7.layers.unknown import OverriddenModule, UnknownModule
from t7.loaders import graphs, layout, values
from t7.loaders.scratch import scratch_names
from t7.loaders.upgrades import upgrade
from t7.loaders.values import LuaFunction, TorchObject
from t7.runtime.module import Module
from t7.runtime.storage import gradient_name
from t7.text import printable

# What a field of the wrong kind raises in code that takes it for the right one.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


class Skipped:
    """Classes to load as the identity, with or without their package, and how often each was."""

    def __init__(self, typenames: Iterable[str]) -> None:
        self.counts = dict.fromkeys(typenames, 0)

    def visit(self, stored: TorchObject) -> None:
        for name in {stored.typename, stored.typename.rpartition(".")[2]} & self.counts.keys():
            self.counts[name] += 1
            stored.typename, stored.fields, stored.version = "nn.Identity", {}, 1


def to_modules(root: Any, *, gradients: bool = True, skipped: Skipped | None = None) -> Any:
    """The value with modules in the place of its stored objects. Tables change in place."""
    skipped = skipped or Skipped(())
    for stored in _objects(root):
        with _blaming(stored, root):
            skipped.visit(stored)
            upgrade(stored)
            skipped.visit(stored)  # under its new name
            if stored.typename == "nn.gModule":
                graphs.flatten(stored)
    children = {id(child) for stored in _objects(root) for child in _listed_children(stored)}
    made: list[tuple[Any, TorchObject]] = []

    def convert(stored: TorchObject) -> Any:
        instance = _instance(stored, id(stored) in children, gradients)
        if instance is not stored:
            made.append((instance, stored))
        return instance

    root = values.rewrite(root, convert)
    for instance, stored in made:  # a field that leads back up was not yet converted
        late = [name for name, value in instance.fields().items() if type(value) is TorchObject]
        instance.set_fields({name: stored[name] for name in late if name in stored})
    return root


def _objects(root: Any) -> list[TorchObject]:
    return [holder for holder in values.walk(root) if isinstance(holder, TorchObject)]


def _listed_children(stored: TorchObject) -> list[Any]:
    children = stored.fields.get("modules")
    return children if isinstance(children, list) else []


def _instance(stored: TorchObject, is_child: bool, gradients: bool) -> Any:
    fields = stored.fields
    cls = find_class(stored.typename, fields)
    if cls is None and not (is_child or _looks_like_a_module(stored)):
        return stored
    if fields.get("modules") == {}:
        fields["modules"] = []
    if cls is None:
        return UnknownModule.named(stored.typename, _without(fields, {"output", "gradInput"}))
    if any(isinstance(fields.get(name), LuaFunction) for name in ("updateOutput", "forward")):
        return OverriddenModule.named(stored.typename, _without(fields, {"output", "gradInput"}))
    dropped = set(scratch_names(cls))
    if not gradients and issubclass(cls, Module):
        dropped.update(map(gradient_name, ("weight", "bias", *cls.parameter_names)))
    instance = cls.from_fields(_without(fields, dropped))
    if hasattr(instance, "rescue_state"):
        instance.rescue_state(fields)
    return instance


def _without(fields: dict[Any, Any], names: set[str]) -> dict[Any, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _looks_like_a_module(stored: TorchObject) -> bool:
    if "Criterion" in stored.typename or isinstance(stored.fields.get("output"), int | float):
        return False
    is_from_nn = stored.typename.startswith(("nn.", "cudnn.")) and stored.typename.count(".") == 1
    return is_from_nn or "gradInput" in stored or "modules" in stored


@contextmanager
def _blaming(stored: TorchObject, root: Any) -> Iterator[None]:
    typename = printable(stored.typename)
    try:
        yield
    except (T7Error, *_MALFORMED) as error:
        reason = error if isinstance(error, T7Error) else f"its fields are damaged ({error})"
        where = layout.field_path(_keys_to(stored, root)) or "the file's object"
        raise FormatError(f"{where} ({typename}): {reason}") from error


def _keys_to(target: Any, root: Any) -> list[Any]:
    """The shortest run of keys that leads to a value."""
    steps: dict[int, tuple[Any, Any]] = {id(root): (None, None)}
    queue = [root]
    for holder in queue:
        table = holder.fields if isinstance(holder, TorchObject) else holder
        for key, item in table.items() if isinstance(table, dict) else enumerate(table, 1):
            if isinstance(item, list | dict | TorchObject) and id(item) not in steps:
                steps[id(item)] = holder, key
                queue.append(item)
    keys = []
    while target is not root and id(target) in steps:
        target, key = steps[id(target)]
        keys.append(key)
    return keys[::-1]
