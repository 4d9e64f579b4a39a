"""How Lua calls the library: `torch.add(x, y)`, `torch.add(result, x, y)` and `x:add(y)`.

A function's arguments are declared as a regular expression over their kinds: T for a tensor,
S a storage, n a number, b a boolean, s a string, t a table, f a function and x for nil.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from t7.errors import T7Error
from t7.lua.tensors.folding import folding
from t7.lua.tensors.storage import Storage, converted
from t7.lua.tensors.view import View, numbers
from t7.runtime.recording import FLOAT32, FLOAT64
from t7.runtime.tape import as_tensor
from t7.runtime.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # of the package torch
METHODS: dict[str, Callable[..., Any]] = {}  # of tensors

_KINDS = {
    View: ("T", "tensor"),
    Storage: ("S", "storage"),
    int: ("n", "number"),
    float: ("n", "number"),
    bool: ("b", "boolean"),
    str: ("s", "string"),
    list: ("t", "table"),
    type(None): ("x", "nil"),
}
_OTHER = "f", "object"


def kinds_of(arguments: Sequence[Any]) -> str:
    return "".join([_KINDS.get(type(argument), _OTHER)[0] for argument in arguments])


def misuse(name: str, arguments: Sequence[Any]) -> T7Error:
    given = ", ".join(_KINDS.get(type(argument), _OTHER)[1] for argument in arguments)
    return T7Error(f"{name} cannot take ({given})")


def method(names: str, pattern: str) -> Callable[[Function], Function]:
    """Declare a function that works on the views themselves. It is in `torch` too."""
    kinds = re.compile(pattern)

    def declare(function: Function) -> Function:
        def call(name: str, *arguments: Any) -> Any:
            given = kinds_of(arguments)
            if not (taken := kinds.fullmatch(given) or kinds.match(given)):
                raise misuse(name, arguments)
            return function(*arguments[: taken.end()])  # Lua drops those that are left over

        for name in names.split():
            FUNCTIONS[name] = METHODS[name] = partial(call, name)
        return function

    return declare


def maths(name: str, pattern: str, **options: Any) -> Callable[[Function], Function]:
    """Declare a function from Tensors to Tensors, or to a number. See `Maths` for the options."""

    def declare(function: Function) -> Function:
        declared = Maths(name, re.compile(pattern), function, **options)
        FUNCTIONS[name] = partial(declared.call, False)
        METHODS[name] = partial(declared.call, declared.in_place)
        return function

    return declare


@dataclass(frozen=True)
class Maths:
    """The tensors that are to hold its results may come before its arguments."""

    name: str
    pattern: re.Pattern[str]
    function: Callable[..., Any]
    in_place: bool = False  # whether the method's result is its own tensor
    types: tuple[np.dtype | None, ...] = (None,)  # of its results; None for its first tensor's
    adds: bool = False  # whether it adds something to its first argument
    takes_views: bool = False  # since it may not need all their numbers

    def call(self, in_place: bool, *arguments: Any) -> Any:
        kinds = kinds_of(arguments)
        for count in range(len(self.types) + 1):
            if kinds[:count] == "T" * count and self.pattern.fullmatch(kinds, count):
                break
        else:
            raise misuse(self.name, arguments)
        results, given = list(arguments[: count or in_place]), arguments[count:]
        dtype = _first_type(given)
        if dtype.kind != "f" and self.in_place and kinds[count : count + 1] == "T":
            given = tuple(int(x) if isinstance(x, float) else x for x in given)  # as C takes them
        operands = list(given) if self.takes_views else list(map(operand, given))
        if self.adds and results and results[0] is given[0] and results[0].layout.may_repeat:
            return self._add_each(results[0], operands[1:])
        values = self.function(*operands)
        if not isinstance(values, Tensor | tuple):
            return values
        values = values if isinstance(values, tuple) else (values,)
        results += [View.zeros((), kind or dtype) for kind in self.types[len(results) :]]
        return tuple(map(View.become, results, values))

    def _add_each(self, total: View, operands: Sequence[Any]) -> View:
        """An element that a view repeats gets every term, which is how layers sum gradients."""
        terms = numbers(self.function(as_tensor(np.zeros(total.shape, total.dtype)), *operands))
        total.numbers()
        np.add.at(total.storage.writable(), total.layout.positions(), converted(terms, total.dtype))
        return total


def _first_type(arguments: Sequence[Any]) -> np.dtype:
    for argument in arguments:
        first = argument[0] if isinstance(argument, list) and argument else argument
        if isinstance(first, View):
            return first.dtype
    return folding().dtype


def operand(argument: Any) -> Any:
    """The ops compute in floating types, so integers get one that holds them exactly."""
    if isinstance(argument, list):
        return list(map(operand, argument))
    if not isinstance(argument, View):
        return argument
    x = argument.read()
    if x.dtype.kind == "f" and x.dtype.itemsize >= 4:
        return x
    return x.astype(FLOAT64 if x.dtype.itemsize >= 4 else FLOAT32)


def numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    """A numpy function that no op stands for. In a trace, it can work only on constants."""

    def lifted(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(lifted, result))
        return as_tensor(result) if np.ndim(result) else np.asarray(result).item()

    def call(*operands: Any) -> Any:
        folding().fix_sizes()
        return lifted(function(*(numbers(x) if isinstance(x, Tensor) else x for x in operands)))

    return call


def axis_in(x: Tensor, dimension: float | None) -> int:
    """The axis for one of Lua's dimensions. Without one, the last."""
    if dimension is not None and not 1 <= dimension <= x.ndim:
        raise T7Error(f"shape {x.shape} has no dimension {dimension}")
    return x.ndim - 1 if dimension is None else int(dimension) - 1
