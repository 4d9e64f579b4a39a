"""One op, lowered for inputs of one layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.placeholders import Placeholder, strided_placeholder
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.steps import Frame, Step, stages_for
from t7.backends.cpu.rules.fusion import fuse, lower
from t7.runtime.graph import Graph, Node
from t7.runtime.ops.base import Op
from t7.runtime.recording import Value

Layout = tuple[tuple[int, ...], tuple[int, ...], np.dtype]  # with the strides after the shape


class Routine:
    """Each input and each new buffer is a region of its own, so the result can outlive the rest."""

    def __init__(self, inputs: list[Placeholder], steps: list[Step], result: Placeholder) -> None:
        used = [place for step in steps for place in step.places()]
        regions = dict.fromkeys(p.buffer for p in inputs + used if isinstance(p, Placeholder))
        for region, buffer in enumerate(regions):
            buffer.region = region
        self._new_sizes = [buffer.size for buffer in regions][len(inputs) :]
        self.steps, self._stages, self._result = steps, stages_for(steps), result

    def __call__(self, arrays: Sequence[Any]) -> np.ndarray:
        given = [array for array in arrays if array is not None]
        frame = Frame(given + list(map(buffers.block, self._new_sizes)))
        for stage in self._stages:
            stage(frame)
        return self._result.within(frame.regions)


def lowered(op: Op, layouts: Sequence[Layout | None]) -> Routine | None:
    """None if the op's rule does not serve such inputs."""
    inputs = [layout and Value(layout[0], layout[2]) for layout in layouts]
    places = {
        value: strided_placeholder(*it) for value, it in zip(inputs, layouts, strict=True) if it
    }
    dtypes = [value.dtype for value in inputs if value]
    result = Value(
        op.shape(*(value and value.shape for value in inputs)), op.result_type(dtypes[0])
    )
    builder = Builder({}, Convolver(allow_winograd=True))
    builder.places.update(places)
    (unit,) = fuse(Graph(inputs, result, [Node(op, inputs, (result,), ())]), builder)
    if isinstance(unit, Node) or len(set(dtypes)) > 1:
        return None
    lower(unit, builder)
    place = builder.place(result)
    return Routine(list(places.values()), builder.steps, place)
