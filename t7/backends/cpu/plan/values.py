"""Where each value of a graph lives, and the copies that bring it into the form a step needs."""

from typing import Any

import numpy as np

from t7.backends.cpu.executor.placeholders import Placeholder, channels_last
from t7.backends.cpu.kernels import pointwise
from t7.backends.cpu.kernels.images import Lookup, as_images, has_adjacent_channels, lookup_for
from t7.backends.cpu.plan.fusion import suits_kernels
from t7.backends.cpu.plan.steps import KernelStep, NumpyStep
from t7.runtime.graph import Graph, Node
from t7.runtime.ops import layout
from t7.runtime.ops.base import along
from t7.runtime.recording import Value
from t7.runtime.storage import identity

Array = np.ndarray


class Values:
    def __init__(self, graph: Graph) -> None:
        self.steps: list[KernelStep | NumpyStep] = []
        self.places: dict[Any, Any] = {None: None}  # each value's Place
        self.places.update(graph.constants)
        self.deferred: dict[Value, tuple[Value, Lookup]] = {}  # padding that a reader may apply
        self._homes = _homes(graph)
        self._targets: dict[Value, Any] = {}

    def target(self, value: Value) -> Placeholder:
        """Where to write a value: channels-last, and inside its concatenation if it has one."""
        if value not in self._targets:
            whole, part = self._homes.get(value, (None, None))
            self._targets[value] = self.target(whole)[part] if whole else channels_last(value.shape)
        return self._targets[value]

    def aim(self, value: Value, output: Any) -> None:
        """Have a value written straight into the caller's array, if that is channels-last too."""
        is_free = suits_kernels(value) and value not in self._homes
        if is_free and as_images(output).flags.c_contiguous:
            self._targets.setdefault(value, output)

    def written(self, value: Value) -> Array:
        """The images of a value's target, for the step that is about to fill them."""
        target = self.places[value] = self.target(value)
        return as_images(target)

    def place(self, value: Value) -> Any:
        if value not in self.places:
            self.move(value, self.target(value))
            self.written(value)
        return self.places[value]

    def images(self, value: Value) -> Array:
        """A value as the kernels read it."""
        place = self.place(value)
        if isinstance(place, Value) or not has_adjacent_channels(as_images(place)):
            self.move(value, self.target(value))
            return self.written(value)
        return as_images(place)

    def source(self, value: Value) -> tuple[Array, Lookup]:
        """Like `images`, for a kernel that can pad or enlarge as it reads."""
        origin, lookup = self.deferred.get(value, (value, None))
        images = self.images(origin)
        return images, lookup or lookup_for(images)

    def move(self, value: Value, target: Any) -> None:
        """Add the step that copies a value into an array of its shape, unless it is there."""
        there: Any = self.places.get(value)
        if getattr(there, "buffer", None) is target.buffer and identity(there) == identity(target):
            return
        readable = suits_kernels(value) and has_adjacent_channels(as_images(target))
        if value not in self.places and readable:
            job = pointwise.moving_job(*self.source(value), as_images(target))
        elif isinstance(place := self.place(value), Value) or not suits_kernels(value):
            self.steps.append(NumpyStep((), [place], target, "copy"))
            return
        else:
            images = as_images(place)
            job = pointwise.moving_job(images, lookup_for(images), as_images(target))
        self.steps.append(KernelStep((), "copy", [job]))


def parts_of(node: Node, axis: int) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each input of a Concatenate that is not empty, with its index in the result."""
    parts, start = [], 0
    for part in node.inputs:
        parts.append((part, along(axis, slice(start, start + part.shape[axis]))))
        start += part.shape[axis]
    return [(part, index) for part, index in parts if part.shape[axis]]


def _homes(graph: Graph) -> dict[Value, tuple[Value, Any]]:
    """For each part of a concatenation, the first result that holds it, and where."""
    homes: dict[Value, tuple[Value, Any]] = {}
    for node in graph.nodes:
        if isinstance(node.op, layout.Concatenate) and suits_kernels(node.result):
            for part, index in parts_of(node, node.op.axis):
                homes.setdefault(part, (node.result, index))
    return homes
