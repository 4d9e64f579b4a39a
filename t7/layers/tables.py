"""Layers that make, take apart and rearrange tables."""

from typing import Any

from t7.layers.conventions import axis_of, indexable, items_of, joined, position_of, slices_of
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.sizes import require


@layer("nn.JoinTable")
class JoinTable(Module):
    """Joins tensors along `dimension`, which counts from 1, or from the end if negative.

    Shapes: [(..., A, ...), (..., B, ...)] -> (..., A + B, ...), for any number of tensors.
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    """

    dimension: int
    nInputDims: int | None = None

    def compute(self, input: Any) -> Tensor:
        parts = items_of(input)
        return joined(parts, axis_of(parts[0], self.dimension, self.nInputDims))


@layer("nn.SplitTable")
class SplitTable(Module):
    """Splits a tensor along `dimension`, which counts from 1, or from the end if negative.

    Shapes: (..., D, ...) -> a table of D slices without that dimension.
    nInputDims: the dimensions of one sample. Given one more, `dimension` skips the batch.
    """

    dimension: int
    nInputDims: int | None = None

    def compute(self, input: Tensor) -> list[Tensor]:
        return slices_of(input, axis_of(input, self.dimension, self.nInputDims))


@layer("nn.SelectTable")
class SelectTable(Module):
    """The item at `index`, which counts from 1, or from the end if negative.

    Shapes: a table -> one item; or a tensor -> one row.
    """

    index: int

    def compute(self, input: Any) -> Any:
        items = indexable(input)
        return items[position_of(self.index, len(items))]


@layer("nn.FlattenTable")
class FlattenTable(Module):
    """Lists the tensors of nested tables, depth first.

    Shapes: [a, [b, [c]], d] -> [a, b, c, d].
    """

    def compute(self, input: Any) -> list[Tensor]:
        return list(leaves(items_of(input)))


@layer("nn.NarrowTable")
class NarrowTable(Module):
    """`length` items of a table, starting at the 1-based `offset`.

    Shapes: a table -> a shorter table.
    """

    offset: int
    length: int = 1

    def compute(self, input: Any) -> list[Any]:
        items = items_of(input)
        require(1 <= self.offset <= len(items), f"index {self.offset} is outside 1..{len(items)}")
        return items[self.offset - 1 :][: max(self.length, 0)]


@layer("nn.ZipTable")
class ZipTable(Module):
    """Regroups tables by position.

    Shapes: [[a1, a2], [b1, b2]] -> [[a1, b1], [a2, b2]].
    """

    def compute(self, input: Any) -> list[Any]:
        tables = list(map(items_of, items_of(input)))
        longest = max(map(len, tables))
        return [[table[i] for table in tables if i < len(table)] for i in range(longest)]


@layer("nn.ZipTableOneToMany")
class ZipTableOneToMany(Module):
    """Pairs one item with each of a table's.

    Shapes: [a, [b1, b2]] -> [[a, b1], [a, b2]].
    """

    def compute(self, input: Any) -> list[Any]:
        one, many = items_of(input, 2)
        return [[one, item] for item in items_of(many)]
