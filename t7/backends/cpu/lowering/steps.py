"""The two kinds of step: jobs for the kernels, and functions that numpy computes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job, addresses_in
from t7.backends.cpu.executor.placeholders import ARENA, MovableProgram, Placeholder
from t7.errors import MALFORMED, T7Error
from t7.runtime.graph import Node
from t7.runtime.locations import LayerError, locate, path_of
from t7.runtime.ops.indexing import checked
from t7.runtime.recording import Value

# Where a value is: in a buffer, in a constant array, or in a frame's `results` under this key.
Place = np.ndarray | Value | None


class UnplannedError(T7Error):
    """The model did something that its plan did not foresee, so it must run eagerly."""


@dataclass(slots=True)
class Frame:
    """The memory of one run."""

    regions: list[np.ndarray]
    results: dict[Value, Any] = field(default_factory=dict)
    programs: dict[MovableProgram, Address] = field(default_factory=dict)  # moved to the regions

    def read(self, place: Place) -> Any:
        if isinstance(place, Placeholder):
            return place.within(self.regions)
        return self.results[place] if isinstance(place, Value) else place


Stage = Callable[[Frame], None]


@dataclass
class Step:
    nodes: Sequence[Node]  # none for a copy
    algorithm: str

    def places(self) -> list[Place]:
        raise NotImplementedError

    def __str__(self) -> str:
        ops = " + ".join(type(node.op).__name__ for node in self.nodes)
        results = ", ".join(str(value) for node in self.nodes[-1:] for value in node.results)
        where = [f"{ops} at {path_of(node.modules)} -> {results}" for node in self.nodes[:1]]
        return ": ".join([self.algorithm, *where])


@dataclass
class KernelStep(Step):
    jobs: Sequence[Job]

    def places(self) -> list[Place]:
        return [address.array for job in self.jobs for _, address in addresses_in(job.record)]


@dataclass
class PackingStep(KernelStep):
    """Lays out weights that are known only at run time. It reads nothing else."""

    weights: Placeholder


@dataclass
class NumpyStep(Step):
    function: Callable[..., Any]  # gives a list if there is not just one target
    inputs: Sequence[Place]
    targets: Sequence[Placeholder | Value]
    finished: Sequence[Value] = ()  # results that no later step reads

    def places(self) -> list[Place]:
        return [*self.inputs, *self.targets]

    def __call__(self, frame: Frame) -> None:
        results = self._computed(list(map(frame.read, self.inputs)))
        for target, result in zip(self.targets, results, strict=True):
            if isinstance(target, Placeholder):
                frame.read(target)[...] = result
            else:  # a view of the arena would change under a later step
                borrows = np.may_share_memory(result, frame.regions[ARENA])
                frame.results[target] = result.copy(order="K") if borrows else np.asarray(result)
        for value in self.finished:
            del frame.results[value]

    def _computed(self, arrays: list[Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                results = self.function(*arrays)
        except (LayerError, UnplannedError):
            raise
        except (T7Error, MemoryError, *MALFORMED) as error:
            if not (self.nodes and self.nodes[0].modules):
                raise
            raise locate(self.nodes[0].modules, error) from error
        return results if isinstance(results, list) else [results]


@dataclass
class IndexCheck(Step):
    """Raises the error that a kernel could only note."""

    faults: Any  # a placeholder of indices, which are 0 if all was well
    size: int

    def places(self) -> list[Place]:
        return [self.faults]

    def __call__(self, frame: Frame) -> None:
        faults = frame.read(self.faults)
        try:
            if any(faults.tolist()):
                checked(faults, self.size)
        except T7Error as error:
            raise locate(self.nodes[0].modules, error) from error


def with_late_checks(steps: Sequence[Step]) -> list[Step]:
    """Each check waits for the end of the kernels that follow it, so that they run in one call."""
    runs = itertools.groupby(steps, lambda step: isinstance(step, KernelStep | IndexCheck))
    return [step for _, run in runs for step in sorted(run, key=lambda s: type(s) is IndexCheck)]


def _kernel_stage(steps: Sequence[KernelStep]) -> Stage:
    program = MovableProgram([job for step in steps for job in step.jobs])

    def run(frame: Frame) -> None:
        moved = frame.programs.get(program)
        if moved is None:
            moved = frame.programs[program] = program.moved(frame.regions)
        program(moved)

    return run


def stages_for(steps: Sequence[Any]) -> list[Stage]:
    """Consecutive KernelSteps run in one call without the GIL. Buffers must have their places."""
    stages: list[Stage] = []
    for is_native, run in itertools.groupby(steps, lambda step: isinstance(step, KernelStep)):
        alike = list(run)
        stages += [_kernel_stage(alike)] if is_native else alike
    return stages
