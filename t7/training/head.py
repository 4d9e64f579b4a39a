"""The layers that give a network's classes: finding them, changing them, freezing the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.convolution import Convolution, FullConvolution
from t7.layers.linear import Linear
from t7.layers.shapes import Reshape, View
from t7.recipes.probing import Signature
from t7.runtime import passes
from t7.runtime.module import Module

_PER_CLASS_ARRAYS = ("weight", "bias", "running_mean", "running_var")


def find_head(model: Module, signature: Signature) -> list[Module]:
    """The last Linear or convolution to run, and the layers that run after it."""
    layers: list[Module] = []

    def watch(modules: Sequence[Module], output: Any) -> None:
        if isinstance(modules[-1], Linear | Convolution):
            layers.clear()
        if not modules[-1]._children():
            layers.append(modules[-1])

    shape = signature.layout.shape(2 if signature.layout.many else 1, signature.sample)
    passes.infer(model, np.zeros(shape, np.float32), watch)
    return layers if layers and isinstance(layers[0], Linear | Convolution) else []


def resize_head(head: Sequence[Module], old_count: int, origins: Sequence[int | None]) -> None:
    """Give the head an output for each origin: an old class to start from, or None."""
    last = head[0] if head else None
    if not isinstance(last, Linear | Convolution) or len(_filters(last)) != old_count:
        raise T7Error(
            f"the data have {len(origins)} classes and the model {old_count}, but no last Linear "
            "or convolution gives those; edit the network in Python first"
        )
    _resize_weights(last, origins)
    for layer in head[1:]:
        _resize_follower(layer, old_count, origins)


def _filters(layer: Linear | Convolution) -> np.ndarray:
    """The weight, with one item for each output."""
    is_transposed = isinstance(layer, FullConvolution)
    return layer.weight.swapaxes(0, 1) if is_transposed else layer.weight


def _resize_weights(layer: Linear | Convolution, origins: Sequence[int | None]) -> None:
    filters, bias, count = _filters(layer), layer.bias, len(origins)
    shape: tuple[int, ...] = (count, filters[0].size)
    if isinstance(layer, Convolution):
        layer.nOutputPlane = count
        shape = layer.weight_shape()
    layer.initialise(shape, count)
    if bias is None:
        layer.noBias()
    new_filters = _filters(layer)
    for new, old in enumerate(origins):
        if old is not None:
            new_filters[new] = filters[old].reshape(new_filters.shape[1:])
            if bias is not None and layer.bias is not None:
                layer.bias[new] = bias[old]


def _resize_follower(layer: Module, old_count: int, origins: Sequence[int | None]) -> None:
    count = len(origins)
    if isinstance(layer, View | Reshape) and old_count in layer.size:
        sizes = layer.size.tolist()
        sizes[sizes.index(old_count)] = count
        fresh = (
            View(sizes) if isinstance(layer, View) else Reshape(sizes, batchMode=layer.batchMode)
        )
        layer._set_fields(fresh._fields())
    for name in _PER_CLASS_ARRAYS:
        array = vars(layer).get(name)
        if isinstance(array, np.ndarray) and array.size == old_count == len(array):
            rows = [array.mean(0) if old is None else array[old] for old in origins]
            setattr(layer, name, np.array(rows))
    if vars(layer).get("nOutputPlane") == old_count:
        layer._set_fields({"nOutputPlane": count})


def freeze(model: Module, head: Sequence[Module], what: str | int | None) -> None:
    """Freeze all but the head, or so many of the first layers."""
    if what == "trunk":
        if not head:
            raise T7Error("the model ends in no Linear or convolution, so give --freeze a count")
        model.freeze()
        for layer in head:
            layer.freeze(False)
    elif isinstance(what, int):
        for _, layer in model._children()[:what]:
            layer.freeze()
    if all(module.frozen for module, _ in model._parameter_slots()):
        count = len(model._children())
        raise T7Error(f"no weights are left to train; the model has {count} top-level layers")
