"""Torch7 passes a tensor or a table of tensors, to any depth. Here a table is a list."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from t7.limits import limits

_TABLES = list, tuple, dict

Shapes = tuple[int, ...] | list["Shapes"]  # of a tensor, or of a table's items


def map_nested(function: Callable[[Any], Any], nested: Any) -> Any:
    if not isinstance(nested, _TABLES):
        return function(nested)
    if not isinstance(nested, dict):
        check_table(nested)
    return _mapped(function, nested)


def _mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, list | tuple):
        return [_mapped(function, item) for item in nested]
    if isinstance(nested, dict) and not nested:  # how an empty table loads
        return []
    return function(nested)


def refill(nested: Any, items: Iterable[Any]) -> Any:
    """The items, nested like `nested`."""
    remaining = iter(items)
    return map_nested(lambda _: next(remaining), nested)


def check_table(table: Sequence[Any]) -> None:
    """Refuse a table that holds itself, or whose shared parts are huge once spelt out."""
    level, entries, depth = [table], 0, 0
    while level:
        entries, depth = entries + sum(map(len, level)), depth + 1
        limits.check("table_entries", entries, "the number of entries in a table")
        limits.check("module_depth", depth, "the depth of tables within tables")
        level = [item for inner in level for item in inner if isinstance(item, list | tuple)]


def leaves(nested: Any) -> Iterator[Any]:
    if not isinstance(nested, _TABLES):
        return iter([nested])
    found: list[Any] = []
    map_nested(found.append, nested)
    return iter(found)


def input_of(
    shapes: Sequence[Shapes | Sequence[int]], make: Callable[[tuple[int, ...]], Any]
) -> Any:
    """A model's input, with `make(shape)` for each tensor. Several shapes make a table."""

    def made(shape: Any) -> Any:
        is_table = any(isinstance(item, _TABLES) for item in shape)
        return list(map(made, shape)) if is_table else make(tuple(shape))

    return made(shapes[0] if len(shapes) == 1 else list(shapes))
