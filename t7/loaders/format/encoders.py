"""Numbers and bytes into a file, in binary or in ASCII."""

import struct
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

_CHUNK = 1 << 16  # elements
_FLOAT_FORMATS = {2: b"%.9g", 4: b"%.9g", 8: b"%.17g"}


class BinaryEncoder:
    """Little-endian with 8-byte longs on every host, which is what torch.load expects."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def int32(self, value: int) -> None:
        self._write(struct.pack("<i", value))

    def double(self, value: float) -> None:
        self._write(struct.pack("<d", value))

    def longs(self, values: Sequence[int]) -> None:
        self.array(np.array(values, np.int64))

    def raw(self, data: bytes) -> None:
        self._write(data)

    def array(self, elements: np.ndarray) -> None:
        self._write(np.ascontiguousarray(elements, elements.dtype.newbyteorder("<")).view(np.uint8))

    def _write(self, data: Any) -> None:
        unwritten = memoryview(data)
        while unwritten:  # An unbuffered file may take only a part.
            written = self.file.write(unwritten)
            unwritten = unwritten[len(unwritten) if written is None else written :]


class AsciiEncoder(BinaryEncoder):
    """Each run of numbers is a line. Strings and one-byte elements are raw, then a line end."""

    def int32(self, value: int) -> None:
        self._write(b"%d\n" % value)

    def double(self, value: float) -> None:
        self._write(b"%.17g\n" % value)

    def raw(self, data: bytes) -> None:
        if data:
            self._write(data)
            self._write(b"\n")

    def array(self, elements: np.ndarray) -> None:
        if elements.itemsize == 1:
            self.raw(elements.tobytes())
            return
        number = _FLOAT_FORMATS[elements.itemsize] if elements.dtype.kind == "f" else b"%d"
        for start in range(0, len(elements), _CHUNK):
            chunk = tuple(elements[start : start + _CHUNK].tolist())
            self._write(b" ".join([number] * len(chunk)) % chunk)
            self._write(b" " if start + _CHUNK < len(elements) else b"\n")
