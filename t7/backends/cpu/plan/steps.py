"""The two kinds of step in a plan: jobs for the kernels, and ops that numpy evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job, addresses_in
from t7.backends.cpu.executor.placeholders import MovableProgram, Placeholder
from t7.backends.cpu.plan.memory import ARENA
from t7.backends.cpu.plan.tracing import UnplannedError
from t7.errors import MALFORMED, T7Error
from t7.runtime.graph import Node
from t7.runtime.locations import LayerError, locate
from t7.runtime.recording import Value
from t7.runtime.tape import require_room_for

# Where a value is: in a buffer, in a constant array, or in a call's `results` under this key.
Place = np.ndarray | Value | None


@dataclass(slots=True)
class Call:
    """The memory of one call."""

    regions: list[np.ndarray]
    results: dict[Value, Any]
    programs: dict["KernelRun", Address] = field(default_factory=dict)  # moved into these regions

    def read(self, place: Place) -> Any:
        if isinstance(place, Placeholder):
            return place.within(self.regions)
        return self.results[place] if isinstance(place, Value) else place


@dataclass
class KernelStep:
    nodes: Sequence[Node]
    algorithm: str
    jobs: Sequence[Job]

    def places(self) -> list[Place]:
        return [address.array for job in self.jobs for _, address in addresses_in(job.record)]


class KernelRun:
    """Consecutive KernelSteps, which run in one call without the GIL."""

    def __init__(self, steps: Sequence[KernelStep]) -> None:
        self._program = MovableProgram([job for step in steps for job in step.jobs])

    def __call__(self, call: Call) -> None:
        if self not in call.programs:
            call.programs[self] = self._program.moved(call.regions)
        self._program(call.programs[self])


@dataclass
class NumpyStep:
    """Evaluates its node or, if it has none, only moves a value to its target."""

    nodes: Sequence[Node]
    inputs: Sequence[Place]
    target: Placeholder | Value
    algorithm: str = "numpy"
    finished: Sequence[Value] = ()  # results that no later step reads

    def places(self) -> list[Place]:
        return [*self.inputs, self.target]

    def __call__(self, call: Call) -> None:
        arrays = list(map(call.read, self.inputs))
        result = self._evaluate(self.nodes[0], arrays) if self.nodes else arrays[0]
        if isinstance(self.target, Placeholder):
            call.read(self.target)[...] = result
        else:  # a view of the arena would change under a later step
            arena = call.regions[ARENA]
            borrows = isinstance(result, np.ndarray) and np.may_share_memory(result, arena)
            call.results[self.target] = result.copy(order="K") if borrows else result
        for value in self.finished:
            del call.results[value]

    @staticmethod
    def _evaluate(node: Node, arrays: list[Any]) -> Any:
        try:
            require_room_for(node.result)
            with np.errstate(all="ignore"):
                result = node.op.evaluate(*arrays)
        except (LayerError, UnplannedError):
            raise
        except (T7Error, MemoryError, *MALFORMED) as error:
            raise locate(node.modules, error) from error
        return result if isinstance(result, list) else np.asarray(result)
