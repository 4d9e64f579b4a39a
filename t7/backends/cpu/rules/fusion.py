"""Merging nodes into chains and groups, as their rules allow, and lowering those."""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.lowering.group import Group
from t7.backends.cpu.rules import RULES
from t7.backends.cpu.rules.pointwise import Elementwise, lower_pointwise
from t7.backends.cpu.rules.rounding import EXACT_STAGES, rounds_as_eagerly, rounds_once
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.recording import Value

Unit = Chain | Group | Node
_LARGEST_GROUP = 48  # nodes


def fuse(graph: Graph, builder: Builder, deciding: Container[Value] = ()) -> list[Unit]:
    """The graph's work in order. A chain or a group stands where its last node stood.

    The nodes that give the `deciding` values round exactly as they do in eager mode.
    """
    fuser = _Fuser(graph)
    builder.read = fuser.uses
    with np.errstate(all="ignore"):
        units = fuser.run(deciding)
    for unit in units:
        if isinstance(unit, Chain) and unit.head:
            RULES[type(unit.head.op)].reserve(unit.head, builder)
    return units


def lower(unit: Unit, builder: Builder) -> None:
    if isinstance(unit, Node):
        builder.evaluate(unit, "eager" if unit.op.has_effects else "numpy")
    elif isinstance(unit, Group):
        unit.lower(builder)
    elif unit.head:
        RULES[type(unit.head.op)].lower(unit, unit.head.op, builder)
    else:
        lower_pointwise(unit, builder)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.constants = graph, graph.constants
        self.uses = Counter[Any](value for node in graph.nodes for value in node.inputs)
        self.uses.update(leaves(graph.outputs))
        self.units: dict[int, Unit] = {}  # by the position of the last node
        self.positions: dict[Value, int] = {}
        self.growing: dict[Value, Group] = {}  # the groups that nothing outside has read yet

    def run(self, deciding: Container[Value]) -> list[Unit]:
        for position, node in enumerate(self.graph.nodes):
            decides = any(value in deciding for value in node.results)
            if unit := self._unit_for(node, decides):
                unit.nodes.append(node)
            if decides and isinstance(unit, Chain):
                unit.decides, unit.accepts = True, unit.accepts & EXACT_STAGES
            if isinstance(unit, Group):
                self.growing.update((member.result, unit) for member in unit.nodes)
            for x in node.inputs:
                if x in self.growing and self.growing[x] is not unit:
                    self._close(self.growing[x])
            self.units[position] = unit or node
            self.positions.update(dict.fromkeys(node.results, position))
        for group in self.units.values():
            if isinstance(group, Group):
                inside = Counter(x for node in group.nodes for x in node.inputs)
                made = [node.result for node in group.nodes]
                group.results = [x for x in made if self.uses[x] > inside[x] or x is made[-1]]
        return list(self.units.values())

    def _unit_for(self, node: Node, decides: bool) -> Chain | Group | None:
        rule, operands = RULES.get(type(node.op)), self._operands(node)
        if not (rule and operands and all(map(rule.serves, [operands[0], *node.results]))):
            return None
        if isinstance(rule, Elementwise) and not all(map(rule.serves, node.inputs)):
            return None
        if decides and not rounds_as_eagerly(node.op, rule):
            return None
        if decides and not rounds_once(node.op):
            operands = []  # it joins no chain
        latest_first = sorted(operands, key=lambda x: -self.positions.get(x, -1))  # it is in cache
        for x in latest_first:
            earlier = self.units.get(self.positions.get(x, -1))
            is_free = isinstance(earlier, Chain) and self.uses[x] == 1
            if (
                isinstance(earlier, Chain)
                and is_free
                and rule.join(earlier, node, x, self.constants)
            ):
                del self.units[self.positions[x]]
                return earlier
        for x in operands:
            may_start = not isinstance(rule, Elementwise) or self._is_deferred(x)
            chain = Chain(x, None, Fusable.EPILOGUE)
            if may_start and rule.join(chain, node, x, self.constants):
                return chain
        if isinstance(rule, Elementwise):
            return self._group_for(node)
        accepts = rule.accepts(node, self.constants)
        return None if accepts is None else Chain(node.inputs[0], node, accepts)

    def _group_for(self, node: Node) -> Group:
        """It takes in the groups of the node's shape that the node reads."""
        nodes: list[Node] = []
        for group in dict.fromkeys(self.growing[x] for x in node.inputs if x in self.growing):
            last = group.nodes[-1].result
            if last.shape == node.result.shape and len(nodes + group.nodes) < _LARGEST_GROUP:
                nodes += group.nodes
                del self.units[self.positions[last]]
        return Group(nodes)

    def _close(self, group: Group) -> None:
        """It stays where it is, before its reader."""
        for node in group.nodes:
            del self.growing[node.result]

    def _is_deferred(self, x: Value) -> bool:
        """Only a chain follows a lookup. A group would need the value copied first."""
        unit = self.units.get(self.positions.get(x, -1))
        head = unit.head if isinstance(unit, Chain) else None
        return bool(head and RULES[type(head.op)].defers(head))

    def _operands(self, node: Node) -> list[Value]:
        return [x for x in node.inputs if x and x not in self.constants]
