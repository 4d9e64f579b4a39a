"""Read Torch7 files into lists, dicts, arrays and the types of `t7.loaders.values`."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from t7.errors import FormatError
from t7.files import PathOrFile, naming
from t7.loaders.format.cursors import AsciiCursor, BinaryCursor, ByteOrder, Cursor
from t7.loaders.format.early import RowsAlone, RowsBehindTables
from t7.loaders.format.opening import Opened, opened
from t7.loaders.format.parser import Parser

_CRLF_ADVICE = (
    "Its line ends were turned into CRLF, which can damage strings and byte tensors for good: "
    "get it again as a binary file (in Git, with `*.t7 binary` in .gitattributes)"
)


@dataclass(frozen=True)
class Contents:
    """The values read from a file, and how the file was written."""

    values: list[Any]
    ascii: bool
    byte_order: ByteOrder | None
    """None for ASCII."""
    long_bytes: int | None
    """None for ASCII, and for a file with no long in it."""
    compression: str | None
    unread_bytes: int
    """What follows the values: further objects, as a rule."""


def read(source: PathOrFile) -> Any:
    """The first value in a path or an open binary file, as torch.load gives."""
    return read_contents(source).values[0]


def read_all(source: PathOrFile) -> list[Any]:
    """Every value in a file that holds several in a row."""
    return read_contents(source, everything=True).values


def read_every_sound(source: PathOrFile, *, narrow: bool = False) -> Contents:
    """All the values; or the first, as for torch.load, if what follows it is none."""
    with naming(source), opened(source) as file:
        first = _contents(file, everything=False, narrow=narrow)
        try:
            return _contents(file, everything=True, narrow=narrow) if first.unread_bytes else first
        except FormatError as error:
            warnings.warn(f"{source}: only its first object could be read: {error}", stacklevel=2)
            return first


def read_contents(
    source: PathOrFile, *, everything: bool = False, narrow: bool = False
) -> Contents:
    """The first value, or all of them, with a description of the file.

    `narrow` turns large double storages into float32 as they are read, to save memory.
    """
    with naming(source), opened(source) as file:
        return _contents(file, everything, narrow)


def _contents(file: Opened, everything: bool, narrow: bool) -> Contents:
    values, cursor = _parse(file, everything, narrow)
    return Contents(
        values,
        ascii=isinstance(cursor, AsciiCursor),
        byte_order=_byte_order(file),
        long_bytes=cursor.long_bytes if cursor.met_long and _byte_order(file) else None,
        compression=file.compression,
        unread_bytes=0 if cursor.at_end() else cursor.end - cursor.offset,
    )


def _byte_order(file: Opened) -> ByteOrder | None:
    return file.encoding if file.encoding == "little" or file.encoding == "big" else None


def _cursor(file: Opened, long_bytes: int) -> Cursor:
    if byte_order := _byte_order(file):
        return BinaryCursor(file.file, file.start, file.end, byte_order, long_bytes)
    return AsciiCursor(file.file, file.start, file.end, file.encoding == "ascii-crlf")


def _may_be_a_loose_field(value: Any) -> bool:
    """Until mid-2011 a network was saved as its fields in a row, starting with an empty tensor."""
    return isinstance(value, np.ndarray) and value.size == 0


def _read_rest(parser: Parser, appended: bool) -> Iterator[Any]:
    while not parser.cursor.at_end():
        if appended:
            parser.references.clear()
        yield parser.read()


def _parse(file: Opened, everything: bool, narrow: bool) -> tuple[list[Any], Cursor]:
    """Try each way in which the file may have been written; blame the one that got furthest.

    Nothing records the width of a long, nor whether values in a row were written through one
    handle, sharing their reference numbers, or appended by several, each starting again from 1.
    """
    furthest, message = -1, ""
    for long_bytes in (8, 4):
        for appended in (False, True):
            parser = Parser(_cursor(file, long_bytes), narrow)
            values: list[Any] = []
            try:
                values.append(parser.read())
                first_end = parser.cursor.offset
                # Narrow longs can misread the start of a truncated file, so they must show more.
                is_proven = parser.objects > furthest and not _may_be_a_loose_field(values[0])
                if everything or not is_proven:
                    values += _read_rest(parser, appended)
                if not everything:
                    parser.cursor.seek(first_end)
                    del values[1:]
                return values, parser.cursor
            except FormatError as error:
                if parser.objects > furthest:
                    furthest, message = parser.objects, str(error)
            if not values:
                break
        if not parser.cursor.met_long:
            break
    for early in (RowsAlone, RowsBehindTables):
        with suppress(FormatError):
            cursor = _cursor(file, 8)
            return [early(cursor, narrow).read_network()], cursor
    raise FormatError(f"{message}. {_CRLF_ADVICE}" if file.encoding == "ascii-crlf" else message)
