"""Drawings of networks, which Graphviz lays out."""

import itertools
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from t7.errors import T7Error
from t7.extras import require_extra
from t7.files import write_bytes
from t7.inspection.networks import JsonObject, describe_network
from t7.inspection.outline import Block, outline
from t7.runtime.module import Module
from t7.runtime.nested import Shapes
from t7.text import printable

FORMATS = (".svg", ".png", ".pdf", ".dot")

_MOST_NODES = 3000  # Graphviz takes minutes on more, and nobody could read it
_JOINING = ("nn.Concat", "nn.DepthConcat", "nn.Parallel", "nn.ModelParallel", "nn.DataParallel")
_FONT = {"fontname": "Helvetica", "fontsize": 10}
_LEARNING, _PLAIN, _CLOSED, _END, _LINE = "#dbe9f6", "#f4f4f4", "#fdf0d5", "#e2f0d9", "#888888"


def draw(
    model: Module, shapes: Sequence[Shapes] = (), *, depth: int | None = None, fold: bool = True
) -> "Drawing":
    """A drawing of a model, with each layer's output shape if `shapes` has one for each input.

    It opens `depth` levels of containers, and with `fold` shows blocks that repeat only once.
    """
    network = describe_network(model.clone() if shapes else model, shapes=shapes)
    if network["error"]:
        raise T7Error(*network["error"].split("\n"))
    return Drawing([network], depth, fold)


class _End(NamedTuple):
    """Where an arrow may start."""

    node: int
    label: str = ""


class Drawing:
    """Shows in a notebook, and saves to a file."""

    def __init__(self, networks: Sequence[JsonObject], depth: int | None, fold: bool) -> None:
        if not networks:
            raise T7Error("there is no network to draw")
        require_extra("pygraphviz", "drawing a network")
        import pygraphviz

        self._graph = pygraphviz.AGraph(directed=True, strict=False, ranksep=0.25, **_FONT)
        self._graph.node_attr.update(shape="box", style="rounded,filled", height=0.3, **_FONT)
        self._graph.node_attr.update(color=_LINE)
        self._graph.edge_attr.update(color=_LINE, arrowsize=0.6, **_FONT | {"fontsize": 8})
        self._numbers = itertools.count()
        for network in networks:
            self._network(outline(network["layers"], depth, fold), network["key"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write a .svg, .png, .pdf or .dot file."""
        extension = Path(path).suffix.lower()
        if extension not in FORMATS:
            raise T7Error(f"{path}: the extension picks the format; use {', '.join(FORMATS)}")
        write_bytes(Path(path), self._rendered(extension[1:]))

    def _repr_svg_(self) -> str:
        return self._rendered("svg").decode()

    def _rendered(self, format: str) -> bytes:
        if format == "dot":
            return self._graph.string().encode()
        if len(self._graph) > _MOST_NODES:
            raise T7Error(f"{len(self._graph):,} boxes are too many to draw; give a --depth")
        laid_out = type(self._graph)(string=self._graph.string())  # layout changes a graph
        return laid_out.draw(format=format, prog="dot")

    def _network(self, root: Block, key: str | None) -> None:
        def terminal(role: str, number: int, count: int, ends: Sequence[_End]) -> _End:
            text = " ".join(filter(None, [key, role, str(number) * (count > 1)]))
            return self._node(self._graph, [text], ends, shape="ellipse", fillcolor=_END)

        count = min(root.layer.get("graph", {}).get("inputs", 1), _MOST_NODES)
        inputs = [terminal("input", number + 1, count, []) for number in range(count)]
        outputs = self._block(self._graph, root, inputs, framed=False)
        for number, end in enumerate(outputs, 1):
            terminal("output", number, len(outputs), [end])

    def _block(self, frame: Any, block: Block, ends: list[_End], framed: bool = True) -> list[_End]:
        """Draw a block that reads `ends`, and give those of its output: several for a table."""
        kind, children = block.layer["class"], block.children
        if kind == "nn.Identity" and not block.layer["name"]:
            return ends
        if not children:
            return [self._box(frame, block, ends)]
        if framed:
            look = {"style": "rounded", "color": "#cccccc", "fontcolor": _LINE, "labeljust": "l"}
            name = f"cluster{next(self._numbers)}"
            frame = frame.add_subgraph(name=name, label=_label([block.title]), **look)
        if "graph" in block.layer:
            return self._wired(frame, block, ends)
        if kind == "nn.Sequential":
            for child in children:
                ends = self._block(frame, child, ends)
            return ends
        is_paired = kind == "nn.ParallelTable" and len(ends) == len(children)
        results = [
            end
            for number, child in enumerate(children)
            for end in self._block(frame, child, [ends[number]] if is_paired else ends)
        ][:_MOST_NODES]
        only_routes = kind in ("nn.ConcatTable", "nn.ParallelTable")
        if only_routes or (len(children) == 1 and framed and kind not in _JOINING):
            return results
        return [self._box(frame, block, results)]

    def _wired(self, frame: Any, graph: Block, ends: list[_End]) -> list[_End]:
        count = graph.layer["graph"]["inputs"]
        made: list[list[_End]] = []
        entries: dict[int, list[_End]] = {}  # the Identity that stands for each input

        def resolved(sources: list[JsonObject]) -> list[_End]:
            found = []
            for source in sources:
                if source["input"] in entries and not source["items"]:
                    found += entries[source["input"]]
                    continue
                whole = ends if source["layer"] is None else made[source["layer"]]
                items = [source["input"]] * (source["layer"] is None and count > 1)
                for item in (*items, *source["items"]):
                    is_apart = len(whole) > 1 and 0 < item <= len(whole)
                    whole = (
                        [whole[item - 1]] if is_apart else [_End(e.node, f" {item}") for e in whole]
                    )
                found += whole
            return found[:_MOST_NODES]

        for child in graph.children:
            sources = child.layer["sources"]
            made.append(self._block(frame, child, resolved(sources)))
            match child.layer["class"], sources:
                case "nn.Identity", [{"input": int(number), "items": []}]:
                    entries[number] = made[-1]
        return resolved(graph.layer["graph"]["outputs"])

    def _box(self, frame: Any, block: Block, ends: Sequence[_End]) -> _End:
        own = 0 if block.children else block.parameters
        facts = [block.remark, f"{own:,} parameters" if own else "", block.shape]
        is_closed = block.remark or not block.layer["class"]
        colour = _CLOSED if is_closed else _LEARNING if own else _PLAIN
        lines = [block.title, "; ".join(filter(None, facts))]
        return self._node(frame, lines, ends, fillcolor=colour)

    def _node(self, frame: Any, lines: list[str], ends: Sequence[_End], **look: str) -> _End:
        number = next(self._numbers)
        frame.add_node(number, label=_label(lines), **look)
        for end in ends:
            self._graph.add_edge(end.node, number, label=end.label)
        return _End(number)


def _label(lines: list[str]) -> str:
    """Graphviz obeys backslashes and entities, and takes text in angle brackets for markup."""
    escapes = str.maketrans({"\\": "\\\\", "&": "&amp;", "<": "&lt;", '"': "&quot;"})
    return "\\n".join(printable(line).translate(escapes) for line in lines if line)
