"""The hidden file that a save is written to. A later save removes any that a killed one left.

A writer holds a lock on its file, which the system lets go of however the process ends.
"""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform != "win32":  # Windows needs no lock, as it does not delete a file that is open.
    import fcntl

_PATTERN = f".t7-{'[0-9a-f]' * 16}.tmp"
_SHARE_OF_TIME = 0.01  # The most that goes into listing a folder, however many files it gets.
_next_sweep: dict[Path, float] = {}


@contextmanager
def becoming(target: Path) -> Iterator[IO[bytes]]:
    """A file beside `target` that is renamed to it, unless the block fails."""
    _sweep(target.parent)
    while True:
        path = target.with_name(f".t7-{secrets.token_hex(8)}.tmp")
        try:
            with path.open("x+b") as file:
                with suppress(OSError):  # Where there are no locks, no sweep gets one either.
                    _lock(file, wait=True)
                if not path.exists():  # Another process swept it up before it was locked.
                    continue
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":
                    file.close()
                path.replace(target)
                return
        finally:
            path.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    start = time.monotonic()
    if start < _next_sweep.get(folder, start):
        return
    for path in filter(Path.is_file, folder.glob(_PATTERN)):
        with suppress(OSError), path.open("rb") as file:
            _lock(file, wait=False)
            if sys.platform == "win32":
                file.close()
            path.unlink()
    _next_sweep[folder] = start + (time.monotonic() - start) / _SHARE_OF_TIME


def _lock(file: IO[bytes], *, wait: bool) -> None:
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
