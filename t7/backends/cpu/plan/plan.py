"""The steps and the memory for inputs of one shape. It never changes, so threads can share it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.placeholders import (
    ARENA,
    Buffer,
    MovableProgram,
    Placeholder,
    placeholder,
)
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.steps import Frame, KernelStep, stages_for, with_late_checks
from t7.backends.cpu.plan.decisions import deciding_values
from t7.backends.cpu.plan.memory import check_memory, lay_out
from t7.backends.cpu.plan.subpixels import convolve_subpixels
from t7.backends.cpu.rules.fusion import fuse, lower
from t7.limits import require_memory
from t7.runtime import rewriting
from t7.runtime.graph import Graph
from t7.runtime.nested import leaves
from t7.runtime.recording import Value

Array = np.ndarray
_MOST_COPIED, _MOST_KEPT = 1 << 20, 8 << 20  # bytes, by a small plan


def _rewritten(graph: Graph, shared: Any) -> Graph:
    graph = dataclasses.replace(graph, assignments=[])  # inference stores no statistics
    check_memory(graph.largest_result())
    deciding = deciding_values(graph)

    def unless_deciding(rewrite: rewriting.Rewrite) -> rewriting.Rewrite:
        """For one that may change an op's kernel, and so its rounding."""
        return lambda rewriter, node: None if node.result in deciding else rewrite(rewriter, node)

    sharing = rewriting.share_joined_weights(graph, shared)
    folding = rewriting.drop_custom_gradients, sharing, rewriting.fold_constants()
    recasting = rewriting.keep_samples_batched, rewriting.multiply_as_linear, convolve_subpixels
    fusing = *map(unless_deciding, recasting), rewriting.take_maxima_directly
    joining = (
        rewriting.pad_planes_by_concatenation,
        rewriting.take_runs_by_concatenation,
        rewriting.extend_concatenations,
    )
    return rewriting.rewritten(graph, *rewriting.TIDYING, *folding, *fusing, *joining)


class Plan:
    """Takes and gives flat lists of arrays. A frame's regions are the arena, inputs and outputs."""

    def __init__(self, graph: Graph, convolver: Convolver) -> None:
        graph = _rewritten(graph, {} if convolver.shared is None else convolver.shared)
        inputs, outputs = list(leaves(graph.inputs)), list(leaves(graph.outputs))
        ends = [
            placeholder(value.shape, value.dtype, region)
            for region, value in enumerate(inputs + outputs, ARENA + 1)
        ]
        self._input_shapes, self._outputs = [x.shape for x in inputs], ends[len(inputs) :]
        builder = Builder(graph.constants, convolver)
        builder.plan = lambda step: Plan(step, dataclasses.replace(convolver, preparations=[]))
        builder.places.update(zip(inputs, ends, strict=False))
        units = fuse(
            graph, builder, deciding=deciding_values(graph) if convolver.allow_winograd else ()
        )
        for value, output in zip(outputs, self._outputs, strict=True):
            builder.aim(value, output)
        for unit in units:
            lower(unit, builder)
        for value, output in zip(outputs, self._outputs, strict=True):
            builder.move(value, output)
        self.steps = with_late_checks(builder.steps)
        self.arena_size = lay_out(self._find_lifetimes())
        check_memory(self.arena_size)
        self._weights = convolver.prepare()  # other plans can share them while they are held
        self._stages = stages_for(self.steps)
        self._frame_bytes = self.arena_size + sum(value.nbytes for value in outputs)
        copies_little = sum(end.nbytes for end in ends) < _MOST_COPIED
        self._is_small = copies_little and self.arena_size < _MOST_KEPT
        self._idle_frames: list[Frame] = []

    def __str__(self) -> str:
        return "\n".join([*map(str, self.steps), f"in {self.arena_size} bytes"])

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
            step.finished = [*step.finished, value]
        return used

    def start(self, inputs: Sequence[Array]) -> Frame:
        assert [x.shape for x in inputs] == self._input_shapes  # the kernels check no bounds
        require_memory(self._frame_bytes, "this input")  # summed: none is filled before the rest
        regions = [buffers.block(self.arena_size)]
        regions += [np.require(array, requirements=("C", "A")) for array in inputs]
        regions += [buffers.empty(output.shape, output.dtype) for output in self._outputs]
        return Frame(regions)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._is_small:
            return self._run_in_kept_memory(inputs)
        frame = self.start(inputs)
        for stage in self._stages:
            stage(frame)
        return frame.regions[ARENA + 1 + len(inputs) :]

    def run_along(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Once for each position along the first axis, in order. Each array there is in C order."""
        if self._program:
            arena = buffers.block(self.arena_size)
            self._program.run_along(
                [np.broadcast_to(arena, (len(inputs[0]), arena.size)), *inputs, *outputs]
            )
            return
        for time in range(len(inputs[0])):
            for output, result in zip(outputs, self([x[time, ...] for x in inputs]), strict=True):
                output[time] = result

    @functools.cached_property
    def _program(self) -> MovableProgram | None:
        """The whole plan, if it has only kernels."""
        steps = [step for step in self.steps if isinstance(step, KernelStep)]
        is_native = 0 < len(steps) == len(self.steps)
        return MovableProgram([job for step in steps for job in step.jobs]) if is_native else None

    def _run_in_kept_memory(self, inputs: Sequence[Array]) -> list[Array]:
        """Copying a small input and output is quicker than giving the jobs new addresses."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self.start([np.empty(array.shape, array.dtype) for array in inputs])
        region = ARENA
        for array in inputs:
            region += 1
            frame.regions[region][...] = array
        for stage in self._stages:
            stage(frame)
        outputs = [array.copy() for array in frame.regions[region + 1 :]]
        self._idle_frames.append(frame)
        return outputs
