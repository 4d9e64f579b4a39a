"""Batch normalisation that was trained on more planes than it was built for.

Early in 2016 nothing checked the number of planes, so such a layer read on past the ends of its
weight and bias, into the flat storage that `getParameters` makes. Training fitted the network to
that. texture_nets' first models are of this kind, and only look right when read the same way.
"""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from t7.loaders.modules.upgrades import listed_children
from t7.loaders.values import TorchObject

_KEEP_PLANES = ("nn.ReLU", "nn.LeakyReLU", "nn.SpatialUpSamplingNearest")
_FIELDS = ("weight", "bias", "running_mean", "running_var")


def widen_overruns(objects: Iterable[TorchObject]) -> None:
    if sum(_widen(*pair) for stored in objects for pair in _successive_norms(stored)):
        warnings.warn(
            "some batch normalisation in this file was trained on more planes than it has "
            "running statistics for, so it is only right in training mode",
            stacklevel=2,
        )


def _successive_norms(container: TorchObject) -> Iterator[tuple[TorchObject, TorchObject]]:
    """Pairs of normalisation layers that must see the same number of planes."""
    before = None
    for layer in listed_children(container) if container.typename == "nn.Sequential" else ():
        if _is_norm(layer):
            if before is not None:
                yield before, layer
            before = layer
        elif getattr(layer, "typename", None) not in _KEEP_PLANES:
            before = None


def _is_norm(layer: Any) -> bool:
    if not isinstance(layer, TorchObject) or layer.typename != "nn.SpatialBatchNormalization":
        return False
    arrays = (layer.fields.get(name) for name in _FIELDS)
    return all(isinstance(one, np.ndarray) and one.shape == (layer.weight.size,) for one in arrays)


def _widen(before: TorchObject, layer: TorchObject) -> bool:
    planes, missing = before.weight.size, before.weight.size - layer.weight.size
    if missing <= 0 or layer.fields.get("train") is not True:
        return False
    weight, bias = _read_on(layer.weight, planes), _read_on(layer.bias, planes)
    if weight is None or bias is None:
        return False
    layer.weight, layer.bias = weight, bias
    layer.running_mean = np.pad(layer.running_mean, (0, missing))
    layer.running_var = np.pad(layer.running_var, (0, missing), constant_values=1)
    layer.fields.pop("gradWeight", None)
    layer.fields.pop("gradBias", None)
    return True


def _read_on(view: np.ndarray, count: int) -> np.ndarray | None:
    """So many elements from where a view starts, if its storage has them."""
    storage = view
    while isinstance(storage.base, np.ndarray):
        storage = storage.base
    if storage.dtype != view.dtype or storage.ndim != 1 or not view.flags.c_contiguous:
        return None
    start = (view.ctypes.data - storage.ctypes.data) // view.itemsize
    return storage[start : start + count].copy() if 0 <= start <= storage.size - count else None
