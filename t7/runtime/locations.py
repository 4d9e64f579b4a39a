"""Saying where in a model something is: `model[3][1] (nn.SpatialConvolution)`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Protocol

from t7.errors import T7Error
from t7.text import printable


class Located(Protocol):
    """What a path needs of a module."""

    typename: str

    def _children(self) -> list[tuple[str, Any]]: ...


class LayerError(T7Error):
    """A layer failed. The message says which, and `__cause__` holds the first error."""


def walk(model: Located, path: str = "model") -> Iterator[tuple[str, Any]]:
    """Each module with its path, parents first. One that is used twice comes twice."""
    pending: list[tuple[str, Located, int]] = [(path, model, 0)]
    ancestors: list[Located] = []
    while pending:
        path, module, depth = pending.pop()
        del ancestors[depth:]
        if module in ancestors:
            raise T7Error(f"{describe(path, module)} contains itself")
        ancestors.append(module)
        yield path, module
        pending += [(path + step, child, depth + 1) for step, child in module._children()[::-1]]


def path_of(modules: Sequence[Located]) -> str:
    """The path of the last of these modules, each of which was called by the one before."""
    steps = (
        next((step for step, child in parent._children() if child is called), "")
        for parent, called in pairwise(modules)
    )
    return "model" + "".join(steps)


def describe(path: str, module: Located) -> str:
    return f"{path} ({printable(module.typename)})"


def locate(modules: Sequence[Located], error: Exception) -> LayerError:
    if isinstance(error, RecursionError):
        return LayerError("the model is nested too deeply, or contains itself")
    if isinstance(error, AttributeError) and error.obj is modules[-1]:
        reason = f"the field {error.name} is missing"
    elif isinstance(error, AttributeError) and isinstance(error.obj, list):
        reason = "expected a tensor, got a table"
    elif isinstance(error, MemoryError):
        reason = f"out of memory: {error}"
    else:
        reason = str(error) if isinstance(error, T7Error) else f"{type(error).__name__}: {error}"
    return LayerError(f"{describe(path_of(modules), modules[-1])}: {reason}")
