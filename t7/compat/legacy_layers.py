"""Layers that a script writes itself, as subclasses of torch.legacy.nn's Module."""

import abc
from typing import Any, Self

import numpy as np
import torch

from t7.compat.legacy_values import Twin, from_legacy
from t7.runtime import module
from t7.runtime.nested import map_nested

_SHARED = ("weight", "bias", "gradWeight", "gradBias")


class Module(Twin, abc.ABC):
    """Write `updateOutput` on torch tensors and, to train, the two backward methods."""

    train = True

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        layer = super().__new__(cls)
        layer._source = ScriptLayer(layer)
        return layer

    def __init__(self) -> None:
        self.output, self.gradInput = torch.empty(0), torch.empty(0)

    def updateOutput(self, input: Any) -> Any:
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """Nothing, for a layer without weights."""

    def forward(self, input: Any) -> Any:
        return self.updateOutput(input)

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        self.updateGradInput(input, gradOutput)
        self.accGradParameters(input, gradOutput, scale)
        return self.gradInput

    def training(self) -> None:
        self.train = True

    def evaluate(self) -> None:
        self.train = False


class ScriptLayer(module.Module):
    """Stands for such a layer in a t7 network."""

    def __init__(self, layer: Module) -> None:
        self.layer, self.typename = layer, f"nn.{type(layer).__name__}"

    def share_parameters(self) -> None:
        for name in _SHARED:
            if isinstance(tensor := vars(self.layer).get(name), torch.Tensor):
                setattr(self, name, from_legacy(tensor))

    def updateOutput(self, input: Any) -> Any:
        return _arrays(self.layer.updateOutput(_tensors(input)))

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return _arrays(self.layer.updateGradInput(*_tensors([input, gradOutput])))

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self.layer.accGradParameters(_tensors(input), _tensors(gradOutput), scale)

    def _switch_mode(self, train: bool) -> None:
        self.train = train
        (self.layer.training if train else self.layer.evaluate)()

    def _convert_fields(self, converter: Any) -> None:
        for name, value in vars(self.layer).items():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                setattr(self.layer, name, torch.from_numpy(converter(from_legacy(value))))
        self.share_parameters()


def _tensors(arrays: Any) -> Any:
    return map_nested(lambda array: torch.from_numpy(np.array(array)), arrays)


def _arrays(tensors: Any) -> Any:
    """Copies, since such a layer writes each result over its last."""
    return map_nested(np.array, from_legacy(tensors))
