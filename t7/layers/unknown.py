"""Classes that t7 does not know, and modules with unusable fields. They load as data only."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from t7.errors import T7Error
from t7.layers.registry import CLASSES
from t7.runtime.locations import LayerError, describe, walk
from t7.runtime.module import Module
from t7.runtime.recording import current
from t7.text import printable

_POSITIONS_SHOWN = 5
_ORIGIN = ("origin",)  # a key that no Lua table can have


class Origin(NamedTuple):
    version: int = 1
    fault: str | None = None  # why a class that t7 does know cannot run as it is stored


class UnknownModule(Module):
    child_names = ("modules",)

    @classmethod
    def named(cls, typename: str, fields: Mapping[Any, Any], origin: Origin | None = None) -> Self:
        module = cls._from_fields({**fields, _ORIGIN: origin or Origin()})
        module.typename = typename
        return module

    @property
    def origin(self) -> Origin:
        return self._hidden[_ORIGIN]

    def _fields(self) -> dict[Any, Any]:
        return {k: v for k, v in super()._fields().items() if k not in (_ORIGIN, "typename")}

    def _summary(self) -> str:
        parts = sorted(name for name, value in vars(self).items() if isinstance(value, Module))
        return f"holds {', '.join(parts)}" if parts else ""

    def compute(self, input: Any) -> Any:
        require_known(current().stack[0])
        raise T7Error(self.origin.fault or "this class is unknown")


def unknown_classes(model: Module) -> dict[str, list[str]]:
    """The paths at which each unknown class stands, and each known one that has a fault."""
    found = defaultdict(list)
    for path, module in walk(model):
        if isinstance(module, UnknownModule):
            fault = module.origin.fault
            found[f"{module.typename} ({fault})" if fault else module.typename].append(path)
    return dict(found)


def require_known(model: Module) -> None:
    if model.stops_early:  # its pass fails if it reaches one
        return
    for path, module in walk(model):
        if isinstance(module, UnknownModule) and module.origin.fault:
            raise LayerError(f"{describe(path, module)}: {module.origin.fault}")
    if lines := [positions(*unknown) for unknown in unknown_classes(model).items()]:
        advice = (
            "Name the Lua source of a class (--plugin FILE.lua or FOLDER; t7.require), define it "
            "with @t7.layer (--plugin FILE.py), or leave it out (--skip CLASS)"
        )
        listed = (f"  {line}" for line in lines)
        raise T7Error("the model holds classes that t7 does not know:", *listed, advice)


def positions(typename: str, paths: list[str]) -> str:
    more = len(paths) - _POSITIONS_SHOWN
    shown = ", ".join(paths[:_POSITIONS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    namesake = "; t7 has a class of this name, but this one's fields show it to be another"
    return f"{printable(typename)} at {shown}{namesake * (typename in CLASSES)}"
