"""One op, lowered for inputs of one layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.placeholders import Buffer, Placeholder, strided_placeholder
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.steps import Frame, PackingStep, Step, stages_for
from t7.backends.cpu.rules.fusion import fuse, lower
from t7.runtime import storage
from t7.runtime.graph import Graph, Node
from t7.runtime.ops.base import Op, SeveralResults
from t7.runtime.recording import Memo, Value, enclosing

Layout = tuple[tuple[int, ...], tuple[int, ...], np.dtype]  # with the strides after the shape


_WORTH_KEEPING = 1 << 15  # bytes of weights; fewer are packed as quickly as they are looked up


class Routine:
    """Each input and each new buffer is a region of its own, so the result can outlive the rest."""

    def __init__(self, inputs: list[Placeholder], steps: list[Step], result: Any) -> None:
        self.steps, self._result = steps, result
        given = [array.buffer for array in inputs]
        packing = [
            step for step in steps if isinstance(step, PackingStep) and _is_kept(step, given)
        ]
        rest = [step for step in steps if not any(step is other for other in packing)]
        packed = _new_buffers(packing, given)
        others = _new_buffers(rest, given + packed)
        for region, buffer in enumerate(given + packed + others):
            buffer.region = region
        self._weight_regions = [step.weights.buffer.region for step in packing]
        self._packed_sizes, self._sizes = ([b.size for b in new] for new in (packed, others))
        self._packing, self._stages = stages_for(packing), stages_for(rest)

    def __call__(self, arrays: Sequence[Any]) -> Any:
        regions = [array for array in arrays if array is not None]
        if self._packing:
            regions += self._packed(regions)
        frame = Frame(regions + list(map(buffers.block, self._sizes)))
        for stage in self._stages:
            stage(frame)
        if isinstance(self._result, list):
            return [result.within(frame.regions) for result in self._result]
        return self._result.within(frame.regions)

    def _packed(self, given: list[np.ndarray]) -> list[np.ndarray]:
        """Kept between passes once the same weights have come twice. In training they never do."""
        recording, weights = enclosing(), [given[region] for region in self._weight_regions]
        memo = recording.memo if recording else None
        if memo is None or not all(array.flags.c_contiguous for array in weights):
            return self._pack(given)
        key = self, *(_digest(array, memo) for array in weights)
        packed = memo.recall(key)
        if packed:
            return packed
        fresh = self._pack(given)
        memo.note(key, [] if packed is None else fresh)
        return fresh

    def _pack(self, given: list[np.ndarray]) -> list[np.ndarray]:
        packed = list(map(buffers.block, self._packed_sizes))
        frame = Frame(given + packed)
        for stage in self._packing:
            stage(frame)
        return packed


def _digest(array: np.ndarray, memo: Memo) -> int:
    """Memory that a watch vouches for is read only once."""
    if not (memo.watch and memo.watch.vouches_for(array)):
        return xxh3_64_intdigest(array.data)
    key = memo.watch, storage.address(array), array.nbytes
    digest = memo.recall(key)
    return memo.keep(key, xxh3_64_intdigest(array.data)) if digest is None else digest


def _is_kept(step: PackingStep, given: list[Buffer]) -> bool:
    return step.weights.buffer in given and step.weights.nbytes >= _WORTH_KEEPING


def _new_buffers(steps: Sequence[Step], known: list[Buffer]) -> list[Buffer]:
    places = (place for step in steps for place in step.places())
    used = dict.fromkeys(place.buffer for place in places if isinstance(place, Placeholder))
    return [buffer for buffer in used if buffer not in known]


def lowered(op: Op, layouts: Sequence[Layout | None]) -> Routine | None:
    """None if the op's rule does not serve such inputs."""
    inputs = [layout and Value(layout[0], layout[2]) for layout in layouts]
    places = {
        value: strided_placeholder(*it) for value, it in zip(inputs, layouts, strict=True) if it
    }
    dtypes = [value.dtype for value in inputs if value]
    shapes, is_list = op.shape(*(v and v.shape for v in inputs)), isinstance(op, SeveralResults)
    results = [Value(s, op.result_type(dtypes[0])) for s in (shapes if is_list else [shapes])]
    builder = Builder({}, Convolver(allow_winograd=True))
    builder.places.update(places)
    (unit,) = fuse(Graph(inputs, results, [Node(op, inputs, tuple(results), ())]), builder)
    if isinstance(unit, Node) or len(set(dtypes)) > 1:
        return None
    lower(unit, builder)
    found = list(map(builder.place, results))
    return Routine(list(places.values()), builder.steps, found if is_list else found[0])
