"""Build a Torch7-style ResNet-18 with t7.nn, and fill it with timm's ImageNet weights.

pip install huggingface_hub safetensors
python examples/resnet18_from_timm.py resnet18.t7
t7 run resnet18.t7 cat.jpg
"""

import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import t7
from t7 import nn

WEIGHTS = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
LABELS = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())


def filled(module: nn.Module, name: str) -> nn.Module:
    for field in ("weight", "bias", "running_mean", "running_var"):
        if f"{name}.{field}" in WEIGHTS:
            getattr(module, field)[...] = WEIGHTS[f"{name}.{field}"]
    return module


def convolve(into: nn.Sequential, name: str, norm_name: str, stride: int) -> nn.Sequential:
    outputs, inputs, size, _ = WEIGHTS[f"{name}.weight"].shape
    layer = nn.SpatialConvolution(inputs, outputs, size, size, stride, stride, size // 2).noBias()
    return into.add(filled(layer, name)).add(
        filled(nn.SpatialBatchNormalization(outputs), norm_name)
    )


def block(name: str, stride: int) -> nn.Sequential:
    branch = convolve(nn.Sequential(), f"{name}.conv1", f"{name}.bn1", stride).add(nn.ReLU(True))
    convolve(branch, f"{name}.conv2", f"{name}.bn2", 1)
    shortcut = nn.Identity()
    if stride > 1:
        shortcut = convolve(nn.Sequential(), f"{name}.downsample.0", f"{name}.downsample.1", stride)
    both = nn.ConcatTable().add(branch).add(shortcut)
    return nn.Sequential().add(both).add(nn.CAddTable(True)).add(nn.ReLU(True))


model = convolve(nn.Sequential(), "conv1", "bn1", 2).add(nn.ReLU(True))
model.add(nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
for stage, stride in enumerate([1, 2, 2, 2], 1):
    model.add(
        nn.Sequential().add(block(f"layer{stage}.0", stride)).add(block(f"layer{stage}.1", 1))
    )
model.add(nn.SpatialAveragePooling(7, 7, 1, 1)).add(nn.View(512).setNumInputDims(3))
model.add(filled(nn.Linear(512, 1000), "fc"))

classes = [LABELS["id2label"][str(number)] for number in range(1000)]
t7.save(sys.argv[1], {"model": model.evaluate(), "classes": classes})
