"""A model's weights and statistics by name: `model[3][1].weight` is "3.1.weight"."""

import re
from collections.abc import Iterator

import numpy as np

from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.ops.base import Array


def own_arrays(module: Module) -> dict[str, Array]:
    """A module's parameters, and then the other floating arrays that it stores."""
    fields, gradients = vars(module), set(map(storage.gradient_name, module.parameter_names))
    return {
        name: array
        for name in (*module.parameter_names, *sorted(fields))
        if isinstance(array := fields.get(name), np.ndarray)
        and array.dtype.kind == "f"
        and array.size
        and name.isidentifier()
        and name not in gradients
    }


def child_name(step: str) -> str:
    """One part of a name, for a step of a path: "[0]" is "0", and ".heads[2]" is "heads_2"."""
    return "_".join(re.findall(r"\w+", step))


def layer_name(path: str) -> str:
    """ "model[3][1]" is "3.1". The model itself stays "model"."""
    return ".".join(re.findall(r"\w+", path)[1:]) or path


def named_arrays(model: Module, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """A shared array comes under each of its names, as in PyTorch's state_dict."""
    for name, array in own_arrays(model).items():
        yield prefix + name, array
    for step, child in model._children():
        yield from named_arrays(child, f"{prefix}{child_name(step)}.")
