"""Numbers and bytes from a file, in binary or in ASCII, never reading past its end."""

import re
import struct
from abc import ABC, abstractmethod
from typing import IO, Any, Literal

import numpy as np

from t7.errors import FormatError
from t7.limits import limits, require_memory

ByteOrder = Literal["little", "big"]

OUT_OF_STEP = (
    "the file is damaged, or a class before this point was saved in a layout of its own, "
    "as nn's were in 2011"
)

_TEXT_CHUNK = 1 << 17
_LONGEST_NUMBER = 400

# Microsoft's C library prints 1.#INF, -1.#IND, 1.#QNAN and -nan(ind).
_WINDOWS_INF = re.compile(rb"1\.#INF0*")
_WINDOWS_NAN = re.compile(rb"1\.#(?:IND|QNAN|SNAN)0*|nan\(\w{0,8}\)")


class Cursor(ABC):
    """A position in the bytes `start` to `end` of a file."""

    long_bytes = 8
    met_long = False

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.file = file
        self.end = end
        self.seek(start)

    @abstractmethod
    def int32(self) -> int: ...

    @abstractmethod
    def double(self) -> float: ...

    @abstractmethod
    def longs(self, count: int) -> list[int]: ...

    @abstractmethod
    def array(self, dtype: np.dtype, count: int) -> np.ndarray:
        """A new array that owns its memory, in the host's byte order."""

    def boolean(self) -> bool:
        return self.int32() == 1

    def seek(self, offset: int) -> None:
        self.file.seek(offset)
        self.offset = offset

    def at_end(self) -> bool:
        return self.offset >= self.end

    def raw(self, count: int) -> bytes:
        if not 0 <= count <= self.end - self.offset:  # spares the usual case a call
            self.require(count)
        data = self.file.read(count)
        if len(data) < count:
            raise FormatError("the file became shorter while it was being read")
        self.offset += count
        return data

    def peek(self, count: int) -> bytes:
        data = self.file.read(count)
        self.file.seek(self.offset)
        return data

    def require(self, count: int) -> None:
        """Refuse a size that the rest of the file cannot hold."""
        if count < 0:
            raise FormatError("the file is damaged: a size is negative")
        missing = self.offset + count - self.end
        if missing > 0:
            raise FormatError(
                f"the file is truncated: at least {missing:,} more "
                f"{'byte' if missing == 1 else 'bytes'} should follow its {self.end:,}; "
                "download or copy it again"
            )

    def _allocate(self, dtype: np.dtype, count: int, least_bytes: int) -> np.ndarray:
        self.require(least_bytes)
        limits.check("tensor_bytes", count * dtype.itemsize, "a storage's size in bytes")
        require_memory(count * dtype.itemsize, "a storage")
        return np.empty(count, dtype)

    def _raw_array(self, dtype: np.dtype, count: int) -> np.ndarray:
        array = self._allocate(dtype, count, count * dtype.itemsize)
        unfilled = array.view(np.uint8).data
        while unfilled:
            filled = self.file.readinto(unfilled)  # type: ignore[attr-defined]
            if not filled:
                raise FormatError("the file became shorter while it was being read")
            unfilled = unfilled[filled:]
        self.offset += array.nbytes
        return array


class BinaryCursor(Cursor):
    def __init__(
        self, file: IO[bytes], start: int, end: int, byte_order: ByteOrder, long_bytes: int
    ) -> None:
        super().__init__(file, start, end)
        self.long_bytes = long_bytes
        self._order: Literal["<", ">"] = "<" if byte_order == "little" else ">"
        self._int32 = struct.Struct(f"{self._order}i").unpack
        self._double = struct.Struct(f"{self._order}d").unpack

    def int32(self) -> int:
        return self._int32(self.raw(4))[0]

    def double(self) -> float:
        return self._double(self.raw(8))[0]

    def longs(self, count: int) -> list[int]:
        self.met_long = True
        code = "q" if self.long_bytes == 8 else "i"
        return list(struct.unpack(f"{self._order}{count}{code}", self.raw(count * self.long_bytes)))

    def array(self, dtype: np.dtype, count: int) -> np.ndarray:
        stored = np.dtype(f"i{self.long_bytes}") if dtype == np.int64 else dtype
        array = self._raw_array(stored, count)
        if not stored.newbyteorder(self._order).isnative:
            array.byteswap(inplace=True)
        return array.astype(dtype, copy=False)


class AsciiCursor(Cursor):
    """Each run of numbers is a line. Strings and one-byte elements are raw, then a line end."""

    def __init__(self, file: IO[bytes], start: int, end: int, was_crlf: bool) -> None:
        super().__init__(file, start, end)
        self._was_crlf = was_crlf

    def int32(self) -> int:
        return self._scalar(int, whole=(b"0",))

    def boolean(self) -> bool:
        return self._scalar(int, whole=(b"0", b"1")) == 1

    def double(self) -> float:
        return self._scalar(float)

    def longs(self, count: int) -> list[int]:
        return self._numbers(np.empty(count, np.int64)).tolist()

    def array(self, dtype: np.dtype, count: int) -> np.ndarray:
        if dtype.itemsize > 1:
            return self._numbers(self._allocate(dtype, count, 2 * count - 1 if count else 0))
        array = self._raw_array(dtype, count)
        self._end_run(count)
        return array

    def raw(self, count: int) -> bytes:
        data = super().raw(count)
        self._end_run(count)
        return data

    def at_end(self) -> bool:
        while (ahead := self.peek(256)) and (blank := len(ahead) - len(ahead.lstrip())):
            super().raw(blank)
        return super().at_end()

    def _end_run(self, count: int) -> None:
        # An editor may drop the last line end. After CRLF, it went into a run that lost a byte.
        is_optional = self.offset == self.end and not self._was_crlf
        if count and not is_optional and super().raw(1) != b"\n":
            raise FormatError(f"a string is not as long as it says: {OUT_OF_STEP}")

    def _line(self, most_bytes: int) -> bytes:
        self.require(1)
        line = self.file.readline(most_bytes)
        if not line:
            raise FormatError("the file became shorter while it was being read")
        self.offset += len(line)
        return line

    def _scalar(self, kind: type, whole: tuple[bytes, ...] = ()) -> Any:
        """`whole` has the spellings that cannot be the start of a longer one."""
        while (line := self._line(_LONGEST_NUMBER)).isspace():
            pass
        if line not in whole:
            self._require_ending(line)
        try:
            return kind(_standard_spelling(line))
        except ValueError:
            found = line[:40].decode(errors="replace").strip()
            expected = "an integer" if kind is int else "a number"
            raise FormatError(f"{found!r} is not {expected}: {OUT_OF_STEP}") from None

    def _numbers(self, array: np.ndarray) -> np.ndarray:
        """Fill the array a chunk at a time, so that a long line is never held whole."""
        filled, cut_number = 0, b""
        while filled < len(array):
            missing = len(array) - filled
            self.require(2 * missing - 1 - len(cut_number) if missing > 1 else 0)
            text, cut_number = cut_number + self._line(_TEXT_CHUNK), b""
            if not text.endswith(b"\n") and self.offset < self.end:
                text, _, cut_number = text.rpartition(b" ")
            self._require_ending(text, missing - text.count(b" ") - 1)
            try:
                numbers = _parsed(text, array.dtype)
            except ValueError:
                raise FormatError("the file is damaged: this is not a run of numbers") from None
            if len(numbers) > missing or len(cut_number) > _LONGEST_NUMBER:
                raise FormatError(f"the file is damaged: expected {len(array):,} numbers here")
            array[filled : filled + len(numbers)] = numbers
            filled += len(numbers)
        return array

    def _require_ending(self, text: bytes, numbers_after: int = 0) -> None:
        """What is left of a number that was cut short is often a number too."""
        if self.offset >= self.end and not text[-1:].isspace():
            self.require(2 * max(numbers_after, 0))
            raise FormatError(
                "the file may be truncated within its last number, as no line end follows that; "
                "download it again or, if an editor dropped the line end, put it back"
            )


def _parsed(text: bytes, dtype: np.dtype) -> np.ndarray:
    if not text.strip(b"0 \n"):  # Most gradients are stored as zeros.
        return np.zeros(len(text.split()), dtype)
    line = _standard_spelling(text).decode("ascii").strip()
    return np.loadtxt([line], dtype, comments=None, ndmin=1) if line else np.zeros(0, dtype)


def _standard_spelling(text: bytes) -> bytes:
    if b"#" in text or b"(" in text:
        return _WINDOWS_NAN.sub(b"nan", _WINDOWS_INF.sub(b"inf", text))
    return text
