"""nngraph's linked nodes, and the flat steps that stand for them in a gModule."""

from typing import Any

from t7.errors import T7Error
from t7.layers.nngraph import Step
from t7.loaders.values import TorchObject

_STRUCTURE = ("forwardnodes", "backwardnodes", "fg", "bg", "innode", "outnode", "verbose")


def flatten(graph: TorchObject) -> None:
    """Replace a stored gModule's nodes with `steps`. A node's identity is its `data` table."""
    nodes = [node.data for node in graph.forwardnodes]
    first, last = graph.innode.data, graph.outnode.data
    nodes.sort(key=lambda data: (data is not first) + (data is last))
    if len(nodes) < 2 or nodes[0] is not first or nodes[-1] is not last:
        raise T7Error("its nodes do not include its input and its output")
    positions: dict[int, int] = {}
    steps: list[Step] = []
    modules: list[Any] = []
    for data in nodes:
        sources = () if data is first else _sources(data, positions)
        slot = len(modules) if "module" in data else None
        modules += [data["module"]] if "module" in data else []
        positions[id(data)] = len(steps)
        steps.append(Step(sources, slot, data.get("selectindex"), _annotations(data)))
    graph.fields.setdefault("nInputs", len(graph.innode.children))
    graph.steps, graph.modules = steps, modules
    for name in _STRUCTURE:
        graph.fields.pop(name, None)


def _sources(data: dict[Any, Any], positions: dict[int, int]) -> tuple[int, ...]:
    """`mapindex` maps each position to a parent's data, and that data back to the position."""
    mapping = data["mapindex"]
    if isinstance(mapping, dict):
        mapping = [mapping[n] for n in range(1, 1 + sum(type(key) is int for key in mapping))]
    if not all(id(parent) in positions for parent in mapping):
        raise T7Error("a node takes its input from one that has not run before it")
    return tuple(positions[id(parent)] for parent in mapping)


def _annotations(data: dict[Any, Any]) -> dict[Any, Any] | None:
    annotations = data.get("annotations") or ({"name": data["name"]} if "name" in data else None)
    return annotations if isinstance(annotations, dict) else None
