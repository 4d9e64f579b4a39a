"""Each op as the PyTorch expression that a person would write."""

import math
from collections.abc import Sequence

import numpy as np

from t7.export.source import tracing
from t7.export.source.description import Part
from t7.export.source.spelling import RULES, Speller, rule
from t7.export.source.text import keywords, literal, short
from t7.runtime.ops import (
    custom,
    grid_sampling,
    indexing,
    layout,
    pointwise,
    reductions,
    resampling,
    sources,
)
from t7.runtime.ops.base import free_options, replaced
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.sizes import Size, example, product

# Modules

_FUNCTIONS = {
    "nn.ReLU": "F.relu({})",
    "nn.ReLU6": "F.relu6({})",
    "nn.LeakyReLU": "F.leaky_relu({}, {negative_slope})",
    "nn.ELU": "F.elu({}, {alpha})",
    "nn.Hardtanh": "F.hardtanh({}, {min_val}, {max_val})",
    "nn.Sigmoid": "torch.sigmoid({})",
    "nn.Tanh": "torch.tanh({})",
    "nn.Softmax": "F.softmax({}, {dim})",
    "nn.LogSoftmax": "F.log_softmax({}, {dim})",
    "nn.Upsample": "F.interpolate({}, scale_factor={scale_factor})",
}


@rule(tracing.Apply)
def _apply(s: Speller, op: tracing.Apply, x: Value) -> None:
    arguments = {name: literal(value) for name, value in op.module.arguments.items()}
    function = _FUNCTIONS.get(op.module.kind)
    s.add(function and function.format(s.tensor(x), **arguments), op.module)


@rule(tracing.ByMode)
def _by_mode(s: Speller, op: tracing.ByMode, trained: Value, evaluated: Value) -> str:
    return f"{s.tensor(trained)} if self.training else {s.tensor(evaluated)}"


RULES[tracing.Update] = lambda s, op, x: f"{s.stored(op.target)}.data.copy_({s.tensor(x)})"
RULES[custom.CustomGradient] = lambda s, op, y, x: s.tensor(y) + ".detach()" * (op.rule is None)


@rule(tracing.WithGradient)
def _with_gradient(s: Speller, op: tracing.WithGradient, y: Value, *read: Value) -> str:
    if op.rule.outputs is op.rule.inputs[0]:
        return f"StraightThrough.apply({s.tensors(y, read[0])})"
    gradient = Speller(op.rule, s.context).module("Gradient", ["grad", "x"])
    return f"WithGradient.apply({s.name(gradient)}, {s.tensors(y, *read)})"


# Each element alone

_UNARY = {
    "elu": "F.elu({})",
    "softplus": "F.softplus({})",
    "sqrt": "safe_sqrt({})",
    "square": "{} ** 2",
}
_OPERATORS = {"subtract": "-", "multiply": "*", "divide": "/"}
_RELATIONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_MIRRORED = {"<": ">", "<=": ">=", "==": "=="}


@rule(pointwise.Unary)
def _unary(s: Speller, op: pointwise.Unary, x: Value) -> None:
    s.add(_UNARY.get(op.function, f"{{}}.{op.function}()").format(s.tensor(x)))


@rule(pointwise.Add)
def _add(s: Speller, op: pointwise.Add, a: Value, b: Value) -> None:
    left, right = s.operands(a, b)
    if (number := s.scalar(b)) is not None and number < 0:
        return s.add(f"{left} - {literal(-number)}", noun="shifted")
    return s.add(f"{left} + {right}", noun="total")


@rule(pointwise.Binary)
def _binary(s: Speller, op: pointwise.Binary, a: Value, b: Value) -> None:
    if op.operator == "multiply" and s.scalar(b) == -1:
        return s.add(f"-{s.tensor(a)}")
    if symbol := _OPERATORS.get(op.operator):
        noun = {"-": "difference", "*": "product", "/": "ratio"}[symbol]
        return s.add(f" {symbol} ".join(s.operands(a, b)), noun=noun)
    if number := s.number(b):
        method = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(op.operator, op.operator)
        return s.add(f"{s.tensor(a)}.{method}({number})")
    return s.add(f"torch.{op.operator}({s.tensors(a, b)})")


def _comparison(s: Speller, op: pointwise.Compare, a: Value, b: Value) -> str:
    symbol = _RELATIONS[op.relation]
    if s.number(a) and not s.number(b):
        a, b, symbol = b, a, _MIRRORED[symbol]
    return f" {symbol} ".join(s.operands(a, b))


@rule(pointwise.Compare)
def _compare(s: Speller, op: pointwise.Compare, a: Value, b: Value) -> None:
    s.add(_cast_to(f"({_comparison(s, op, a, b)})", s.node.result.dtype), noun="mask")


@rule(pointwise.Where)
def _where(s: Speller, op: pointwise.Where, condition: Value, a: Value, b: Value) -> str:
    test = s.made_by(condition, pointwise.Compare)
    mask = _comparison(s, test.op, *test.inputs) if test else f"{s.tensor(condition)} != 0"
    return f"torch.where({mask}, {', '.join(s.operands(a, b))})"


def _cast_to(code: str, dtype: np.dtype) -> str:
    method = {"float32": "float", "float64": "double", "int64": "long"}.get(dtype.name)
    return f"{code}.{method}()" if method else f"{code}.to(torch.{dtype.name})"


RULES[pointwise.Cast] = lambda s, op, x: _cast_to(s.tensor(x), op.dtype)
RULES[pointwise.Power] = lambda s, op, x: f"{s.tensor(x)} ** ({literal(op.exponent)})"
RULES[pointwise.Threshold] = lambda s, op, x: (
    f"F.threshold({s.tensor(x)}, {literal(op.threshold)}, {literal(op.value)})"
)


@rule(pointwise.Clamp)
def _clamp(s: Speller, op: pointwise.Clamp, x: Value) -> None:
    if (op.low, op.high) == (0, math.inf):
        return s.add(f"F.relu({s.tensor(x)})", Part("nn.ReLU"))
    return s.add(f"F.hardtanh({s.tensor(x)}, {literal(op.low)}, {literal(op.high)})")


@rule(pointwise.Leaky)
def _leaky(s: Speller, op: pointwise.Leaky, x: Value, slope: Value) -> str:
    if number := s.number(slope):
        return f"F.leaky_relu({s.tensor(x)}, {number})"
    return f"torch.where({s.tensor(x)} > 0, {s.tensor(x)}, {s.tensor(x)} * {s.tensor(slope)})"


# Layout and indexing


@rule(layout.Reshape)
def _reshape(s: Speller, op: layout.Reshape, x: Value) -> None:
    old, new, same = x.shape, op.sizes, s.sizes.same
    if total := s.made_by(x, reductions.Sum):
        kept = [size for axis, size in enumerate(old) if axis not in total.op.axes]
        if total.op.axes and same(kept, new):
            return s.add(_summed(s, total.op, total.inputs[0], ""))
    if (cut := s.made_by(x, layout.Slice)) and same(old[cut.op.axis :][:1], [1]):
        axis, whole = cut.op.axis, cut.inputs[0]
        if same(replaced(old, axis), new):
            index = _position(s, cut.op.start, whole.shape[axis])
            return s.add(_indexed(s, whole, {axis: index}), noun="part")
    if len(old) > 2 and same([old[0], product(old[1:])], new):
        return s.add(f"{s.tensor(x)}.flatten(1)", Part("nn.Flatten"), "flat")
    for longer, shorter, method in ((new, old, "unsqueeze"), (old, new, "squeeze")):
        for axis in range(len(longer)):
            if same(longer[axis : axis + 1], [1]) and same(replaced(longer, axis), shorter):
                return s.add(f"{s.tensor(x)}.{method}({axis})")
    for axis in range(len(old) - 1):
        if same([*old[:axis], product(old[axis:])], new):
            return s.add(f"{s.tensor(x)}.flatten({axis or ''})", noun="flat")
    if (
        len(old) == 2 < len(new)
        and same(old[:1], new[:1])
        and not free_options(layout.Reshape(new[1:]))
    ):
        module = Part("nn.Unflatten", {"dim": 1, "unflattened_size": tuple(new[1:])})
        return s.add(f"{s.tensor(x)}.unflatten(1, {literal(new[1:])})", module)
    free = [axis for axis, size in enumerate(new) if s.sizes.fixed(size) is None]
    sizes = ["-1" if [axis] == free[-1:] else s.size(size) for axis, size in enumerate(new)]
    return s.add(f"{s.tensor(x)}.reshape({', '.join(sizes) or '()'})")


@rule(layout.Transpose)
def _transpose(s: Speller, op: layout.Transpose, x: Value) -> str:
    moved = [axis for position, axis in enumerate(op.axes) if axis != position]
    if len(moved) == 2:
        return f"{s.tensor(x)}.transpose({min(moved)}, {max(moved)})"
    return f"{s.tensor(x)}.permute{op.axes}"


def _position(s: Speller, position: Size, length: Size) -> str:
    """Counted from the end, if only that is fixed."""
    from_end = s.sizes.fixed(position - length)
    return str(from_end) if from_end and s.sizes.fixed(position) is None else s.size(position)


def _indexed(s: Speller, x: Value, indices: dict[int, str]) -> str:
    items = [indices.get(axis, ":") for axis in range(max(indices) + 1)]
    if min(indices) > 1 and len(items) == len(x.shape):
        items[: min(indices)] = ["..."]
    return f"{s.tensor(x)}[{', '.join(items)}]"


@rule(layout.Slice)
def _slice(s: Speller, op: layout.Slice, x: Value) -> None:
    cuts = {op.axis: op}
    while (earlier := s.made_by(x, layout.Slice)) and earlier.op.axis not in cuts:
        x, cuts[earlier.op.axis] = earlier.inputs[0], earlier.op
    indices = {}
    for axis, cut in cuts.items():
        start, stop = (
            "" if s.sizes.same([position], [end]) else _position(s, position, x.shape[axis])
            for position, end in ((cut.start, 0), (cut.stop, x.shape[axis]))
        )
        indices[axis] = f"{start}:{stop}" + f":{cut.step}" * (cut.step != 1)
    s.add(_indexed(s, x, indices), noun="part")


@rule(layout.Expand)
def _expand(s: Speller, op: layout.Expand, x: Value) -> str:
    old = [0] * (len(op.sizes) - len(x.shape)) + list(x.shape)
    pairs = zip(old, op.sizes, strict=True)
    sizes = ["-1" if s.sizes.same([before], [after]) else s.size(after) for before, after in pairs]
    return f"{s.tensor(x)}.expand({', '.join(sizes)})"


@rule(layout.Concatenate)
def _concatenate(s: Speller, op: layout.Concatenate, *parts: Value) -> None:
    reshapes = [s.made_by(part, layout.Reshape) for part in parts]
    slice_shape = replaced(s.node.result.shape, op.axis)
    if all(node and s.sizes.same(node.inputs[0].shape, slice_shape) for node in reshapes):
        items = s.tensors(*(node.inputs[0] for node in reshapes))
        return s.add(f"torch.stack([{items}], {op.axis})", noun="stacked")
    return s.add(f"torch.cat([{s.tensors(*parts)}], {op.axis})", noun="joined")


_PADDINGS = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def _widths(s: Speller, pairs: Sequence[Sequence[Size]]) -> str:
    return f"({', '.join(s.size(width) for pair in reversed(pairs) for width in pair)})"


@rule(layout.Pad)
def _pad(s: Speller, op: layout.Pad, x: Value) -> None:
    axes = [axis for axis, pair in enumerate(op.widths) if not s.sizes.same(pair, (0, 0))]
    code, module = s.tensor(x), None
    if axes and op.mode == "constant":
        pairs = op.widths[min(axes[0], max(len(x.shape) - 2, 0)) :]
        if len(pairs) <= 3 and not op.value and not free_options(op):
            widths = tuple(width for pair in reversed(pairs) for width in pair)
            module = Part(f"nn.ZeroPad{len(pairs)}d", {"padding": short(widths)})
        code = f"F.pad({code}, {_widths(s, op.widths[axes[0] :])}{keywords(value=(op.value, 0))})"
    elif axes and axes[0] >= 2 and len(x.shape) <= 5 and op.mode in _PADDINGS:
        code = f"F.pad({code}, {_widths(s, op.widths[2:])}, '{_PADDINGS[op.mode]}')"
    else:
        for axis in axes:
            before, after = map(s.size, op.widths[axis])
            code = f"pad_axis({code}, {axis}, {before}, {after}, '{op.mode}')"
    s.add(code, module, "padded")


@rule(indexing.Take)
def _take(s: Speller, op: indexing.Take, x: Value, indices: Value) -> str:
    weight = s.weight(x)
    if weight is not None and weight.ndim == 2 and op.axis == 0:
        arguments = dict(zip(("num_embeddings", "embedding_dim"), weight.shape, strict=True))
        return f"{s.name(Part('nn.Embedding', arguments, {'weight': weight}))}({s.tensor(indices)})"
    return _indexed(s, x, {op.axis: s.tensor(indices)})


RULES[layout.Flip] = lambda s, op, x: f"{s.tensor(x)}.flip({op.axis})"
RULES[indexing.Offset] = lambda s, op, x: f"{s.tensor(x)} {op.amount:+d}"
RULES[indexing.Gather] = lambda s, op, x, at: f"{s.tensor(x)}.gather({op.axis}, {s.tensor(at)})"
RULES[indexing.ArgMax] = lambda s, op, x: f"{s.tensor(x)}.argmax({op.axis}, keepdim=True)"
RULES[indexing.ArgSort] = lambda s, op, x: f"{s.tensor(x)}.argsort(dim={op.axis}, stable=True)"


@rule(indexing.ScatterAdd)
def _scatter_add(s: Speller, op: indexing.ScatterAdd, values: Value, indices: Value) -> str:
    zeros = f"{s.tensor(values)}.new_zeros({s.shape(s.node.result.shape)})"
    return f"{zeros}.scatter_add({op.axis}, {s.tensors(indices, values)})"


# Resampling


@rule(resampling.Resize)
def _resize(s: Speller, op: resampling.Resize, x: Value) -> None:
    pairs = list(zip(x.shape[2:], op.sizes, strict=True))
    factor = example(op.sizes[0]) // example(x.shape[2])
    is_scaled = s.sizes.same([old * factor for old, _ in pairs], op.sizes)
    size = f"scale_factor={factor}" if is_scaled else s.shape(op.sizes)
    if op.mode == "nearest":
        code = s.tensor(x)
        for axis, (old, new) in enumerate(pairs, 2):
            code += f".repeat_interleave({s.size(new // old)}, {axis})"
        return s.add(
            f"F.interpolate({s.tensor(x)}, {size})" if is_scaled and pairs[3:] == [] else code
        )
    mode = ["", "bi", "tri"][len(pairs) - 1] + op.mode
    arguments = {"scale_factor": factor, "mode": mode, "align_corners": True}
    module = Part("nn.Upsample", arguments) if is_scaled else None
    return s.add(f"F.interpolate({s.tensor(x)}, {size}, mode='{mode}', align_corners=True)", module)


RULES[resampling.Shuffle] = lambda s, op, x: f"F.pixel_shuffle({s.tensor(x)}, {op.factor})"
RULES[grid_sampling.GridSample] = lambda s, op, x, grid: (
    f"F.grid_sample({s.tensor(x)}, {s.tensor(grid)}.flip(3), align_corners=True)"
)

# Sums

RULES[reductions.MatMul] = lambda s, op, a, b: f"{s.tensor(a)} @ {s.tensor(b)}"


@rule(reductions.Softmax)
def _softmax(s: Speller, op: reductions.Softmax, x: Value) -> None:
    module = Part("nn.LogSoftmax" if op.log else "nn.Softmax", {"dim": op.axis})
    s.add(f"F.{'log_' * op.log}softmax({s.tensor(x)}, {op.axis})", module)


def _summed(s: Speller, op: reductions.Sum, x: Value, options: str) -> str:
    axes = literal(op.axes if op.axes[1:] else op.axes[0])
    return f"{s.tensor(x)}.{'mean' if op.average else 'sum'}({axes}{options})"


@rule(reductions.Sum)
def _sum(s: Speller, op: reductions.Sum, x: Value) -> None:
    code = _summed(s, op, x, ", keepdim=True") if op.axes else s.tensor(x)
    s.add(code, noun="mean" if op.average else "sums")


# Sources


def _typed(dtype: np.dtype) -> str:
    return "" if dtype == FLOAT32 else f", dtype=torch.{dtype.name}"


@rule(sources.Fill)
def _fill(s: Speller, op: sources.Fill) -> None:
    number, shape = s.filling(op), s.shape(op.sizes)
    name = {"(0)": "zeros", "(1)": "ones"}.get(number, "full")
    arguments = shape if name != "full" else f"{shape}, {number}"
    s.add(f"{s.example()}.new_{name}({arguments}{_typed(op.dtype)})", noun=name)


@rule(sources.Count)
def _count(s: Speller, op: sources.Count) -> None:
    place = s.example() if op.dtype == FLOAT32 else f"{s.example()}.device, torch.{op.dtype.name}"
    s.add(f"torch.arange({s.size(op.sizes[0])}).to({place})", noun="positions")


@rule(sources.Noise)
def _noise(s: Speller, op: sources.Noise) -> None:
    draw, shape = "randn" if op.normal else "rand", s.shape(op.sizes)
    s.add(f"torch.{draw}({shape}, device={s.example()}.device{_typed(op.dtype)})", noun="noise")
