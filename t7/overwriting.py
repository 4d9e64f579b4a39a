"""The one rule for every file that a command writes. docs/running.md states it for users.

A command lists its `Output`s and calls `require_replaceable` before it starts work. It writes them
through `files.replacing`: within `files.marking`, if they are to be known by a mark.
"""

import os
import tempfile
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from t7 import marks
from t7.errors import FileError, OverwriteError
from t7.files import reporting_os_errors

Recogniser = Callable[[Path], bool]
"""Whether a file is an earlier result of t7's, of one kind."""


class Output(NamedTuple):
    path: Path
    is_earlier: Recogniser | None = None
    """None for what is never replaced unasked, such as a model or a training run."""

    advice: str = "choose another name"


def marked(kind: str, *, named: bool = False) -> Recogniser:
    """Knows a result by its mark. Where there is no room for one, the user must have `named` it."""
    return lambda path: marks.read(path, kind) is not None if marks.has_room(path) else named


def starting_with(*starts: bytes) -> Recogniser:
    """Knows a result by how it starts, such as a table by its header."""

    def is_earlier(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(max(map(len, starts))).startswith(starts)

    return is_earlier


def require_replaceable(
    outputs: Iterable[Output], inputs: Iterable[Path | None] = (), overwrite: bool = False
) -> None:
    """Refuse to replace anything but earlier results that are not among the `inputs`."""
    existing = [output for output in outputs if _holds_something(output.path)]
    if overwrite or not existing:
        return
    read = {identity(path): path for path in inputs if path}
    refusals = [(one, reason) for one in existing if (reason := _objection(one, read))]
    if refusals:
        (output, reason), others = refusals[0], len(refusals) - 1
        more = f" (and {others} more file{'s' * (others > 1)})" if others else ""
        raise OverwriteError(f"{reason}{more}; {output.advice}, or give --overwrite")


def identity(path: Path) -> tuple[int, int] | None:
    """The same for a file by whatever spelling or link it is reached; None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def find_clash(paths: Iterable[Path]) -> tuple[int, int] | None:
    """The positions of two paths that would be written to one file, whether it exists or not."""
    seen: dict[str, list[tuple[int, str]]] = {}
    for position, real in enumerate(map(os.path.realpath, paths)):
        alike = seen.setdefault(unicodedata.normalize("NFC", real).casefold(), [])
        for earlier, spelling in alike:
            if spelling == real or _ignores_case(Path(real)):
                return earlier, position
        alike.append((position, real))
    return None


def _ignores_case(path: Path) -> bool:
    folder = next(filter(Path.is_dir, path.parents))
    with reporting_os_errors(path), tempfile.NamedTemporaryFile(prefix=".T7-", dir=folder) as probe:
        return (folder / Path(probe.name).name.lower()).exists()


def _holds_something(path: Path) -> bool:
    """An empty file, a pipe and a device have nothing to lose."""
    with reporting_os_errors(path):
        if path.is_dir():
            raise FileError(f"{path} is a folder; name the file to write")
        if not path.is_file():
            return False
        if not os.access(path, os.W_OK):
            raise FileError(f"{path}: the file is read-only")
        return path.stat().st_size > 0


def _objection(output: Output, read: dict[tuple[int, int] | None, Path]) -> str | None:
    path = output.path
    if input := read.get(identity(path)):
        return f"the output {path} would overwrite the input {input}"
    if output.is_earlier is None:
        return f"{path} exists"
    with reporting_os_errors(path):
        if output.is_earlier(path):
            return None
    return f"{path} exists, and is not an earlier result of this kind as t7 left it"
