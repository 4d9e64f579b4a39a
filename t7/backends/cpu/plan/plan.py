"""The steps and the memory for inputs of one shape. It never changes, so threads can share it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.placeholders import Buffer, Placeholder, placeholder
from t7.backends.cpu.jit.target import FLOAT
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.plan.decisions import with_forward_rounding
from t7.backends.cpu.plan.fusion import fuse
from t7.backends.cpu.plan.lowering import Lowering
from t7.backends.cpu.plan.memory import ARENA, check_memory, lay_out
from t7.backends.cpu.plan.simplifying import simplified
from t7.backends.cpu.plan.steps import Call, KernelRun, KernelStep
from t7.limits import require_memory
from t7.runtime.graph import Graph
from t7.runtime.nested import leaves
from t7.runtime.recording import FLOAT32, Value

Array = np.ndarray
_MOST_COPIED, _MOST_KEPT = 1 << 18, 4 << 20  # bytes, by a small plan


class Plan:
    """Takes and gives flat lists of arrays. A call's regions are the arena, inputs and outputs."""

    def __init__(self, graph: Graph, convolver: Convolver) -> None:
        graph = simplified(graph)
        if convolver.allow_winograd:  # as `forward` does
            graph = with_forward_rounding(graph)
        self._inputs: list[Value] = list(leaves(graph.inputs))
        lowering = Lowering(graph, convolver)
        values = lowering.values
        for region, value in enumerate(self._inputs, ARENA + 1):
            in_region = value.dtype == FLOAT32
            values.places[value] = placeholder(value.shape, region) if in_region else value
        outputs, self._outputs = list(leaves(graph.outputs)), list[Any]()
        for region, value in enumerate(outputs, ARENA + 1 + len(self._inputs)):
            is_float32 = value.dtype == FLOAT32
            self._outputs.append(placeholder(value.shape, region) if is_float32 else None)
            values.aim(value, self._outputs[-1])
        for step in fuse(graph):
            lowering.add(step)
        for position, value in enumerate(outputs):
            if self._outputs[position] is None:
                self._outputs[position] = values.place(value)
            else:
                values.move(value, self._outputs[position])
        self.steps = values.steps
        self.arena_size = lay_out(self._find_lifetimes())
        check_memory(self.arena_size)
        self._weights = convolver.prepare()  # other plans can share them while they are held
        self._stages = stages_for(self.steps)
        self._call_bytes = self.arena_size + sum(value.nbytes for value in outputs)
        ends = [*self._inputs, *outputs]
        copies_little = sum(value.nbytes for value in ends) < _MOST_COPIED
        is_float32 = all(value.dtype == FLOAT32 for value in ends)
        self._is_small = is_float32 and copies_little and self.arena_size < _MOST_KEPT
        self._idle_calls: list[Call] = []

    def _find_lifetimes(self) -> dict[Buffer, list[int]]:
        """The steps that use each of the arena's buffers. Tells steps what they may free."""
        used: dict[Buffer, list[int]] = {}
        last_users: dict[Value, Any] = {}
        for position, step in enumerate(self.steps):
            for place in step.places():
                if isinstance(place, Placeholder) and place.buffer.region == ARENA:
                    used.setdefault(place.buffer, []).append(position)
                elif isinstance(place, Value):
                    last_users[place] = step
        for value, step in last_users.items():
            if not any(value is output for output in self._outputs):
                step.finished = [*step.finished, value]
        return used

    def start(self, inputs: Sequence[Array]) -> Call:
        require_memory(self._call_bytes, "this input")  # summed, as none is filled before the rest
        regions = [buffers.empty([self.arena_size // FLOAT])]
        regions += [np.require(array, requirements=("C", "A")) for array in inputs]
        regions += [
            buffers.empty(output.shape if isinstance(output, Placeholder) else [0])
            for output in self._outputs
        ]
        return Call(regions, dict(zip(self._inputs, inputs, strict=True)))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._is_small:
            return self._run_in_kept_memory(inputs)
        call = self.start(inputs)
        for stage in self._stages:
            stage(call)
        return [
            call.regions[output.buffer.region]
            if isinstance(output, Placeholder)
            else np.array(call.read(output), order="C")
            for output in self._outputs
        ]

    def _run_in_kept_memory(self, inputs: Sequence[Array]) -> list[Array]:
        """Copying a small input and output is quicker than giving the jobs new addresses."""
        try:
            call = self._idle_calls.pop()
        except IndexError:
            call = self.start([np.empty(array.shape, FLOAT32) for array in inputs])
        region = ARENA
        for array in inputs:
            region += 1
            call.regions[region][...] = array
        for stage in self._stages:
            stage(call)
        outputs = [array.copy() for array in call.regions[region + 1 :]]
        self._idle_calls.append(call)
        return outputs


def stages_for(steps: Sequence[Any]) -> list[Callable[[Call], None]]:
    stages: list[Callable[[Call], None]] = []
    for kind, run in itertools.groupby(steps, type):
        alike = list(run)
        stages += [KernelRun(alike)] if kind is KernelStep else alike
    return stages
