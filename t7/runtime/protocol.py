"""What a module's class declares: its fields, and which of Torch7's methods are its own."""

import functools
import inspect
import operator
import sys
from collections.abc import Mapping
from typing import Any

FORWARD_METHODS = ("forward", "updateOutput")
_METHODS = (*FORWARD_METHODS, "backward", "updateGradInput", "accGradParameters")
_methods_of = operator.attrgetter(*_METHODS)
_BUILT_IN = ("t7.runtime.", "t7.layers.")
_FORWARD_REFERENCES = 3  # annotationlib.Format.FORWARDREF


@functools.cache
def annotations_of(cls: type) -> Mapping[str, Any]:
    """The annotations of a layer's class and its bases, the bases' first."""
    bases = [base for base in cls.__mro__[::-1] if not base.__module__.startswith("t7.runtime.")]
    return {name: hint for base in bases for name, hint in own_annotations(base).items()}


def own_annotations(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls, eval_str=True)
    except Exception:  # one is mere text, or names what only a type checker imports
        if sys.version_info < (3, 14):
            return inspect.get_annotations(cls)
        return inspect.get_annotations(cls, format=_FORWARD_REFERENCES)


def is_built_in(code: Any) -> bool:
    """Whether a class or a method is t7's. A wrapper copies `__module__`, but not its globals."""
    is_class = isinstance(code, type)
    home = code.__module__ if is_class else getattr(code, "__globals__", {}).get("__name__", "")
    return home.startswith(_BUILT_IN)


def overridden(module: Any) -> frozenset[str]:
    """The passes that are not t7's: a subclass's, or those put on a class or on this module."""
    names, fields = _not_built_in(_methods_of(type(module))), module._peek().keys()
    return names if fields.isdisjoint(_METHODS) else names | (fields & _METHODS)


@functools.lru_cache(1024)
def _not_built_in(methods: tuple[Any, ...]) -> frozenset[str]:
    pairs = zip(_METHODS, methods, strict=True)
    return frozenset(name for name, method in pairs if not is_built_in(method))
