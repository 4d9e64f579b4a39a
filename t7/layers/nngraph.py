"""nngraph's gModule, held as a flat list of steps so that nothing has to recurse over it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from t7.errors import T7Error
from t7.layers.containers import Container
from t7.layers.conventions import items_of
from t7.layers.registry import layer
from t7.runtime.module import Module
from t7.runtime.sizes import require
from t7.runtime.wiring import Annotations, Wire

_MOST_SOURCES = 1000  # that are told of for one node


class Step(NamedTuple):
    """A node of the graph. With neither a module nor a selectindex it passes its input on."""

    sources: tuple[int, ...]  # positions of earlier steps; none for the graph's own input
    module: int | None = None  # a position in `modules`
    selectindex: int | None = None
    annotations: dict[Any, Any] | None = None


class Source(NamedTuple):
    """Where a value in a graph comes from: one of its modules, or else one of its inputs."""

    layer: int | None = None  # a position in `modules`
    input: int | None = None  # counted from 1
    items: tuple[int, ...] = ()  # the 1-based items taken from that table, one within another

    def __str__(self) -> str:
        whole = f"input {self.input}" if self.layer is None else f"[{self.layer}]"
        return whole + "".join(f" item {item}" for item in self.items)


class Node:
    """A step as nngraph's scripts know it: `node.data.module`, `node.data.annotations.name`."""

    def __init__(self, graph: "gModule", position: int) -> None:
        self._graph, self._position = graph, position
        self.id = self.forwardNodeId = position + 1
        self.selectindex = graph.steps[position].selectindex
        self.mapindex: list[Node] = []  # the nodes that it reads, in order
        self.children: list[Node] = []  # the nodes that read it

    @property
    def data(self) -> Self:
        return self

    @property
    def module(self) -> Module | None:
        slot = self._graph.steps[self._position].module
        return None if slot is None else self._graph.modules[slot]

    @module.setter
    def module(self, module: Module) -> None:
        slot = self._graph.steps[self._position].module
        if slot is None:
            raise T7Error("this node has no module to replace")
        self._graph[slot] = module

    @property
    def annotations(self) -> Annotations:
        step = self._graph.steps[self._position]
        if isinstance(step.annotations, Annotations):
            return step.annotations
        annotations = Annotations(step.annotations or {})
        self._graph.steps[self._position] = step._replace(annotations=annotations)
        return annotations

    def annotate(self, annotations: Mapping[Any, Any] | None = None, **more: Any) -> Self:
        """Add notes to the node, such as its `name`. Gives the node."""
        self.annotations.update(annotations or {}, **more)
        return self


@layer("nn.gModule", init=False)
class gModule(Container):
    """A network wired as a graph. Calling a module on nodes, or on nothing, makes a node.

    Shapes: one input, or a table with one for each input node -> likewise for the output nodes.
    inputs, outputs: lists of the nodes at the graph's two ends.
    """

    _only_routes = True
    steps: list[Step]  # in run order: the first takes the input, and the last gives the output
    nInputs: int = 1

    def __init__(self, inputs: Sequence[Wire], outputs: Sequence[Wire]) -> None:
        super().__init__()
        self.nInputs, self.steps = len(inputs), [Step(())]
        entries = dict.fromkeys(inputs, 0)
        if len(inputs) > 1:
            self.steps += [Step((0,), selectindex=index + 1) for index in range(len(inputs))]
            entries = {wire: index + 1 for index, wire in enumerate(inputs)}
        positions: dict[Wire, int] = {}
        for wire in _in_run_order(outputs):
            if bool(wire.sources) == (wire in entries):
                raise T7Error(
                    "the inputs of a gModule must be exactly its nodes that have no source"
                )
            sources = tuple(positions[source] for source in wire.sources) or (entries[wire],)
            positions[wire] = len(self.steps)
            slot = None if wire.module is None else len(self.modules)
            self.steps.append(Step(sources, slot, wire.selectindex, wire.annotations or None))
            self.modules += [] if wire.module is None else [wire.module]
        self.steps.append(Step(tuple(positions[wire] for wire in outputs)))

    @property
    def forwardnodes(self) -> list[Node]:
        """The graph's nodes in the order that they run."""
        nodes = [Node(self, position) for position in range(len(self.steps))]
        for node, step in zip(nodes, self.steps, strict=True):
            node.mapindex = [nodes[source] for source in step.sources]
            for parent in node.mapindex:
                parent.children.append(node)
        return nodes

    def sources(self) -> tuple[dict[int, list[Source]], list[Source]]:
        """What each module reads, by its position, and what the graph gives.

        An Identity that only takes one of the graph's inputs stands for that input.
        """
        inputs = [Source(input=n + 1) for n in range(min(self.nInputs, _MOST_SOURCES))]
        given: list[list[Source]] = []
        read = {}
        for step in self.steps:
            values = [source for at in step.sources for source in given[at]][:_MOST_SOURCES]
            values = values if step.sources else inputs
            if step.selectindex is not None and len(values) == 1:
                values = [values[0]._replace(items=(*values[0].items, step.selectindex))]
            elif step.selectindex is not None:
                values = values[step.selectindex - 1 : step.selectindex]
            if step.module is not None:
                read[step.module] = values
                is_entry = len(values) == 1 and values[0].layer is None
                if not (is_entry and self.modules[step.module].typename == "nn.Identity"):
                    values = [Source(layer=step.module)]
            given.append(values)
        return read, given[-1]

    def _remarks(self) -> dict[str, str]:
        read = self.sources()[0].items()
        return {f"[{slot}]": f"<- {', '.join(map(str, own))}" for slot, own in read}

    def compute(self, input: Any) -> Any:
        if self.nInputs > 1:
            items_of(input, self.nInputs)
        last_reader = {source: i for i, step in enumerate(self.steps) for source in step.sources}
        results: dict[int, Any] = {}
        for position, step in enumerate(self.steps):
            received = [results[source] for source in step.sources] or [input]
            value = received[0] if len(received) == 1 else received
            if step.selectindex is not None:
                count = len(items_of(value))
                require(
                    0 < step.selectindex <= count, f"cannot take item {step.selectindex} of {count}"
                )
                value = value[step.selectindex - 1]
            results[position] = value if step.module is None else self[step.module].call(value)
            for source in step.sources:
                if last_reader[source] == position:
                    results.pop(source, None)
        return results[len(self.steps) - 1]

    def __getitem__(self, index: Any) -> Any:
        return self._refuse_edit() if isinstance(index, slice) else self.modules[index]

    def _refuse_edit(self, *args: Any, **kwargs: Any) -> Any:
        raise T7Error("a gModule's wiring is fixed: its modules can only be replaced")

    insert = __delitem__ = _refuse_edit


def _in_run_order(outputs: Sequence[Wire]) -> list[Wire]:
    done: dict[Wire, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        missing = [source for source in pending[-1].sources if source not in done]
        if missing:
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return list(done)
