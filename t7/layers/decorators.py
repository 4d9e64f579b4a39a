"""Containers of one module."""

from typing import Any

from t7.layers.containers import Container
from t7.layers.registry import layer
from t7.runtime.module import Module


@layer("nn.Decorator")
class Decorator(Container):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add(module)

    def compute(self, input: Any) -> Any:
        return self.get(1).call(input)


@layer("nn.GPU")
class GPU(Decorator):
    """Runs its module on the CPU, like any other."""

    def __init__(self, module: Module, device: int, outdevice: int | None = None) -> None:
        super().__init__(module)
        self.device, self.outdevice = device, device if outdevice is None else outdevice
