"""Weights kept as a direction `v` and a length `g` for each output."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from t7.errors import T7Error
from t7.layers.decorators import Decorator
from t7.layers.enclosing import Enclosing
from t7.layers.linear import Linear
from t7.layers.registry import layer
from t7.layers.weighted import blank
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.protocol import overridden

_SQUARED_EPS = 1e-4

Kind = TypeVar("Kind", bound=Linear)


def _like(source: Linear, kind: type[Kind]) -> Kind:
    """A new layer with the sizes, the type and the bias of another."""
    outputs, inputs = source.weight.shape
    module = kind(inputs, outputs)
    module.bias = None if source.bias is None else source.bias.copy()
    return module.double() if source.weight.dtype == np.float64 else module.float()


@layer("nn.LinearWeightNorm")
class LinearWeightNorm(Linear):
    """A Linear whose weight is g * v / |v|, with a direction v and a length g for each output.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    bias: learn a bias. eps: the least that |v| is taken to be.
    """

    parameter_names = ("v", "g", "bias")
    eps: float = 1e-16

    def __init__(
        self, inputSize: int, outputSize: int, bias: bool = True, eps: float = 1e-16
    ) -> None:
        self.inputSize, self.outputSize, self.eps = inputSize, outputSize, eps
        self.v, self.g = blank(outputSize, inputSize), blank(outputSize, 1)
        super().__init__(inputSize, outputSize, bias)

    @classmethod
    def fromLinear(cls, linear: Linear) -> Self:
        return _like(linear, cls).initFromWeight(linear.weight)

    def toLinear(self) -> Linear:
        linear = _like(self, Linear)
        linear.weight[...] = self._fields()["weight"]
        return linear

    def reset(self, stdv: float | None = None) -> Self:
        return super().reset(stdv).initFromWeight()

    def initFromWeight(self, weight: np.ndarray | None = None) -> Self:
        self.v[...] = self.weight if weight is None else weight
        self.g[...] = self._lengths()
        return self

    def _lengths(self) -> np.ndarray:
        return np.linalg.norm(self.v, axis=1, keepdims=True).clip(self.eps)

    def compute(self, input: Tensor) -> Tensor:
        v = ops.tensor(self.v)
        lengths = ops.clamp(ops.sqrt((v**2).sum(1, keepdims=True)), low=self.eps)
        return ops.linear(input, v * (self.g / lengths), self.bias)

    def _fields(self) -> dict[Any, Any]:
        """In evaluate mode Torch7 trusts the stored weight, so that must be up to date."""
        lengths = self._lengths()
        scale = self.g / lengths
        return super()._fields() | {"norm": lengths, "scale": scale, "weight": self.v * scale}


@layer("nn.WeightNorm")
class WeightNorm(Enclosing, Decorator):
    """Runs `module` on the weight g * v / |v|, and learns v and g in its place.

    It draws v afresh, and zeroes the bias.
    Shapes: those of the module.
    outputDim: the dimension of the weight, from 1, whose slices each have a length in g.
    """

    parameter_names = ("v", "g", "bias")
    outputDim: int = 1
    bias: np.ndarray | None = None

    def __init__(self, module: Module, outputDim: int = 1) -> None:
        super().__init__(module)
        weight = vars(module).get("weight")
        if weight is None or not 1 <= outputDim <= weight.ndim:
            raise T7Error(f"{module.typename} has no weight with a dimension {outputDim}")
        shape = np.moveaxis(weight, outputDim - 1, 0).shape
        self.outputDim, self.otherDims = outputDim, weight.size // shape[0]
        self.viewIn = np.array([shape[0], self.otherDims])
        self.viewOut, self.weightSize = np.array(shape), np.array(weight.shape)
        self.v, self.g = np.zeros(shape, weight.dtype), np.zeros((shape[0], 1), weight.dtype)
        self.bias = vars(module).get("bias")
        self.reset()

    def reset(self, stdv: float | None = None) -> Self:
        self.v[...] = random.normal(stdv or (2 / self.v[0].size) ** 0.5, *self.v.shape)
        self.g[...] = np.linalg.norm(self.v.reshape(len(self.v), -1), axis=1).reshape(self.g.shape)
        if self.bias is not None:
            self.bias.fill(0)
        return super().reset(stdv)

    def _children(self) -> list[tuple[str, Module]]:
        return []

    def inner_modules(self) -> list[Module]:
        return self.modules

    def compute(self, input: Any) -> Any:
        if overridden(self.get(1)):
            raise T7Error("it cannot give a weight to a layer with passes of its own")
        rows = ops.tensor(self.v).reshape(len(self.v), -1)
        lengths = ops.sqrt((rows**2).sum(1, keepdims=True) + _SQUARED_EPS)
        weight = (rows * (ops.tensor(self.g).reshape(-1, 1) / lengths)).reshape(*self.v.shape)
        axes = list(range(1, weight.ndim))
        axes.insert(self.outputDim - 1, 0)
        return self._module_with(weight.transpose(*axes), train=self.train).compute(input)

    def _module_with(self, weight: Tensor | None, **others: Any) -> Module:
        module = self.get(1)
        stand_in = type(module).__new__(type(module))
        vars(stand_in).update(vars(module), weight=weight, bias=self.bias, **others)
        return stand_in

    def _set_fields(self, fields: Mapping[Any, Any]) -> None:
        super()._set_fields(fields)
        self.v = self.v.reshape(tuple(self.viewOut))

    def _fields(self) -> dict[Any, Any]:
        """Torch7 rebuilds the weight as it reads, in buffers that must already be there."""
        fields, rows = super()._fields(), len(self.v)
        matrices = {
            name: fields[name].reshape(rows, -1)
            for name in ("v", "gradV")
            if np.size(fields.get(name, ()))
        }
        buffers = {name: np.zeros(rows, self.v.dtype) for name in ("_norm", "_scale")}
        module = self._module_with(None, gradWeight=None, gradBias=fields.get("gradBias"))
        return fields | matrices | buffers | {"modules": [module]}

    def _summary(self) -> str:
        return self.get(1)._heading()
