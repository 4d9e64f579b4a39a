"""What a file holds, as plain data: the report behind `t7 inspect`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from t7.files import PathOrFile, naming
from t7.inspection.networks import JsonObject, describe_network
from t7.inspection.preparation import describe_recipe
from t7.loaders import values
from t7.loaders.checkpoints import entries, find_network, keyed, networks_in, wrapped_networks
from t7.loaders.format import reader
from t7.loaders.modules.building import Skipped, to_modules
from t7.loaders.values import LuaFunction, Storage, TorchObject
from t7.runtime.module import Module
from t7.runtime.nested import Shapes

REPORT_VERSION = 1
_MOST_RECIPES = 4  # A file with more networks gets no recipes, unless one is picked by its key.
_ENTRIES_SHOWN, _LEVELS_SHOWN, _ITEMS_SHOWN, _TEXT_SHOWN = 50, 2, 10, 80
_TENSORS_SHOWN = 1000


def inspect_file(
    path: PathOrFile,
    key: str | None = None,
    shapes: Sequence[Shapes] = (),
    skipped: Skipped | None = None,
) -> JsonObject:
    """Every network of the file, or with `key` or input `shapes` just one, and all the rest."""
    contents = reader.read_every_sound(path)
    root = contents.values if len(contents.values) > 1 else contents.values[0]
    classes = Counter(item.typename for item in values.walk(root) if isinstance(item, TorchObject))
    with naming(path):
        root = to_modules(root, gradients=False, skipped=skipped)
        networks = dict([find_network(root, key)]) if key or shapes else networks_in(root)
        reports = []
        for name, network in networks.items():
            inner = wrapped_networks(network, name)
            report = describe_network(network, name, shapes) | {"wraps": list(inner)}
            is_few = len(networks) <= _MOST_RECIPES
            reports.append(report | {"recipe": describe_recipe(network, root) if is_few else None})
            parts = (describe_network(part, at) for at, part in inner.items())
            reports += [part | {"wraps": [], "recipe": None} for part in parts]
    return {
        "version": REPORT_VERSION,
        "file": str(path),
        "encoding": "ascii" if contents.ascii else "binary",
        "byte_order": contents.byte_order,
        "long_bytes": contents.long_bytes,
        "compression": contents.compression,
        "objects": len(contents.values),
        "unread_bytes": contents.unread_bytes,
        "holds": _outline(root),
        "keys": [] if isinstance(root, Module) else _listing(root, with_tensors=not networks),
        "stored_classes": dict(sorted(classes.items())),
        "networks": reports,
    }


def _listing(root: Any, with_tensors: bool) -> list[JsonObject]:
    """The first keys of the upper levels, and then any tensors that those leave out."""
    listed = list(_keys(root))
    shown = {"", *(entry["key"] for entry in listed)}
    tensors = [(key, held) for key, held in keyed(root) if key not in shown] if with_tensors else []
    tensors.sort(
        key=lambda pair: [
            (len(part), part) if part.isdecimal() else (0, part) for part in pair[0].split(".")
        ]
    )
    listed += [{"key": key, "holds": _outline(held)} for key, held in tensors[:_TENSORS_SHOWN]]
    if len(tensors) > _TENSORS_SHOWN:
        listed.append({"key": "...", "holds": f"{len(tensors) - _TENSORS_SHOWN:,} more tensors"})
    return listed


def _keys(table: Any, prefix: str = "", level: int = 1) -> Iterator[JsonObject]:
    held = entries(table)
    if not isinstance(table, list):
        held.sort(key=lambda entry: (len(entry[0]) if entry[0].isdecimal() else 0, entry[0]))
    for key, item in held[:_ENTRIES_SHOWN]:
        yield {"key": prefix + key, "holds": _outline(item)}
        is_small = isinstance(item, dict | TorchObject) and len(entries(item)) <= _ENTRIES_SHOWN
        if is_small and level < _LEVELS_SHOWN and item is not table:
            yield from _keys(item, f"{prefix}{key}.", level + 1)
    if len(held) > _ENTRIES_SHOWN:
        yield {"key": "...", "holds": f"{len(held) - _ENTRIES_SHOWN:,} more"}


def _outline(value: Any) -> str:
    """A value in a few words."""
    if isinstance(value, np.ndarray):
        kind = "storage" if isinstance(value, Storage) else "tensor"
        numbers = f" {_outline(value.ravel().tolist())}" if 0 < value.size <= _ITEMS_SHOWN else ""
        return f"{value.dtype} {kind} {'x'.join(map(str, value.shape))}{numbers}"
    if isinstance(value, list) and value and all(map(np.isscalar, value[:_ITEMS_SHOWN])):
        more = [f"... {len(value):,} in all"] * (len(value) > _ITEMS_SHOWN)
        return f"[{', '.join([*map(_outline, value[:_ITEMS_SHOWN]), *more])}]"
    if isinstance(value, list | dict):
        return f"{'list' if isinstance(value, list) else 'table'} of {len(value):,}"
    if isinstance(value, str):
        return f'"{value[:_TEXT_SHOWN]}"' + "..." * (len(value) > _TEXT_SHOWN)
    if isinstance(value, LuaFunction):
        return "Lua function"
    if value is None or isinstance(value, bool):
        return {None: "nil", True: "true", False: "false"}[value]
    return f"{value:.8g}" if isinstance(value, int | float) else value.typename
