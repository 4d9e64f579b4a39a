"""What does the arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

from t7.export import devices
from t7.runtime import passes
from t7.runtime.module import Module

Engine = Callable[[Any], Any]


def engine_for(network: Module, device: str | None, tf32: bool) -> Engine:
    if device is not None:
        return devices.on_device(network, device, tf32=tf32)
    return partial(passes.infer, network)
