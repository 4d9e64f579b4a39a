"""Which sizes of its inputs a network leaves free, found by tracing it at other sizes."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from t7.errors import ShapeError, T7Error
from t7.export.tracing import trace
from t7.layers.unknown import require_known
from t7.runtime.graph import Graph, Input, Node
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, input_of, leaves, map_nested
from t7.runtime.ops.base import with_sizes
from t7.runtime.ops.reductions import Linear
from t7.runtime.recording import Value
from t7.runtime.sizes import Size, evaluate

Sizes = Mapping[str, int]
Free = Literal["all", "batch", "none"]

# By rank. An axis with no name stays fixed. Three axes may be a picture's or sequences'.
_AXIS_NAMES: dict[int, Sequence[str]] = {
    1: ["size0"],
    2: ["batch", "length"],
    3: ["size0", "size1", "size2"],
    4: ["batch", "", "height", "width"],
    5: ["batch", "", "depth", "height", "width"],
}
_LEADING = ("batch", "size0")
_TOGETHER = (_LEADING, ("height", "width"), ("size1", "size2"))  # some networks take only squares


class Traced(NamedTuple):
    graph: Graph  # in which the free sizes are symbolic
    given: Sizes
    larger: Sizes  # other values of the free sizes, at which the model runs too
    original_shapes: list[tuple[int, ...]]  # of the model's own outputs at the given sizes


def trace_shapes(
    model: Module, shapes: Sequence[Shapes | Sequence[int]], free: Free = "all"
) -> Traced:
    """One shape stands for a tensor, and several for a table of them."""
    return trace_inputs(model, input_of(shapes, Input), free)


def trace_inputs(model: Module, inputs: Any, free: Free = "all") -> Traced:
    """Of the sizes that `free` names, each is symbolic that may as well be another."""
    require_known(model)
    search = _Search(model, inputs)
    for group in dict.fromkeys(map(tuple, search.groups())):
        if free == "all" or (free == "batch" and all(_role(name) in _LEADING for name in group)):
            search.try_freeing(group)
    return Traced(search.graph, search.given, search.larger, _shapes(search.fixed))


class _Search:
    def __init__(self, model: Module, inputs: Any) -> None:
        self.model, self.inputs = model, inputs
        self.given: dict[str, int] = {}
        self.names: list[list[str]] = []  # of each input's axes
        listed = list(leaves(inputs))
        for number, input in enumerate(listed):
            suffix = f"_{number}" * (len(listed) > 1)
            roles = _AXIS_NAMES.get(len(input.shape), [""] * len(input.shape))
            self.names.append([role and role + suffix for role in roles])
            self.given.update((n, s) for n, s in zip(self.names[-1], input.shape, strict=True) if n)
        self.graph = self.fixed = trace(model, inputs)
        self.free: dict[str, int] = {}
        self.larger: Sizes = {}

    def groups(self) -> Iterator[list[str]]:
        """Sizes that may have to change together come before each size alone."""
        for roles in (*_TOGETHER, *zip(dict.fromkeys(map(_role, self.given)))):
            yield [name for name in self.given if _role(name) in roles]
        yield from ([name] for name in self.given)

    def _example(self, name: str) -> int:
        """Several layers take a batch of one for a single sample."""
        return max(self.given[name], 2) if _role(name) in _LEADING else self.given[name]

    def _trace(self, sizes: Sizes, symbolic: bool = False) -> Graph | None:
        names = iter(self.names)

        def resized(input: Input) -> Input:
            shape = [
                size if name not in sizes else (name, sizes[name]) if symbolic else sizes[name]
                for name, size in zip(next(names), input.shape, strict=True)
            ]
            return Input(shape, input.dtype)

        fields = {module: dict(vars(module)) for module in self.model.listModules()}
        try:
            return trace(self.model, map_nested(resized, self.inputs))
        except T7Error:
            return None
        finally:  # fractional pooling draws new regions for a new shape
            for module, before in fields.items():
                vars(module).update(before)

    def try_freeing(self, group: Sequence[str]) -> None:
        added = {name: self._example(name) for name in group if name not in self.free}
        sizes = self.free | added
        for larger in _enlarged(sizes, added) if added else ():
            if probe := self._trace(larger):
                graph = self._trace(sizes, symbolic=True)
                if graph and self._is_general(graph, probe, sizes, larger):
                    self.graph, self.free, self.larger = graph, sizes, larger
                return

    def _is_general(self, graph: Graph, probe: Graph, sizes: Sizes, larger: Sizes) -> bool:
        is_inner = any(_role(n) not in _LEADING and larger[n] != sizes[n] for n in sizes)
        return (
            _shapes(graph, larger) == _shapes(probe)
            and _is_sound(graph, larger)
            and _squeezed(graph, self.given) == _squeezed(self.fixed)
            and not (is_inner and _takes_pixels_for_samples(graph, sizes, larger))
            and all(self._serves(graph, other) for other in (larger, *_neighbours(sizes)))
        )

    def _serves(self, graph: Graph, sizes: Sizes) -> bool:
        """Whether the model, if it runs at these sizes, takes the branches that the graph took."""
        try:
            if all(guard.holds(sizes) for guard in graph.guards):
                return True
        except ZeroDivisionError:  # a size has shrunk to nothing on the way
            return True
        actual = self._trace(sizes)
        is_single = any(size == 1 and _role(name) in _LEADING for name, size in sizes.items())
        return actual is None or (is_single and _squeezed(graph, sizes) == _squeezed(actual))


def _role(name: str) -> str:
    return name.partition("_")[0]


def _enlarged(sizes: Sizes, added: Sizes) -> Iterator[Sizes]:
    yield {**sizes, **{name: 2 * size for name, size in added.items()}}
    # This keeps each remainder that halving leaves, which a U-Net may depend on.
    yield {**sizes, **{name: size + (1 << size.bit_length()) for name, size in added.items()}}


def _neighbours(sizes: Sizes) -> Iterator[Sizes]:
    """Other sizes that a user may come with: for one axis, and for all inputs' axes of its role."""
    for name, size in sizes.items():
        for other in sorted({1, 2, 3, size // 2, size - 1, size + 1, size + 2, 2 * size + 1} - {0}):
            yield {**sizes, name: other}
            if len(alike := [each for each in sizes if _role(each) == _role(name)]) > 1:
                yield {**sizes, **dict.fromkeys(alike, other)}


def _shapes(graph: Graph, sizes: Sizes | None = None) -> list[tuple[int, ...]]:
    return [evaluate(value.shape, sizes or {}) for value in leaves(graph.outputs)]


def _squeezed(graph: Graph, sizes: Sizes | None = None) -> list[list[int]]:
    return [[size for size in shape if size != 1] for shape in _shapes(graph, sizes)]


def _is_sound(graph: Graph, sizes: Sizes) -> bool:
    """Whether each op takes its inputs at these sizes. A layer may have chosen it by an example."""

    @functools.cache
    def number(size: Size) -> int:
        return evaluate([size], sizes)[0]

    def shape(value: Value | None) -> Any:
        return value and tuple(map(number, value.shape))

    def fits(node: Node) -> bool:
        found = with_sizes(node.op, number).shape(*map(shape, node.inputs))
        return (found if isinstance(found, list) else [found]) == list(map(shape, node.results))

    try:
        return all(map(fits, graph.nested_nodes()))
    except ShapeError:
        return False


def _takes_pixels_for_samples(graph: Graph, sizes: Sizes, larger: Sizes) -> bool:
    """A classifier's View makes a longer batch of a picture that is too large, and goes on."""
    rows = [node.result.shape[0] for node in graph.nodes if isinstance(node.op, Linear)]
    leading = [value.shape[0] for value in leaves(graph.outputs) if value.shape]
    return all(evaluate(each, sizes) != evaluate(each, larger) for each in (rows, leading))
