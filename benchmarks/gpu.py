"""The PyTorch bridge against the same networks written in torch.nn: `python -m benchmarks.gpu`.

Target: 0.95 of their speed, in inference and in a forward and backward pass.
"""

import argparse
import functools
from collections.abc import Callable

import torch
from torch import nn

import t7
from benchmarks.networks import NETWORKS
from benchmarks.timing import heading, race, row
from t7.export.torch_runner import find_device, precision
from t7.regression.compare import compare


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


def normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return normalised(inputs, outputs, size, stride).append(nn.ReLU(True))


def resnet(depths: list[int], bottleneck: bool) -> nn.Module:
    layers, inputs = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs = width * (4 if bottleneck else 1)
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            if bottleneck:
                body = unit(inputs, width, 1) + unit(width, width, 3, stride)
                body += normalised(width, outputs, 1)
            else:
                body = unit(inputs, width, 3, stride) + normalised(width, outputs, 3)
            projection = None if inputs == outputs else normalised(inputs, outputs, 1, stride)
            layers += [Residual(body, projection), nn.ReLU(True)]
            inputs = outputs
    return nn.Sequential(*layers, nn.AvgPool2d(7), nn.Flatten(), nn.Linear(inputs, 1000))


def style() -> nn.Module:
    def mirrored(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")

    def step(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
        norm = nn.InstanceNorm2d(outputs, affine=True)
        return nn.Sequential(mirrored(inputs, outputs, size, stride), norm, nn.ReLU(True))

    blocks = [Residual(step(128, 128, 3) + step(128, 128, 3)[:-1]) for _ in range(5)]
    down = step(3, 32, 9), step(32, 64, 3, 2), step(64, 128, 3, 2)
    double = nn.Upsample(scale_factor=2)
    up = double, step(128, 64, 3), double, step(64, 32, 3)
    return nn.Sequential(*down, *blocks, *up, mirrored(32, 3, 9))


NATIVE: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: resnet([2, 2, 2, 2], False),
    "resnet50": lambda: resnet([3, 4, 6, 3], True),
    "style": style,
}


def one_pass(module: nn.Module, x: torch.Tensor) -> None:
    with torch.set_grad_enabled(module.training):
        total = module(x).sum()
    if module.training:
        module.zero_grad()
        total.backward()
    if x.device.type != "cpu":
        torch.accelerator.synchronize(x.device)


def measure(name: str, batch: int, device: torch.device, rounds: int) -> None:
    model, input = NETWORKS[name].build(batch)
    x, bridge, native = torch.from_numpy(input).to(device), t7.to_torch(model), NATIVE[name]()
    with torch.no_grad():
        for theirs, ours in zip(native.parameters(), bridge.parameters(), strict=True):
            theirs.copy_(ours)
        outputs = [module.to(device).eval()(x).numpy(force=True) for module in (native, bridge)]
    error = compare("output", *outputs, tolerance=0).error
    for training in (False, True):
        contenders = {
            title: functools.partial(one_pass, module.train(training), x)
            for title, module in (("native", native), ("bridge", bridge))
        }
        times = race(contenders, rounds)
        ratio = times["native"] / times["bridge"]
        row(name, batch, "training" if training else "inference", *times.values(), ratio, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NATIVE), help=", ".join(NATIVE))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tf32", action="store_true")
    arguments = parser.parse_args()
    device = find_device(arguments.device)
    heading("Network", "Batch", "Pass", "Native, ms", "Bridge, ms", "Speed ratio", "Error")
    with precision(arguments.tf32):
        for name in arguments.networks:
            for batch in arguments.batches:
                measure(name, batch, device, arguments.rounds)


if __name__ == "__main__":
    main()
