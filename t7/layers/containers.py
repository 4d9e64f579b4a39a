"""Modules that hold other modules."""

import copy
from typing import Any, Self, overload

from t7.errors import T7Error
from t7.layers.conventions import axis_of, indexable, items_of, joined, slices_of
from t7.layers.registry import layer
from t7.runtime import functions as ops
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.sizes import maximum, require
from t7.runtime.tensor import Tensor


@layer("nn.Container", init=False)
class Container(Module):
    """The base of the modules that hold a list of others. It computes nothing itself.

    Python's indexing counts from 0. `get`, `insert` and `remove` count from 1, as in Lua.
    Shapes: each subclass has its own.
    """

    child_names = ("modules",)

    def __init__(self) -> None:
        self.modules: list[Module] = []

    def add(self, module: Module) -> Self:
        return self.insert(module)

    def insert(self, module: Module, index: int | None = None) -> Self:
        """Put a module at a 1-based position, or at the end."""
        if hasattr(type(module), "_insert_into"):  # one of `load_lua`'s, which wraps the result
            return module._insert_into(self, index)
        position = self._position(index, len(self) + 1)
        self.modules.insert(position, _checked(module))
        self._edited()
        return self

    def remove(self, index: int | None = None) -> Self:
        """Take out the module at a 1-based position, or the last one."""
        del self[self._position(index, len(self))]
        return self

    def get(self, index: int) -> Module:
        return self.modules[self._position(index, len(self))]

    def size(self) -> int:
        return len(self)

    @staticmethod
    def _position(index: int | None, last: int) -> int:
        index = last if index is None else index
        if not 1 <= index <= last:
            raise T7Error(f"position {index} is outside 1..{last}: Torch7's methods count from 1")
        return index - 1

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        """A child or, for a slice, a container of the same kind that shares those children."""
        if not isinstance(index, slice):
            return self.modules[index]
        part = copy.copy(self)
        part.modules = self.modules[index]
        return part

    def __setitem__(self, index: int, module: Module) -> None:
        self.modules[index] = _checked(module)
        self._edited()

    def __delitem__(self, index: int | slice) -> None:
        del self.modules[index]
        self._edited()

    def _edited(self) -> None:
        passes.outdate(self)


def _checked(module: Module) -> Module:
    if not isinstance(module, Module):
        raise T7Error(f"a container holds modules, not {type(module).__name__}")
    return module


@layer("nn.Sequential")
class Sequential(Container):
    """Runs its modules in turn, each on the output of the one before.

    Shapes: the first module's input -> the last one's output.
    """

    _only_routes = True

    def compute(self, input: Any) -> Any:
        for module in self.modules:
            input = module.call(input)
        return input


@layer("nn.ConcatTable")
class ConcatTable(Container):
    """Gives the same input to each of its modules.

    Shapes: one input -> a table with each module's output.
    """

    _only_routes = True

    def compute(self, input: Any) -> list[Any]:
        return [module.call(input) for module in self.modules]


@layer("nn.ParallelTable")
class ParallelTable(Container):
    """Gives the first item to its first module, the second to the second, and so on.

    Shapes: a table, or a tensor's rows -> a table with each module's output.
    """

    _only_routes = True

    def compute(self, input: Any) -> list[Any]:
        items = indexable(input)  # Torch7 ignores those beyond the last module
        require(len(items) >= len(self), f"expected {len(self)} inputs, got {len(items)}")
        return [module.call(item) for module, item in zip(self.modules, items, strict=False)]


@layer("nn.Concat", init=False)
class Concat(Container):
    """Gives the same input to each of its modules, and joins their outputs.

    Shapes: one input
        -> one tensor. The outputs may differ in size only along `dimension`, which counts from 1
        and includes the batch.
    """

    _only_routes = True
    dimension: int

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    def compute(self, input: Any) -> Tensor:
        parts = items_of([module.call(input) for module in self.modules])
        return self.join(parts, axis_of(parts[0], self.dimension))

    def join(self, parts: list[Tensor], axis: int) -> Tensor:
        return joined(parts, axis)


@layer("nn.DepthConcat", init=False)
class DepthConcat(Concat):
    """A Concat that centres each smaller output in zeros.

    Shapes: one input
        -> the outputs joined along the 1-based `dimension`, and as large as the largest along the
        others.
    """

    def join(self, parts: list[Tensor], axis: int) -> Tensor:
        require(len({part.ndim for part in parts}) == 1, "the outputs differ in their dimensions")
        largest = parts[0].shape
        for part in parts[1:]:
            largest = tuple(map(maximum, largest, part.shape))

        def centred(part: Tensor) -> Tensor:
            gaps = [goal - size for goal, size in zip(largest, part.shape, strict=True)]
            gaps[axis] = 0
            return ops.pad(part, [(gap // 2, gap - gap // 2) for gap in gaps])

        return ops.concatenate(list(map(centred, parts)), axis)


@layer("nn.Parallel")
class Parallel(Container):
    """Gives each module one slice of the input, and joins their outputs.

    Shapes: a tensor with a slice for each module along `inputDimension`
        -> the outputs joined along `outputDimension`. Both count from 1, and a slice loses its
        dimension.
    """

    inputDimension: int
    outputDimension: int

    def __init__(self, inputDimension: int, outputDimension: int) -> None:
        super().__init__()
        self.inputDimension, self.outputDimension = inputDimension, outputDimension

    def compute(self, input: Tensor) -> Tensor:
        slices = slices_of(input, axis_of(input, self.inputDimension))
        require(len(slices) <= len(self), f"expected {len(self)} slices, got shape {input.shape}")
        parts = [module.call(part) for module, part in zip(self.modules, slices, strict=False)]
        return joined(parts, axis_of(items_of(parts)[0], self.outputDimension))
