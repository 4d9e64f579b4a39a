"""CRNN's layers, which take a table with a tensor for each step."""

from typing import Any

from t7.layers.activations import Sigmoid, Tanh
from t7.layers.conventions import items_of
from t7.layers.dropout import Dropout
from t7.layers.linear import Linear
from t7.layers.registry import layer
from t7.layers.shapes import Narrow
from t7.layers.shorthand import added, branches, item, multiplied, series
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.module import Module
from t7.runtime.scanning import scan


def _initialised(unit: Module) -> Module:
    for owner, name in unit._parameter_slots():
        weight = getattr(owner, name)
        weight[...] = 0 if name == "bias" else random.uniform(0.08, *weight.shape)
    return unit


def _at_each_step(unit: Module, steps: list[Any]) -> list[Any]:
    return scan(lambda x, _: (unit.call(x).copy(), []), steps, [])[0]


def _lstm_unit(inputs: int, hidden: int, dropout: float) -> Module:
    """From {x, c, h} to {c, h, h}."""

    def gate(position: int, transfer: Module) -> Module:
        return item(1, Narrow(2, position * hidden + 1, hidden), transfer)

    from_input = item(1, *[Dropout(dropout)] if dropout else [], Linear(inputs, 4 * hidden))
    cell = added(
        multiplied(gate(1, Sigmoid()), item(2)), multiplied(gate(0, Sigmoid()), gate(3, Tanh()))
    )
    return series(
        branches(added(from_input, item(3, Linear(hidden, 4 * hidden))), item(2)),
        branches(cell, gate(2, Sigmoid())),
        branches(item(1), multiplied(item(2), item(1, Tanh()))),
        branches(item(1), item(2), item(2)),
    )


@layer("nn.LstmLayer", init=False)
class LstmLayer(Module):
    """CRNN's LSTM over a table of steps. Each call starts from a state of zeros.

    Shapes: a table of (N, nIn) -> a table of (N, nHidden).
    maxT: the most steps that Torch7 will take; t7 takes any number.
    dropout: the probability of dropping an input. reverse: run from the last step to the first.
    """

    child_names = ("lstmUnit",)
    nHidden: int
    reverse: bool = False

    def __init__(
        self, nIn: int, nHidden: int, maxT: int, dropout: float = 0, reverse: bool = False
    ) -> None:
        self.nHidden, self.maxT, self.dropout, self.reverse = nHidden, maxT, dropout, reverse
        self.lstmUnit = _initialised(_lstm_unit(nIn, nHidden, dropout))

    def compute(self, input: Any) -> list[Any]:
        def step(x: Any, state: list[Any]) -> tuple[Any, list[Any]]:
            *state, output = items_of(self.lstmUnit.call([x, *state]), 3)
            return output, state

        direction, first = -1 if self.reverse else 1, items_of(input)[0]
        zeros = [ops.full((first.shape[0], self.nHidden), 0, first) for _ in range(2)]
        return scan(step, input[::direction], zeros)[0][::direction]


@layer("nn.BiRnnJoin", init=False)
class BiRnnJoin(Module):
    """CRNN's join of two directions: at each step, the sum of a Linear of each.

    Shapes: two tables of (N, nIn), equally long -> a table of (N, nOut).
    maxT: the most steps that Torch7 will take; t7 takes any number.
    """

    child_names = ("joinUnit",)

    def __init__(self, nIn: int, nOut: int, maxT: int) -> None:
        self.maxT = maxT
        self.joinUnit = _initialised(added(item(1, Linear(nIn, nOut)), item(2, Linear(nIn, nOut))))

    def compute(self, input: Any) -> list[Any]:
        forward, backward = map(items_of, items_of(input, 2))
        pairs = zip(forward, items_of(backward, len(forward)), strict=True)
        return _at_each_step(self.joinUnit, list(map(list, pairs)))


@layer("nn.SharedParallelTable", init=False)
class SharedParallelTable(Module):
    """CRNN's container that applies one module to each step.

    Shapes: a table of inputs -> a table of outputs.
    unit: the module. Its weights are drawn afresh, and its biases zeroed.
    maxT: the most steps that Torch7 will take; t7 takes any number.
    """

    child_names = ("unit",)

    def __init__(self, unit: Module, maxT: int) -> None:
        self.unit, self.maxT = _initialised(unit), maxT

    def compute(self, input: Any) -> list[Any]:
        return _at_each_step(self.unit, items_of(input))
