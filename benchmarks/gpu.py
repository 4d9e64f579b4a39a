"""The PyTorch bridge against the same networks written in torch.nn: `python -m benchmarks.gpu`.

Target: 0.95 of their speed, in inference and in a forward and backward pass.
"""

import argparse
import functools

import torch
from torch import nn

import t7
from benchmarks.native import native
from benchmarks.networks import NETWORKS
from benchmarks.timing import heading, race, row
from t7.backends.torch.engine import find_device, precision
from t7.regression.compare import compare

NAMES = ["resnet18", "resnet50", "style"]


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
    x, bridge, twin = torch.from_numpy(input).to(device), t7.to_torch(model), native(model)
    with torch.no_grad():
        outputs = [module.to(device).eval()(x).numpy(force=True) for module in (twin, bridge)]
    error = compare("output", *outputs, tolerance=0).error
    for training in (False, True):
        contenders = {
            title: functools.partial(one_pass, module.train(training), x)
            for title, module in (("native", twin), ("bridge", bridge))
        }
        times = race(contenders, rounds)
        ratio = times["native"] / times["bridge"]
        row(name, batch, "training" if training else "inference", *times.values(), ratio, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NAMES, help=", ".join(NAMES))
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
