"""Ops that rearrange values without arithmetic."""

import dataclasses
import math
from fractions import Fraction
from typing import Any, Self

import numpy as np

from t7.runtime.ops.base import (
    Along,
    Array,
    Gradients,
    Keep,
    Op,
    Patch,
    Reach,
    Saved,
    at,
    op,
    replaced,
    sum_to_shape,
)
from t7.runtime.sizes import (
    Shape,
    Size,
    broadcast,
    example,
    examples,
    product,
    require,
    require_same,
)


class Layout(Op):
    keeps = Keep.NOTHING
    moves_values = True

    def reach(self, along: Along) -> Reach | None:
        return Reach()


@op
class OnAxis(Op):
    """An op that works along one axis, and treats all positions on the others alike."""

    axis: int

    def reach(self, along: Along) -> Reach | None:
        return None if along.axis == self.axis else Reach()

    def batched(self) -> Self:
        return dataclasses.replace(self, axis=self.axis + 1)


@op
class Alias(Layout):
    """Marks where a value enters a module, so that the module has a gradInput of its own."""

    def shape(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [grad]


@op
class Contiguous(Alias):
    """A new array in C order."""

    is_traced = False

    def evaluate(self, x: Array) -> Array:
        return np.array(x, order="C")


@op
class Reshape(Layout):
    sizes: Shape

    def shape(self, x: Shape) -> Shape:
        fits = min(examples(self.sizes), default=0) >= 0
        fits &= example(product(x)) == example(product(self.sizes))
        require(fits, f"cannot view shape {x} as {self.sizes}")
        return self.sizes

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.sizes)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [grad.reshape(saved.shapes[0])]

    def reach(self, along: Along) -> Reach | None:
        """An axis that takes in those after it is as if enlarged by their size."""
        sizes, axis = examples(self.sizes), along.result_axis
        factor, rest = divmod(sizes[axis], example(along.shape[along.axis]))
        leads_alike = math.prod(sizes[:axis]) == math.prod(examples(along.shape[: along.axis]))
        return repeating_reach(factor) if leads_alike and not rest else None


def repeating_reach(factor: int) -> Reach:
    return Reach(Fraction(1, factor), Fraction(1 - factor, factor))


@op
class Transpose(Layout):
    axes: tuple[int, ...]

    def shape(self, x: Shape) -> Shape:
        require(sorted(self.axes) == list(range(len(x))), f"cannot order shape {x} as {self.axes}")
        return tuple(x[axis] for axis in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [grad.transpose(np.argsort(self.axes))]


@op
class Slice(OnAxis, Layout):
    start: Size
    stop: Size
    step: int = 1

    @property
    def index(self) -> tuple[slice, ...]:
        return at(self.axis, slice(self.start, self.stop, self.step))

    def shape(self, x: Shape) -> Shape:
        fits = 0 <= example(self.start) < example(self.stop) <= example(x[self.axis])
        span = f"{self.start + 1}..{self.stop} of dimension {self.axis + 1}"
        require(fits and self.step > 0, f"cannot take positions {span} from shape {x}")
        return replaced(x, self.axis, (self.stop - self.start + (self.step - 1)) // self.step)

    def evaluate(self, x: Array) -> Array:
        return x[self.index]

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [Patch(self.index, grad)]

    def reach(self, along: Along) -> Reach | None:
        start = example(self.start)
        return Reach(self.step, start, start) if along.axis == self.axis else Reach()


@op
class Flip(OnAxis, Layout):
    def shape(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [np.flip(grad, self.axis)]


@op
class Expand(Layout):
    sizes: Shape

    def shape(self, x: Shape) -> Shape:
        require(min(examples(self.sizes), default=1) > 0, f"cannot expand to shape {self.sizes}")
        require_same(broadcast(x, self.sizes), self.sizes, "a result")
        return self.sizes

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.sizes)  # type: ignore[arg-type]

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [sum_to_shape(grad, saved.shapes[0])]


@op
class Concatenate(OnAxis, Layout):
    def shape(self, *parts: Shape) -> Shape:
        across = {(len(part), examples(replaced(part, self.axis))) for part in parts}
        listed = ", ".join(map(str, parts))
        require(len(across) == 1, f"cannot join shapes {listed} on dimension {self.axis + 1}")
        return replaced(parts[0], self.axis, sum(part[self.axis] for part in parts))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        ends = np.cumsum([shape[self.axis] for shape in saved.shapes])
        return np.split(grad, ends[:-1], self.axis)


@op
class Pad(Layout):
    widths: tuple[tuple[Size, Size], ...]  # before and after, on every axis
    mode: Any = "constant"  # or numpy's "edge", "reflect", "symmetric" and "wrap"
    value: float = 0.0

    def shape(self, x: Shape) -> Shape:
        for size, pair in zip(x, self.widths, strict=True):
            require(min(examples(pair)) >= 0, f"cannot pad by {pair}")
            if self.mode not in ("constant", "edge") and any(examples(pair)):
                least = max(examples(pair)) + (self.mode == "reflect")
                require(size >= least, f"padding by {pair} needs a size of {least}, got shape {x}")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def evaluate(self, x: Array) -> Array:
        options: Any = {"constant_values": self.value} if self.mode == "constant" else {}
        return np.pad(x, [examples(pair) for pair in self.widths], self.mode, **options)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        for axis, (size, pair) in enumerate(zip(saved.shapes[0], self.widths, strict=True)):
            before, after = examples(pair)
            inner = grad[at(axis, slice(before, before + size))]
            if self.mode != "constant" and before + after:
                inner = inner.copy(order="K")
                sources = np.pad(np.arange(size), (before, after), self.mode)
                for border in (*range(before), *range(before + size, len(sources))):
                    inner[at(axis, sources[border])] += grad[at(axis, border)]
            grad = inner
        return [grad]

    def reach(self, along: Along) -> Reach | None:
        before, after = examples(self.widths[along.axis])
        mirrored = 0 if self.mode == "constant" else max(before, after)
        return None if self.mode == "wrap" else Reach(1, -before, -before, mirrored)

    def batched(self) -> Self:
        return dataclasses.replace(self, widths=((0, 0), *self.widths))
