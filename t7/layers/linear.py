"""Fully connected layers."""

from t7.layers.weighted import Weighted
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor


@layer("nn.Linear", init=False)
class Linear(Weighted):
    def __init__(self, inputSize: int, outputSize: int, bias: bool = True) -> None:
        self.initialise((outputSize, inputSize), outputSize, fan_in=inputSize)
        if not bias:
            self.noBias()

    def compute(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)

    def summary(self) -> str:
        sizes = " -> ".join(map(str, self.weight.shape[::-1]))
        return sizes if self.bias is not None else f"{sizes}, no bias"
