"""nngraph's linked nodes, and the flat steps that stand for them in a gModule."""

from collections import defaultdict
from typing import Any

from t7.errors import T7Error
from t7.layers.nngraph import Step, gModule
from t7.layers.shapes import Identity
from t7.layers.tables import SelectTable
from t7.limits import limits
from t7.loaders.values import Key, TorchObject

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
    edges = 0
    for data in nodes:
        sources = () if data is first else _sources(data, positions)
        edges += len(sources)
        limits.check("table_entries", edges, "the number of edges in the graph")
        slot = len(modules) if "module" in data else None
        modules += [data["module"]] if "module" in data else []
        if type(data.get("selectindex", 0)) is not int:
            raise T7Error("a node's selectindex is not a whole number")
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
    if not mapping:  # only nnop.Parameters has no source, and it ignores its input
        return (0,)
    if not all(id(parent) in positions for parent in mapping):
        raise T7Error("a node takes its input from one that has not run before it")
    return tuple(positions[id(parent)] for parent in mapping)


def _annotations(data: dict[Any, Any]) -> dict[Any, Any] | None:
    annotations = data.get("annotations") or ({"name": data["name"]} if "name" in data else None)
    return annotations if isinstance(annotations, dict) else None


def linked(graph: gModule) -> dict[str, Any]:
    """The fields that nngraph runs a gModule from, in the place of `steps`."""
    tables, sources = _node_tables(graph)
    edges = [(source, reader) for reader, parents in enumerate(sources) for source in parents]
    forward, fg = _graph(tables, edges)
    backward, bg = _graph(tables, [(reader, source) for source, reader in edges])
    for position, data in enumerate(tables):
        data["mapindex"] = _two_way([tables[source] for source in sources[position]])
        data["reverseMap"], data["forwardNodeId"] = {}, position + 1
    for source, reader in edges:
        tables[source]["reverseMap"][Key(backward[reader])] = True
    return {
        "modules": [data["module"] for data in tables if "module" in data],
        "forwardnodes": forward,
        "backwardnodes": backward[::-1],
        "fg": fg,
        "bg": bg,
        "innode": forward[0],
        "outnode": backward[-1],
        "verbose": False,
    }


def _node_tables(graph: gModule) -> tuple[list[dict[Any, Any]], list[list[int]]]:
    """Each node's `data` and the positions of its parents, within nngraph's rules."""
    splits = _splits(graph.steps)
    tables: list[dict[Any, Any]] = []
    sources: list[list[int]] = []
    positions: list[int] = []
    for number, step in enumerate(graph.steps):
        parents: dict[int, None] = {}
        for parent in (positions[source] for source in step.sources):
            if parent in parents:  # a node may read another only once
                tables.append({"module": Identity(), "annotations": {}})
                sources.append([parent])
                parent = len(tables) - 1
            parents[parent] = None
        data: dict[Any, Any] = {"annotations": dict(step.annotations or {})}
        if step.module is not None:
            data["module"] = graph.modules[step.module]
        elif step.selectindex is not None and step.sources[0] in splits:
            data["selectindex"] = step.selectindex
        elif step.selectindex is not None:
            data["module"] = SelectTable(step.selectindex)
        if number in splits:
            data["nSplitOutputs"] = splits[number]
        positions.append(len(tables))
        tables.append(data)
        sources.append(list(parents))
    return tables, sources


def _splits(steps: list[Step]) -> dict[int, int]:
    """The steps that nngraph can split, each item going to one reader, and into how many."""
    taken: dict[int, list[int]] = defaultdict(list)
    for step in steps:
        for source in step.sources:
            taken[source].append(step.selectindex or 0)
    return {
        source: len(items)
        for source, items in taken.items()
        if steps[source].module is None and steps[source].selectindex is None
        if sorted(items) == list(range(1, len(items) + 1))
    }


def _graph(
    tables: list[dict[Any, Any]], pairs: list[tuple[int, int]]
) -> tuple[list[TorchObject], TorchObject]:
    nodes = [
        TorchObject("nngraph.Node", {"id": n, "visited": False, "marked": False, "data": data})
        for n, data in enumerate(tables, 1)
    ]
    children: list[list[TorchObject]] = [[] for _ in nodes]
    for start, end in pairs:
        children[start].append(nodes[end])
    for node, own in zip(nodes, children, strict=True):
        node.children = _two_way(own)
    edges = [TorchObject("graph.Edge", {"from": nodes[a], "to": nodes[b]}) for a, b in pairs]
    return nodes, TorchObject("graph.Graph", {"nodes": _two_way(nodes), "edges": _two_way(edges)})


def _two_way(items: list[Any]) -> dict[Any, Any]:
    """A table from each position to its item, and from each item to its position."""
    return dict(enumerate(items, 1)) | {Key(item): n for n, item in enumerate(items, 1)}
