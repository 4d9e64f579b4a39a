"""Opening users' files, so that a failure names the file and never damages one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from t7.errors import T7Error


@contextmanager
def reading(path: str | Path) -> Iterator[BinaryIO]:
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise T7Error(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete. Folders are made."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise T7Error(f"cannot write {path}: it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".t7-{os.urandom(6).hex()}.part")
        try:
            with draft.open("x+b") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise T7Error(f"cannot write {path}: {error.strerror or error}") from error
