"""What large and hostile files cost: `python -m benchmarks.limits`, on Linux.

Each file is loaded and run in a new process, which is told that 1 GiB is available.
Below the limits, ten times the file should cost ten times as much; past them, next to nothing.
"""

import gzip
import multiprocessing
import re
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import t7
from benchmarks.loading import chain
from t7 import nn
from t7.loaders.format import writer
from t7.loaders.values import TorchObject

MEMORY_CAP = 2**30


def sequence(modules: list[Any]) -> TorchObject:
    return TorchObject("nn.Sequential", {"modules": modules})


def linear(weight: np.ndarray) -> TorchObject:
    return TorchObject("nn.Linear", {"weight": weight})


def weights(megabytes: int) -> TorchObject:
    rows = megabytes * 10**6 // 128
    return sequence([linear(np.ones(shape)) for _ in range(2) for shape in [(rows, 4), (4, rows)]])


def layers(count: int) -> TorchObject:
    return sequence([linear(np.eye(4)) for _ in range(count)])


def graph(nodes: int) -> Any:
    first = last = nn.Tanh()()
    for _ in range(nodes - 1):
        last = nn.Tanh()(last)
    return nn.gModule([first], [last])


def doubling(levels: int) -> TorchObject:
    network = layers(1)
    for _ in range(levels):
        network = sequence([network, network])
    return network


def branches(count: int, layer: nn.Module) -> nn.Module:
    network = nn.ConcatTable()
    for _ in range(count):
        network.add(layer)
    return network


def circle() -> TorchObject:
    network = sequence([])
    network.modules.append(network)
    return network


def around(part: TorchObject, count: int) -> list[TorchObject]:
    return [TorchObject(part.typename, dict(part.fields)) for _ in range(count)]


def packed_zeros() -> bytes:
    """A string, then 5 GiB of zeros as gzip members in a row."""
    return gzip.compress(struct.pack("<ii", 2, 2**31 - 1)) + gzip.compress(bytes(2**26)) * 80


def expanded(*shape: int) -> TorchObject:
    return linear(np.broadcast_to(1.0, shape))


GROWING: dict[str, tuple[Callable[[int], Any], int]] = {
    "MB of weights": (weights, 50),
    "layers": (layers, 1000),
    "nngraph nodes": (graph, 400),
    "levels of tables": (lambda depth: {"model": layers(1), "log": chain(depth)}, 9000),
}
HOSTILE: dict[str, Callable[[], Any]] = {
    "a string that claims 2 GB": lambda: struct.pack("<ii", 2, 2**31 - 1),
    "a zero-stride weight of 8 TB": lambda: expanded(10**6, 10**6),
    "100 zero-stride weights of 8 GB": lambda: sequence([expanded(10**9, 1) for _ in range(100)]),
    "a layer that asks for 16 TB": lambda: nn.Replicate(10**12),
    "a layer that asks for 8 GB": lambda: nn.Padding(1, 2 * 10**9),
    "100 layers that ask for 80 MB each": lambda: branches(100, nn.Padding(1, 2 * 10**7)),
    "a container that holds itself": circle,
    "2**60 layers through sharing": lambda: doubling(60),
    "1,000 lists of the same 1,000 layers": lambda: around(layers(1000), 1000),
    "200,000 levels of tables": lambda: chain(200_000),
    "5 GiB of zeros in gzip": packed_zeros,
}


def status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load_and_run(path: Path) -> str:
    memory, start, outcome = status_bytes("VmRSS"), time.process_time(), "ran"
    sys.modules["t7.limits"].available_memory = lambda: memory + MEMORY_CAP - status_bytes("VmRSS")
    try:
        model = t7.load(path)
        (model["model"] if isinstance(model, dict) else model).forward(np.ones(4))
    except t7.T7Error as error:
        outcome = str(error).removeprefix(f"{path}: ")[:70]
    seconds, peak = time.process_time() - start, status_bytes("VmHWM") - memory
    return f"{path.stat().st_size:14,}{seconds:8.2f}{peak / 1e6:8.0f}  {outcome}"


def measure(name: str, value: Any, path: Path) -> None:
    if isinstance(value, bytes):
        path.write_bytes(value)
    else:
        (t7.save if isinstance(value, nn.Module) else writer.write)(path, value)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(f"{name:38}{process.submit(load_and_run, path).result()}", flush=True)


def main() -> None:
    print(f"{'':38}{'bytes':>14}{'CPU s':>8}{'MB':>8}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.t7"
        for unit, (build, usual) in GROWING.items():
            for size in (usual, 10 * usual):
                measure(f"{size:,} {unit}", build(size), path)
        for name, make in HOSTILE.items():
            measure(name, make(), path)


if __name__ == "__main__":
    main()
