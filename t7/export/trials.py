"""Trying an exported model beside the original, on inputs that are made up."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from t7.errors import T7Error
from t7.export.dynamic_axes import Traced
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array
from t7.runtime.ops.sources import Noise
from t7.runtime.recording import Value
from t7.runtime.sizes import evaluate

# An exported model, loaded: from the tensors of its input to those of its output.
Run = Callable[[Sequence[Array]], list[Array]]

_MOST_ELEMENTS = 1 << 21  # of the second input, which the user did not ask for


class LibraryError(T7Error):
    """The other framework could not write or run a graph that t7 traced."""


class Trial(NamedTuple):
    shapes: list[tuple[int, ...]]
    expected: list[Array]
    got: list[Array]


@contextmanager
def failures_of(library: str) -> Iterator[None]:
    try:
        yield
    except T7Error:
        raise
    except Exception as error:  # these libraries' errors have no base of their own
        raise LibraryError(f"{library} fails on the export: {str(error).strip()}") from error


def draws_noise(traced: Traced) -> bool:
    return any(isinstance(node.op, Noise) for node in traced.graph.needed_nodes())


def trials(model: Module, traced: Traced, run: Run) -> Iterator[Trial]:
    """At the shapes that were given and, if any size is free, at larger ones."""
    larger = {**traced.given, **traced.larger}
    elements = sum(math.prod(evaluate(v.shape, larger)) for v in leaves(traced.graph.inputs))
    is_worthwhile = traced.larger and elements <= _MOST_ELEMENTS
    for sizes in [traced.given, larger] if is_worthwhile else [traced.given]:
        input, output = _original_pass(model, traced.graph.inputs, sizes)
        arrays = list(leaves(input))
        got = run(arrays)
        expected = list(map(_like, leaves(output), got))
        yield Trial([array.shape for array in arrays], expected, got)


def _like(expected: Array, got: Array) -> Array:
    """An export with a free batch size keeps the axis that Torch7 drops from a batch of one."""
    is_alike = expected.squeeze().shape == got.squeeze().shape
    return expected.reshape(got.shape) if is_alike else expected


def _original_pass(model: Module, values: Any, sizes: Any) -> tuple[Any, Any]:
    generator = np.random.default_rng(0)

    def attempt(draw: Callable[[tuple[int, ...]], Array]) -> tuple[Any, Any]:
        def filled(value: Value) -> Array:
            return draw(evaluate(value.shape, sizes)).astype(value.dtype)

        input = map_nested(filled, values)
        return input, passes.infer(model.clone(), input)  # a pass may change stored state

    draws: list[Any] = [generator.random, functools.partial(generator.integers, 1, 3)]
    for draw in draws:
        with suppress(T7Error):  # an input may hold indices
            return attempt(draw)
    return attempt(np.ones)
