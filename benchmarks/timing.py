"""A fair race: contenders take turns in one process, in an environment that suits them all."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

# PyTorch loses much time to page faults unless glibc keeps its large blocks.
_TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_SECONDS_PER_TURN = 0.1  # short, so that a quiet spell on a shared machine reaches all
_SECONDS_TO_FALL_ASLEEP = 0.1  # each runtime's workers spin for a while after a call


def racing_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    return parser


def restart_tuned(avx2: bool = False) -> None:
    """glibc reads its settings as a process starts. Holding all to AVX2 takes Linux and `cc`."""
    wanted = {k: v for k, v in os.environ.items() if k not in _OVERRIDES} | _TUNED_MALLOC
    if avx2 and "hide_avx512" not in wanted.get("LD_PRELOAD", ""):
        library = platformdirs.user_cache_path("t7", ensure_exists=True) / "hide_avx512.so"
        source = Path(__file__).with_name("hide_avx512.c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        wanted["LD_PRELOAD"] = str(library)
    if wanted != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], wanted)


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each contender's best time, in milliseconds."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(_SECONDS_TO_FALL_ASLEEP)
            contender()
            deadline, now = time.perf_counter() + _SECONDS_PER_TURN, 0.0
            while now < deadline:
                start = time.perf_counter()
                contender()
                now = time.perf_counter()
                best[name] = min(best[name], (now - start) * 1000)
    return best


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.3g}" if cell < 100 else f"{cell:.0f}"


def row(*cells: Any) -> None:
    """A line of a Markdown table."""
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def heading(*names: str) -> None:
    row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")
