"""Peak memory and start-up time, each in a fresh process: `python -m benchmarks.resources`.

Linux only. A process's peak includes its imports and the loading of its file.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import t7
from benchmarks.networks import MODELS, NETWORKS, vdsr
from benchmarks.timing import heading, row
from t7.export import to_onnx

_PEAK = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
_PASSES = "\nimport numpy\nx = numpy.ones({shape}, 'float32')\nfor _ in range({count}): run(x)"
_OURS = "import t7; run = t7.compile(t7.load_model('{file}.t7'))"
_ORT = "from benchmarks import peers; run = peers.onnx_runtime('{file}.onnx', 2)"
_COMMAND = "from t7.cli import app; app({line!r}, standalone_mode=False)"
_TRAINING = """
from benchmarks.eager import *
model, x = NETWORKS["resnet18"].build(16)
step = {step}
del model, x
for _ in range(3): step()
"""
_PLANNING = """
import numpy, time, t7
model, x = t7.load_model('{file}.t7'), numpy.ones({shape}, 'float32')
start = time.perf_counter()
t7.compile(model)(x)
print(time.perf_counter() - start)
"""
_FIRST_PASS = """
import time, t7
from benchmarks.compiled import NETWORKS
model, x = NETWORKS['{name}'].build()
start = time.perf_counter()
t7.compile(model)(x)
print(time.perf_counter() - start)
"""
_SLOWEST_TO_COMPILE = "enet", "resnext50", "crnn", "spatial_transformer"  # they need most kernels


def python(*arguments: str, **settings: str) -> tuple[str, float]:
    """What it prints, and the seconds that it takes."""
    start, environment = time.perf_counter(), os.environ | {"T7_NUM_THREADS": "2"} | settings
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return done.stdout, time.perf_counter() - start


def peak_megabytes(code: str) -> tuple[float, float]:
    printed, seconds = python("-c", code + _PEAK)
    return int(printed.split()[-1]) / 1024, seconds


def memory(folder: Path) -> None:
    heading("Peak memory", "t7 MB", "Peer MB", "Ratio", "Target")
    for name in ("resnet50", "style"):
        (model, x), file = NETWORKS[name].build(), folder / name
        t7.save(f"{file}.t7", model)
        Path(f"{file}.onnx").write_bytes(to_onnx(model, [x.shape], fixed=True).SerializeToString())
        codes = (
            (start + _PASSES).format(file=file, shape=x.shape, count=3) for start in (_OURS, _ORT)
        )
        ours, theirs = (peak_megabytes(code)[0] for code in codes)
        row(f"{name}, against ONNX Runtime", ours, theirs, f"{ours / theirs:.2f}", 1)
    steps = "our_step(model, x)", "their_step(*in_pytorch(model, x))"
    ours, theirs = (peak_megabytes(_TRAINING.format(step=step))[0] for step in steps)
    row("resnet18 training, against PyTorch", ours, theirs, f"{ours / theirs:.2f}", 1)


def tiles(folder: Path) -> None:
    heading("VDSR, megapixels", "MB", "Seconds", "Seconds a megapixel")
    t7.save(folder / "vdsr.t7", vdsr())
    for height, width in ((1500, 2000), (3000, 4000)):
        code = (_OURS + _PASSES).format(file=folder / "vdsr", shape=(1, 1, height, width), count=1)
        (megabytes, seconds), megapixels = peak_megabytes(code), height * width / 1e6
        row(megapixels, megabytes, seconds, seconds / megapixels)


def photos(folder: Path) -> None:
    """The example upscaler, from JPEG to PNG."""
    heading("`t7 run upscale2x.t7`", "Peak GB", "Target")
    grain = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    for count, size, target in (
        (1, (4000, 3000), 0.9),
        (6, (4000, 3000), 1.5),
        (1, (8000, 6000), 3),
    ):
        inputs = Path(tempfile.mkdtemp(dir=folder))
        for number in range(count):
            Image.fromarray(grain).resize(size).save(inputs / f"{number}.jpg")
        line = ["run", f"{MODELS}/upscale2x.t7", str(inputs), "-o", f"{inputs}-out/"]
        megabytes, _ = peak_megabytes(_COMMAND.format(line=line))
        row(f"{count} of {size[0] * size[1] // 10**6} megapixels", megabytes * 2**20 / 1e9, target)


def waits(folder: Path) -> None:
    heading("Wait", "Seconds", "Target")
    run = "-m", "t7", "run", f"{MODELS}/digits.t7", f"{MODELS}/samples/digit-7.png"
    cache = {"NUMBA_CACHE_DIR": f"{folder}/cache"}
    row("First `t7 run`, compiling the kernels", python(*run, **cache)[1], 20)
    row("Later `t7 run` of digits.t7", min(python(*run, **cache)[1] for _ in range(5)), 1.2)
    for name in _SLOWEST_TO_COMPILE:
        code, empty = _FIRST_PASS.format(name=name), f"{folder}/cache-{name}"
        row(f"First pass of {name}", float(python("-c", code, NUMBA_CACHE_DIR=empty)[0]), 20)
    row("`t7 warm`", python("-m", "t7", "warm", NUMBA_CACHE_DIR=f"{folder}/whole")[1], "")
    planning = _PLANNING.format(file=folder / "resnet50", shape=NETWORKS["resnet50"].shape)
    seconds = min(float(python("-c", planning)[0]) for _ in range(3))
    row("`t7.compile` of ResNet-50, and its first pass", seconds, 0.5)


def main() -> None:
    t7.compile(NETWORKS["digits"].make())(NETWORKS["digits"].build(8)[1])  # fills the cache
    with tempfile.TemporaryDirectory() as folder:
        for table in (memory, waits, tiles, photos):
            table(Path(folder))
            print()


if __name__ == "__main__":
    main()
