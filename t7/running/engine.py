"""What does the arithmetic: a plain pass, a compiled plan, or one of PyTorch's devices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from t7.backends.torch import devices
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import leaves

Engine = Callable[[Any], Any]

_WORTH_A_PLAN = 2**18  # input values: a photo of about 300x300


def engine_for(network: Module, device: str | None, tf32: bool) -> Engine:
    return devices.on_device(network, device, tf32=tf32) if device else _PlannedOncePaid(network)


class _PlannedOncePaid:
    """Planning costs more than it saves on one small input, and less on a large one or on many."""

    def __init__(self, network: Module) -> None:
        self._network, self._values_seen = network, 0
        self._compiled: Engine | None = None

    def __call__(self, input: Any) -> Any:
        self._values_seen += sum(map(np.size, leaves(input)))
        if self._values_seen < _WORTH_A_PLAN:
            return passes.infer(self._network, input)
        if self._compiled is None:
            from t7.backends.cpu.plan.compiled import compile

            self._compiled = compile(self._network)
        return self._compiled(input)
