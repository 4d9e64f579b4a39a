"""The rows of a text table, as editors and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from t7.errors import T7Error
from t7.files import reading

# A comma is the likeliest of these to be part of a cell, so it loses a tie.
_SEPARATORS = "\t;|,"


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Unquoted and stripped, without the empty ones at the end."""

    text: str

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def error(self, path: str | Path, problem: str) -> T7Error:
        return T7Error(f"{path}, line {self.line}: {problem}: {self.text[:120]!r}")

    def within(self, width: int, path: str | Path) -> "Row":
        """The row in at most `width` cells. More may mean an unquoted "tench, Tinca tinca"."""
        if len(self.cells) <= width:
            return self
        phrases = [phrase.strip() for phrase in re.split(",(?! )", self.text.rstrip(", "))]
        if len(phrases) != width or '"' in self.text:
            raise self.error(
                path, f"more than {width} columns; name them all in a header, or quote the label"
            )
        return self._replace(cells=phrases)

    def headed(self, headings: frozenset[str]) -> list[int]:
        """The columns under these headings, whatever their case, spaces and punctuation."""
        words = (re.sub(r"[\W_]", "", cell).lower() for cell in self.cells)
        return [column for column, word in enumerate(words) if word in headings]


def read_text(path: str | Path) -> str:
    with reading(path) as file:
        content = file.read()
    advice = 'save it as UTF-8 text (in a spreadsheet: "CSV UTF-8")'
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise T7Error(f"{path}, line {line}: this is not UTF-8; {advice}") from error
    if "\0" in text:
        raise T7Error(f"{path}: holds zero bytes, as UTF-16 and binary files do; {advice}")
    return text


def tidy_label(label: str) -> str:
    """One spelling for labels that look alike, so that they do not become two classes."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def split_rows(text: str, path: str | Path, fits: Callable[[Row], bool]) -> list[Row]:
    """The filled rows, split at the separator under which most rows fit; none if no row does."""
    best: list[Row] = []
    best_count, best_fault = 0, None
    for separator in _SEPARATORS:
        rows, fault = _split(text, separator)
        count = sum(map(fits, rows))
        if count > best_count:
            best, best_count, best_fault = rows, count, fault
    if best_fault:
        raise best_fault.error(path, "a quote here is not closed properly")
    return best


def plain_rows(text: str) -> list[Row]:
    """Each filled line as one cell, without the quotes and padding that a spreadsheet adds."""
    rows = []
    for number, line in enumerate(_lines(text), 1):
        cell = line.strip().strip(_SEPARATORS).strip()
        if re.fullmatch(r'"([^"]|"")*"', cell):
            cell = cell[1:-1].replace('""', '"').strip()
        if cell.strip(_SEPARATORS + " ") and not _is_separator_hint(line):
            rows.append(Row(number, [cell], cell))
    return rows


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def _is_separator_hint(line: str) -> bool:
    """Excel's `sep=;` line."""
    return re.fullmatch(r"sep=.\s*", line) is not None


def _split(text: str, separator: str) -> tuple[list[Row], Row | None]:
    """The rows, and the first one whose quotes are broken."""
    lines = [line.rstrip(" \n") + "\n" for line in _lines(text)]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, fault = [], None
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            # The row still votes for its separator, so that the fault is the one reported.
            cells = lines[start].replace('"', "").split(separator)
            fault = fault or Row(start + 1, cells, lines[start].strip())
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _is_separator_hint(lines[start]):
            rows.append(Row(start + 1, cells, "".join(lines[start : reader.line_num]).strip()))
    return rows, fault
