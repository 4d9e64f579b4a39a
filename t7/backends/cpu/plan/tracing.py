"""Tracing for real inputs. A layer that cannot be traced becomes one op, which runs it eagerly."""

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.lowering.steps import UnplannedError
from t7.errors import T7Error
from t7.runtime import random
from t7.runtime.graph import Graph, Input, Node, Trace
from t7.runtime.loans import borrowed
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested, refill
from t7.runtime.ops.base import Array, Op, op
from t7.runtime.protocol import is_built_in
from t7.runtime.recording import Bound, Computation, Value
from t7.runtime.tape import Eager, as_tensor, require_room_for, to_arrays
from t7.runtime.tensor import NotTraceable, Tensor


def _only_routes(module: Module) -> bool:
    """Any other parent may share state with a child."""
    return module._only_routes and is_built_in(module.compute)


@op
class RunEagerly(Op):
    """Gives the list of a module's outputs."""

    modules: tuple[Module, ...]  # from the model down to it
    nesting: Any  # of its input
    dtype: np.dtype
    expected: Sequence[tuple[tuple[int, ...], np.dtype]] = ()
    is_pure, has_effects = False, True

    def run(self, module: Module, arrays: Sequence[Array]) -> tuple[Any, bool]:
        """The output, and whether it is a view of the whole of the one input."""
        recording = Eager(self.dtype)
        recording.stack += self.modules[:-1]
        with recording.active():
            tensors = list(map(as_tensor, arrays))
            before = [tensor.value for tensor in tensors]
            output = module.call(refill(self.nesting, tensors))
            if before != [tensor.value for tensor in tensors]:
                raise UnplannedError("a layer changed its input in place")
            is_whole = isinstance(output, Tensor) and [output.size] == [x.size for x in tensors]
            return to_arrays(output), is_whole and output.shares_storage(tensors[0])

    def evaluate(self, *arrays: Array) -> Any:
        outputs = list(leaves(self.run(self.modules[-1], arrays)[0]))
        if [(array.shape, array.dtype) for array in outputs] != self.expected:
            raise UnplannedError("a layer's output changed its shape")
        return outputs


class ShapeTrace(Trace):
    def admit(self, result: Value) -> None:
        """A result that is too large may yet be computed in tiles."""

    def leaf(self, array: Array, owner: Module | None, name: str | None) -> Value:
        value = super().leaf(array, owner, name)
        if self.graph.constants.get(value) is array:
            self.graph.constants[value] = borrowed(array)
        return value

    def assign(self, target: Array, bound: Bound) -> None:
        super().assign(target, bound)
        self.graph.assignments.clear()  # a plan makes none

    def compute(self, module: Module, input: Any) -> Any:
        if module._checks_values:
            raise NotTraceable("it checks its output's values")
        return module.compute(input)

    def follow_arrays(self, model: Module, arrays: Any) -> Graph:
        return self.follow(model, map_nested(lambda x: Input(x.shape, x.dtype), arrays))


class TolerantTrace(ShapeTrace):
    """Learns an untraceable layer's shapes by running a copy of it on the real inputs."""

    def follow_arrays(self, model: Module, arrays: Any) -> Graph:
        self._arrays = list(leaves(arrays))
        self._numbers: dict[Value | None, Any] = {None: None}
        return super().follow_arrays(model, arrays)

    def run(self, module: Module, input: Any, instead: Computation | None = None) -> Any:
        if (_only_routes(module) and not instead) or not all(map(_only_routes, self.stack)):
            return super().run(module, input, instead)
        values = map_nested(lambda tensor: tensor.value, input)
        try:
            return super().run(module, input, instead)
        except T7Error as error:
            if not isinstance(error.__cause__ or error, NotTraceable):
                raise
        if values != map_nested(lambda tensor: tensor.value, input):
            raise UnplannedError("a layer changed its input in place")
        output, is_view = self._stand_in(module, values)
        return next(leaves(input)).viewed_as(output) if is_view else output

    def _stand_in(self, module: Module, values: Any) -> tuple[Any, bool]:
        inputs = list(leaves(values))
        eagerly = RunEagerly((*self.stack, module), values, self.dtype)
        with random.drawing_from(0):
            arrays, is_view = eagerly.run(copy.deepcopy(module), self._evaluate(inputs))
        expected = [(array.shape, array.dtype) for array in leaves(arrays)]
        outputs = tuple(itertools.starmap(Value, expected))
        self._numbers.update(zip(outputs, leaves(arrays), strict=True))
        eagerly = dataclasses.replace(eagerly, expected=expected)
        self.graph.nodes.append(Node(eagerly, inputs, outputs, eagerly.modules))
        return refill(arrays, [Tensor((value, None)) for value in outputs]), is_view

    def _evaluate(self, values: list[Value]) -> list[Array]:
        numbers = self._numbers
        numbers.update(zip(leaves(self.graph.inputs), self._arrays, strict=True))
        numbers.update(self.graph.constants.items())
        for node in Graph(outputs=values, nodes=self.graph.nodes).needed_nodes():
            if not all(result in numbers for result in node.results):
                for result in node.results:
                    Trace.admit(self, result)
                    require_room_for(result)
                numbers.update(node.evaluate(numbers))
        return [numbers[value] for value in values]
