"""Stored objects become modules and criteria."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from t7.errors import MALFORMED, FormatError, T7Error
from t7.layers.registry import find_class
from t7.layers.unknown import Origin, UnknownModule
from t7.loaders import values
from t7.loaders.format import layout
from t7.loaders.modules import graphs
from t7.loaders.modules.checks import as_declared, check_nesting, check_sharing, check_weights
from t7.loaders.modules.cudnn_twins import use_twins
from t7.loaders.modules.scratch import emptied, scratch_of
from t7.loaders.modules.undersized_batch_norm import widen_overruns
from t7.loaders.modules.upgrades import listed_children, upgrade
from t7.loaders.values import LuaFunction, TorchObject
from t7.runtime import storage
from t7.runtime.module import Module
from t7.text import printable


class Skipped:
    """Classes to load as the identity, with or without their package, and how often each was."""

    def __init__(self, typenames: Iterable[str]) -> None:
        self.counts = dict.fromkeys(typenames, 0)

    def visit(self, stored: TorchObject, children: Collection[int]) -> None:
        """`children` has the id of each layer that a container runs."""
        for name in {stored.typename, stored.typename.rpartition(".")[2]} & self.counts.keys():
            if held := ", ".join(_networks_held(stored, children)):
                raise T7Error(
                    f"skipping it would remove the layers in its {held}; choose a part with "
                    "--key, or define the class with --plugin"
                )
            self.counts[name] += 1
            stored.typename, stored.fields, stored.version = "nn.Identity", {}, 1


def _networks_held(stored: TorchObject, children: Collection[int]) -> Iterator[str]:
    """The fields with layers that it runs. Losses hold some too, but those have no weights."""
    for name, field in stored.fields.items():
        parts = _objects(field)
        refers_elsewhere = id(field) in children or any(part is stored for part in parts)
        has_weights = any("weight" in part for part in parts)
        if parts and (name == "modules" or (has_weights and not refers_elsewhere)):
            yield str(name)


def to_modules(root: Any, *, gradients: bool = True, skipped: Skipped | None = None) -> Any:
    """The value with modules in the place of its stored objects. Tables change in place."""
    skipped = skipped or Skipped(())
    objects = _objects(root)
    check_sharing(objects)
    children = _children(objects)
    for stored in objects:
        with _blaming(stored, root):
            skipped.visit(stored, children)
            upgrade(stored)
            skipped.visit(stored, children)  # under its new name
            if stored.typename == "nn.gModule":
                graphs.flatten(stored)
    objects = _objects(root)
    children = _children(objects)
    widen_overruns(objects)
    for stored in objects:
        use_twins(stored)
    made: list[tuple[Any, TorchObject]] = []

    def convert(stored: TorchObject) -> Any:
        instance = _instance(stored, id(stored) in children)
        if instance is not stored:
            made.append((instance, stored))
        return instance

    root = values.rewrite(root, convert)
    for instance, stored in made:  # a field that leads back up was not yet converted
        own = vars(instance)
        own |= {k: stored[k] for k, v in own.items() if type(v) is TorchObject and k in stored}
    modules = [instance for instance, _ in made]
    check_nesting(modules[::-1])
    if not gradients:
        _drop_gradients(modules)
    return root


def _objects(root: Any) -> list[TorchObject]:
    return [holder for holder in values.walk(root) if isinstance(holder, TorchObject)]


def _children(objects: list[TorchObject]) -> set[int]:
    return {id(child) for stored in objects for child in listed_children(stored)}


def _instance(stored: TorchObject, is_child: bool) -> Any:
    cls = find_class(stored.typename, stored.fields)
    if cls is None and not (is_child or _looks_like_a_module(stored)):
        return stored
    if isinstance(stored.fields.get("modules"), dict) and not stored.modules:
        stored.modules = []
    if "train" in stored:
        stored.train = stored.train is not False  # in Lua all else is true, even 0
    buffers = {name: emptied(stored[name]) for name in ("output", "gradInput") if name in stored}
    fault = None
    try:
        if cls is not None:
            return _known(cls, stored.fields, buffers, stored.version)
    except (T7Error, *MALFORMED) as error:
        fault = _reason(error)
    origin = Origin(stored.version, fault)
    return UnknownModule.named(stored.typename, stored.fields | buffers, origin)


def _known(cls: Any, stored: dict[Any, Any], buffers: dict[str, Any], version: int) -> Module:
    is_ours = cls.__module__.startswith("t7.")
    for name in ("updateOutput", "forward"):
        if is_ours and isinstance(stored.get(name), LuaFunction):
            raise T7Error(f"a Lua function replaces its {name}, and t7 runs no Lua")
    fields = as_declared(cls, _without(stored, scratch_of(cls)))
    module = cls._from_fields(fields if is_ours else fields | buffers)
    check_weights(module)
    if hasattr(module, "rescue_state"):
        module.rescue_state(stored)
    if hasattr(module, "finish_loading"):
        module.finish_loading(version)
    return module


def _drop_gradients(modules: list[Module]) -> None:
    """Gradients that modules share start again from zeros, which take no memory until used."""
    slots = [
        (vars(module), name)
        for module in modules
        for name in {*map(storage.gradient_name, ("weight", "bias", *module.parameter_names))}
        if isinstance(vars(module).get(name), np.ndarray)
    ]
    users = defaultdict(list)
    for fields, name in slots:
        users[storage.identity(fields[name])].append((fields, name))
    for sharing in users.values():
        old = [fields.pop(name) for fields, name in sharing]
        if len(sharing) > 1 and old[0].size and all(storage.used_strides(old[0])):
            zeros = np.zeros(old[0].shape, old[0].dtype)
            for fields, name in sharing:
                fields[name] = zeros


def _without(fields: dict[Any, Any], names: Collection[str]) -> dict[Any, Any]:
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
    except (T7Error, *MALFORMED) as error:
        where = layout.field_path(_keys_to(stored, root)) or "the file's object"
        raise FormatError(f"{where} ({typename}): {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return printable(
        str(error) if isinstance(error, T7Error) else f"its fields are damaged ({error})"
    )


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
