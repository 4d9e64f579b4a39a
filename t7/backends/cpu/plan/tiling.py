"""Running a large input in tiles, with exactly the result of running it whole.

The model is traced again with one axis longer. The sizes that grow show which axis of each value
follows that one, and by what factor. Following the part of each value that does not depend on a
tile's borders then gives the overlap.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import ceil_div, round_up
from t7.backends.cpu.plan.decisions import deciding_values
from t7.backends.cpu.plan.margins import Margins, UntileableError, margins_along
from t7.errors import T7Error
from t7.limits import require_memory
from t7.runtime.graph import Graph, Node
from t7.runtime.nested import leaves
from t7.runtime.ops import layout
from t7.runtime.recording import Value
from t7.thread_count import get_num_threads

Array = np.ndarray
Arrays = Sequence[Array]
Index = tuple[slice, ...]
Shapes = list[tuple[Any, ...]]

# Bytes of the largest intermediate result. Splitting a batch costs nothing, and keeps it in cache.
_LARGEST_BATCH = 2 << 20  # for each thread
_LARGEST_WHOLE, _LARGEST_TILE = 192 << 20, 128 << 20
_MANY_TILES = 8  # Beside so many, fresh pages cost little, and saving the output needs the room.
_GROWTH = 2**8 * 3**2 * 5  # a multiple of any likely stride


class Tile(NamedTuple):
    taken: Index  # from each input
    kept: list[Index]  # of each of the tile's outputs
    placed: list[Index]  # in each whole output


class Pieces(NamedTuple):
    """An output that need never be in memory as a whole."""

    shape: tuple[int, ...]
    divided_axes: set[int]
    parts: Iterator[tuple[Index, Array]]  # each with its place


class _Span(NamedTuple):
    """One tile along one axis."""

    start: int
    kept: list[tuple[int, int]]  # for each output, in the tile's own positions


@dataclasses.dataclass
class _Division:
    axis: int
    total: int
    size: int
    alignment: int
    overlap: int
    outputs: list[Margins]

    def choose_size(self, most: float) -> None:
        """Tiles of one size, whose last one ends where the input ends, in step with its strides."""
        fresh = self.total - self.overlap
        count = ceil_div(fresh, max(int(most) - self.overlap, self.overlap, self.alignment))
        if count > 1:
            least = self.overlap + round_up(ceil_div(fresh, count), self.alignment)
            self.size = min(least + (self.total - least) % self.alignment, self.total)

    def choose_batch(self, most: float) -> None:
        """The last part overlaps the one before, so a size that divides the batch wastes least."""
        sizes = range(math.ceil(most / 2), math.ceil(most * 1.25) + 1)
        self.size = min(min(reversed(sizes), key=lambda size: -self.total % size), self.total)

    def spans(self) -> Iterator[_Span]:
        stride = max((self.size - self.overlap) // self.alignment, 1) * self.alignment
        last = self.total - self.size
        for start in [*range(0, last, stride), last]:
            kept = []
            for margins in self.outputs:
                length = margins.length - int(margins.scale * last)
                before, after = margins.before * (start > 0), margins.after * (start < last)
                kept.append((before, length - after))
            yield _Span(start, kept)


def _cores(graph: Graph) -> list[Value]:
    """The outputs before their last Reshapes, which may flatten the axes that are tiled."""
    producers: dict[Value, Node] = {v: node for node in graph.nodes for v in node.results}
    cores = []
    for value in leaves(graph.outputs):
        while value in producers and isinstance(producers[value].op, layout.Reshape | layout.Alias):
            value = producers[value].inputs[0]
        cores.append(value)
    return cores


def _peeled(graph: Graph) -> Graph:
    return dataclasses.replace(graph, outputs=_cores(graph), assignments=[])


class Tiling:
    """How to divide inputs of one shape. `retrace` gives the model's graph for other shapes."""

    def __init__(self, graph: Graph, retrace: Callable[[Shapes], Graph]) -> None:
        self._graph, self._retrace = _peeled(graph), retrace
        self._shapes: Shapes = [value.shape for value in leaves(graph.inputs)]
        self._outputs: list[Any] = list(leaves(graph.outputs))
        self._divisions: list[_Division] = []
        largest: float = self._graph.largest_result()
        weights = sum(array.nbytes for array in graph.constants.values())
        cached = _LARGEST_BATCH * get_num_threads()
        wanted = min(max(cached, weights // 8), _LARGEST_TILE)  # each part reads all the weights
        if deciding_values(graph):  # a part of a batch may be rounded otherwise than the whole
            wanted = _LARGEST_TILE
        batch = self._division(0) if largest > wanted else None
        if batch and (batch.overlap, batch.alignment) == (0, 1):
            batch.choose_batch(batch.total * wanted / largest)
            if batch.size == 1 and not self._behaves_alike(batch):
                batch.size = 2  # a View may take a batch of one for a single sample
            largest = self._adopt(batch, largest)
        if largest > _LARGEST_WHOLE and self._shapes:
            axes = range(len(self._divisions), len(self._shapes[0]))
            self._divide(list(filter(None, map(self._division, axes))), largest)

    def __bool__(self) -> bool:
        return bool(self._divisions)

    def _division(self, axis: int) -> _Division | None:
        sizes = {shape[axis] if axis < len(shape) else 0 for shape in self._shapes}
        if len(sizes) != 1 or (total := sizes.pop()) < 2:
            return None
        try:
            grown = self._traced({axis: total + _GROWTH})
            margins = margins_along(self._graph, grown, _GROWTH)
        except (T7Error, UntileableError):
            return None
        # Not only the outputs count: a mirror needs sound values, even if they are cropped later.
        overlap = max(value.overlap(total) for value in margins.values())
        alignment = math.lcm(*(value.scale.denominator for value in margins.values()))
        outputs = [margins[value] for value in self._graph.outputs]
        return _Division(axis, total, total, alignment, overlap, outputs)

    def _divide(self, divisions: list[_Division], largest: float) -> None:
        """Make tiles as near to cubes as the input allows."""
        divisions.sort(key=lambda division: division.total)
        for position, division in enumerate(divisions):
            remaining = divisions[position:]
            volume = math.prod(d.total for d in remaining) * _LARGEST_TILE / largest
            division.choose_size(volume ** (1 / len(remaining)))
            largest = self._adopt(division, largest)

    def _adopt(self, division: _Division, largest: float) -> float:
        """Gives the largest result's new size."""
        if division.size == division.total or not self._behaves_alike(division):
            return largest
        self._divisions.append(division)
        return largest * division.size / division.total

    def _behaves_alike(self, division: _Division) -> bool:
        """Whether the model does the same to a tile as to the whole."""
        try:
            tile = self._traced({division.axis: division.size})
            margins_along(tile, self._graph, division.total - division.size)
        except (T7Error, UntileableError):
            return False
        return True

    def _traced(self, sizes: dict[int, int]) -> Graph:
        """The graph for inputs with other sizes along some axes."""
        shapes = [tuple(sizes.get(*item) for item in enumerate(shape)) for shape in self._shapes]
        return _peeled(self._retrace(shapes))

    def tile_graph(self) -> Graph:
        return self._traced({division.axis: division.size for division in self._divisions})

    @functools.cached_property
    def tiles(self) -> list[Tile]:
        divisions, tiles = self._divisions, []
        for spans in itertools.product(*(division.spans() for division in divisions)):
            pairs = list(zip(divisions, spans, strict=True))
            taken = _index({d.axis: (span.start, span.start + d.size) for d, span in pairs})
            kept, placed = [], []
            for position in range(len(self._outputs)):
                parts = [
                    (d.outputs[position], span.start, span.kept[position]) for d, span in pairs
                ]
                kept.append(_index({m.axis: bounds for m, _, bounds in parts}))
                placed.append(
                    _index(
                        {m.axis: np.add(bounds, int(start * m.scale)) for m, start, bounds in parts}
                    )
                )
            tiles.append(Tile(taken, kept, placed))
        return tiles

    def run(self, plan: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        require_memory(sum(core.nbytes for core in self._graph.outputs), "the output")
        wholes = [buffers.empty(core.shape, core.dtype) for core in self._graph.outputs]
        for tile in self.tiles:
            parts = plan([array[tile.taken] for array in inputs])
            for whole, part, kept, placed in zip(
                wholes, parts, tile.kept, tile.placed, strict=True
            ):
                whole[placed] = part[kept]
        return [whole.reshape(v.shape) for whole, v in zip(wholes, self._outputs, strict=True)]

    def pieces(self, plan: Callable[[Arrays], Arrays], inputs: Arrays) -> Pieces | None:
        """The first output, unless it is reshaped once it is whole."""
        shape = self._outputs[0].shape
        if self._graph.outputs[0].shape != shape:
            return None

        def parts() -> Iterator[tuple[Index, Array]]:
            for tile in self.tiles:
                yield tile.placed[0], plan([array[tile.taken] for array in inputs])[0][tile.kept[0]]
            if len(self.tiles) >= _MANY_TILES:
                buffers.release_idle()

        return Pieces(shape, {division.outputs[0].axis for division in self._divisions}, parts())


def _index(bounds: dict[int, Any]) -> Index:
    return tuple(slice(*bounds.get(axis, [None])) for axis in range(max(bounds) + 1))
