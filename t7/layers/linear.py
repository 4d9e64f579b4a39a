"""Fully connected layers."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from t7.layers.containers import ParallelTable, Sequential
from t7.layers.conventions import items_of
from t7.layers.lookup import LookupTable
from t7.layers.reductions import Max
from t7.layers.registry import layer
from t7.layers.shapes import Identity, View
from t7.layers.table_arithmetic import MM
from t7.layers.weighted import Weighted
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require, require_same


@layer("nn.Linear", init=False)
class Linear(Weighted):
    """A fully connected layer: x @ weight.T + bias.

    Shapes: ([N,] inputSize) -> ([N,] outputSize). The weight is (outputSize, inputSize).
    bias: learn a bias.
    """

    def __init__(self, inputSize: int, outputSize: int, bias: bool = True) -> None:
        self.initialise((outputSize, inputSize), outputSize)
        if not bias:
            self.noBias()

    def fan_in(self) -> int:
        return self.weight.shape[1]

    def compute(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)

    def _summary(self) -> str:
        sizes = " -> ".join(map(str, self.weight.shape[::-1]))
        return sizes if self.bias is not None else f"{sizes}, no bias"


@layer("nn.Bilinear")
class Bilinear(Weighted):
    """a @ weight[k] @ b + bias[k], for each output k.

    Shapes: [a (N, inputSize1), b (N, inputSize2)] -> (N, outputSize).
    bias: learn a bias.
    """

    def __init__(
        self, inputSize1: int, inputSize2: int, outputSize: int, bias: bool = True
    ) -> None:
        self.initialise((outputSize, inputSize1, inputSize2), outputSize)
        if not bias:
            self.noBias()

    def fan_in(self) -> int:
        return self.weight.shape[1]

    def compute(self, input: list[Tensor]) -> Tensor:
        left, right = items_of(input, 2)
        outputs, lefts, rights = self.weight.shape
        require(left.ndim == 2, f"expected a matrix, got shape {left.shape}")
        require_same(left.shape, (right.shape[0], lefts), "a first input")
        halfway = ops.linear(right, ops.tensor(self.weight).reshape(-1, rights))
        output = (halfway.reshape(-1, outputs, lefts) @ left.unsqueeze(2)).squeeze(2)
        return output if self.bias is None else output + self.bias

    def _summary(self) -> str:
        return "{1} x {2} -> {0}".format(*self.weight.shape)


@layer("nn.PartialLinear")
class PartialLinear(Linear):
    """A Linear that computes only the 1-based outputs given to `setPartition`: at first, all.

    Shapes: (N, inputsize) -> (N, the number chosen of the `outputsize`).
    bias: learn a bias.
    """

    def __init__(self, inputsize: int, outputsize: int, bias: bool = True) -> None:
        self.inputsize, self.outputsize = inputsize, outputsize
        self.weight = random.normal(1, outputsize, inputsize)
        self.bias = np.zeros((1, outputsize), np.float32) if bias else None
        self.partition = self.allcolumns = np.arange(1, outputsize + 1, dtype=np.float32)

    def setPartition(self, indices: ArrayLike) -> Self:
        self.partition = np.asarray(indices, self.allcolumns.dtype)
        return self

    def resetPartition(self) -> Self:
        return self.setPartition(self.allcolumns)

    def compute(self, input: Tensor) -> Tensor:
        chosen = self.partition - 1
        bias = None if self.bias is None else ops.take(self.bias, chosen, 1).reshape(-1)
        return ops.linear(input, ops.take(self.weight, chosen, 0), bias)

    def _set_fields(self, fields: Mapping[Any, Any]) -> None:
        super()._set_fields(fields)
        if network := vars(self).pop("network", None):
            stored = network[0][1]._fields()
            self.weight, self.gradWeight = stored["weight"], stored.get("gradWeight")

    def _fields(self) -> dict[Any, Any]:
        fields = super()._fields()
        weights = {name: fields.pop(name, None) for name in ("weight", "gradWeight")}
        lookup = ParallelTable().add(Identity()).add(LookupTable._from_fields(weights))
        return fields | {"network": Sequential().add(lookup).add(MM(False, True))}


@layer("nn.Maxout")
class Maxout(Sequential):
    """For each output, the largest of `maxoutNumber` linear functions of the input.

    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    preprocess: a module to run before the maximum, on ([N,] maxoutNumber, outputSize).
    """

    def __init__(
        self, inputSize: int, outputSize: int, maxoutNumber: int, preprocess: Module | None = None
    ) -> None:
        pieces = View(maxoutNumber, outputSize).setNumInputDims(1)
        steps = Linear(inputSize, outputSize * maxoutNumber), pieces, preprocess, Max(1, 2)
        self.modules = [step for step in steps if step is not None]
