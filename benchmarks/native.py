"""The benchmark networks as a PyTorch user would write them, in torch.nn's own layers."""

from typing import Any

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x))


def _layer(m: Any) -> nn.Module:
    match m.typename.removeprefix("nn.").removeprefix("Spatial"):
        case "Sequential":
            return nn.Sequential(*map(_layer, m.modules))
        case "ConcatTable":  # in these networks, a CAddTable always follows
            return Residual(*map(_layer, m.modules))
        case "CAddTable" | "Identity":
            return nn.Identity()
        case "Convolution":
            return nn.Conv2d(
                m.nInputPlane, m.nOutputPlane, m.kW, m.dW, m.padW, bias=m.bias is not None
            )
        case "VolumetricConvolution":
            return nn.Conv3d(m.nInputPlane, m.nOutputPlane, m.kW, m.dW, m.padW)
        case "VolumetricMaxPooling":
            options = (m.per_axis(option) for option in ("k", "d", "pad"))
            return nn.MaxPool3d(*options, ceil_mode=m.ceil_mode)
        case "Linear":
            return nn.Linear(*m.weight.shape[::-1])
        case "BatchNormalization":
            return nn.BatchNorm2d(m.weight.size)
        case "InstanceNormalization":
            return nn.InstanceNorm2d(m.weight.size, affine=True)
        case "ReLU":
            return nn.ReLU(True)
        case "LeakyReLU":
            return nn.LeakyReLU(m.negval, True)
        case "MaxPooling":
            return nn.MaxPool2d(m.kW, m.dW, m.padW)
        case "AveragePooling":
            return nn.AvgPool2d(m.kW, m.dW)
        case "ReflectionPadding":
            return nn.ReflectionPad2d(m.pad_l)
        case "UpSamplingNearest":
            return nn.Upsample(scale_factor=m.scale_factor)
        case "View":
            return nn.Flatten()
    raise NotImplementedError(m.typename)


def native(model: Any) -> nn.Module:
    """With the same weights, in the same mode."""
    twin = _layer(model)
    for theirs, (layer, name) in zip(twin.parameters(), model._parameter_slots(), strict=True):
        theirs.data.copy_(torch.from_numpy(getattr(layer, name)))
    return twin.train(model.train)
