"""Opening a Torch7 file to read, whatever it is packed in."""

import bz2
import codecs
import gzip
import lzma
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from t7.errors import FormatError
from t7.files import PathOrFile, reporting_os_errors, require_binary
from t7.limits import limits
from t7.loaders.format.identify import HEAD_BYTES, Encoding, identify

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
            stack.enter_context(reporting_os_errors(source))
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
