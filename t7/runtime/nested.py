"""Torch7 passes a tensor or a table of tensors, to any depth. Here a table is a list."""

from collections.abc import Callable, Iterator
from typing import Any


def map_nested(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, list | tuple):
        return [map_nested(function, item) for item in nested]
    if isinstance(nested, dict) and not nested:  # how an empty table loads
        return []
    return function(nested)


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from leaves(item)
    elif not isinstance(nested, dict) or nested:
        yield nested
