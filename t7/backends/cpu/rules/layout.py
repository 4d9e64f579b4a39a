"""Ops that move values. Most of them cost no step: they change where the next one looks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import Placeholder, placeholder
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import ANY_RANK, Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import layout
from t7.runtime.ops.base import at
from t7.runtime.recording import Value


@rule(layout.Transpose, layout.Slice, layout.Flip)
class View(Rule):
    """Of any type and rank."""

    eagerly = Eagerly.NEVER

    def serves(self, value: Value) -> bool:
        return all(value.shape)

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        if isinstance(place := builder.place(chain.source), Placeholder):
            builder.places[chain.result] = self.view(op, place, chain.source, builder)
        else:
            builder.evaluate(chain.nodes[0])

    def view(self, op: Any, place: Placeholder, x: Value, builder: Builder) -> np.ndarray:
        return op.evaluate(place)


@rule(layout.Expand)
class Expand(View):
    def view(self, op: Any, place: Placeholder, x: Value, builder: Builder) -> np.ndarray:
        return np.broadcast_to(place, op.sizes, subok=True)


@rule(layout.Reshape)
class Reshape(View):
    def view(self, op: Any, place: Placeholder, x: Value, builder: Builder) -> np.ndarray:
        try:
            return np.reshape(place, op.sizes, copy=False)
        except ValueError:
            ordered = placeholder(place.shape, place.dtype)
            builder.move(x, ordered)
            return op.evaluate(ordered)


@rule(layout.Contiguous)
class Contiguous(Rule):
    ranks = ANY_RANK
    eagerly = Eagerly.IF_LARGE

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        x = builder.array(chain.source)
        y = builder.places[chain.result] = placeholder(x.shape)
        builder.add(chain, "copy", copying_job(x, y))


@rule(layout.Concatenate)
class Concatenate(Rule):
    """Each part is written straight into the first result that holds it."""

    ranks = ANY_RANK
    eagerly = Eagerly.IF_LARGE

    def reserve(self, node: Node, builder: Builder) -> None:
        for part, index in _parts_of(node):
            builder.homes.setdefault(part, (node.result, index))

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        whole = builder.target(chain.result)
        for part, index in _parts_of(chain.nodes[0]):
            builder.move(part, whole[index])
        builder.places[chain.result] = whole


def _parts_of(node: Any) -> Iterator[tuple[Value, tuple[Any, ...]]]:
    """Each input that is not empty, with its index in the result."""
    axis, start = node.op.axis, 0
    for part in node.inputs:
        if part.shape[axis]:
            yield part, at(axis, slice(start, start + part.shape[axis]))
        start += part.shape[axis]


@rule(layout.Pad)
class Pad(Rule):
    ranks = ANY_RANK
    eagerly = Eagerly.IF_LARGE

    def defers(self, node: Any) -> bool:
        """Readers fill with zeros, and could take the jumps of a wrap for a straight run."""
        is_spatial = len(node.op.widths) == 4 and node.inputs[0].shape[:2] == node.result.shape[:2]
        return is_spatial and node.op.mode != "wrap" and node.op.value == 0

    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        return Fusable.NOTHING if all(node.inputs[0].shape) else None

    def lower(self, chain: Chain, op: layout.Pad, builder: Builder) -> None:
        if self.defers(chain.nodes[0]):
            origin, lookup = builder.lookup(chain.source)
            builder.deferred[chain.result] = origin, lookup.padded(op.widths[2:], op.mode, op.value)
            return
        x = builder.array(chain.source)
        whole = builder.written_like(chain.result, x)
        inner = [
            slice(before, before + n) for (before, _), n in zip(op.widths, x.shape, strict=True)
        ]
        copies = [(x, whole[tuple(inner)])]
        for axis in range(x.ndim):
            copies += _borders(
                whole[(slice(None),) * (axis + 1) + tuple(inner[axis + 1 :])], axis, op
            )
        builder.add(chain, "pad", *(copying_job(*pair) for pair in copies))


def _borders(padded: np.ndarray, axis: int, op: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The two borders along an axis, each after the values that fill it."""
    forwards = np.moveaxis(padded, axis, 0)
    for lines, (width, other) in (
        (forwards, op.widths[axis]),
        (forwards[::-1], op.widths[axis][::-1]),
    ):
        border, inner = lines[:width], lines[width : len(lines) - other]
        values = {
            "constant": np.array(op.value, padded.dtype),
            "edge": inner[:1],
            "reflect": inner[1 : width + 1][::-1],
            "symmetric": inner[:width][::-1],
            "wrap": inner[len(inner) - width :],
        }[op.mode]
        if width:
            yield np.broadcast_to(values, border.shape, subok=True), border
