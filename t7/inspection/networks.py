"""A network as plain data: a row for each layer, with its weights, shapes and work."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from t7.errors import T7Error
from t7.layers.nngraph import gModule
from t7.layers.unknown import unknown_classes
from t7.runtime import storage
from t7.runtime.graph import Input, Trace
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, input_of, map_nested
from t7.runtime.recording import FLOAT32

JsonObject = dict[str, Any]
Lineage = tuple[int, ...]  # the ids of the modules from the model down to one of them

_NAME_SHOWN = 80  # characters


def describe_network(model: Module, key: str = "", shapes: Sequence[Shapes] = ()) -> JsonObject:
    """With input `shapes`, this leaves the model in evaluate mode."""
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
    wired: dict[str, JsonObject] = {}  # what a graph knows of each of its layers, by path
    for path, module in walk(model):
        while above and not _is_under(path, above[-1][1]["path"]):
            above.pop()
        heading = module._heading().partition("(")[2].removesuffix(")")
        row = {"path": path, "depth": len(above), "class": module.typename, "options": heading}
        label = vars(module).get("name")
        row |= {"name": label[:_NAME_SHOWN] if isinstance(label, str) else None, "parameters": 0}
        row |= wired.pop(path, {})
        if isinstance(module, gModule):
            row["graph"], layers = _wiring(module)
            wired |= {f"{path}[{slot}]": layer for slot, layer in layers.items()}
        above.append((module, row))
        weights = uncounted.pop(id(module), {})
        count = sum(size for identity, size in weights.items() if identity not in counted)
        counted.update(weights)
        for _, holder in above:
            holder["parameters"] += count
        rows.append((tuple(id(module) for module, _ in above), row))
    return rows


def _wiring(graph: gModule) -> tuple[JsonObject, dict[int, JsonObject]]:
    """The graph's inputs and outputs; and each layer's sources, with the name of its node."""
    sources, outputs = graph.sources()
    layers: dict[int, JsonObject] = {
        slot: {"sources": [source._asdict() for source in own]} for slot, own in sources.items()
    }
    for step in graph.steps:
        if step.module is not None and isinstance(
            name := (step.annotations or {}).get("name"), str
        ):
            layers[step.module]["name"] = name[:_NAME_SHOWN]
    return {"inputs": graph.nInputs, "outputs": [source._asdict() for source in outputs]}, layers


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
