"""The nodes that calling a module makes, as in nngraph, for a gModule to be built from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Wire:
    module: Any  # None for one item of a table
    sources: tuple[Wire, ...]
    selectindex: int | None = None  # 1-based, as nngraph stores it

    @staticmethod
    def sources_in(argument: Any) -> tuple[Wire, ...] | None:
        """The nodes that a module was called with, or None if it was called with data."""
        if argument is None:
            return ()
        items = argument if isinstance(argument, list | tuple) else [argument]
        return tuple(items) if items and all(isinstance(item, Wire) for item in items) else None

    def split(self, count: int) -> list[Wire]:
        """One node for each item of this node's table."""
        return [Wire(None, (self,), index) for index in range(1, count + 1)]
