"""A convolution that is to be computed, and the ways to restate it as simpler ones."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.images import Lookup, can_stack
from t7.backends.cpu.kernels.volumes import stacked, unfolded
from t7.runtime.window import Axis, Window

Array = np.ndarray


class Operands(NamedTuple):
    """Arrays here are (batch, height, width, channels). A Filtering's may have a depth too."""

    x: Array
    lookup: Lookup
    target: Array
    epilogue: Epilogue
    residual: Array | None = None

    def viewed(
        self, source: Callable[[Array], Array], result: Callable[[Array], Array]
    ) -> "Operands":
        """With one view of the input, and another of the target and the residual."""
        residual = None if self.residual is None else result(self.residual)
        return self._replace(x=source(self.x), target=result(self.target), residual=residual)

    def writing(self, *part: slice) -> "Operands":
        """Only a part of each sample of the target."""
        return self.viewed(lambda x: x, lambda y: y[:, *part])

    def turned(self) -> "Operands":
        """With rows for columns."""
        lookup = Lookup(self.lookup.sizes[::-1], self.lookup.tables[::-1], self.lookup.fill)
        return self.viewed(_turned, _turned)._replace(lookup=lookup)


def _turned(images: Array) -> Array:
    return images.swapaxes(1, 2)


class Filtering(NamedTuple):
    operands: Operands
    filters: Array  # (groups, outputs, inputs, *window)
    window: Window

    @property
    def is_upright(self) -> bool:
        """Whether the window is a single column of an image. The kernels work along rows."""
        return len(self.window.size) == 2 and self.window.size[0] > self.window.size[1] == 1

    def turned(self) -> "Filtering":
        window = Window.along(*self.window.axes()[::-1])
        return Filtering(self.operands.turned(), self.filters.swapaxes(3, 4), window)

    def planar(self) -> tuple[Operands, Window]:
        """On images, even if it is on volumes."""
        if len(self.window.size) == 2:
            return self.operands, self.window
        x, target = self.operands.x, self.operands.target
        lookup, window = unfolded(self.window, x.shape[1:-1], target.shape[1:-1])
        return self.operands.viewed(stacked, stacked)._replace(lookup=lookup), window

    def group(self, index: int) -> "Filtering":
        outputs, inputs = (slice(index * n, (index + 1) * n) for n in self.filters.shape[1:3])
        operands = self.operands.viewed(lambda x: x[..., inputs], lambda y: y[..., outputs])
        fields = vars(operands.epilogue).items()
        vectors: dict[str, Any] = {
            name: field[outputs]
            for name, field in fields
            if isinstance(field, Array) and field.ndim
        }
        operands = operands._replace(epilogue=dataclasses.replace(operands.epilogue, **vectors))
        return Filtering(operands, self.filters[index, None], self.window)

    def transposed_phases(self) -> Iterator["Filtering"]:
        """The transposed convolution as ordinary ones: outputs a stride apart see the same taps."""
        x, lookup, target, _, _ = self.operands
        sizes = x.shape[1:-1] if x.ndim == 5 else lookup.shape
        per_axis = map(_phases, self.window.axes(), sizes, target.shape[1:-1])
        for phases in itertools.product(*per_axis):
            outputs, taps, axes = zip(*phases, strict=True)
            filters = np.flip(self.filters[..., *taps], tuple(range(3, self.filters.ndim)))
            phase = Filtering(self.operands.writing(*outputs), filters, Window.along(*axes))
            results = phase.operands.target, phase.operands.residual
            if all(array is None or can_stack(array) for array in results):
                yield phase
            else:
                yield from phase._frames()

    def _frames(self) -> Iterator["Filtering"]:
        deep, *others = self.window.axes()
        for frame in range(self.operands.target.shape[1]):
            window = Window.along(deep.starting_at(frame), *others)
            yield Filtering(self.operands.writing(slice(frame, frame + 1)), self.filters, window)


class _Phase(NamedTuple):
    outputs: slice
    taps: slice
    axis: Axis  # of the convolution with those taps, reversed; its padding may be negative


def _phases(axis: Axis, inputs: int, length: int) -> Iterator[_Phase]:
    if inputs == 1:  # any stride gives the same, and with this one no tap meets only padding
        axis = axis._replace(stride=max(axis.stride, axis.extent))
    common = math.gcd(axis.stride, axis.dilation)
    step, dilation = axis.stride // common, axis.dilation // common
    for phase in range(min(axis.stride, length)):
        offsets = {tap: phase + axis.padding - tap * axis.dilation for tap in range(axis.size)}
        taps = [tap for tap, offset in offsets.items() if offset % axis.stride == 0]
        chosen = slice(taps[0], None, step) if taps else slice(0)
        padding = -offsets[taps[-1]] // axis.stride if taps else 0
        yield _Phase(slice(phase, None, axis.stride), chosen, Axis(len(taps), 1, padding, dilation))
