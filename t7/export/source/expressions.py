"""Each op as the PyTorch expression that a person would write."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.backends.torch import standard
from t7.export.source import tracing
from t7.export.source.description import Part
from t7.export.source.spelling import RULES, Speller, rule
from t7.export.source.text import literal
from t7.runtime.ops import (
    connected,
    convolution,
    custom,
    grid_sampling,
    indexing,
    layout,
    normalization,
    pointwise,
    pooling,
    reductions,
    resampling,
    sources,
)
from t7.runtime.ops.base import free_options, replaced
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.sizes import Size, example, product
from t7.runtime.window import Window


def _options(**options: tuple[Any, Any]) -> str:
    """Keyword arguments, each given with its default, which is left out."""
    shortened = {name: (_short(value), usual) for name, (value, usual) in options.items()}
    return "".join(f", {n}={literal(v)}" for n, (v, usual) in shortened.items() if v != usual)


def _short(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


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
            module = Part(f"nn.ZeroPad{len(pairs)}d", {"padding": _short(widths)})
        code = f"F.pad({code}, {_widths(s, op.widths[axes[0] :])}{_options(value=(op.value, 0))})"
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


def _own_weights(s: Speller, weight: Value, bias: Value | None) -> Any:
    """The two arrays, if a module can hold them."""
    arrays = s.weight(weight), s.weight(bias)
    return arrays if arrays[0] is not None and (bias is None) == (arrays[1] is None) else None


@rule(reductions.Linear)
def _linear(s: Speller, op: reductions.Linear, x: Value, weight: Value, bias: Any) -> None:
    if (arrays := _own_weights(s, weight, bias)) and (module := standard.linear(*arrays)):
        return s.add(None, Part.of(module))
    return s.add(f"F.linear({s.tensors(x, weight, bias)})")


def _convolved(s: Speller, op: Any, operands: str) -> str:
    window, axes = op.window, len(op.window.size)
    options = _options(
        stride=(window.stride, 1),
        padding=(window.padding, 0),
        dilation=(window.dilation, 1),
        groups=(op.groups, 1),
    )
    if isinstance(op, convolution.TransposedConvolution):
        if not s.sizes.same(op.extra, [0] * axes):
            options += f", output_padding={s.shape(op.extra)}"
        return f"F.conv_transpose{axes}d({operands}{options})"
    return f"F.conv{axes}d({operands}{options})"


@rule(convolution.Convolution, convolution.TransposedConvolution)
def _convolve(s: Speller, op: Any, x: Value, weight: Value, bias: Any) -> None:
    if (arrays := _own_weights(s, weight, bias)) and not free_options(op):
        module = standard.convolving(op.window, op.groups, *arrays, getattr(op, "extra", None))  # type: ignore[call-arg]
        if module:
            return s.add(None, Part.of(module))
    return s.add(_convolved(s, op, s.tensors(x, weight, bias)))


@rule(connected.ConnectedConvolution)
def _convolve_connected(s: Speller, op: Any, x: Value, weight: Value, bias: Any) -> str:
    table, axes = op.connections, len(op.window.size)
    planes = f"{s.tensor(x)}[:, {s.stored(np.array(table.sources, np.int64))}]"
    terms = Value((), FLOAT32)
    code = _convolved(s, op.planewise(table.count), f"{planes}, {s.tensor(weight)}")
    s.add(code, noun="terms", results=[terms])
    slots = s.stored(np.array(table.by_target() % (table.count + 1), np.int64))
    sums = f"F.pad({s.name(terms)}, {(0, 0) * axes + (0, 1)})[:, {slots}].sum(2)"
    return sums if bias is None else f"{sums} + {s.tensor(bias)}.view{(-1, *[1] * axes)}"


# Pooling


def _margins(op: pooling.Pool) -> tuple[int, ...]:
    pairs = list(zip(op.window.padding, op.end_padding(), strict=True))
    return tuple(width for pair in reversed(pairs) for width in pair)


def _pooled(name: str, x: str, window: Window, **options: tuple[Any, Any]) -> str:
    size, stride = (literal(_short(each)) for each in (window.size, window.stride))
    return f"F.{name}_pool{len(window.size)}d({x}, {size}, {stride}{_options(**options)})"


def _own_padding(op: pooling.Pool) -> dict[str, Any]:
    return {"padding": (op.window.padding, 0), "ceil_mode": (op.rounding != "floor", False)}


def _beyond_reach(s: Speller, op: pooling.Pool, x: Value) -> str:
    return f"F.pad({s.tensor(x)}, {_margins(op)}, value=-torch.inf)"


@rule(pooling.MaxPool)
def _max_pool(s: Speller, op: pooling.MaxPool, x: Value) -> str:
    dilation = op.window.dilation, 1
    if standard.is_native(op):
        return _pooled("max", s.tensor(x), op.window, dilation=dilation, **_own_padding(op))
    return _pooled("max", _beyond_reach(s, op, x), op.window, dilation=dilation)


@rule(pooling.MaxUnpool)
def _max_unpool(s: Speller, op: pooling.MaxUnpool, x: Value, pooled: Value) -> str:
    window, is_native = op.window, standard.is_native(op)
    arguments = {"kernel_size": _short(window.size), "stride": _short(window.stride)}
    arguments.update(dilation=_short(window.dilation), return_indices=True)
    if is_native:
        arguments.update(padding=_short(window.padding), ceil_mode=op.rounding != "floor")
    pool = s.name(Part(f"nn.MaxPool{len(window.size)}d", arguments))
    if is_native:
        return f"max_unpool({s.tensors(x, pooled)}, {pool})"
    spread = f"max_unpool({s.tensor(x)}, {_beyond_reach(s, op, pooled)}, {pool})"
    return f"F.pad({spread}, {tuple(-margin for margin in _margins(op))})"


@rule(pooling.AveragePool)
def _average_pool(s: Speller, op: pooling.AveragePool, x: Value) -> str:
    window, margins = op.window, _margins(op)
    pairs = zip(window.size, map(example, x.shape[2:]), strict=True)
    overhangs = len(window.size) == 3 and any(size > length for size, length in pairs)
    if standard.is_native(op) and not overhangs:
        counts = bool(op.count_padding) or not any(window.padding), True
        return _pooled("avg", s.tensor(x), window, **_own_padding(op), count_include_pad=counts)
    own = tuple(width * op.count_padding for width in reversed(window.padding) for _ in range(2))
    counted, share = Value((), FLOAT32), Value((), FLOAT32)
    code = f"F.pad(torch.ones_like({s.tensor(x)}[:1, :1]), {own}, value=1)"
    s.add(code, noun="counted", results=[counted])
    rest = tuple(margin - width for margin, width in zip(margins, own, strict=True))
    code = _pooled("avg", f"F.pad({s.name(counted)}, {rest})", window)
    s.add(f"{code}.clamp_min(1 / {math.prod(window.size)})", noun="share", results=[share])
    return f"{_pooled('avg', f'F.pad({s.tensor(x)}, {margins})', window)} / {s.name(share)}"


# Normalisation


@rule(normalization.Moments)
def _moments(s: Speller, op: normalization.Moments, x: Value) -> str:
    rows, axes = Value((), FLOAT32), 2 if op.per_sample else (0, 2)
    s.add(f"{s.tensor(x)}.detach()[..., None].flatten(2)", noun="rows", results=[rows])
    moments = f"torch.var_mean({s.name(rows)}, {axes}, correction=0, keepdim=True)"
    return f"torch.stack({moments}[::-1]).squeeze(3)"


@rule(normalization.Standardize)
def _standardize(s: Speller, op: Any, x: Value, moments: None, weight: Any, bias: Any) -> None:
    shape = tuple(map(example, x.shape))
    function = "instance_norm" if op.per_sample else "batch_norm"
    if math.prod(shape[2:]) * (1 if op.per_sample else shape[0]) == 1:  # F's refuses one value
        given = ", ".join(map(s.tensor, (x, weight, bias)))
        code = f"torch.{function}({given}, None, None, True, 0, {literal(op.eps)}, True)"
    else:
        named = {"weight": weight, "bias": bias}
        options = "".join(f", {name}={s.tensor(v)}" for name, v in named.items() if v)
        options = options if op.per_sample else f", None, None{options}, training=True"
        code = f"F.{function}({s.tensor(x)}{options}{_options(eps=(op.eps, 1e-5))})"
    s.add(code, noun="normalized")


@rule(normalization.Normalize)
def _normalize(s: Speller, op: Any, x: Value, mean: Value, variance: Value, *affine: Any) -> str:
    if op.eps > 0:
        return (
            f"F.batch_norm({s.tensors(x, mean, variance, *affine)}{_options(eps=(op.eps, 1e-5))})"
        )
    given = ", ".join(map(s.tensor, (x, *affine, mean, variance)))
    return f"torch.batch_norm({given}, False, 0, {literal(op.eps)}, False)"


@rule(normalization.LocalResponse)
def _local_response(s: Speller, op: normalization.LocalResponse, x: Value) -> str:
    options = ", ".join(map(literal, (op.size, op.alpha, op.beta, op.k)))
    flip = "" if op.size % 2 else ".flip(1)"  # PyTorch's even window leans the other way
    return f"F.local_response_norm({s.tensor(x)}{flip}, {options}){flip}"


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
