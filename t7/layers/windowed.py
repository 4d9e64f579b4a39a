"""What the layers that slide a window share."""

from typing import Any, ClassVar

from t7.layers.registry import shared_arguments
from t7.runtime.functions import Window
from t7.runtime.module import Module
from t7.runtime.sizes import Shape


def leftovers(window: Window, sizes: Shape) -> Shape:
    """How much of each padded size lies beyond the last whole window."""
    return tuple(
        (size + (2 * axis.padding - axis.extent)) % axis.stride
        for size, axis in zip(sizes, window.axes(), strict=True)
    )


class Windowed(Module):
    """Torch7 has a field for each option and axis: `kW`, `dH`, `padT`."""

    axes: ClassVar[str] = "HW"  # outermost first

    def per_axis(self, option: str) -> tuple[Any, ...]:
        return tuple(getattr(self, option + axis) for axis in self.axes)

    def window(self) -> Window:
        padding = [getattr(self, f"pad{axis}", None) or 0 for axis in self.axes]
        dilation = [getattr(self, f"dilation{axis}", 1) for axis in self.axes]
        return Window.of(self.per_axis("k"), self.per_axis("d"), padding, dilation)

    def _summary(self) -> str:
        return str(self.window())


@shared_arguments
class SpatialWindow(Windowed):
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1
    padW: int = 0
    padH: int = 0


@shared_arguments
class VolumetricWindow(Windowed):
    axes = "THW"
    kT: int
    kW: int
    kH: int
    dT: int = 1
    dW: int = 1
    dH: int = 1
    padT: int = 0
    padW: int = 0
    padH: int = 0
