"""Old layouts and GPU-side classes, rewritten in place as the last torch/nn has them.

A field that is merely absent needs nothing here: its class has a default for it.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.registry import find_class
from t7.loaders.values import TorchObject

Upgrade = Callable[[TorchObject], None]

_UPGRADES: dict[str, list[Upgrade]] = {}

# Any other cudnn class has the name of its twin.
_TWINS = {
    "cudnn.ClippedReLU": "nn.HardTanh",
    "cudnn.SpatialCrossEntropyCriterion": "nn.ModuleCriterion",
    # It shares only a name with nn's class, so it stays unknown.
    "cudnn.SpatialDivisiveNormalization": "cudnn.SpatialDivisiveNormalization",
    "nn.ElementTable": "nn.SelectTable",
    "nn.L2Normalize": "nn.Normalize",
    "nn.SpatialConvolutionSparse": "nn.SpatialConvolutionMap",
    "nn.SpatialCrossLRN": "nn.SpatialCrossMapLRN",
    "nn.SpatialDeconvolution": "nn.SpatialFullConvolution",
    "nn.VolumetricDeconvolution": "nn.VolumetricFullConvolution",
}
_CUDNN_HANDLES = frozenset(
    """mode algorithm nElem iSize oSize iDesc oDesc sDesc poolDesc weightDesc biasDesc convDesc
    convDescData activDesc LRNDesc oDescForBias oDescBias fwdAlgType bwdFilterAlgType
    bwdDataAlgType fmode bdmode bwmode fastest_mode autotunerHash extraBuffer
    extraBufferSizeInBytes input_slice output_slice input_offset output_offset weight_offset
    workspace_limit""".split()  # noqa: SIM905
)


def upgrade(stored: TorchObject) -> None:
    """Bring one object up to date. A class that is registered under its stored name keeps it."""
    name = stored.typename = _as_configured(stored)
    twin = _TWINS.get(name) or name.replace("cudnn.", "nn.", name.startswith("cudnn."))
    if twin != name and not find_class(name, stored.fields) and find_class(twin, stored.fields):
        _run_upgrades(stored)
        rename(stored, twin)
    _run_upgrades(stored)
    _note_type(stored)


def rename(stored: TorchObject, typename: str) -> None:
    stored.typename = typename
    _drop(stored, *_CUDNN_HANDLES)


def listed_children(stored: TorchObject) -> list[Any]:
    children = stored.fields.get("modules")
    return children if isinstance(children, list) else []


def _as_configured(stored: TorchObject) -> str:
    """cudnn's softmaxes are one class, whose fields can be set to make it any of the others."""
    if stored.typename not in ("cudnn.SoftMax", "cudnn.SpatialSoftMax", "cudnn.SpatialLogSoftMax"):
        return stored.typename
    is_log = "Log" in stored.typename or "LOG" in str(stored.fields.get("algorithm"))
    by_pixel = "Spatial" in stored.typename and "INSTANCE" not in str(stored.fields.get("mode"))
    return f"cudnn.{'Spatial' * by_pixel}{'Log' * is_log}SoftMax"


def _note_type(stored: TorchObject) -> None:
    """Name the CPU's type. Criteria and older modules have no `_type`: only their scratch tells."""
    name, buffer = stored.fields.get("_type"), stored.fields.get("gradInput")
    if name is None and buffer is not None:
        buffers = [stored.fields.get("output"), *(buffer if isinstance(buffer, list) else [buffer])]
        types = (b.dtype for b in buffers if isinstance(b, np.ndarray) and b.dtype.kind == "f")
        name = next(("Double" if dtype.itemsize == 8 else "Float" for dtype in types), None)
    if isinstance(name, str):
        stored.fields["_type"] = f"torch.{'Double' if 'Double' in name else 'Float'}Tensor"


def _run_upgrades(stored: TorchObject) -> None:
    for function in _UPGRADES.get(stored.typename, ()):
        function(stored)


def _upgrades(*typenames: str) -> Callable[[Upgrade], Upgrade]:
    def register(function: Upgrade) -> Upgrade:
        for typename in typenames:
            _UPGRADES.setdefault(typename, []).append(function)
        return function

    return register


def _drop(stored: TorchObject, *names: str) -> None:
    for name in names:
        stored.fields.pop(name, None)


def _shaped(stored: TorchObject, change: Callable[[np.ndarray], np.ndarray]) -> None:
    stored.weight = change(stored.weight)
    gradient = stored.fields.pop("gradWeight", None)
    if isinstance(gradient, np.ndarray) and gradient.size == stored.weight.size:
        stored.gradWeight = change(gradient)


# Convolution and pooling


@_upgrades("cudnn.SpatialConvolution", "cudnn.SpatialFullConvolution")
@_upgrades("cudnn.SpatialDilatedConvolution", "cudnn.VolumetricConvolution")
@_upgrades("cudnn.VolumetricDilatedConvolution", "cudnn.VolumetricFullConvolution")
def _cudnn_convolution(stored: TorchObject) -> None:
    _drop(stored, "pad", "stride")


@_upgrades("nn.SpatialConvolution", "nn.SpatialConvolutionMM", "nn.SpatialDilatedConvolution")
@_upgrades("nn.SpatialConvolutionLocal")
def _convolution(stored: TorchObject) -> None:
    if "padding" in stored:
        stored.padW = stored.padH = stored.fields.pop("padding")
    _drop(stored, *_CUDNN_HANDLES)  # cudnn.convert changes the name and leaves these


@_upgrades("nn.SpatialConvolution", "nn.SpatialDilatedConvolution", "nn.SpatialFullConvolution")
def _flat_filters(stored: TorchObject) -> None:
    if np.ndim(stored.fields.get("weight", 0)) == 2:
        _shaped(stored, lambda flat: flat.reshape(len(stored.weight), -1, stored.kH, stored.kW))


@_upgrades("nn.VolumetricFullConvolution")
def _first_volumetric_full(stored: TorchObject) -> None:
    """Before it had `adjW`, its weight began with the output planes and its padding was `pW`."""
    if "adjW" not in stored:
        _shaped(stored, lambda weight: weight.swapaxes(0, 1).copy())
        stored.adjW = 0
    for axis in "TWH":
        stored.fields.setdefault(f"pad{axis}", stored.fields.pop(f"p{axis}", 0))


@_upgrades("nn.SpatialSubSampling")
def _oversized_subsampling(stored: TorchObject) -> None:
    """Early LP pooling stored a window for each plane. Torch7 reads only the first numbers."""
    if np.ndim(stored.fields.get("weight", 0)) > 1:
        _shaped(stored, lambda windows: windows.reshape(-1)[: len(stored.bias)])


@_upgrades("cudnn.SpatialMaxPooling", "cudnn.SpatialAveragePooling")
@_upgrades("cudnn.VolumetricMaxPooling", "cudnn.VolumetricAveragePooling")
def _cudnn_pooling(stored: TorchObject) -> None:
    padded = any(stored.fields.get(name) for name in ("padT", "padH", "padW"))
    if stored.fields.get("ceil_mode") and padded:
        stored.keep_last_window = True
    stored.version = 2


@_upgrades("cudnn.SpatialAveragePooling", "cudnn.VolumetricAveragePooling")
def _cudnn_average(stored: TorchObject) -> None:
    """Its `count_include_pad` never had an effect: `mode` is what the library was given."""
    stored.divide, stored.count_include_pad = True, "EXCLUDE" not in str(stored.fields.get("mode"))


@_upgrades("nn.SpatialAveragePooling")
def _converted_average(stored: TorchObject) -> None:
    fields = stored.fields
    excluded = fields.get("count_include_pad") is False
    if excluded and (fields.get("padW") or fields.get("padH")) and _CUDNN_HANDLES & fields.keys():
        warnings.warn(
            "an average pooling layer leaves its padding out of the count, as in Torch7, but it "
            "came from cudnn, which counts it: call setCountIncludePad() to get what was trained",
            stacklevel=2,
        )


@_upgrades("nn.VolumetricMaxPooling")
def _volumetric_floor(stored: TorchObject) -> None:
    if stored.version < 2:
        stored.ceil_mode = False


@_upgrades("cudnn.TemporalConvolution")
def _cudnn_temporal(stored: TorchObject) -> None:
    """It names the time axis H, and can pad it."""
    stored.kW, stored.dW = stored.fields.pop("kH"), stored.fields.pop("dH", 1)
    _shaped(stored, lambda weight: weight.reshape(stored.outputFrameSize, -1))
    _drop(stored, "nInputPlane", "nOutputPlane", "padW", "groups", "buffer", "pad", "stride")


@_upgrades("nn.TemporalConvolution")
def _temporal_padding(stored: TorchObject) -> None:
    if padding := stored.fields.pop("padH", 0):
        ends = [
            TorchObject("nn.Padding", {"dim": 1, "pad": pad, "nInputDim": 2, "value": 0})
            for pad in (-padding, padding)
        ]
        _surround(stored, stored.typename, ends, [])


def _surround(
    stored: TorchObject, typename: str, before: list[TorchObject], after: list[TorchObject]
) -> None:
    """Turn a layer into a Sequential that holds it, under a new name, between others."""
    inner = TorchObject(typename, stored.fields)
    upgrade(inner)
    stored.typename, stored.fields = "nn.Sequential", {"modules": [*before, inner, *after]}


def _between_transposes(stored: TorchObject, typename: str, swaps: list[list[int]]) -> None:
    """`swaps` lead from the layer's own layout to N, C, H, W."""
    there, back = (TorchObject("nn.Transpose", {"permutations": s}) for s in (swaps, swaps[::-1]))
    _surround(stored, typename, [there], [back])


@_upgrades("nn.SpatialConvolutionCUDA")
def _batch_last_convolution(stored: TorchObject) -> None:
    shape = stored.nInputPlane, stored.kH, stored.kW, stored.nOutputPlane
    _shaped(stored, lambda weight: np.moveaxis(weight.reshape(shape), 3, 0).copy())
    _between_transposes(stored, "nn.SpatialConvolution", [[1, 4], [2, 4], [3, 4]])


@_upgrades("nn.SpatialMaxPoolingCUDA")
def _batch_last_pooling(stored: TorchObject) -> None:
    _between_transposes(stored, "nn.SpatialMaxPooling", [[1, 4], [2, 4], [3, 4]])


@_upgrades("nn.SpatialConvolutionMM_BHWD")
def _channels_last_convolution(stored: TorchObject) -> None:
    shape = stored.nOutputPlane, stored.kH, stored.kW, stored.nInputPlane
    _shaped(stored, lambda weight: np.moveaxis(weight.reshape(shape), 3, 1).copy())
    _between_transposes(stored, "nn.SpatialConvolution", [[2, 4], [3, 4]])


# Other layers


@_upgrades("cudnn.SpatialBatchNormalization")
def _misnamed_running_std(stored: TorchObject) -> None:
    """From 21 January to 12 February 2016, cudnn kept `running_std` under nn's new name.

    An older layer that a later cudnn upgraded and saved has `nFeature` too, but also a `_type`.
    """
    is_of_that_time = "nFeature" in stored and (stored.version < 2 or "_type" not in stored)
    if is_of_that_time and "running_var" in stored:
        stored.running_std = stored.fields.pop("running_var")
    _drop(stored, "nFeature")


@_upgrades("nn.BatchNormalization", "nn.SpatialBatchNormalization")
@_upgrades("nn.VolumetricBatchNormalization")
def _running_std(stored: TorchObject) -> None:
    """Despite its name, the old field is a running average of 1 / sqrt(variance + eps)."""
    inverse = stored.fields.pop("running_std", None)
    if inverse is not None and (stored.version < 2 or "running_var" not in stored):
        with np.errstate(all="ignore"):
            variance = inverse.astype(np.float64) ** -2 - stored.fields.get("eps", 1e-5)
            stored.running_var = variance.astype(np.result_type(inverse, np.float32))


@_upgrades("nn.BatchNormalization", "nn.SpatialBatchNormalization")
@_upgrades("nn.VolumetricBatchNormalization")
def _absent_statistics(stored: TorchObject) -> None:
    if not any(np.size(stored.fields.get(name, ())) for name in ("running_mean", "running_var")):
        forget_statistics(stored)


def forget_statistics(norm: TorchObject) -> None:
    """Have a batch normalisation use each batch's. Torch7 wants the buffers even so."""
    planes = np.size(norm.fields.get("weight", ()))
    norm.running_mean, norm.running_var = np.zeros(planes, np.float32), np.ones(planes, np.float32)
    norm.track_running_stats = False


@_upgrades("nn.SpatialCrossMapLRN")
def _capital_k(stored: TorchObject) -> None:
    """cudnn spelt the constant so in 2015, and cudnn.convert keeps the field."""
    if "K" in stored:
        stored.k = stored.fields.pop("K")


@_upgrades("cudnn.ReLU")
def _cudnn_relu(stored: TorchObject) -> None:
    stored.threshold = stored.val = 0


@_upgrades("cudnn.ClippedReLU")
def _clipped_relu(stored: TorchObject) -> None:
    stored.min_val, stored.max_val = 0, stored.fields.pop("ceiling")


@_upgrades("cudnn.SpatialCrossEntropyCriterion")
def _cudnn_cross_entropy(stored: TorchObject) -> None:
    stored.inputModule, stored.criterion = stored.fields.pop("slsm"), stored.fields.pop("nll")
    stored.criterion.sizeAverage = stored.fields.pop("sizeAverage", False)


@_upgrades("nn.MultiLabelSoftMarginCriterion")
def _sigmoid_and_cross_entropy(stored: TorchObject) -> None:
    """Until September 2016, its options were those of a BCECriterion that it held."""
    if "nll" in stored:
        inner = stored.fields.pop("nll").fields
        stored.fields |= {name: inner[name] for name in ("weights", "sizeAverage") if name in inner}
        _drop(stored, "lsm")


@_upgrades("nn.L2Normalize")
def _l2_normalize(stored: TorchObject) -> None:
    stored.p, stored.eps = 2, 0


@_upgrades("nn.Copy")
def _copy(stored: TorchObject) -> None:
    """Between equal types, its constructor puts in functions that only skip the copying."""
    _drop(stored, "updateOutput", "updateGradInput")


@_upgrades("nn.Mean")
def _mean(stored: TorchObject) -> None:
    stored.sizeAverage = True  # the last Torch7 sums where this is absent, by a slip


@_upgrades("nn.GradientReversal")
def _gradient_reversal(stored: TorchObject) -> None:
    if stored.version < 2:
        stored["lambda"] = 1


@_upgrades("nn.DataParallelTable")
def _without_devices(stored: TorchObject) -> None:
    """Any modules after the first are its copies on other GPUs."""
    kept = {name: stored[name] for name in ("train", "name") if name in stored}
    stored.typename, stored.payload = "nn.Sequential", None
    stored.fields = kept | {"modules": stored.modules[:1]}


@_upgrades("nn.DataParallel", "nn.ModelParallel")
def _fbcunn_devices(stored: TorchObject) -> None:
    """Replicas that share out the batch are one network, as long as their weights agree."""
    _drop(stored, "gpu_assignments", "container_gpuid", "homeGradBuffers")
    _drop(stored, "input_gpu", "gradOutput_gpu", "gradInput_gpu")
    if stored.typename == "nn.DataParallel" and stored.dimension == 1:
        first, *others = map(_weights_under, stored.modules)
        if all(len(own) == len(first) and all(map(np.array_equal, own, first)) for own in others):
            _without_devices(stored)


def _weights_under(stored: TorchObject) -> list[np.ndarray]:
    weights, seen, pending = [], {id(stored)}, [stored]
    for layer in pending:
        weights += [layer[name] for name in ("weight", "bias") if name in layer]
        children = [child for child in listed_children(layer) if id(child) not in seen]
        seen.update(map(id, children))
        pending += children
    return weights


@_upgrades("nn.WeightNorm")
def _normalised_weight(stored: TorchObject) -> None:
    """Files leave out the child's weight, as it follows from `g` and `v`."""
    child: Any = stored.modules[0]
    shape = [int(size) for size in stored.viewOut]
    if math.prod(shape) != stored.v.size or stored.g.size != len(stored.v):
        raise T7Error("g, v and viewOut do not fit each other")
    with np.errstate(all="ignore"):
        rows = stored.v.reshape(stored.g.size, -1)
        scale = stored.g.reshape(-1) / np.sqrt(np.square(rows).sum(1) + 1e-4)
        weight = (rows * scale[:, None]).reshape(shape)
    child.weight = np.moveaxis(weight, 0, stored.outputDim - 1).copy()
