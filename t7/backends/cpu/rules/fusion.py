"""Merging nodes into chains, as their rules allow, and lowering those."""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules import RULES
from t7.backends.cpu.rules.pointwise import lower_pointwise
from t7.backends.cpu.rules.rounding import EXACT_STAGES, rounds_as_eagerly, rounds_once
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.recording import Value


def fuse(graph: Graph, builder: Builder, deciding: Container[Value] = ()) -> list[Chain | Node]:
    """The graph's work in order. A chain stands where its last node stood.

    The nodes that give the `deciding` values round exactly as they do in eager mode.
    """
    with np.errstate(all="ignore"):
        units = _Fuser(graph).run(deciding)
    for unit in units:
        if isinstance(unit, Chain) and unit.head:
            RULES[type(unit.head.op)].reserve(unit.head, builder)
    return units


def lower(unit: Chain | Node, builder: Builder) -> None:
    if isinstance(unit, Node):
        builder.evaluate(unit, "eager" if unit.op.has_effects else "numpy")
    elif unit.head:
        RULES[type(unit.head.op)].lower(unit, unit.head.op, builder)
    else:
        lower_pointwise(unit, builder)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.constants = graph, graph.constants
        self.uses = Counter[Any](value for node in graph.nodes for value in node.inputs)
        self.uses.update(leaves(graph.outputs))
        self.units: dict[int, Chain | Node] = {}  # by the position of the last node
        self.positions: dict[Value, int] = {}

    def run(self, deciding: Container[Value]) -> list[Chain | Node]:
        for position, node in enumerate(self.graph.nodes):
            decides = any(value in deciding for value in node.results)
            if chain := self._chain_for(node, decides):
                chain.nodes.append(node)
                if decides:
                    chain.decides, chain.accepts = True, chain.accepts & EXACT_STAGES
            self.units[position] = chain or node
            self.positions.update(dict.fromkeys(node.results, position))
        return list(self.units.values())

    def _chain_for(self, node: Node, decides: bool) -> Chain | None:
        rule, operands = RULES.get(type(node.op)), self._operands(node)
        if not (rule and operands and all(map(rule.serves, [operands[0], *node.results]))):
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
            if rule.join(chain := Chain(x, None, Fusable.POINTWISE), node, x, self.constants):
                return chain
        accepts = rule.accepts(node, self.constants)
        return None if accepts is None else Chain(node.inputs[0], node, accepts)

    def _operands(self, node: Node) -> list[Value]:
        return [x for x in node.inputs if x and x not in self.constants]
