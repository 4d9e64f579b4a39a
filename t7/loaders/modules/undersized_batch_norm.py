"""Batch normalisation that was trained on more planes than it was built for.

Early in 2016 nothing checked the number of planes, so such a layer read on past the ends of its
weight and bias, into the flat storage that `getParameters` makes. Training fitted the network to
that. texture_nets' first models are of this kind, and only look right when read the same way.
The further planes have no running statistics, and those of the other layers do not give the
pictures either, so the whole network uses each batch's.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from t7.loaders.modules.upgrades import forget_statistics, listed_children
from t7.loaders.values import TorchObject, walk

_KEEP_PLANES = ("nn.ReLU", "nn.LeakyReLU", "nn.SpatialUpSamplingNearest")
_FIELDS = ("weight", "bias", "running_mean", "running_var")


def widen_overruns(objects: Iterable[TorchObject]) -> None:
    """`objects` come children first."""
    networks: dict[int, TorchObject] = {}  # the outermost containers of such layers
    for stored in objects:
        inner = [networks.pop(id(child), None) for child in listed_children(stored)]
        widened = [_widen(layer, before.weight.size) for before, layer in _successive_norms(stored)]
        if any(widened) or any(child is not None for child in inner):
            networks[id(stored)] = stored
    for norm in filter(_is_norm, walk(list(networks.values()))):
        norm.track_running_stats = False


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


def _widen(layer: TorchObject, planes: int) -> bool:
    if planes <= layer.weight.size or layer.fields.get("train") is not True:
        return False
    weight, bias = _read_on(layer.weight, planes), _read_on(layer.bias, planes)
    if weight is None or bias is None:
        return False
    layer.weight, layer.bias = weight, bias
    forget_statistics(layer)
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
