"""Layers that change a tensor's type."""

from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.recording import current


@layer("nn.Copy")
class Copy(Module):
    dontCast: bool | None = None

    def __init__(
        self,
        intype: str | None = None,
        outtype: str | None = None,
        forceCopy: bool = False,
        dontCast: bool | None = None,
    ) -> None:
        self.dontCast = dontCast

    def compute(self, input: Tensor) -> Tensor:
        return input.astype(current().dtype)
