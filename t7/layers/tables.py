"""Layers that make, take apart and rearrange tables."""

from typing import Any

from t7.layers.conventions import axis_of, items_of, position_of, without_axis
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import leaves


@layer("nn.JoinTable")
class JoinTable(Module):
    dimension: int
    nInputDims: int | None = None

    def compute(self, input: Any) -> Tensor:
        parts = items_of(input)
        return ops.concatenate(parts, axis_of(parts[0], self.dimension, self.nInputDims))


@layer("nn.SplitTable")
class SplitTable(Module):
    dimension: int
    nInputDims: int | None = None

    def compute(self, input: Tensor) -> list[Tensor]:
        axis = axis_of(input, self.dimension, self.nInputDims)
        parts = (input.view_part(axis, position, 1) for position in range(input.shape[axis]))
        return [without_axis(part, axis) for part in parts]


@layer("nn.SelectTable")
class SelectTable(Module):
    index: int

    def compute(self, input: Any) -> Any:
        if isinstance(input, Tensor):  # Lua indexes a tensor as it does a table
            part = input.view_part(0, position_of(self.index, input.shape[0]), 1)
            return without_axis(part, 0)
        return input[position_of(self.index, len(items_of(input)))]


@layer("nn.FlattenTable")
class FlattenTable(Module):
    def compute(self, input: Any) -> list[Tensor]:
        return list(leaves(items_of(input)))
