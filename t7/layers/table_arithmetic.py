"""Layers that combine the tensors of a table into one."""

import functools
import operator
from typing import Any

from t7.layers.conventions import in_place_if, items_of, shaped_like
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module


def _aligned(input: Any, count: int | None = None) -> list[Tensor]:
    first, *others = items_of(input, count)
    return [first.copy(), *(shaped_like(other, first) for other in others)]


@layer("nn.CAddTable")
class CAddTable(Module):
    inplace: bool = False

    def compute(self, input: Any) -> Tensor:
        total, *others = items_of(input)
        total = total if self.inplace else total.copy()
        for other in others:
            total = in_place_if(self.inplace, total, total + shaped_like(other, total))
        return total


@layer("nn.CMulTable")
class CMulTable(Module):
    def compute(self, input: Any) -> Tensor:
        return functools.reduce(operator.mul, _aligned(input))
