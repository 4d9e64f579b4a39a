"""Opening a file to read, whatever it is packed in, and replacing one safely."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from t7.errors import FileError, FormatError, LimitError, MissingFileError, T7Error
from t7.limits import limits
from t7.loaders.identify import HEAD_BYTES, Encoding, identify

PathOrFile = str | os.PathLike[str] | IO[bytes]

_CHUNK = 1 << 20
_SPOOL_IN_MEMORY = 16 << 20
_HARMLESS_UNPACKED = 128 << 20
_COMPRESSIONS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"\xfd7zXZ\0": ("xz", lzma.open),
    b"BZh": ("bzip2", bz2.open),
}


@dataclass(frozen=True)
class Opened:
    """A seekable file whose bytes `start` to `end` are plain Torch7 values."""

    file: IO[bytes]
    start: int
    end: int
    encoding: Encoding
    compression: str | None


@contextmanager
def opened(source: PathOrFile) -> Iterator[Opened]:
    """Open a path, or go on from where an open file stands. The caller's file stays open."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            stack.enter_context(_reporting_os_errors(source))
            file: IO[bytes] = stack.enter_context(Path(source).open("rb"))
        else:
            file = require_binary(source, "read")
        if not (hasattr(file, "readinto") and file.seekable()):
            file = stack.enter_context(_spooled(_chunks(file)))
        compression = None
        for magic, (name, unpack) in _COMPRESSIONS.items():
            if compression is None and _head(file).startswith(magic):
                file, compression = stack.enter_context(_spooled(_unpacked(file, unpack))), name
        encoding = identify(_head(file))
        if _head(file).startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        if encoding == "ascii-crlf":
            file = stack.enter_context(_spooled(_without_crlf(_chunks(file))))
        yield Opened(file, file.tell(), _end(file), encoding, compression)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Any file, as it is. A failure to open or read it is a FileError that names it."""
    with _reporting_os_errors(path), Path(path).open("rb") as file:
        yield file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is complete.

    A symbolic link is followed, and the permissions of a file that was there are kept.
    """
    with _reporting_os_errors(path):
        if Path(path).exists() and not Path(path).is_file():  # A pipe or a device stays one.
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise FileError(f"{path}: the file is read-only")
        temporary = target.with_name(f".t7-{secrets.token_hex(8)}.tmp")
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """`replacing`, in a folder that is made if need be."""
    with _reporting_os_errors(path):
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
        error.args = (f"{prefix}{error}",)
        raise
    except MemoryError:
        raise LimitError(f"{prefix}there is not enough memory for what the file holds") from None


def require_binary(file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path or a file open in binary mode, not {type(file).__name__}")
    return file


@contextmanager
def _reporting_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{path}: {error.strerror or error}") from error


def _head(file: IO[bytes]) -> bytes:
    start = file.tell()
    head = file.read(HEAD_BYTES)
    file.seek(start)
    return head


def _end(file: IO[bytes]) -> int:
    start = file.tell()
    file.seek(0, os.SEEK_END)
    end = file.tell()
    file.seek(start)
    return end


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


@contextmanager
def _spooled(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """The chunks as a seekable file, so that sizes can be checked against what remains."""
    with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
        for chunk in chunks:
            limits.check("unpacked_bytes", spool.tell() + len(chunk), "the size unpacked so far")
            spool.write(chunk)
        spool.seek(0)
        yield spool


def _unpacked(file: IO[bytes], unpack: Callable[[IO[bytes]], Any]) -> Iterator[bytes]:
    packed = _end(file) - file.tell()
    try:
        with unpack(file) as archive:
            head = archive.read(HEAD_BYTES)
            identify(head)  # Refuse another kind of file before unpacking it all.
            for chunk in chain([head], _chunks(archive)):
                ratio = (archive.tell() - _HARMLESS_UNPACKED) // packed
                limits.check("packing_ratio", ratio, "the ratio of unpacked to packed size")
                yield chunk
    except EOFError:
        raise FormatError("the compressed file is truncated; download or copy it again") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"the compressed file is damaged: {error}") from None


def _without_crlf(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = held + chunk
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held).replace(b"\r\n", b"\n")
    yield held
