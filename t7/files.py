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
def reading(source: PathOrFile) -> Iterator[IO[bytes]]:
    """Any file, as it is. A failure to open or read it is a FileError that names it."""
    with reporting_os_errors(name_of(source)):
        if not isinstance(source, str | os.PathLike):
            yield source
            return
        with Path(source).open("rb") as file:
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


@contextmanager
def writing(target: PathOrFile) -> Iterator[IO[bytes]]:
    """`replacing`, in a folder that is made if need be; or a file that is open already."""
    with reporting_os_errors(name_of(target)):
        if not isinstance(target, str | os.PathLike):
            yield target
            return
        Path(target).parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        yield file


def write_bytes(target: PathOrFile, content: bytes | memoryview) -> None:
    with writing(target) as file:
        file.write(content)


def name_of(file: PathOrFile) -> str:
    """For messages."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the data"


def path_or_file(file: Any, method: str) -> PathOrFile:
    """`file`, if it is a path or a binary file that can `method`: "read" or "write"."""
    is_binary = hasattr(file, method) and not isinstance(file, io.TextIOBase)
    if not (is_binary or isinstance(file, str | os.PathLike)):
        raise T7Error(f"expected a path or a file open in binary mode, not {type(file).__name__}")
    return file


def suffix_of(file: PathOrFile, extension: str | None = None) -> str:
    """Such as ".png": the extension that is given, with or without its dot, or else the file's."""
    return (f".{extension.lstrip('.')}" if extension else Path(name_of(file)).suffix).lower()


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
