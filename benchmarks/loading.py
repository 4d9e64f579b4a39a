"""How fast files load and save, and in how much memory: `python -m benchmarks.loading`.

Targets: a 500 MB binary file loads in at most twice the time of reading it and 1.2 times its size
in memory; ASCII reads at 30 MB/s; ten times the objects take ten times as long.
Times are CPU time.
"""

import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import t7
from t7.loaders.format import reader, writer
from t7.loaders.values import TorchObject


def network(layers: int, make_weight: Callable[[], np.ndarray]) -> TorchObject:
    modules = [
        TorchObject("nn.Linear", {"weight": make_weight(), "output": np.zeros(0), "train": True})
        for _ in range(layers)
    ]
    return TorchObject("nn.Sequential", {"modules": modules})


def chain(depth: int) -> list[Any]:
    value: list[Any] = [1]
    for _ in range(depth):
        value = [value]
    return value


def best_seconds(job: Callable[[], Any]) -> float:
    return min(timeit.repeat(job, "gc.enable()", time.process_time, number=1, repeat=3))


def peak_bytes(job: Callable[[], Any]) -> int:
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure(name: str, value: Any, path: Path, ascii: bool = False) -> None:
    write = partial(writer.write, path, value, ascii=ascii)
    save = timeit.timeit(write, timer=time.process_time, number=1)
    size, load = path.stat().st_size, partial(reader.read, path)
    seconds = best_seconds(load)
    print(
        f"{name:26}{size / 1e6:8.1f}{save:8.2f}{best_seconds(path.read_bytes):8.3f}{seconds:8.3f}"
        f"{size / 1e6 / seconds:8.0f}{peak_bytes(load) / size:12.2f}"
    )


def measure_model(dtype: type, path: Path) -> None:
    """`t7.load_model` on 500 MB of weights and gradients."""
    model = t7.nn.Sequential()
    for _ in range(50):
        model.add(t7.nn.Linear(1000, 5000 // np.dtype(dtype).itemsize))
    t7.save(path, model.double() if dtype is np.float64 else model)
    size, load = path.stat().st_size, partial(t7.load_model, path)
    print(
        f"{f'load_model, {dtype.__name__}':26}{size / 1e6:8.1f}{'':8}"
        f"{best_seconds(path.read_bytes):8.3f}{best_seconds(load):8.3f}{'':8}"
        f"{peak_bytes(load) / size:12.2f}"
    )


def main() -> None:
    normal = np.random.default_rng(0).standard_normal
    print(f"{'':26}{'MB':>8}{'save s':>8}{'read s':>8}{'load s':>8}{'MB/s':>8}{'memory/size':>12}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.t7"
        measure("binary, float", network(100, partial(normal, 1_250_000, np.float32)), path)
        for dtype in (np.float32, np.float64):
            measure_model(dtype, path)
        for name, make_weight in {
            "ASCII, float": partial(normal, 200_000, np.float32),
            "ASCII, double": partial(normal, 200_000),
            "ASCII, zeros": partial(np.zeros, 200_000),
        }.items():
            measure(name, network(20, make_weight), path, ascii=True)
        for count in (2_000, 20_000):
            measure(f"{count:,} tiny layers", network(count, partial(normal, 4)), path)
        for depth in (9_000, 90_000):
            measure(f"{depth:,} levels deep", chain(depth), path)


if __name__ == "__main__":
    main()
