"""Which layers are exactly one of torch.nn's modules.

`t7.to_torch` builds the modules from these descriptions, and exported source spells them out.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from t7.layers import activations, convolution, dropout, normalization, padding, pooling, upsampling
from t7.layers.contrib.style import InstanceNormalization
from t7.layers.linear import Linear
from t7.layers.shapes import Identity
from t7.layers.softmax import LogSoftMax, SoftMax
from t7.runtime.module import Module
from t7.runtime.ops.base import Array
from t7.runtime.ops.pooling import Pool
from t7.runtime.passes import leave_note
from t7.runtime.protocol import overridden
from t7.runtime.sizes import examples
from t7.runtime.tensor import Tensor
from t7.runtime.window import Window


@dataclass(frozen=True)
class Standard:
    """A class of torch.nn, with the arguments and the weights that make it a certain layer."""

    kind: str
    arguments: dict[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Array | None] = field(default_factory=dict)  # under both sides' names
    ranks: Container[int] = range(1, 64)  # of the inputs on which the two agree
    sample_rank: int | None = None  # an input of this rank needs a batch axis first
    keeps_batch_axis: bool = False  # which Torch7 then leaves on the output

    def shape_of(self, name: str, array: Array) -> tuple[int, ...]:
        """As PyTorch holds it. Some of Torch7's convolutions keep their filters as a matrix."""
        if name != "weight" or not self.kind.startswith("Conv"):
            return array.shape
        size = self.arguments["kernel_size"]
        window = size if isinstance(size, tuple) else (size,) * int(self.kind[-2])
        return len(array), array[0].size // math.prod(window), *window

    def takes(self, input: Any, training: bool) -> bool:
        if not isinstance(input, Tensor) or input.dtype.kind != "f":
            return False
        shape = examples(input.shape)
        if input.ndim == self.sample_rank and not (training and self.keeps_batch_axis):
            shape = (1, *shape)
        # PyTorch refuses to measure the spread of a single value.
        if self.kind.startswith("InstanceNorm") and math.prod(shape[2:]) == 1:
            return False
        measures = training or not self.arguments.get("track_running_stats", True)
        if self.kind.startswith("BatchNorm") and measures and math.prod(shape[:1] + shape[2:]) == 1:
            return False
        return len(shape) in self.ranks

    def apply(self, layer: Module, input: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
        """The layer's output, where `call` stands for the module. No module works in place."""
        if isinstance(layer, pooling.MaxPooling):
            leave_note(layer, input)
        if input.ndim == self.sample_rank:
            output = call(input.unsqueeze(0))
            output = output if self.keeps_batch_axis else output.squeeze(0)
        else:
            output = call(input)
        may_overwrite = getattr(layer, "inplace", False) and output.ndim == input.ndim
        if may_overwrite and examples(output.shape) == examples(input.shape):
            return input.overwrite(output)
        return output


_Describer = Callable[[Any], Standard | None]
_DESCRIBERS: dict[Any, _Describer] = {}  # by `compute`, which a subclass may have replaced


def standard_for(layer: Module) -> Standard | None:
    describe = _DESCRIBERS.get(getattr(layer.compute, "__func__", None))
    if describe is None or overridden(layer) or not type(layer).__module__.startswith("t7."):
        return None
    try:
        return describe(layer)
    except Exception:  # a file's fields can hold anything; the layer's own pass will say what
        return None


def _describes(*classes: type[Module]) -> Callable[[_Describer], _Describer]:
    def register(describe: _Describer) -> _Describer:
        _DESCRIBERS.update((cls.compute, describe) for cls in classes)
        return describe

    return register


def _short(values: Sequence[int]) -> Any:
    """One number for all axes, if they are alike."""
    return int(values[0]) if len(set(values)) == 1 else tuple(map(int, values))


def _geometry(window: Window) -> dict[str, Any]:
    parts = window.size, window.stride, window.padding
    return dict(zip(("kernel_size", "stride", "padding"), map(_short, parts), strict=True))


def _image_ranks(axes: int) -> tuple[int, int]:
    return axes + 1, axes + 2


def _fits(count: int, *vectors: Array | None) -> bool:
    return all(vector is None or vector.shape == (count,) for vector in vectors)


# Weights


def linear(weight: Array, bias: Array | None) -> Standard | None:
    outputs, inputs = weight.shape
    arguments = {"in_features": inputs, "out_features": outputs, "bias": bias is not None}
    standard = Standard("Linear", arguments, {"weight": weight, "bias": bias}, (1, 2))
    return standard if _fits(outputs, bias) else None


def convolving(
    window: Window, groups: int, weight: Array, bias: Array | None, extra: Any = None
) -> Standard | None:
    """With `extra`, a transposed convolution."""
    planes = len(weight), weight[0].size // math.prod(window.size) * int(groups)
    inputs, outputs = planes if extra is not None else planes[::-1]
    if not _fits(outputs, bias) or (weight.ndim != 2 and weight.shape[2:] != window.size):
        return None
    arguments = {"in_channels": inputs, "out_channels": outputs, **_geometry(window)}
    if extra is not None:
        pairs = zip(extra, window.axes(), strict=True)
        if not all(0 <= more < max(axis.stride, axis.dilation) for more, axis in pairs):
            return None
        arguments["output_padding"] = _short(extra)
    arguments.update(dilation=_short(window.dilation), groups=int(groups), bias=bias is not None)
    axes = len(window.size)
    kind = f"Conv{'Transpose' * (extra is not None)}{axes}d"
    return Standard(kind, arguments, {"weight": weight, "bias": bias}, _image_ranks(axes))


@_describes(Linear)
def _linear(layer: Linear) -> Standard | None:
    return linear(layer.weight, layer.bias)


@_describes(convolution.Convolution, convolution.FullConvolution)
def _convolution(layer: convolution.Convolution) -> Standard | None:
    if type(layer).filters is not convolution.Convolution.filters:
        return None
    if layer.weight.ndim == 2 and len(layer.weight) != layer.weight_shape()[0]:
        return None
    extra = layer.per_axis("adj") if isinstance(layer, convolution.FullConvolution) else None
    return convolving(layer.window(), layer.groups, layer.weight, layer.bias, extra)


@_describes(activations.PReLU)
def _prelu(layer: activations.PReLU) -> Standard | None:
    count = max(layer.nOutputPlane, 1)
    if not _fits(count, layer.weight):
        return None
    arguments, arrays = {"num_parameters": count}, {"weight": layer.weight}
    return Standard("PReLU", arguments, arrays, sample_rank=1 if count > 1 else None)


# Normalisation


@_describes(normalization.BatchNormalization)
def _batch_norm(layer: normalization.BatchNormalization) -> Standard | None:
    if layer.frozen:  # it then trains by its running statistics
        return None
    return batch_norm(layer, bool(layer.track_running_stats))


def batch_norm(layer: normalization.BatchNormalization, tracks: bool) -> Standard | None:
    count, rank = layer.running_mean.size, layer.sample_rank
    arrays = {"weight": layer.weight, "bias": layer.bias}
    if tracks:
        arrays.update(running_mean=layer.running_mean, running_var=layer.running_var)
    if (layer.weight is None) != (layer.bias is None) or not _fits(count, *arrays.values()):
        return None
    arguments = {"num_features": count, "eps": float(layer.eps), "momentum": float(layer.momentum)}
    arguments.update(affine=layer.weight is not None, track_running_stats=tracks)
    kind = f"BatchNorm{max(rank - 1, 1)}d"
    return Standard(kind, arguments, arrays, [rank + 1], rank, True) if layer.eps > 0 else None


@_describes(InstanceNormalization)
def _instance_norm(layer: InstanceNormalization) -> Standard | None:
    affine, count = layer.weight is not None, int(layer.nOutput)
    if layer.disabled or affine != (layer.bias is not None):
        return None
    arguments = {"num_features": count, "eps": float(layer.eps), "affine": affine}
    arrays = {"weight": layer.weight, "bias": layer.bias}
    standard = Standard("InstanceNorm2d", arguments, arrays, [4], 3)
    return standard if _fits(count, *arrays.values()) else None


@_describes(normalization.SpatialCrossMapLRN)
def _local_response(layer: normalization.SpatialCrossMapLRN) -> Standard | None:
    arguments = {name: float(getattr(layer, name)) for name in ("alpha", "beta", "k")}
    standard = Standard("LocalResponseNorm", {"size": int(layer.size), **arguments}, {}, [4], 3)
    return standard if layer.size % 2 else None  # an even window leans the other way


# Windows


def is_native(op: Pool) -> bool:
    """PyTorch allows less padding than Torch7, and drops every window that misses the image."""
    pairs = zip(op.window.axes(), op.end_padding(), strict=True)
    return all(axis.padding <= axis.size // 2 and end < axis.extent for axis, end in pairs)


@_describes(pooling.MaxPooling, pooling.SpatialAveragePooling)
def _pooling(layer: Any) -> Standard | None:
    window, axes = layer.window(), len(layer.axes)
    if not is_native(Pool(window, layer.rounding())):
        return None
    arguments = _geometry(window) | {"ceil_mode": layer.rounding() != "floor"}
    if arguments["stride"] == arguments["kernel_size"]:
        arguments["stride"] = None
    if isinstance(layer, pooling.MaxPooling):
        standard = Standard(f"MaxPool{axes}d", arguments, {}, _image_ranks(axes))
        return standard if set(window.dilation) == {1} else None
    arguments["count_include_pad"] = bool(layer.count_include_pad) or not any(window.padding)
    return Standard("AvgPool2d", arguments, {}, (3, 4)) if layer.divide else None


_PADDINGS = {"constant": "ZeroPad", "reflect": "ReflectionPad", "edge": "ReplicationPad"}


@_describes(padding.Border)
def _border(layer: padding.Border) -> Standard | None:
    widths = [width for pair in layer.widths()[::-1] for width in pair]
    if layer.mode not in _PADDINGS or (min(widths) < 0 and layer.mode != "constant"):
        return None
    axes = len(widths) // 2
    kind = f"{_PADDINGS[layer.mode]}{axes}d"
    return Standard(kind, {"padding": _short(widths)}, {}, _image_ranks(axes))


@_describes(upsampling.NearestUpSampling)
def _nearest(layer: upsampling.NearestUpSampling) -> Standard:
    arguments = {"scale_factor": int(layer.scale_factor)}
    return Standard("Upsample", arguments, {}, [layer.rank + 2], layer.rank + 1)


@_describes(upsampling.PixelShuffle)
def _pixel_shuffle(layer: upsampling.PixelShuffle) -> Standard:
    return Standard("PixelShuffle", {"upscale_factor": int(layer.upscaleFactor)}, {}, (3, 4))


# Each element alone


@_describes(activations.Threshold)
def _threshold(layer: activations.Threshold) -> Standard:
    arguments = {"threshold": float(layer.threshold), "value": float(layer.val)}
    return Standard("Threshold", arguments) if any(arguments.values()) else Standard("ReLU")


@_describes(dropout.Dropout)
def _dropout(layer: dropout.Dropout) -> Standard | None:
    is_plain = layer.v2 and not (layer.stochastic_inference or layer.mono or layer.lazy)
    return Standard("Dropout", {"p": float(layer.p)}) if is_plain and 0 <= layer.p < 1 else None


def _plain(cls: type[Module], kind: str, **fields: str) -> None:
    """For a class whose options are numbers that PyTorch only names differently."""
    _DESCRIBERS[cls.compute] = lambda layer: Standard(
        kind, {argument: float(getattr(layer, name)) for argument, name in fields.items()}
    )


_plain(Identity, "Identity")
_plain(activations.LeakyReLU, "LeakyReLU", negative_slope="negval")
_plain(activations.ELU, "ELU", alpha="alpha")
_plain(activations.HardTanh, "Hardtanh", min_val="min_val", max_val="max_val")
_plain(activations.SoftPlus, "Softplus", beta="beta", threshold="threshold")
_plain(activations.HardShrink, "Hardshrink", lambd="lambda_")
_plain(activations.SoftShrink, "Softshrink", lambd="lambda_")
_plain(activations.LogSigmoid, "LogSigmoid")
_plain(activations.ReLU6, "ReLU6")
_plain(activations.Sigmoid, "Sigmoid")
_plain(activations.SoftSign, "Softsign")
_plain(activations.Tanh, "Tanh")
_plain(activations.TanhShrink, "Tanhshrink")

_describes(SoftMax)(lambda _: Standard("Softmax", {"dim": 1}, {}, (2, 4)))
_describes(LogSoftMax)(lambda _: Standard("LogSoftmax", {"dim": 1}, {}, (2, 4)))
