"""The names that OpenCV 4 gave to layers, such as `l12_Convolution`, which scripts ask for."""

from collections.abc import Iterator

from t7.runtime.module import Module

_CLASSES_OF_KIND = {
    "BatchNorm": "BatchNormalization SpatialBatchNormalization InstanceNormalization",
    "Convolution": "SpatialConvolution SpatialConvolutionMM SpatialDilatedConvolution",
    "Deconvolution": "SpatialFullConvolution",
    "Identity": "TotalVariation",
    "InnerProduct": "Linear",
    "LRN": "SpatialCrossMapLRN",
    "Padding": "SpatialZeroPadding SpatialReflectionPadding",
    "Pooling": "SpatialMaxPooling SpatialAveragePooling",
    "Power": "Square Sqrt MulConstant",
    "Reshape": "View",
    "Resize": "SpatialUpSamplingNearest",
    "Slice": "ShaveImage",
    "Softmax": "SoftMax LogSoftMax",
    "TanH": "Tanh",
    "torchCAddTable": "CAddTable",
    "torchMaxUnpooling": "SpatialMaxUnpooling",
    "torchMerge": "JoinTable Concat DepthConcat Parallel",
}
_KINDS = {name: kind for kind, names in _CLASSES_OF_KIND.items() for name in names.split()}
_TYPES = {
    "torchCAddTable": "Eltwise",
    "torchMaxUnpooling": "MaxUnpool",
    "torchMerge": "Concat",
    "torchReshape": "Reshape",
    "torchSplit": "Slice",
}
_CHAINS = ("Sequential", "Inception", "SpatialLPPooling")
_UNNAMED = "", None  # it takes a number all the same


def layer_names(network: Module) -> dict[str, str | None]:
    """Each name in order, with its module's path. A step within a module has none."""
    numbered = enumerate(_steps(network, "model"), 1)
    return {f"l{number}_{kind}": path for number, (kind, path) in numbered if kind}


def layer_type(name: str) -> str:
    kind = name.partition("_")[2]
    return _TYPES.get(kind, kind)


def output_paths(module: Module, path: str = "model") -> Iterator[str]:
    """The layers whose outputs are the network's."""
    name, children = _class_of(module), module._children()
    if name == "ConcatTable" or name in _CHAINS:
        for step, child in children if name == "ConcatTable" else children[-1:]:
            yield from output_paths(child, path + step)
    else:
        yield path


def _steps(module: Module, path: str) -> Iterator[tuple[str, str | None]]:
    name = _class_of(module)
    inner = [item for step, child in module._children() for item in _steps(child, path + step)]
    if name in _CHAINS:
        yield from inner
    elif name == "ConcatTable":
        yield from (_UNNAMED, *inner)
    else:
        if name == "Parallel":
            yield from (("torchSplit", None), ("torchReshape", None))
        yield from inner
        if name == "Concat":
            yield _UNNAMED
        if name == "InstanceNormalization" or (module.train and "BatchNormalization" in name):
            yield "MVN", None
        yield _kind(name, module), path


def _kind(name: str, module: Module) -> str:
    if name == "PReLU":
        return "ChannelsPReLU" if vars(module).get("nOutputPlane") else "ReLU"
    if name in ("Dropout", "SpatialDropout"):
        return "Identity" if vars(module).get("v2") else "Power"
    return _KINDS.get(name, name)


def _class_of(module: Module) -> str:
    return module.typename.rpartition(".")[2]
