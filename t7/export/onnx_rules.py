"""Each op in ONNX, but for those with a window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.export.onnx_builder import RULES, Builder, Operand, element_type, rule
from t7.runtime.graph import Node
from t7.runtime.ops import indexing, layout, normalization, pointwise, reductions, sources
from t7.runtime.ops.base import replaced
from t7.runtime.ops.grid_sampling import GridSample
from t7.runtime.ops.resampling import Resize, Shuffle
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.sizes import Shape, Size, Symbolic, example, product, same_size

_FAR = 2**31 - 1  # past the end of any axis, and within the integers of any runtime

# Each element alone

_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
_RELATIONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}

RULES[pointwise.Power] = lambda add, op, x: add("Pow", x, add.number(op.exponent))
RULES[pointwise.Add] = lambda add, op, a, b: add("Add", a, b)
RULES[pointwise.Cast] = lambda add, op, x: add.cast(x, op.dtype)


@rule(pointwise.Unary)
def _unary(add: Builder, op: pointwise.Unary, x: Value) -> str:
    return add("Mul", x, x) if op.function == "square" else add(op.function.capitalize(), x)


@rule(pointwise.Binary)
def _binary(add: Builder, op: pointwise.Binary, a: Value, b: Value) -> str:
    return add("Mod", a, b, fmod=1) if op.operator == "fmod" else add(_OPERATORS[op.operator], a, b)


@rule(pointwise.Compare)
def _compare(add: Builder, op: pointwise.Compare, a: Value, b: Value) -> str:
    return add.cast(add(_RELATIONS[op.relation], a, b), a.dtype)


@rule(pointwise.Where)
def _where(add: Builder, op: pointwise.Where, condition: Value, a: Value, b: Value) -> str:
    match add.producers.get(condition):
        case Node(pointwise.Compare(relation), compared):
            return add("Where", add(_RELATIONS[relation], *compared), a, b)
    return add("Where", add("Equal", condition, add.number(0)), b, a)


@rule(pointwise.Clamp)
def _clamp(add: Builder, op: pointwise.Clamp, x: Value) -> str:
    if (op.low, op.high) == (0, math.inf):
        return add("Relu", x)
    return add("Clip", x, add.number(op.low), add.number(op.high))


@rule(pointwise.Threshold)
def _threshold(add: Builder, op: pointwise.Threshold, x: Value) -> str:
    return add("Where", add("LessOrEqual", x, add.number(op.threshold)), add.number(op.value), x)


@rule(pointwise.Leaky)
def _leaky(add: Builder, op: pointwise.Leaky, x: Value, slope: Value) -> str:
    known = add.graph.constants.get(slope)
    if known is not None and known.size == 1:
        return add("LeakyRelu", x, alpha=float(known.item()))
    return add("PRelu", x, slope)


# Layout

RULES[layout.Transpose] = lambda add, op, x: add("Transpose", x, perm=op.axes)
RULES[layout.Expand] = lambda add, op, x: add("Expand", x, add.sizes(op.sizes))
RULES[layout.Concatenate] = lambda add, op, *parts: add("Concat", *parts, axis=op.axis)
RULES[layout.Flip] = lambda add, op, x: sliced(add, x, op.axis, -1, -_FAR, -1)


def sliced(add: Builder, x: Operand, axis: int, start: Size, stop: Size, step: int = 1) -> str:
    return add("Slice", x, *(add.sizes([size]) for size in (start, stop, axis, step)))


def padded(add: Builder, x: Operand, widths: Sequence[Sequence[Size]], value: float = 0) -> str:
    return add("Pad", x, _pads(add, widths), add.number(value))


def _pads(add: Builder, widths: Sequence[Sequence[Size]]) -> Operand:
    return add.sizes([pair[side] for side in (0, 1) for pair in widths])


@rule(layout.Slice)
def _slice(add: Builder, op: layout.Slice, x: Value) -> str:
    """A bound at a fixed distance from a free end is counted from that end."""

    def bound(position: Size) -> Size:
        distance = x.shape[op.axis] - position
        if isinstance(position, Symbolic) and isinstance(distance, int):
            return -distance or _FAR
        return position

    return sliced(add, x, op.axis, bound(op.start), bound(op.stop), op.step)


@rule(layout.Reshape)
def _reshape(add: Builder, op: layout.Reshape, x: Value) -> str:
    """Runtimes do best with a constant shape, in which 0 keeps a size and -1 takes the rest."""
    sizes = list(op.sizes)
    for axis, (old, new) in enumerate(zip(x.shape, op.sizes, strict=False)):
        if isinstance(new, Symbolic) and same_size(old, new):
            sizes[axis] = 0
    unknown = [axis for axis, size in enumerate(sizes) if isinstance(size, Symbolic)]
    if unknown:
        sizes[unknown[-1]] = -1
    return add("Reshape", x, add.sizes(sizes))


@rule(layout.Pad)
def _pad(add: Builder, op: layout.Pad, x: Value) -> str:
    if op.mode == "constant":
        return padded(add, x, op.widths, op.value)
    if op.mode in ("edge", "reflect"):
        return add("Pad", x, _pads(add, op.widths), mode=op.mode)
    result = add.name_of(x)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, op.widths, strict=True)):
        if same_size(before, 0) and same_size(after, 0):
            continue
        source = result if op.mode == "wrap" else sliced(add, result, axis, -1, -_FAR, -1)
        head = [] if same_size(before, 0) else [sliced(add, source, axis, size - before, size)]
        tail = [] if same_size(after, 0) else [sliced(add, source, axis, 0, after)]
        result = add("Concat", *head, result, *tail, axis=axis)
    return result


# Resampling

RULES[Shuffle] = lambda add, op, x: add("DepthToSpace", x, blocksize=op.factor, mode="CRD")


def _in_float32(add: Builder, *values: Value) -> list[Operand]:
    """Runtimes resample in no other type."""
    return [x if x.dtype == FLOAT32 else add.cast(x, FLOAT32) for x in values]


def _in_result_type(add: Builder, y: str) -> str:
    return y if add.result.dtype == FLOAT32 else add.cast(y, add.result.dtype)


@rule(Resize)
def _resize(add: Builder, op: Resize, x: Value) -> str:
    (y,), shape = _in_float32(add, x), x.shape
    if len(op.sizes) == 2:
        return _in_result_type(add, _resized_images(add, op.mode, y, shape, add.result.shape))
    for axis, size in enumerate(op.sizes, 2):  # OpenCV resizes only images
        rows = shape[0], product(shape[1:axis]), shape[axis], product(shape[axis + 1 :])
        y = add("Reshape", y, add.sizes(rows))
        y = _resized_images(add, op.mode, y, rows, replaced(rows, 2, size))
        shape = replaced(shape, axis, size)
    return _in_result_type(add, add("Reshape", y, add.sizes(shape)))


def _resized_images(add: Builder, mode: str, x: Operand, before: Shape, after: Shape) -> str:
    how = {"coordinate_transformation_mode": "align_corners"}
    if mode == "nearest":
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    factors = list(map(_whole_factor, before, after))
    extent = [np.array(factors, FLOAT32)] if all(factors) else [None, add.sizes(after)]
    return add("Resize", x, None, *extent, mode=mode, **how)


def _whole_factor(old: Size, new: Size) -> int | None:
    """If it is the same at every value of the free sizes."""
    factor = 1 if same_size(old, new) else new // old
    return factor if isinstance(factor, int) and factor * example(old) == example(new) else None


@rule(GridSample)
def _grid_sample(add: Builder, op: GridSample, images: Value, grid: Value) -> str:
    source, points = _in_float32(add, images, grid)
    x_first = add("Gather", points, add.sizes([1, 0]), axis=3)
    return _in_result_type(add, add("GridSample", source, x_first, align_corners=1))


# Indexing

RULES[indexing.Take] = lambda add, op, x, indices: add("Gather", x, indices, axis=op.axis)
RULES[indexing.ArgMax] = lambda add, op, x: add("ArgMax", x, axis=op.axis)


@rule(indexing.Gather)
def _gather(add: Builder, op: indexing.Gather, x: Value, indices: Value) -> str:
    match add.producers.get(indices):
        case Node(indexing.ArgMax(axis), [source]) if axis == op.axis and source is x:
            return add("ReduceMax", x, axes=[axis])
    return add("GatherElements", x, indices, axis=op.axis)


@rule(indexing.Offset)
def _offset(add: Builder, op: indexing.Offset, indices: Value) -> str:
    return add("Add", indices, np.array(op.amount, np.int64))


@rule(indexing.ArgSort)
def _arg_sort(add: Builder, op: indexing.ArgSort, x: Value) -> str:
    return add.several(2, "TopK", x, add.sizes([x.shape[op.axis]]), axis=op.axis, largest=0)[1]


@rule(indexing.ScatterAdd)
def _scatter_add(add: Builder, op: indexing.ScatterAdd, values: Value, indices: Value) -> str:
    zeros = add.filled(add.sizes(replaced(values.shape, op.axis, op.size)), 0)
    return add("ScatterElements", zeros, indices, values, axis=op.axis, reduction="add")


# Sums

RULES[reductions.Linear] = lambda add, op, *inputs: add("Gemm", *inputs, transB=1)
RULES[reductions.MatMul] = lambda add, op, a, b: add("MatMul", a, b)
RULES[reductions.Softmax] = lambda add, op, x: add("Log" * op.log + "Softmax", x, axis=op.axis)


@rule(reductions.Sum)
def _sum(add: Builder, op: reductions.Sum, x: Value) -> str:
    if not op.axes:
        return add.name_of(x)
    if op.average:
        return add("ReduceMean", x, axes=op.axes)
    return add("ReduceSum", x, add.sizes(op.axes))


# Normalisation


def by_channel(add: Builder, vector: Value) -> str:
    """The vector, shaped to broadcast over the result's second axis."""
    return add("Reshape", vector, add.sizes([-1] + [1] * (len(add.result.shape) - 2)))


def _affine(x: Value, weight: Value | None, bias: Value | None, channels: int) -> list[Any]:
    return [weight or np.ones(channels, x.dtype), bias or np.zeros(channels, x.dtype)]


@rule(normalization.Normalize)
def _normalize(
    add: Builder,
    op: normalization.Normalize,
    x: Value,
    mean: Value,
    variance: Value,
    weight: Any,
    bias: Any,
) -> str:
    affine = _affine(x, weight, bias, int(mean.shape[0]))
    return add("BatchNormalization", x, *affine, mean, variance, epsilon=op.eps)


def _measured(add: Builder, x: Value, per_sample: bool) -> tuple[str, str, str]:
    """The mean, x less that, and the variance, all with x's rank."""
    axes = [0] * (not per_sample) + list(range(2, len(x.shape)))
    mean = add("ReduceMean", x, axes=axes)
    centred = add("Sub", x, mean)
    return mean, centred, add("ReduceMean", add("Mul", centred, centred), axes=axes)


@rule(normalization.Moments)
def _moments(add: Builder, op: normalization.Moments, x: Value) -> str:
    mean, _, variance = _measured(add, x, op.per_sample)
    return add("Reshape", add("Concat", mean, variance, axis=0), add.sizes(add.result.shape))


@rule(normalization.Standardize)
def _standardize(
    add: Builder, op: normalization.Standardize, x: Value, moments: None, weight: Any, bias: Any
) -> str:
    rank, channels = len(x.shape), (weight or bias).shape[0] if weight or bias else x.shape[1]
    if op.per_sample and rank > 2 and isinstance(channels, int):
        return add("InstanceNormalization", x, *_affine(x, weight, bias, channels), epsilon=op.eps)
    _, centred, variance = _measured(add, x, op.per_sample)
    result = add("Div", centred, add("Sqrt", add("Add", variance, add.number(op.eps))))
    for kind, vector in (("Mul", weight), ("Add", bias)):
        if vector:
            result = add(kind, result, by_channel(add, vector))
    return result


@rule(normalization.LocalResponse)
def _local_response(add: Builder, op: normalization.LocalResponse, x: Value) -> str:
    if op.size % 2 and min(op.alpha, op.beta) > 0:  # ONNX Runtime takes no others
        return add("LRN", x, size=op.size, alpha=op.alpha, beta=op.beta, bias=op.k)
    squares = add("Unsqueeze", add("Mul", x, x), add.sizes([1]))
    squares = padded(add, squares, [(0, 0), (0, 0), op.neighbours, (0, 0), (0, 0)])
    means = add("AveragePool", squares, kernel_shape=[op.size, 1, 1])
    scaled = add("Mul", add("Squeeze", means, add.sizes([1])), add.number(op.alpha))
    return add("Mul", x, add("Pow", add("Add", scaled, add.number(op.k)), add.number(-op.beta)))


# Sources


@rule(sources.Fill)
def _fill(add: Builder, op: sources.Fill) -> str:
    if not isinstance(op.value, Symbolic):
        return add.filled(add.sizes(op.sizes), op.value)
    number = add.cast(add.scalar(op.value), op.dtype)
    return add("Expand", number, add.sizes(op.sizes)) if op.sizes else number


@rule(sources.Count)
def _count(add: Builder, op: sources.Count) -> str:
    return add.cast(add("Range", *map(add.scalar, (0, op.sizes[0], 1))), op.dtype)


@rule(sources.Noise)
def _noise(add: Builder, op: sources.Noise) -> str:
    kind = "RandomNormalLike" if op.normal else "RandomUniformLike"
    return add(kind, add.filled(add.sizes(op.sizes), 0), dtype=element_type(op.dtype))
