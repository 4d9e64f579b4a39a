"""The nodes that calling a module makes, as in nngraph, for a gModule to be built from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


class Annotations(dict[Any, Any]):
    """A node's notes. They also read as attributes, and an absent one is None, as in Lua."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    __setattr__ = dict.__setitem__


@dataclass(frozen=True, eq=False, repr=False)
class Wire:
    module: Any  # None for one item of a table
    sources: tuple[Wire, ...]
    selectindex: int | None = None  # 1-based, as nngraph stores it
    annotations: Annotations = field(default_factory=Annotations)

    @staticmethod
    def sources_in(argument: Any) -> tuple[Wire, ...] | None:
        """The nodes that a module was called with, or None if it was called with data."""
        if argument is None:
            return ()
        items = argument if isinstance(argument, list | tuple) else [argument]
        return tuple(items) if items and all(isinstance(item, Wire) for item in items) else None

    def annotate(self, annotations: Mapping[Any, Any] | None = None, **more: Any) -> Self:
        """Add notes to the node, such as its `name`. Gives the node."""
        self.annotations.update(annotations or {}, **more)
        return self

    def split(self, count: int) -> list[Wire]:
        """One node for each item of this node's table."""
        return [Wire(None, (self,), index) for index in range(1, count + 1)]
