"""The time that each step of a plan takes."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from t7.backends.cpu.lowering.steps import stages_for
from t7.backends.cpu.plan.compiled import Compiled
from t7.runtime.graph import Node
from t7.runtime.nested import leaves


class StepTime(NamedTuple):
    nodes: Sequence[Node]  # none for a copy
    algorithm: str
    seconds: float  # for one tile


def profile(compiled: Compiled, input: Any, runs: int) -> tuple[list[StepTime], int]:
    """Each step's best time, and the number of tiles. Steps run in order, as caches matter."""
    arrays, route = compiled._route(input)
    if route is None:
        return [], 1
    tiles = [tile.taken for tile in route.tiling.tiles] if route.tiling else [...]
    first = [array[tiles[0]] for array in leaves(route.states.joined(arrays))]
    steps = route.plan.steps
    stages, best = [stages_for([step])[0] for step in steps], [math.inf] * len(steps)
    for _ in range(runs):
        frame = route.plan.start(first)
        for position, stage in enumerate(stages):
            start = time.perf_counter()
            stage(frame)
            best[position] = min(best[position], time.perf_counter() - start)
    pairs = zip(steps, best, strict=True)
    return [StepTime(step.nodes, step.algorithm, seconds) for step, seconds in pairs], len(tiles)
