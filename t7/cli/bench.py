"""`t7 bench`."""

import json
import math
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import t7
from t7.backends import check_device, prepare
from t7.cli import options
from t7.cli.console import columns
from t7.cli.device import Device, Precision, Tf32
from t7.errors import T7Error
from t7.inspection.networks import JsonObject
from t7.runtime.locations import path_of
from t7.runtime.nested import input_of
from t7.thread_count import get_num_threads


def bench(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A Torch7 model or checkpoint.")],
    input_shape: options.InputShapes = None,
    runs: Annotated[int, typer.Option(min=1, help="Report the best of so many passes.")] = 10,
    winograd: Annotated[bool, typer.Option(help="Allow Winograd convolution.")] = True,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    device: Device = None,
    tf32: Tf32 = False,
    precision: Precision = "float32",
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Time the compiled model: each layer's milliseconds, GFLOP/s and algorithm."""
    check_device(device, tf32)
    shapes = options.parse_shapes(input_shape)
    if not shapes:
        raise T7Error("give the input's sizes, such as --input-shape 1,3,224,224")
    input = input_of(shapes, _random_input)
    network = options.open_model(model, key, plugin, skip).model
    if device:
        engine = prepare(network, device, tf32=tf32, precision=precision)
        report = {"ms": _best_ms(engine, input, runs), "on": f"PyTorch's {device}", "steps": []}
    else:
        report = _profiled(t7.compile(network, winograd=winograd, precision=precision), input, runs)
    print(json.dumps(report) if as_json else "\n".join(_lines(report)))


def _random_input(shape: tuple[int, ...]) -> np.ndarray:
    """Between 1 and 2, which also serves a layer that takes indices."""
    t7.limits.check("tensor_bytes", 4 * math.prod(shape), "the input's size in bytes")
    return 1 + np.random.default_rng(0).random(shape, np.float32) * np.float32(0.99)


def _best_ms(run: Callable[[Any], Any], input: Any, runs: int) -> float:
    run(input)
    return 1000 * min(timeit.repeat(lambda: run(input), number=1, repeat=runs))


def _profiled(compiled: Any, input: Any, runs: int) -> JsonObject:
    from t7.backends.cpu.jit.target import FORM
    from t7.backends.cpu.plan.profile import profile

    total = _best_ms(compiled, input, runs)
    times, tiles = profile(compiled, input, runs)
    steps = [
        {
            "layer": path_of(nodes[0].modules) if nodes else "",
            "classes": list(dict.fromkeys(node.modules[-1].typename for node in nodes)),
            "output_shape": [
                int(n) for node in nodes[-1:] for y in node.results[:1] for n in y.shape
            ],
            "algorithm": algorithm,
            "ms": 1000 * seconds * tiles,
            "flops": sum(node.flops for node in nodes) * tiles,
        }
        for nodes, algorithm, seconds in times
    ]
    machine = f"{FORM} kernels, threads: {get_num_threads()}"
    return {"ms": total, "on": machine, "tiles": tiles, "steps": steps}


def _rate(flops: int, ms: float) -> str:
    return f"{flops / ms / 1e6:.0f}" if flops else ""


def _lines(report: JsonObject) -> Iterator[str]:
    rows = [("Layer", "Fused classes", "Output", "Algorithm", "ms", "GFLOP/s")]
    for step in report["steps"]:
        classes = " + ".join(name.removeprefix("nn.") for name in step["classes"])
        shape, ms = "x".join(map(str, step["output_shape"])), step["ms"]
        rows.append(
            (
                step["layer"],
                classes,
                shape,
                step["algorithm"],
                f"{ms:.3f}",
                _rate(step["flops"], ms),
            )
        )
    if report["steps"]:
        yield from columns(rows, "<<<<>>")
    rate = _rate(sum(step["flops"] for step in report["steps"]), report["ms"])
    total = f"{report['ms']:.3f} ms a pass" + (f", {rate} GFLOP/s" if rate else "")
    yield f"{total} ({report['on']})"
    if report.get("tiles", 1) > 1:
        yield f"The input runs in {report['tiles']} parts, each with the shapes above."
