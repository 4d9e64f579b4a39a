"""Convolution and its transpose, on batches with any number of spatial axes."""

from t7.errors import ShapeError
from t7.runtime import kernels
from t7.runtime.ops.base import Array, Gradients, Op, Saved, op
from t7.runtime.sizes import Shape, Size, examples, require, require_same
from t7.runtime.window import Window


def check_batch(x: Shape, window: Window) -> None:
    rank = len(window.size)
    require(len(x) == rank + 2, f"expected a batch with {rank} spatial axes, got shape {x}")
    require(all(examples(x)), f"shape {x} is empty")


def check_fit(sizes: Shape, x: Shape, window: Window) -> Shape:
    if min(examples(sizes)) <= 0:
        raise ShapeError(f"shape {x} is too small for a {window} window")
    return sizes


class _Filtering(Op):
    window: Window
    groups: int

    def _check_weight(self, x: Shape, weight: Shape) -> None:
        check_batch(x, self.window)
        require_same(weight, (*weight[:2], *self.window.size), "a weight")
        fits = all(weight) and self.groups > 0 and weight[0] % self.groups == 0
        require(fits, f"a weight of shape {weight} cannot have {self.groups} groups")

    def _check_planes(self, x: Shape, bias: Shape | None, inputs: Size, outputs: Size) -> None:
        require(x[1] == inputs, f"expected {inputs} input planes, got shape {x}")
        if bias is not None:
            require_same(bias, (outputs,), "a bias")


@op
class Convolution(_Filtering):
    """The weight is (outputs, inputs / groups, *window)."""

    window: Window
    groups: int = 1

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        self._check_weight(x, weight)
        self._check_planes(x, bias, weight[1] * self.groups, weight[0])
        return (x[0], weight[0], *check_fit(self.window.positions(x[2:]), x, self.window))

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return kernels.for_work(x).convolve(x, weight, bias, self.window, self.groups)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, weight, _ = saved.inputs
        chosen, geometry = kernels.for_work(x), (self.window, self.groups)
        for_x, for_weight, for_bias = saved.wanted
        return [
            chosen.input_gradient(grad, weight, *geometry, x.shape[2:]) if for_x else None,
            chosen.weight_gradient(x, grad, *geometry) if for_weight else None,
            chosen.channel_sums(grad) if for_bias else None,
        ]


@op
class TransposedConvolution(_Filtering):
    """The weight is (inputs, outputs / groups, *window). `extra` lengthens each axis's end."""

    window: Window
    extra: Shape
    groups: int = 1

    def shape(self, x: Shape, weight: Shape, bias: Shape | None) -> Shape:
        self._check_weight(x, weight)
        planes = weight[1] * self.groups
        self._check_planes(x, bias, weight[0], planes)
        sizes = []
        for size, extra, axis in zip(x[2:], self.extra, self.window.axes(), strict=True):
            fits = 0 <= examples([extra])[0] < max(axis.stride, axis.dilation)
            require(fits, f"the output adjustment {self.extra} must be less than the stride")
            sizes.append((size - 1) * axis.stride + (axis.reach - 2 * axis.padding) + extra)
        return (x[0], planes, *check_fit(tuple(sizes), x, self.window))

    def evaluate(self, x: Array, weight: Array, bias: Array | None) -> Array:
        sizes = self.shape(x.shape, weight.shape, None)[2:]
        chosen = kernels.for_work(x)
        return chosen.convolve_transposed(x, weight, bias, self.window, self.groups, sizes)

    def gradient(self, grad: Array, saved: Saved) -> Gradients:
        x, weight, _ = saved.inputs
        chosen, geometry = kernels.for_work(x), (self.window, self.groups)
        for_x, for_weight, for_bias = saved.wanted
        inside = tuple(slice(size) for size in x.shape)  # with dilation, `extra` can add positions
        return [
            chosen.convolve(grad, weight, None, *geometry)[inside] if for_x else None,
            chosen.weight_gradient(grad, x, *geometry) if for_weight else None,
            chosen.channel_sums(grad) if for_bias else None,
        ]
