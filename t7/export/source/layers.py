"""The ops of weighted, pooling and normalising layers, where no standard module stood for them."""

import math
from typing import Any

import numpy as np

from t7.backends.torch import standard
from t7.export.source.description import Part
from t7.export.source.spelling import Speller, rule
from t7.export.source.text import keywords, literal, short
from t7.runtime.ops import (
    connected,
    convolution,
    normalization,
    pooling,
    reductions,
)
from t7.runtime.ops.base import free_options
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.sizes import example
from t7.runtime.window import Window

# Weights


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
    options = keywords(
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
    size, stride = (literal(short(each)) for each in (window.size, window.stride))
    return f"F.{name}_pool{len(window.size)}d({x}, {size}, {stride}{keywords(**options)})"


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
    arguments = {"kernel_size": short(window.size), "stride": short(window.stride)}
    arguments.update(dilation=short(window.dilation), return_indices=True)
    if is_native:
        arguments.update(padding=short(window.padding), ceil_mode=op.rounding != "floor")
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
        code = f"F.{function}({s.tensor(x)}{options}{keywords(eps=(op.eps, 1e-5))})"
    s.add(code, noun="normalized")


@rule(normalization.Normalize)
def _normalize(s: Speller, op: Any, x: Value, mean: Value, variance: Value, *affine: Any) -> str:
    if op.eps > 0:
        return (
            f"F.batch_norm({s.tensors(x, mean, variance, *affine)}{keywords(eps=(op.eps, 1e-5))})"
        )
    given = ", ".join(map(s.tensor, (x, *affine, mean, variance)))
    return f"torch.batch_norm({given}, False, 0, {literal(op.eps)}, False)"


@rule(normalization.LocalResponse)
def _local_response(s: Speller, op: normalization.LocalResponse, x: Value) -> str:
    options = ", ".join(map(literal, (op.size, op.alpha, op.beta, op.k)))
    flip = "" if op.size % 2 else ".flip(1)"  # PyTorch's even window leans the other way
    return f"F.local_response_norm({s.tensor(x)}{flip}, {options}){flip}"
