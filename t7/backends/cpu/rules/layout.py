"""Ops that move values. Most of them cost no step: they change where the next one looks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import Placeholder, placeholder
from t7.backends.cpu.kernels import pointwise
from t7.backends.cpu.kernels.images import Lookup
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain, Fusable
from t7.backends.cpu.rules.base import Constants, Eagerly, Rule, rule
from t7.runtime.graph import Node
from t7.runtime.ops import layout, resampling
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
    ranks = (4,)
    eagerly = Eagerly.IF_LARGE

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        x = builder.array(chain.source)
        y = builder.places[chain.result] = placeholder(x.shape)
        # Filled row by row, which stays in cache.
        builder.add(chain, "copy", pointwise.copying_job(x.swapaxes(1, 2), y.swapaxes(1, 2)))


@rule(resampling.Shuffle)
class Shuffle(Rule):
    """One copy for each place in a block."""

    eagerly = Eagerly.IF_LARGE

    def lower(self, chain: Chain, op: resampling.Shuffle, builder: Builder) -> None:
        x, target, step = builder.images(chain.source), builder.written(chain.result), op.factor
        jobs = [
            pointwise.copying_job(x[..., y * step + z :: step**2], target[:, y::step, z::step])
            for y, z in np.ndindex(step, step)
        ]
        builder.add(chain, "shuffle", *jobs)


@rule(layout.Concatenate)
class Concatenate(Rule):
    """Each part is written straight into the first result that holds it."""

    eagerly = Eagerly.IF_LARGE

    def reserve(self, node: Node, builder: Builder) -> None:
        for part, index in _parts_of(node):
            builder.homes.setdefault(part, (node.result, index))

    def lower(self, chain: Chain, op: Any, builder: Builder) -> None:
        whole = builder.target(chain.result)
        for part, index in _parts_of(chain.nodes[0]):
            builder.move(part, whole[index])
        builder.written(chain.result)


def _parts_of(node: Any) -> Iterator[tuple[Value, tuple[Any, ...]]]:
    """Each input that is not empty, with its index in the result."""
    axis, start = node.op.axis, 0
    for part in node.inputs:
        if part.shape[axis]:
            yield part, at(axis, slice(start, start + part.shape[axis]))
        start += part.shape[axis]


class _Deferred(Rule):
    """Left to whatever reads the result, as tables of rows and columns."""

    ranks = (4,)
    eagerly = Eagerly.IF_LARGE

    def lookup(self, x: Value, builder: Builder) -> tuple[Value, Lookup]:
        return builder.deferred.get(x, (x, Lookup(tuple(map(int, x.shape[2:])))))


@rule(resampling.Resize)
class Resize(_Deferred):
    def accepts(self, node: Any, constants: Constants) -> Fusable | None:
        return Fusable.NOTHING if node.op.mode == "nearest" else None

    def lower(self, chain: Chain, op: resampling.Resize, builder: Builder) -> None:
        origin, lookup = self.lookup(chain.source, builder)
        builder.deferred[chain.result] = origin, lookup.repeated(op.factors(chain.source.shape))


@rule(layout.Pad)
class Pad(_Deferred):
    def accepts(self, node: Node, constants: Constants) -> Fusable | None:
        return Fusable.NOTHING if node.inputs[0].shape[:2] == node.result.shape[:2] else None

    def lower(self, chain: Chain, op: layout.Pad, builder: Builder) -> None:
        # Readers fill with zeros, and could take the jumps of a wrap for a straight run.
        copies_now = op.mode == "wrap" or op.value != 0
        if copies_now:
            builder.place(chain.source)
            builder.deferred.pop(chain.source, None)
        origin, lookup = self.lookup(chain.source, builder)
        builder.deferred[chain.result] = origin, lookup.padded(op.widths[2:], op.mode, op.value)
        if copies_now:
            builder.place(chain.result)
            del builder.deferred[chain.result]
