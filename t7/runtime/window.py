"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

from t7.errors import ShapeError

_LARGEST = 2**31  # keeps every product of sizes inside the kernels' 64-bit arithmetic


class Axis(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Any) -> Any:
        """How many whole windows fit on a length, which may be symbolic."""
        return (length + (2 * self.padding - self.extent)) // self.stride + 1

    def starting_at(self, position: int) -> "Axis":
        """The same windows from this one on. The padding may then be negative."""
        return self._replace(padding=self.padding - position * self.stride)

    def remainder(self, length: Any) -> Any:
        """What is left of a padded length after the last whole window."""
        return (length + (2 * self.padding - self.extent)) % self.stride


@dataclass(frozen=True)
class Window:
    """A sliding window. Each field has one entry per spatial axis, outermost first."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(
        cls,
        size: Sequence[int],
        stride: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        dilation: Sequence[int] | None = None,
    ) -> Self:
        """A window whose numbers, which may come from a file, have been checked."""

        def checked(name: str, values: Sequence[int] | None, least: int) -> tuple[int, ...]:
            values = [least] * len(size) if values is None else values
            if not all(isinstance(v, int | Integral) and least <= v < _LARGEST for v in values):
                raise ShapeError(f"a window cannot have the {name} {tuple(values)}")
            return tuple(map(int, values))

        return cls(
            checked("size", size, 1),
            checked("stride", stride, 1),
            checked("padding", padding, 0),
            checked("dilation", dilation, 1),
        )

    @classmethod
    def along(cls, *axes: Axis) -> Self:
        return cls(*zip(*axes, strict=True))

    def axes(self) -> list[Axis]:
        return list(map(Axis, self.size, self.stride, self.padding, self.dilation))

    def positions(self, lengths: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(Axis.positions, self.axes(), lengths))

    @property
    def overlaps(self) -> bool:
        return any(axis.extent > axis.stride for axis in self.axes())

    @property
    def planar(self) -> "Window":
        """A window over a sequence is one over an image of height 1."""
        return Window.along(*[Axis(1)] * (2 - len(self.size)), *self.axes())

    def __str__(self) -> str:
        def joined(values: tuple[int, ...]) -> str:
            return "x".join(map(str, values))

        usual = (
            ("stride", self.stride, 1),
            ("pad", self.padding, 0),
            ("dilation", self.dilation, 1),
        )
        extras = [f" {name} {joined(values)}" for name, values, n in usual if set(values) != {n}]
        return joined(self.size) + "".join(extras)
