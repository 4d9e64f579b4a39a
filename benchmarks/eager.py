"""Plain `forward` and a training step against PyTorch's: `python -m benchmarks.eager`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import t7
from benchmarks.compiled import NETWORKS
from benchmarks.timing import heading, race, racing_parser, restart_tuned, row

# Each network's batch, and the target.
TRAINED = {"resnet18": (16, 1.5), "c3d": (2, 1)}


def our_step(model: Any, x: np.ndarray) -> Callable[[], float]:
    """One step of SGD with momentum."""
    criterion, classes = t7.nn.CrossEntropyCriterion(), np.arange(len(x)) + 1
    weights, gradients = model.training().getParameters()
    config = {"learningRate": 1e-3, "momentum": 0.9, "dampening": 0}

    def evaluate(_: np.ndarray) -> tuple[float, np.ndarray]:
        gradients.fill(0)
        loss = criterion.forward(model.forward(x), classes)
        model.backward(x, criterion.backward(model.output, classes))
        return loss, gradients

    return lambda: t7.optim.sgd(evaluate, weights, config)[1][0]


def in_pytorch(model: Any, x: np.ndarray, channels_last: bool = True) -> tuple[Any, Any]:
    import torch

    from benchmarks.native import native

    last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    layout = last if channels_last else torch.contiguous_format
    return native(model).to(memory_format=layout), torch.from_numpy(x).to(memory_format=layout)


def their_step(twin: Any, x: Any) -> Callable[[], float]:
    import torch

    optimizer = torch.optim.SGD(twin.train().parameters(), lr=1e-3, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(x), torch.arange(len(x)))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    options = racing_parser(__doc__).parse_args()
    restart_tuned()
    import torch

    torch.set_num_threads(options.threads)
    t7.set_num_threads(options.threads)
    heading("Pass", "t7 ms", "PyTorch ms", "Ratio", "Target")
    for name in ("resnet18", "vgg16", "vgg_7"):
        model, x = NETWORKS[name].build()
        contenders = {"t7": partial(model.forward, x)}
        contenders |= {f"{last}": partial(*in_pytorch(model, x, last)) for last in (False, True)}
        with torch.inference_mode():
            ours, theirs = contenders["t7"](), contenders["True"]().numpy()
            assert abs(ours - theirs).max() < 1e-4 * abs(ours).max()
            ours, *layouts = race(contenders, options.rounds).values()
        row(f"{name} forward", ours, min(layouts), f"{min(layouts) / ours:.2f}", 1)
    for name, (batch, target) in TRAINED.items():
        model, x = NETWORKS[name].build(batch)
        contenders = {"pytorch": their_step(*in_pytorch(model, x)), "t7": our_step(model, x)}
        for _ in range(2):  # the second loss shows the first step's effect
            assert np.isclose(*(step() for step in contenders.values()), rtol=1e-3)
        theirs, ours = race(contenders, options.rounds).values()
        row(f"{name} training step, batch {batch}", ours, theirs, f"{theirs / ours:.2f}", target)


if __name__ == "__main__":
    main()
