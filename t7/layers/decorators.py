"""Containers of one module, and aids to debugging."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from t7.errors import T7Error
from t7.layers.containers import Container
from t7.layers.conventions import items_of
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.sizes import product, require
from t7.text import printable


@layer("nn.Decorator")
class Decorator(Container):
    """Runs `module`. It is the base of the containers that wrap just one.

    Shapes: those of the module.
    """

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add(module)

    def compute(self, input: Any) -> Any:
        return self.get(1).call(input)


@layer("nn.GPU")
class GPU(Decorator):
    """Runs `module`, wherever the rest of the model runs.

    Shapes: those of the module.
    device, outdevice: Torch7's GPU numbers, which are only stored.
    """

    def __init__(self, module: Module, device: int, outdevice: int | None = None) -> None:
        super().__init__(module)
        self.device, self.outdevice = device, device if outdevice is None else outdevice


@layer("nn.Bottle")
class Bottle(Decorator):
    """Folds the leading dimensions into one batch for `module`, and unfolds them afterwards.

    Shapes: (A, B, ..., D) -> (A, B, ..., D'), for a module that takes (N, D) to (N, D').
    nInputDim, nOutputDim: the dimensions of the module's input and output, by default equal.
    """

    nInputDim: int = 2
    nOutputDim: int = 2

    def __init__(self, module: Module, nInputDim: int = 2, nOutputDim: int | None = None) -> None:
        super().__init__(module)
        self.nInputDim, self.nOutputDim = nInputDim, nOutputDim or nInputDim
        self.dimDelta = self.nInputDim - self.nOutputDim
        self.inShape = np.zeros(self.nInputDim, np.float32)
        self.outShape = np.zeros(self.nOutputDim, np.float32)

    def compute(self, input: Tensor) -> Any:
        extra = input.ndim - self.nInputDim
        if extra <= 0:
            return super().compute(input)
        outer, (rows, *sample) = input.shape[:extra], input.shape[extra:]
        output = super().compute(input.view(product(outer) * rows, *sample))
        expected = f"expected an output of {self.nOutputDim} dimensions, got shape {output.shape}"
        require(output.ndim == self.nOutputDim, expected)
        return output.view(*outer, -1, *output.shape[1:])


@layer("nn.NaN")
class NaN(Decorator):
    """Runs `module`, and raises an error if its output holds a NaN.

    A compiled or exported model does not check.
    Shapes: those of the module.
    id: a number to tell it from other NaN layers; counted up unless given.
    """

    _checks_values = True
    _ids = itertools.count(1)

    def __init__(self, module: Module, id: int | None = None) -> None:
        super().__init__(module)
        self.id = next(self._ids) if id is None else id

    def compute(self, input: Any) -> Any:
        output = super().compute(input)
        if _holds_nan(output):
            raise T7Error(f"NaN found in the {'input' if _holds_nan(input) else 'output'}")
        return output


def _holds_nan(tensors: Any) -> bool:
    arrays = (tensor.bound[1] for tensor in leaves(tensors))
    return any(array is not None and np.isnan(array).any() for array in arrays)


class NamesItsModule(Container):
    """Torch7 also keeps the first of `modules` in a field of its own."""

    @property
    def module(self) -> Module | None:
        return next(iter(self.modules), None)

    def _fields(self) -> dict[Any, Any]:
        return super()._fields() | ({"module": self.module} if self.modules else {})


@layer("nn.Profile")
class Profile(NamesItsModule, Decorator):
    """Runs `module`, without Torch7's timing.

    Shapes: those of the module.
    print_interval, name: are only stored.
    """

    def __init__(self, module: Module, print_interval: int = 100, name: str | None = None) -> None:
        super().__init__(module)
        self.print_interval, self.name = print_interval, name or module.typename
        self.numFwds = self.numBwds = self.summedFwdTime = self.summedBwdTime = 0


@layer("nn.MapTable")
class MapTable(NamesItsModule):
    """Runs a clone of `module` on each item. It makes the clones when it first needs them.

    Shapes: a table of inputs -> a table of as many outputs.
    shared: the clones share their weights and gradients.
    """

    shared: bool = True
    sharedparams: Sequence[str] = ("weight", "bias", "gradWeight", "gradBias")

    def __init__(self, module: Module | None = None, shared: bool = True) -> None:
        super().__init__()
        self.shared, self.sharedparams = shared, list(self.sharedparams)
        if module is not None:
            self.add(module)

    def add(self, module: Module) -> Self:
        require(not self.modules, "a MapTable holds a single module")
        return super().add(module)

    def resize(self, count: int) -> Self:
        shared, missing = self.sharedparams if self.shared else (), range(len(self), count)
        self.modules = self.modules[: max(count, 1)] + [self.get(1).clone(*shared) for _ in missing]
        return self

    def compute(self, input: Any) -> list[Any]:
        items = items_of(input)
        if len(items) > len(self):
            self.resize(len(items))
        return [module.call(item) for module, item in zip(self.modules, items, strict=False)]


@layer("nn.PrintSize")
class PrintSize(Module):
    """The identity, which prints `prefix` and its input's shapes on standard error.

    Shapes: any tensor or table -> the same.
    """

    prefix: str = "PrintSize"

    def compute(self, input: Any) -> Any:
        shapes = map_nested(lambda tensor: tensor.shape, input)
        print(f"{printable(self.prefix)}: {shapes}", file=sys.stderr)
        return input
