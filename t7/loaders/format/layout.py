"""What the reader and the writer both know of the format: tags, class names and payloads."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import numpy as np

NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, PLAIN_FUNCTION, LEGACY_FUNCTION, FUNCTION = range(9)

ELEMENT_TYPES: dict[str, np.dtype] = {
    "Byte": np.dtype(np.uint8),
    "Char": np.dtype(np.int8),
    "Short": np.dtype(np.int16),
    "Int": np.dtype(np.int32),
    "Long": np.dtype(np.int64),
    "Half": np.dtype(np.float16),
    "Float": np.dtype(np.float32),
    "Double": np.dtype(np.float64),
}
_ALL_ELEMENT_TYPES = {
    **ELEMENT_TYPES,
    **{f"Cuda{name}": dtype for name, dtype in ELEMENT_TYPES.items()},
    "Cuda": ELEMENT_TYPES["Float"],
    "Cl": ELEMENT_TYPES["Float"],
}
TENSOR_TYPES = {f"torch.{name}Tensor": dtype for name, dtype in _ALL_ELEMENT_TYPES.items()}
STORAGE_TYPES = {f"torch.{name}Storage": dtype for name, dtype in _ALL_ELEMENT_TYPES.items()}

# The size of the C struct behind torch.Generator, by the width of a long.
GENERATOR_BYTES = {8: 5048, 4: 2540}

# A double holds every whole number up to this one.
MAX_EXACT_INTEGER = 2**53


class Body(Enum):
    """What follows the name of a class that is not a tensor, a storage or a tds container."""

    FIELDS = auto()
    HEADER_AND_FIELDS = auto()
    GENERATOR = auto()
    LONG = auto()
    NOTHING = auto()


_BODIES = {
    "nn.GPU": Body.HEADER_AND_FIELDS,
    "torch.Generator": Body.GENERATOR,
    "tds.AtomicCounter": Body.LONG,
    "torch.Timer": Body.NOTHING,
}


def body_of(typename: str, version: int) -> Body:
    if typename == "nn.DataParallelTable" and version >= 2:
        return Body.HEADER_AND_FIELDS
    return _BODIES.get(typename, Body.FIELDS)


def field_path(keys: Iterable[Any]) -> str:
    """The keys as Lua spells them, `model.modules[2].weight`. None stands for no step."""
    steps = [key for key in keys if key is not None]
    if len(steps) > 24:
        return f"{field_path(steps[:8])} ... {field_path(steps[-12:])}"
    return "".join(map(_step, steps)).removeprefix(".")


def _step(key: Any) -> str:
    if isinstance(key, str):
        return f".{key[:60]}" if key.isidentifier() else f"[{key[:60]!r}]"
    return f"[{key}]" if isinstance(key, int | float) else "[<table>]"
