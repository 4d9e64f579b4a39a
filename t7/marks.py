"""The mark by which t7 knows its own results, in a place that the format's readers pass over.

A mark is 8 bytes that stand for the input and the method, and a seal: a checksum of the kind of
result and of the file's content. So an edited result is its editor's, even if the mark was kept.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from xxhash import xxh3_64

_SOURCE_BYTES, _MARK_BYTES = 8, 12
_TEXT, _TEXT_BYTES = re.compile(rb"t7 result ([0-9a-f]{24})"), 34
_BLANKS = re.compile(rb"([ \t]{96})\n")
_TO_BLANKS, _TO_BITS = bytes.maketrans(b"01", b" \t"), bytes.maketrans(b" \t", b"01")
_LONGEST_HEADER = 1024
_NO_SOURCE = bytes(_SOURCE_BYTES)


class Mark(NamedTuple):
    kind: str
    source: bytes = _NO_SOURCE
    """`source_of` the input."""


class _AtEnd(NamedTuple):
    """Room near the end, for text between `opening` and `closing`."""

    opening: bytes = b""
    closing: Callable[[bytes], bytes] = lambda block: b""
    kept: int = 0
    """How many of the file's last bytes must stay last."""

    def write(self, file: IO[bytes], mark: Mark) -> None:
        start = file.seek(-self.kept, os.SEEK_END)
        ending = file.read()
        file.seek(start)
        file.write(self.opening)
        text = _text(mark.source + _seal(file, mark.kind, 0, start + len(self.opening)))
        file.write(text + self.closing(self.opening + text) + ending)

    def find(self, file: IO[bytes], size: int) -> tuple[bytes, int, int] | None:
        start = size - self.kept - len(self.closing(b"")) - _TEXT_BYTES
        file.seek(max(start, 0))
        found = _TEXT.match(file.read())
        return (bytes.fromhex(found[1].decode()), 0, start) if found else None


class _Riff(_AtEnd):
    def write(self, file: IO[bytes], mark: Mark) -> None:
        size = file.seek(0, os.SEEK_END) + len(self.opening) + _TEXT_BYTES
        file.seek(4)
        file.write(struct.pack("<I", size - 8))
        super().write(file, mark)


class _Zip(_AtEnd):
    def write(self, file: IO[bytes], mark: Mark) -> None:
        file.seek(-2, os.SEEK_END)  # the length of the archive's comment
        file.write(struct.pack("<H", _TEXT_BYTES))
        super().write(file, mark)


class _Netpbm:
    """A comment after the first line."""

    def write(self, file: IO[bytes], mark: Mark) -> None:
        text = _text(mark.source + _seal(file, mark.kind, 3, file.seek(0, os.SEEK_END)))
        _move_on(file, 3, 3 + _TEXT_BYTES)
        file.seek(3)
        file.writelines([b"# ", text, b"\n"])

    def find(self, file: IO[bytes], size: int) -> tuple[bytes, int, int] | None:
        file.seek(5)
        found = _TEXT.match(file.read(_TEXT_BYTES))
        return (bytes.fromhex(found[1].decode()), 6 + _TEXT_BYTES, size) if found else None


class _Npy:
    """Bits as spaces and tabs in the header's padding: some readers allow nothing else there."""

    def write(self, file: IO[bytes], mark: Mark) -> None:
        file.seek(8)
        (length,) = struct.unpack("<H", file.read(2))
        header, size = file.read(length), file.seek(0, os.SEEK_END)
        seal = _seal(file, mark.kind, 10 + length, size)
        bits = f"{int.from_bytes(mark.source + seal):0{8 * _MARK_BYTES}b}".encode()
        header = header[:-1] + bits.translate(_TO_BLANKS).rjust(128) + b"\n"  # stays aligned
        _move_on(file, 10 + length, len(header) - length)
        file.seek(8)
        file.writelines([struct.pack("<H", len(header)), header])

    def find(self, file: IO[bytes], size: int) -> tuple[bytes, int, int] | None:
        file.seek(10)
        if not (found := _BLANKS.search(file.read(_LONGEST_HEADER))):
            return None
        return int(found[1].translate(_TO_BITS), 2).to_bytes(_MARK_BYTES), 10 + found.end(), size


_PNG_TEXT = _AtEnd(
    struct.pack(">I", 8 + _TEXT_BYTES) + b"tEXtComment\0",
    lambda block: struct.pack(">I", zlib.crc32(block[4:])),
    kept=12,
)
_JPEG_COMMENT = _AtEnd(b"\xff\xfe" + struct.pack(">H", 2 + _TEXT_BYTES), kept=2)
_FREE_BOX = _AtEnd(struct.pack(">I", 8 + _TEXT_BYTES) + b"free")
_ROOMS: dict[str, _AtEnd | _Netpbm | _Npy] = {
    ".png": _PNG_TEXT,
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif"], _JPEG_COMMENT),
    ".webp": _Riff(b"NOTE" + struct.pack("<I", _TEXT_BYTES)),
    ".gif": _AtEnd(b"!\xfe" + bytes([_TEXT_BYTES]), lambda block: b"\0", kept=1),
    **dict.fromkeys([".avif", ".jp2", ".mp4", ".m4v", ".mov"], _FREE_BOX),
    **dict.fromkeys([".mkv", ".webm"], _AtEnd(bytes([0xEC, 0x80 | _TEXT_BYTES]))),  # EBML's Void
    **dict.fromkeys([".tif", ".tiff", ".bmp"], _AtEnd()),  # Their parts are found by offsets.
    ".tga": _AtEnd(kept=26),
    **dict.fromkeys([".ppm", ".pgm", ".pbm", ".pnm"], _Netpbm()),
    ".npy": _Npy(),
    ".npz": _Zip(),
}


def has_room(path: Path) -> bool:
    return path.suffix.lower() in _ROOMS


def source_of(input: Path | None, method: bytes = b"") -> bytes:
    """What stands for an input's content, wherever it lies, and for what was done with it."""
    digest = xxh3_64(method)
    if input is None:
        return digest.digest()
    if not input.is_file():  # A pipe can be read only once, so it is like no other input.
        return os.urandom(_SOURCE_BYTES)
    with input.open("rb", buffering=0) as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.digest()


def add(file: IO[bytes], path: Path, mark: Mark) -> None:
    """Mark the complete `file`, which is to become `path`, if its format has room."""
    if has_room(path):
        _ROOMS[path.suffix.lower()].write(file, mark)


def read(path: Path, kind: str) -> Mark | None:
    """The mark of a result of this kind, if the file is one and is as t7 left it."""
    if not has_room(path):
        return None
    with path.open("rb") as file:
        if not (found := _ROOMS[path.suffix.lower()].find(file, file.seek(0, os.SEEK_END))):
            return None
        stored, start, stop = found
        is_whole = stored[_SOURCE_BYTES:] == _seal(file, kind, start, stop)
    return Mark(kind, stored[:_SOURCE_BYTES]) if is_whole else None


def _text(stored: bytes) -> bytes:
    return f"t7 result {stored.hex()}".encode()


def _move_on(file: IO[bytes], start: int, distance: int) -> None:
    """Make room at `start`, without having the whole file in memory."""
    size = file.seek(0, os.SEEK_END)
    for position in reversed(range(start, size, 2**20)):
        file.seek(position)
        block = file.read(min(size - position, 2**20))
        file.seek(position + distance)
        file.write(block)


def _seal(file: IO[bytes], kind: str, start: int, stop: int) -> bytes:
    checksum = zlib.crc32(kind.encode())
    for position in range(file.seek(start), stop, 2**20):
        checksum = zlib.crc32(file.read(min(stop - position, 2**20)), checksum)
    return checksum.to_bytes(4)
