"""The Torch7 functions of OpenCV 4's dnn module."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import t7
from t7.compat.opencv_names import layer_names, output_paths
from t7.errors import T7Error
from t7.files import PathOrFile, naming
from t7.layers.shapes import View
from t7.layers.unknown import require_known
from t7.loaders import values
from t7.loaders.checkpoints import entries, find_network
from t7.loaders.format import reader
from t7.loaders.loading import read_checkpoint
from t7.recipes.features import UpTo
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
        return UpTo(self._network, path)

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._paths)

    def getLayerId(self, layer: str) -> int:
        """The position in `getLayerNames()`, counted from 1, or -1."""
        return self.getLayerNames().index(layer) + 1 if layer in self._paths else -1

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
