"""What source is made from: statements, and the modules and tensors that they use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from t7.backends.torch.standard import Standard
from t7.runtime.module import Module
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value

SEQUENTIAL, PARAMETER, BUFFER = "nn.Sequential", "nn.Parameter", "nn.Buffer"


@dataclass(eq=False)
class Part:
    """What a constructor makes: a module, a parameter or a buffer.

    One with a `forward` needs a class in the source, and its `kind` suggests the name.
    """

    kind: str
    arguments: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)  # a tensor's own has the name ""
    members: dict[str, Part] = field(default_factory=dict)
    forward: tuple[str, ...] = ()  # the method's lines
    role: str = ""  # suggests the name of its attribute

    @classmethod
    def of(cls, standard: Standard) -> Self:
        arrays = {name: array for name, array in standard.arrays.items() if array is not None}
        shaped = {name: a.reshape(standard.shape_of(name, a)) for name, a in arrays.items()}
        return cls(f"nn.{standard.kind}", standard.arguments, shaped)

    @classmethod
    def series(cls, parts: list[Part]) -> Self:
        return cls(SEQUENTIAL, members={str(position): p for position, p in enumerate(parts)})

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Part]]:
        """Each part with the names that lead to it, members first."""
        for name, member in self.members.items():
            yield from member.walk((*path, name))
        yield path, self

    def weights(self) -> Iterator[tuple[tuple[str, ...], Array]]:
        for path, part in self.walk():
            yield from (((*path, name) if name else path, a) for name, a in part.arrays.items())


@dataclass(eq=False)
class Call:
    """One call of one of the model's modules."""

    module: Module
    gives_table: bool = False


@dataclass(eq=False)
class Statement:
    """One step of a forward pass: as an expression, as a module of its operands, or as either."""

    results: tuple[Value, ...]  # none for what only training does, such as updating statistics
    operands: list[Value | Part]
    code: str | None  # in which `_0` is the first operand
    module: Part | None
    calls: tuple[Call, ...]  # from the model down to the layer
    noun: str = ""  # suggests the name of its result

    @property
    def reads(self) -> list[Value]:
        return [operand for operand in dict.fromkeys(self.operands) if isinstance(operand, Value)]
