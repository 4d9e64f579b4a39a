"""cudnn layers that differ from nn's only in some places. Elsewhere they load as nn's."""

from collections import Counter
from itertools import pairwise
from typing import Any

from t7.loaders.modules.upgrades import listed_children, rename
from t7.loaders.values import TorchObject

_KEEP_SHAPE = ("ReLU", "Threshold", "Tanh", "Dropout", "MulConstant", "Identity")


def use_twins(container: TorchObject) -> None:
    """A softmax spans a whole image, unless it is given flat rows. An activation that works in
    place changes what other layers read, unless it alone reads a new tensor.
    """
    flat: set[int] = set()
    for before, layer, is_only_reader in _successions(container):
        if not (isinstance(before, TorchObject) and isinstance(layer, TorchObject)):
            continue
        package, _, name = layer.typename.rpartition(".")
        has_rows = id(before) in flat or _gives_rows(_last(before))
        if has_rows and name in _KEEP_SHAPE:
            flat.add(id(layer))
        is_over_rows = name in ("SoftMax", "LogSoftMax") and has_rows
        is_unseen = name in ("Tanh", "Sigmoid") and is_only_reader and "weight" in _last(before)
        if package == "cudnn" and (is_over_rows or is_unseen):
            rename(layer, f"nn.{name}")


def _successions(container: TorchObject) -> list[tuple[Any, Any, bool]]:
    """Each layer after the one that feeds it, and whether that one feeds nothing else."""
    children = listed_children(container)
    if container.typename == "nn.Sequential":
        return [(*pair, True) for pair in pairwise(children)]
    steps = container.steps if container.typename == "nn.gModule" else []
    readers = Counter(source for step in steps for source in step.sources)
    return [
        (children[steps[source].module], children[step.module], readers[source] == 1)
        for step in steps
        for source in step.sources[:1]
        if step.module is not None and steps[source].module is not None
    ]


def _last(layer: TorchObject) -> TorchObject:
    inner = listed_children(layer) if layer.typename == "nn.Sequential" else []
    return inner[-1] if inner and isinstance(inner[-1], TorchObject) else layer


def _gives_rows(layer: TorchObject) -> bool:
    size = layer.fields.get("size")
    flattens = layer.typename in ("nn.View", "nn.Reshape") and getattr(size, "size", 0) == 1
    return flattens or layer.typename in ("nn.Linear", "nn.BatchNormalization")
