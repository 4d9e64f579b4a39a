"""Classes that t7 does not know. They load as data, and refuse to run."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

from t7.errors import T7Error
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.recording import current
from t7.text import printable

_POSITIONS_SHOWN = 5


class UnknownModule(Module):
    child_names = ("modules",)

    @classmethod
    def named(cls, typename: str, fields: Mapping[Any, Any]) -> Self:
        module = cls.from_fields(fields)
        module.typename = typename
        return module

    def fields(self) -> dict[Any, Any]:
        return {name: value for name, value in super().fields().items() if name != "typename"}

    def compute(self, input: Any) -> Any:
        require_known(current().stack[0])
        raise T7Error("this class is unknown")


class OverriddenModule(UnknownModule):
    """A known class whose forward pass was replaced by a Lua function, which t7 never runs."""


def unknown_classes(model: Module) -> dict[str, list[str]]:
    """The paths at which each unknown class stands."""
    found = defaultdict(list)
    for path, module in walk(model):
        if isinstance(module, OverriddenModule):
            found[f"{module.typename} with a Lua function as its forward pass"].append(path)
        elif isinstance(module, UnknownModule):
            found[module.typename].append(path)
    return dict(found)


def require_known(model: Module) -> None:
    lines = []
    for typename, paths in unknown_classes(model).items():
        more = len(paths) - _POSITIONS_SHOWN
        shown = ", ".join(paths[:_POSITIONS_SHOWN]) + (f" and {more} more" if more > 0 else "")
        lines.append(f"\n  {printable(typename)} at {shown}")
    if lines:
        raise T7Error("the model holds classes that t7 does not know:" + "".join(lines))
