"""Elementwise ops of one shape, which run as one expression."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t7.backends.cpu.kernels.expressions import Expression, expression_job
from t7.backends.cpu.lowering.builder import Builder, offer_memory
from t7.backends.cpu.lowering.terms import Term, evaluate, term_of
from t7.runtime.graph import Node
from t7.runtime.recording import Value


@dataclass(eq=False)
class Group:
    nodes: list[Node]  # each after those that it reads
    results: list[Value] = field(default_factory=list)  # the values that are read outside

    def lower(self, builder: Builder) -> None:
        inner = {node.result for node in self.nodes}
        arrays = {x: builder.array(x) for node in self.nodes for x in node.inputs if x not in inner}
        terms: dict[Value, Term] = {value: term_of(array) for value, array in arrays.items()}
        for node in self.nodes:
            terms[node.result] = evaluate(node.op, *map(terms.__getitem__, node.inputs))
        shape = self.results[0].shape
        like = np.broadcast_to(max(arrays.values(), key=_extent), shape, subok=True)  # type: ignore
        targets: dict[Expression, Any] = {}
        for value in self.results:
            targets[terms[value].expression] = target = builder.written_like(value, like)
        for array in arrays.values():
            offer_memory(target, array, *(other for other in arrays.values() if other is not array))
        builder.add(self, "elementwise", expression_job(targets))


def _extent(array: np.ndarray) -> int:
    """How many of its elements lie at different places."""
    return int(np.prod([n for n, step in zip(array.shape, array.strides, strict=True) if step]))
