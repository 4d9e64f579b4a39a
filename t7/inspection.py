"""What a file holds, as plain data: the report behind `t7 inspect`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.files import PathOrFile, naming
from t7.layers.unknown import unknown_classes
from t7.loaders import values
from t7.loaders.checkpoints import entries, find_network, networks_in
from t7.loaders.format import reader
from t7.loaders.modules.building import Skipped, to_modules
from t7.loaders.values import LuaFunction, Storage, TorchObject
from t7.runtime import storage
from t7.runtime.graph import Input, Trace
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, input_of, map_nested
from t7.runtime.recording import FLOAT32

JsonObject = dict[str, Any]
Lineage = tuple[int, ...]  # the ids of the modules from the model down to one of them

REPORT_VERSION = 1
_ENTRIES_SHOWN, _LEVELS_SHOWN, _ITEMS_SHOWN, _TEXT_SHOWN = 50, 2, 10, 80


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
        reports = [_network(name, network, shapes) for name, network in networks.items()]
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
        "keys": [] if isinstance(root, Module) else list(_keys(root)),
        "stored_classes": dict(sorted(classes.items())),
        "networks": reports,
    }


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


def _network(key: str, model: Module, shapes: Sequence[Shapes]) -> JsonObject:
    modes = {bool(module.train) for module in model.listModules() if "train" in vars(module)}
    layers = _layers(model)
    error = _measure(model, shapes, layers) if shapes else None
    return {
        "key": key or None,
        "class": model.typename,
        "mode": "training" if True in modes else "evaluate" if modes else None,
        "parameters": layers[0][1]["parameters"],
        "output_shape": layers[0][1].get("output_shape"),
        "flops": None if error else layers[0][1].get("flops"),
        "error": error,
        "unsupported": unknown_classes(model),
        "layers": [layer for _, layer in layers],
    }


def _layers(model: Module) -> list[tuple[Lineage, JsonObject]]:
    """A row for each module. A container counts all below it, and a shared weight counts once."""
    uncounted: dict[int, dict[Any, int]] = defaultdict(dict)
    for module, name in model._parameter_slots():
        weight = vars(module)[name]
        uncounted[id(module)][storage.identity(weight)] = weight.size
    counted: set[Any] = set()
    rows, above = [], list[tuple[Module, JsonObject]]()
    for path, module in walk(model):
        while above and not _is_under(path, above[-1][1]["path"]):
            above.pop()
        heading = module._heading().partition("(")[2].removesuffix(")")
        row = {"path": path, "depth": len(above), "class": module.typename, "options": heading}
        label = vars(module).get("name")
        row |= {"name": label[:_TEXT_SHOWN] if isinstance(label, str) else None, "parameters": 0}
        above.append((module, row))
        weights = uncounted.pop(id(module), {})
        count = sum(size for identity, size in weights.items() if identity not in counted)
        counted.update(weights)
        for _, holder in above:
            holder["parameters"] += count
        rows.append((tuple(id(module) for module, _ in above), row))
    return rows


def _is_under(path: str, parent: str) -> bool:
    return path.startswith((f"{parent}[", f"{parent}."))


def _measure(
    model: Module, shapes: Sequence[Shapes], layers: list[tuple[Lineage, JsonObject]]
) -> str | None:
    """Add output shapes and FLOPs to the rows, as far as the model runs. Gives what stopped it."""
    outputs = defaultdict(list)

    def observe(modules: Sequence[Module], output: Any) -> None:
        outputs[tuple(map(id, modules))].append(map_nested(lambda x: list(x.shape), output))

    trace, inputs, error = Trace(FLOAT32, observe), input_of(shapes, Input), None
    try:
        trace.follow(model.evaluate(), inputs)
    except T7Error as failure:
        error = str(failure)
    flops: Counter[Lineage] = Counter()
    for node in trace.graph.nodes:
        if count := node.flops:
            lineage = tuple(map(id, node.modules))
            flops.update({lineage[: depth + 1]: count for depth in range(len(lineage))})
    places, seen = Counter(lineage for lineage, _ in layers), Counter[Lineage]()
    for lineage, row in layers:
        if seen[lineage] < len(outputs[lineage]):
            row["output_shape"] = outputs[lineage][seen[lineage]]
            row["flops"] = flops[lineage] // places[lineage]
            seen[lineage] += 1
    return error
