"""Weights that were saved without their network."""

import math
import os
import warnings
from typing import Any

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.files import naming
from t7.loaders.loading import load
from t7.runtime import storage
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module

Slot = tuple[Module, str]


def load_weights(model: Module, source: Any) -> Module:
    """Copy weights into a network, once all their shapes are known to fit. Gives the network.

    `source` is a file or its contents: a list in the order of `parameters()`, the flat tensor of
    `getParameters()`, or a table with either under `parameters` and, as CRNN saves them, the
    running statistics under `bnVars`.
    """
    is_file = isinstance(source, str | os.PathLike) or hasattr(source, "read")
    stored = load(source) if is_file else source
    table = stored if isinstance(stored, dict) else {"parameters": stored}
    with naming(source):
        copies = _paired(model, list(model._parameter_slots()), table.get("parameters"), "weights")
        if table.get("bnVars"):
            copies += _paired(model, _statistics(model), table["bnVars"], "running statistics")
    if not table.get("bnVars") and _statistics(model):
        message = "the weights come without running statistics: batch normalisation keeps its own"
        warnings.warn(message, stacklevel=2)
    for target, values in copies:
        target[...] = values.reshape(target.shape)
    return model


def _statistics(model: Module) -> list[Slot]:
    kinds = (f"nn.{kind}BatchNormalization" for kind in ("", "Spatial", "Volumetric"))
    modules = [module for kind in kinds for module in model.findModules(kind)]
    return [(module, name) for module in modules for name in ("running_mean", "running_var")]


def _paired(model: Module, slots: list[Slot], given: Any, what: str) -> list[tuple[Any, Any]]:
    targets = [vars(module)[name] for module, name in slots]
    if isinstance(given, np.ndarray) and given.ndim == 1:
        return _cut(given, targets)
    if not isinstance(given, list | tuple) or not all(isinstance(a, np.ndarray) for a in given):
        raise T7Error(f"expected the {what} as a list of tensors, or as one flat tensor")
    for number, ((module, name), values) in enumerate(zip(slots, given, strict=False), 1):
        target = vars(module)[name]
        if not _fits(values.shape, target.shape):
            path = next(path for path, found in walk(model) if found is module)
            raise ShapeError(
                f"{describe(path, module)} needs a {name} of shape {target.shape}, "
                f"but tensor {number} of the {what} has shape {values.shape}"
            )
    if len(given) != len(targets):
        raise ShapeError(f"the network takes {len(targets)} tensors of {what}, not {len(given)}")
    return list(zip(targets, given, strict=True))


def _fits(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Some convolutions store each filter flat."""
    short, long = sorted((first, second), key=len)
    return short == long or (len(long) > 2 and short == (long[0], math.prod(long[1:])))


def _cut(flat: np.ndarray, targets: list[np.ndarray]) -> list[tuple[Any, Any]]:
    distinct = list({storage.identity(target): target for target in targets}.values())
    ends = np.cumsum([0, *(target.size for target in distinct)])
    if ends[-1] != flat.size:
        raise ShapeError(f"the network takes {ends[-1]:,} numbers, not {flat.size:,}")
    return list(zip(distinct, np.split(flat, ends[1:])[:-1], strict=True))
