"""A compiled ResNet-18 whose every ReLU is a Lua class: `python -m benchmarks.lua`."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import t7
from benchmarks.networks import NETWORKS
from benchmarks.timing import heading, race, restart_tuned, row

TARGET = 1.15  # times the native network's time


def with_rectifiers(model: t7.nn.Module, cls: Any) -> t7.nn.Module:
    return model.clone().replace(lambda layer: cls() if layer.typename == "nn.ReLU" else layer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    restart_tuned()
    t7.set_num_threads(options.threads)
    model, x = NETWORKS["resnet18"].build(None)
    classes = t7.require(Path(__file__).with_name("rectifiers.lua"))
    models = {name: with_rectifiers(model, classes[name]) for name in sorted(classes)}
    runs = {
        name: partial(t7.compile(each), x) for name, each in ({"native": model} | models).items()
    }
    times = race(runs, options.rounds)
    heading("Lua class", "ms", "Native ms", "Ratio", "Target")
    for name in models:
        np.testing.assert_allclose(runs[name](), runs["native"](), rtol=1e-3, atol=1e-3)
        row(name, times[name], times["native"], times[name] / times["native"], TARGET)


if __name__ == "__main__":
    main()
