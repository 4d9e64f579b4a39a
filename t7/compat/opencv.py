"""The Torch7 functions of OpenCV 4's dnn module."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import t7
from t7.compat.opencv_names import layer_names, layer_type, output_paths
from t7.errors import T7Error
from t7.files import PathOrFile, naming
from t7.layers.shapes import View
from t7.layers.unknown import require_known
from t7.loaders import values
from t7.loaders.checkpoints import entries, find_network
from t7.loaders.format import reader
from t7.loaders.loading import read_checkpoint
from t7.recipes.features import UpTo
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array
from t7.runtime.tape import as_array
from t7.runtime.tensor import Tensor


def readNetFromTorch(model: PathOrFile, isBinary: bool = True, evaluate: bool = True) -> "Net":
    """The network in a file or in a checkpoint. `isBinary` has no effect: the form is detected.

    With `evaluate=False`, batch normalisation that was saved in training mode stays in it.
    """
    checkpoint = read_checkpoint(model, narrow=True)
    with naming(model):
        network = find_network(checkpoint)[1]
        require_known(network)
    for module in network.listModules():
        module.train = bool(module.train and not evaluate and "running_mean" in vars(module))
    return Net(network.float().replace(_keeping_the_batch))


def readTorchBlob(filename: PathOrFile, isBinary: bool = True) -> Array:
    """The one tensor in a file, as float32. A vector becomes a column."""
    held = (item for table in values.walk([reader.read(filename)]) for _, item in entries(table))
    tensors = {id(item): item for item in held if type(item) is np.ndarray}
    if len(tensors) != 1:
        with naming(filename):
            raise T7Error(f"it holds {len(tensors)} tensors, not one; read it with t7.load")
    blob = np.ascontiguousarray(tensors.popitem()[1], np.float32)
    return blob[:, None] if blob.ndim == 1 else blob


class Layer:
    """What scripts use of a cv2.dnn.Layer."""

    def __init__(self, name: str, type: str, module: Module | None) -> None:
        self.name, self.type, self._module = name, type, module

    @property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of its weights, in OpenCV's order and shapes. Assign to change them."""
        return tuple(self._as_blob(name) for name in self._blob_names())

    @blobs.setter
    def blobs(self, blobs: Sequence[Array]) -> None:
        names = self._blob_names()
        sizes = [getattr(self._module, name).size for name in names]
        if [np.size(blob) for blob in blobs] != sizes:
            raise T7Error(f"{self.name} takes {len(sizes)} blobs, of {sizes} numbers")
        for name, blob in zip(names, blobs, strict=True):
            stored = getattr(self._module, name)
            stored[...] = np.reshape(blob, stored.shape)

    def _blob_names(self) -> list[str]:
        fields = {} if self._module is None or self.type == "ReLU" else vars(self._module)
        names = ("running_mean", "running_var", "weight", "bias")
        return [name for name in names if isinstance(fields.get(name), np.ndarray)]

    def _as_blob(self, name: str) -> Array:
        module: Any = self._module
        blob = np.array(getattr(module, name), np.float32)
        if blob.ndim == 1:
            return blob[None] if self.type == "InnerProduct" else blob[:, None]
        is_flat = self.type == "Convolution" and blob.ndim == 2
        return blob.reshape(len(blob), -1, module.kH, module.kW) if is_flat else blob


class Net:
    """What scripts use of a cv2.dnn.Net."""

    def __init__(self, network: Module) -> None:
        self._network, self._paths = network, layer_names(network)
        self._runners: dict[str, Any] = {}
        self._input: Array | None = None
        self._nanoseconds = 0

    def setInput(
        self, blob: Array, name: str = "", scalefactor: float = 1.0, mean: Any = 0.0
    ) -> None:
        """Take `scalefactor * (blob - mean)`. Planes beyond the end of `mean` have a mean of 0."""
        self._input = input = as_array(blob, None).astype(np.float32)
        for plane, level in enumerate(np.ravel(mean)):
            if level:
                input[:, plane : plane + 1] -= level
        input *= scalefactor

    def forward(
        self, outputName: str | Sequence[str] = "", *, outBlobNames: Sequence[str] | None = None
    ) -> Any:
        """The last output, that of a named layer, or a tuple of those of several."""
        if self._input is None:
            raise T7Error("forward needs a call of setInput before it")
        start, names = time.perf_counter_ns(), outBlobNames or outputName
        output = self._run(names) if isinstance(names, str) else tuple(map(self._run, names))
        self._nanoseconds = time.perf_counter_ns() - start
        return output

    def _run(self, name: str) -> Array:
        if name not in self._runners:
            self._runners[name] = t7.compile(self._up_to(name))
        *_, last = leaves(self._runners[name](self._input))
        return np.ascontiguousarray(last, np.float32)

    def _up_to(self, name: str) -> Module:
        if not name:
            return self._network
        if name not in self._paths:
            raise T7Error(f"there is no layer {name!r}; getLayerNames() lists them")
        if (path := self._paths[name]) is None:
            raise T7Error(f"{name} is a step within a layer, and has no output in t7")
        return UpTo(self._network, [path])

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._paths)

    def getLayerId(self, layer: str) -> int:
        """The position in `getLayerNames()`, counted from 1, or -1."""
        return self.getLayerNames().index(layer) + 1 if layer in self._paths else -1

    def getLayer(self, layerId: int | str) -> Layer:
        """By its name, or by its number. Number 0 is the input."""
        names = ("_input", *self._paths)
        name = layerId if isinstance(layerId, str) else dict(enumerate(names)).get(int(layerId))
        if name == "_input":
            return Layer(name, "", None)
        if name not in self._paths:
            raise T7Error(f"there is no layer {layerId!r}; getLayerNames() lists them")
        return Layer(name, layer_type(name), dict(walk(self._network)).get(self._paths[name] or ""))

    def getParam(self, layer: int | str, numParam: int = 0) -> Array:
        return self._blobs_with(layer, numParam)[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: Array) -> None:
        blobs = self._blobs_with(layer, numParam)
        blobs[numParam] = blob
        self.getLayer(layer).blobs = blobs

    def _blobs_with(self, layer: int | str, number: int) -> list[Array]:
        blobs = list(self.getLayer(layer).blobs)
        if not 0 <= number < len(blobs):
            raise T7Error(f"the layer {layer!r} has {len(blobs)} blobs, so none is number {number}")
        return blobs

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({"__NetInputLayer__", *map(layer_type, self._paths)}))

    def getLayersCount(self, layerType: str) -> int:
        return ["__NetInputLayer__", *map(layer_type, self._paths)].count(layerType)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        outputs = set(output_paths(self._network))
        return tuple(name for name, path in self._paths.items() if path in outputs)

    def getUnconnectedOutLayers(self) -> Array:
        return np.array([*map(self.getLayerId, self.getUnconnectedOutLayersNames())], np.int32)

    def getPerfProfile(self) -> tuple[int, Array]:
        """The last `forward` in OpenCV's ticks. Layers are not timed apart, so theirs are 0."""
        return self._nanoseconds, np.zeros(len(self._paths))

    def empty(self) -> bool:
        return not self._paths

    def setPreferableBackend(self, backendId: int) -> None:
        """Has no effect: a preference that OpenCV could not meet also meant the CPU."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Has no effect either."""


class _SampleView(View):
    """Torch7's View drops the axis of a batch of one. OpenCV's keeps it."""

    def compute(self, input: Tensor) -> Tensor:
        size = self.size.tolist()
        if input.ndim > 1 and (size == [-1] or math.prod(input.shape[1:]) == math.prod(size)):
            return input.view(input.shape[0], *size)
        return super().compute(input)


def _keeping_the_batch(module: Module) -> Module:
    if not isinstance(module, View) or module.numInputDims is not None:
        return module
    is_a_row = len(module.size) == 2 and module.size[0] == 1  # a batch of one, written out
    return module if is_a_row else _SampleView._from_fields(module._fields())
