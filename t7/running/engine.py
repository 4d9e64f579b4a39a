"""What does the arithmetic: a plain pass, a compiled plan, or one of PyTorch's devices."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from t7.backends.torch import devices
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import leaves

if TYPE_CHECKING:
    from t7.backends.cpu.plan.compiled import Compiled
    from t7.backends.cpu.plan.tiling import Pieces

Engine = Callable[[Any], Any]

_WORTH_A_PLAN = 2**18  # input values: a photo of about 300x300


def engine_for(network: Module, device: str | None, tf32: bool) -> Engine:
    return devices.on_device(network, device, tf32=tf32) if device else _PlannedOncePaid(network)


def pieces_of(engine: Engine, input: np.ndarray) -> "Pieces | None":
    """The output a tile at a time, where the engine would compute it in tiles."""
    if isinstance(engine, _PlannedOncePaid) and input.size >= _WORTH_A_PLAN:
        return engine.compiled.pieces(input)
    return None


class _PlannedOncePaid:
    """Planning costs more than it saves on one small input, and less on a large one or on many."""

    def __init__(self, network: Module) -> None:
        self._network, self._values_seen = network, 0

    def __call__(self, input: Any) -> Any:
        self._values_seen += sum(map(np.size, leaves(input)))
        if self._values_seen < _WORTH_A_PLAN:
            return passes.infer(self._network, input)
        return self.compiled(input)

    @cached_property
    def compiled(self) -> "Compiled":
        from t7.backends.cpu.plan.compiled import compile

        return compile(self._network)
