"""The activation of DeepMind's DQN."""

from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


@layer("nn.Rectifier")
class Rectifier(Module):
    """DQN's name for ReLU: max(x, 0).

    Shapes: any -> the same.
    """

    def compute(self, input: Tensor) -> Tensor:
        return ops.relu(input)
