"""Ops that rearrange values without arithmetic."""

import numpy as np

from t7.runtime import kernels
from t7.runtime.ops.base import (
    Array,
    Gradients,
    Keep,
    Op,
    Patch,
    Saved,
    along,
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
class Slice(Layout):
    axis: int
    start: Size
    stop: Size
    step: int = 1

    @property
    def index(self) -> tuple[slice, ...]:
        return along(self.axis, slice(self.start, self.stop, self.step))

    def shape(self, x: Shape) -> Shape:
        fits = 0 <= example(self.start) < example(self.stop) <= example(x[self.axis])
        span = f"{self.start + 1}..{self.stop} of dimension {self.axis + 1}"
        require(fits and self.step > 0, f"cannot take positions {span} from shape {x}")
        return replaced(x, self.axis, (self.stop - self.start + (self.step - 1)) // self.step)

    def evaluate(self, x: Array) -> Array:
        return x[self.index]

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        return [Patch(self.index, grad)]


@op
class Flip(Layout):
    axis: int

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
class Concatenate(Layout):
    axis: int

    def shape(self, *parts: Shape) -> Shape:
        across = {(len(part), examples(replaced(part, self.axis))) for part in parts}
        listed = ", ".join(map(str, parts))
        require(len(across) == 1, f"cannot join shapes {listed} on dimension {self.axis + 1}")
        return replaced(parts[0], self.axis, sum(part[self.axis] for part in parts))

    def evaluate(self, *parts: Array) -> Array:
        return kernels.for_glue(parts[0]).concatenate(parts, self.axis)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        ends = np.cumsum([shape[self.axis] for shape in saved.shapes])
        return np.split(grad, ends[:-1], self.axis)


@op
class Pad(Layout):
    widths: tuple[tuple[Size, Size], ...]  # before and after, on every axis
    mode: str = "constant"  # or numpy's "edge", "reflect", "symmetric" and "wrap"
    value: float = 0.0

    def shape(self, x: Shape) -> Shape:
        for size, pair in zip(x, self.widths, strict=True):
            require(min(examples(pair)) >= 0, f"cannot pad by {pair}")
            if self.mode not in ("constant", "edge") and any(examples(pair)):
                least = max(examples(pair)) + (self.mode == "reflect")
                require(size >= least, f"padding by {pair} needs a size of {least}, got shape {x}")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def evaluate(self, x: Array) -> Array:
        return kernels.for_glue(x).pad(x, self.widths, self.mode, self.value)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        for axis, (size, pair) in enumerate(zip(saved.shapes[0], self.widths, strict=True)):
            before, after = examples(pair)
            inner = grad[along(axis, slice(before, before + size))]
            if self.mode != "constant" and before + after:
                inner = inner.copy(order="K")
                sources = kernels.reference.pad(np.arange(size), [pair], self.mode, 0)
                for border in (*range(before), *range(before + size, len(sources))):
                    inner[along(axis, sources[border])] += grad[along(axis, border)]
            grad = inner
        return [grad]
