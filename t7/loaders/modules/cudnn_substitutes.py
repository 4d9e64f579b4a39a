"""What cudnn and fbcunn could do and stock nn cannot, spelt out in stock nn's layers for saving."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from t7 import nn
from t7.layers.contrib.fbcunn import ModelParallel
from t7.layers.cudnn import InPlaceSigmoid, InPlaceTanh, InstanceSoftMax, VolumetricSoftMax
from t7.runtime.module import Module
from t7.runtime.storage import gradient_name

GradientOf = Callable[[Mapping[Any, Any], str], np.ndarray]


def stock_equivalent(module: Module, gradient: GradientOf) -> Module | None:
    """Layers that compute the same, over the same weights; None if stock nn has this one."""
    if isinstance(module, InstanceSoftMax | VolumetricSoftMax):
        spelling = _over_whole_images if isinstance(module, InstanceSoftMax) else _over_each_voxel
        return spelling(nn.LogSoftMax() if module.log else nn.SoftMax())
    if isinstance(module, InPlaceTanh | InPlaceSigmoid):
        return _in_place(nn.Tanh() if isinstance(module, InPlaceTanh) else nn.Sigmoid())
    if isinstance(module, ModelParallel):
        return _holding(nn.Concat(module.dimension), *map(_sparing_its_input, module.modules))
    if hasattr(type(module), "groups") and module.groups != 1:
        return _by_groups(module, gradient)
    return None


def _holding(container: Any, *modules: Module) -> Module:
    for module in modules:
        container.add(module)
    return container


def _over_whole_images(softmax: Module) -> Module:
    """Adding the flat result to zeros is how stock nn can give it the input's shape."""
    flat = _holding(nn.Sequential(), nn.Contiguous(), nn.View(-1).setNumInputDims(3), softmax)
    both = _holding(nn.ConcatTable(), nn.MulConstant(0), flat)
    return _holding(nn.Sequential(), both, nn.CAddTable())


def _over_each_voxel(softmax: Module) -> Module:
    there, back = (nn.Transpose([1, 4]).setNumInputDims(4) for _ in range(2))
    return _holding(nn.Sequential(), there, nn.Bottle(softmax), back)


def _in_place(activation: Module) -> Module:
    """Clear the input where it lies, and add the result to it."""
    both = _holding(nn.ConcatTable(), activation, nn.Threshold(np.inf, 0, True))
    swapped = _holding(nn.ConcatTable(), nn.SelectTable(2), nn.SelectTable(1))
    return _holding(nn.Sequential(), both, swapped, nn.CAddTable(True))


def _sparing_its_input(branch: Module) -> Module:
    """A branch gets a copy of the input, unless it starts with weights, which only read it."""
    first = branch
    while isinstance(first, nn.Sequential) and len(first):
        first = first[0]
    only_reads = "weight" in vars(first)
    return branch if only_reads else _holding(nn.Sequential(), nn.MulConstant(1), branch)


def _by_groups(grouped: Module, gradient: GradientOf) -> Module:
    rank, fields = len(grouped.window().size) + 1, grouped._fields()
    parts = [copy.copy(grouped) for _ in range(grouped.groups)]
    for name in ("weight", "bias"):
        if name in fields:
            wholes = {name: fields[name], gradient_name(name): gradient(fields, name)}
            for field, whole in wholes.items():
                for part, rows in zip(parts, np.split(whole, len(parts)), strict=True):
                    setattr(part, field, rows)
    branches = nn.ConcatTable()
    inputs, outputs = grouped.nInputPlane // len(parts), grouped.nOutputPlane // len(parts)
    for number, part in enumerate(parts):
        part.nInputPlane, part.nOutputPlane, part.groups = inputs, outputs, 1
        vars(part).pop("name", None)
        branches.add(_holding(nn.Sequential(), nn.Narrow(-rank, number * inputs + 1, inputs), part))
    joined = _holding(nn.Sequential(), branches, nn.JoinTable(1, rank))
    joined.name = vars(grouped).get("name")
    return joined
