"""Every Torch7 class, under its own name: `t7.nn.SpatialConvolution(3, 64, 3, 3)`."""

from typing import Any

from t7.layers import registry as _registry
from t7.layers.connections import tables
from t7.runtime.module import Module


def _classes() -> dict[str, Any]:
    meanings = [meaning for known in _registry.CLASSES.values() for meaning in known]
    own = [meaning.cls for meaning in meanings if meaning.cls.__module__.startswith("t7.")]
    return {cls.__name__: cls for cls in own}


def __getattr__(name: str) -> Any:
    """Lets type checkers accept the names that come from the registry."""
    raise AttributeError(f"t7.nn has no class {name!r}")


def __dir__() -> list[str]:
    return __all__


globals().update(_classes())
__all__ = ["Module", "tables", *_classes()]
