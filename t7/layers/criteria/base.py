"""Torch7's Criterion protocol, on top of Module's."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import overrides, passes
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.protocol import overridden
from t7.runtime.sizes import Size, require
from t7.runtime.wiring import Wire


@layer("nn.Criterion", init=False)
class Criterion(Module):
    """A loss: a module whose input is the pair (input, target). A subclass writes `loss`.

    Shapes: `forward(input, target)` -> a number. `backward(input, target)` -> the input's shape.
    """

    parameter_names: ClassVar[tuple[str, ...]] = ()

    def loss(self, input: Any, target: Any) -> Tensor:
        raise T7Error("this class has no loss")

    def compute(self, pair: list[Any]) -> Tensor:
        input, target = pair
        return self.loss(input, map_nested(ops.stop_gradient, target))

    def forward(self, input: Any, target: Any = None) -> Any:
        """The loss as a float or, where `reduce` is False, as an array."""
        if "updateOutput" not in overridden(self):
            return Criterion.updateOutput(self, input, target)
        return _number_if_scalar(overrides.own_output(self, self.updateOutput, [input, target]))

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        return _number_if_scalar(passes.forward(self, _pair(input, target)))

    def __call__(self, input: Any = None, target: Any = None) -> Any:
        """Run `forward` or, given graph nodes, make a node for a gModule."""
        if Wire.sources_in(input) is None:
            return self.forward(input, target)
        return ModuleFromCriterion(self)(input)

    def backward(self, input: Any, target: Any = None, gradOutput: Any = None) -> Any:  # type: ignore[override]
        """The input's gradient. `gradOutput` weights the losses of `reduce=False`."""
        if "updateGradInput" not in overridden(self):
            return self._derivative(input, target, gradOutput)
        return _weighted(
            overrides.own_grad_input(self, self.updateGradInput, [input, target]), gradOutput
        )

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        return self._derivative(input, target, None)

    def _derivative(self, input: Any, target: Any, gradOutput: Any) -> Any:
        pair = _pair(input, target)
        if not self._has_ops():
            raise T7Error("a criterion with its own forward pass needs its own updateGradInput")
        if self._call is None or not passes.same_input(self._call, pair):
            passes.forward_for_gradients(self, pair)  # Torch7's criteria need none first
        assert self._call
        seed = np.ones_like(passes.output_of(self._call)) if gradOutput is None else gradOutput
        both = passes.backward(self, pair, seed, 1)
        return both and both[0]

    def _has_ops(self) -> bool:
        return type(self).loss is not Criterion.loss or type(self).compute is not Criterion.compute

    def _forward_as_child(self, input: Any) -> Any:
        return self.forward(*input)

    def _backward_as_child(self, input: Any, gradOutput: Any, scale: float | None) -> Any:
        if overridden(self).isdisjoint(("backward", "updateGradInput")):
            return [self._derivative(input[0], input[1], gradOutput)]
        return [_weighted(self.backward(*input), gradOutput)]

    def _result(self, name: str, of_call: Callable[[passes.Call], Any]) -> Any:
        if name == "output":
            return _number_if_scalar(super()._result(name, of_call))
        return super()._result(name, lambda call: (of_call(call) or [None])[0])


def _weighted(gradInput: Any, gradOutput: Any) -> Any:
    """A criterion's own gradient, times that of its loss."""
    if gradOutput is None:
        return gradInput

    def weighted(grad: Any) -> Any:
        fits = np.size(gradOutput) == 1 or np.shape(gradOutput) == np.shape(grad)
        require(fits, "its own updateGradInput cannot weight each of its losses")
        return grad * np.squeeze(gradOutput) if np.size(gradOutput) == 1 else grad * gradOutput

    return map_nested(lambda grad: None if grad is None else weighted(grad), gradInput)


def _pair(input: Any, target: Any) -> list[Any]:
    return [input, [] if target is None else target]


def _number_if_scalar(loss: Any) -> Any:
    return float(loss) if getattr(loss, "ndim", None) == 0 else loss


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Reduced(Criterion):
    """A loss made of terms: their mean, their sum, or the terms themselves."""

    reduce: bool = True
    sizeAverage = True  # a constructor's argument only in the classes that declare it again

    def __post_init__(self) -> None:
        vars(self).setdefault("sizeAverage", True)

    def total(self, terms: Tensor, count: Tensor | Size | None = None) -> Tensor:
        if not self.reduce:
            return terms
        if not self.sizeAverage:
            return terms.sum()
        return terms.mean() if count is None else terms.sum() / count


def fit_to_input(x: Tensor, target: Any) -> Tensor:
    """The target in the input's shape and type. Torch7 asks only for as many elements."""
    x, target = ops.tensor(x), ops.tensor(target)
    fits = target.size == x.size
    require(fits, f"an input of shape {x.shape} does not fit a target of shape {target.shape}")
    return target.reshape(*x.shape).astype(x.dtype)


@layer("nn.ModuleFromCriterion")
class ModuleFromCriterion(Module):
    """Makes a module of `criterion`, so that a loss can stand inside a network.

    Shapes: [input, target] -> (1,).
    """

    child_names = ("criterion",)
    criterion: Criterion

    def compute(self, input: Any) -> Tensor:
        return self.loss_of(input).reshape(-1)

    def loss_of(self, input: Any) -> Tensor:
        fits = isinstance(input, list) and len(input) in (1, 2)
        require(fits, "expected a table of an input and its target")
        return self.criterion.call([*input, []][:2])


@layer("nn.CriterionTable", init=False)
class CriterionTable(ModuleFromCriterion):
    """Makes a module of `criterion`, whose backward pass takes no notice of `gradOutput`.

    Shapes: [input, target] -> a number.
    """

    def compute(self, input: Any) -> Tensor:
        loss = self.loss_of(input)
        return ops.with_gradient(loss, loss, lambda _, x: ops.full(x.shape, 1, like=x))

    def backward(self, input: Any, gradOutput: Any = None, scale: float = 1) -> Any:
        return super().backward(input, 1.0, scale)

    def updateGradInput(self, input: Any, gradOutput: Any = None) -> Any:
        return super().updateGradInput(input, 1.0)
