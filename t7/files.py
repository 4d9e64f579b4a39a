"""Reading and replacing files, with errors that name them."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from t7 import marks, temporaries
from t7.errors import FileError, LimitError, MissingFileError, T7Error

PathOrFile = str | os.PathLike[str] | IO[bytes]

_mark: ContextVar[marks.Mark | None] = ContextVar("mark", default=None)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Any file, as it is. A failure to open or read it is a FileError that names it."""
    with reporting_os_errors(path), Path(path).open("rb") as file:
        yield file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete.

    A symbolic link is followed, and the permissions of a file that was there are kept.
    """
    with reporting_os_errors(path):
        if Path(path).exists() and not Path(path).is_file():  # A pipe or a device stays one.
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise FileError(f"{path}: the file is read-only")
        with temporaries.becoming(target) as file:
            if target.exists():
                shutil.copymode(target, file.name)
            yield file
            if mark := _mark.get():
                marks.add(file, Path(path), mark)


@contextmanager
def marking(kind: str, input: Path | None = None, method: bytes = b"") -> Iterator[None]:
    """Whatever this thread writes by `replacing` meanwhile is marked as a result of this kind."""
    with reporting_os_errors(input or ""):
        token = _mark.set(marks.Mark(kind, marks.source_of(input, method)))
    try:
        yield
    finally:
        _mark.reset(token)


def write_bytes(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """`replacing`, in a folder that is made if need be."""
    with reporting_os_errors(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


@contextmanager
def naming(source: PathOrFile | None) -> Iterator[None]:
    """Put the file's name in front of any error about its contents."""
    prefix = f"{source}: " if isinstance(source, str | os.PathLike) else ""
    try:
        yield
    except FileError:
        raise
    except T7Error as error:
        error.args = (f"{prefix}{error.args[0]}", *error.args[1:])
        raise
    except MemoryError:
        raise LimitError(f"{prefix}there is not enough memory for what the file holds") from None


def require_binary(file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path or a file open in binary mode, not {type(file).__name__}")
    return file


@contextmanager
def reporting_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{path}: {error.strerror or error}") from error
