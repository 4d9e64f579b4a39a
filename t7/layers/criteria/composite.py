"""Criteria made of other criteria."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, Self

from t7.layers.conventions import items_of
from t7.layers.criteria.base import Criterion
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


class WeightedSum(Criterion):
    child_names = ("criterions",)

    def __init__(self) -> None:
        self.criterions: list[Criterion] = []
        self.weights: list[float] = []

    def add(self, criterion: Criterion, weight: float = 1) -> Self:
        self.criterions = [*self.criterions, criterion]
        self.weights = [*map(float, self.weights), weight]
        return self

    def sum_over(self, pairs: Iterable[Iterable[Any]]) -> Tensor:
        require(len(self.criterions) > 0, "it holds no criteria")
        parts = zip(self.criterions, self.weights, pairs, strict=True)
        losses = (criterion.call(list(pair)) * float(weight) for criterion, weight, pair in parts)
        return functools.reduce(operator.add, losses)


@layer("nn.MultiCriterion")
class MultiCriterion(WeightedSum):
    """A weighted sum of criteria of one input and target. `add(criterion, weight)` adds one.

    Shapes: an input and a target that every criterion takes -> a number.
    """

    def loss(self, input: Any, target: Any) -> Tensor:
        return self.sum_over([(input, target)] * len(self.criterions))


@layer("nn.ParallelCriterion", init=False)
class ParallelCriterion(WeightedSum):
    """A weighted sum of criteria, each of its own input. `add(criterion, weight)` adds one.

    Shapes: a table of inputs, and a table of targets -> a number.
    repeatTarget: take a single target, and give it to every criterion.
    """

    repeatTarget: bool = False

    def __init__(self, repeatTarget: bool = False) -> None:
        super().__init__()
        self.repeatTarget = repeatTarget

    def loss(self, input: Any, target: Any) -> Tensor:
        targets = [target] * len(self.criterions) if self.repeatTarget else self._each(target)
        return self.sum_over(zip(self._each(input), targets, strict=True))

    def _each(self, value: Any) -> list[Any]:
        """One item for each criterion. Lua's `value[i]` also reads a tensor's rows."""
        if isinstance(value, Tensor):
            return [value.select(0, row) for row in range(len(self.criterions))]
        return items_of(value[: len(self.criterions)], len(self.criterions))


@layer("nn.ModuleCriterion")
class ModuleCriterion(Criterion):
    """criterion(inputModule(input), targetModule(target)). Either module may be left out.

    Shapes: what the modules take -> a number.
    castTarget: is only stored.
    """

    child_names = ("inputModule", "targetModule", "criterion")
    criterion: Criterion
    inputModule: Module | None = None
    targetModule: Module | None = None
    castTarget: bool = True

    def loss(self, input: Any, target: Any) -> Tensor:
        input = self.inputModule.call(input) if self.inputModule else input
        target = self.targetModule.call(target) if self.targetModule else target
        return self.criterion.call([input, target])
