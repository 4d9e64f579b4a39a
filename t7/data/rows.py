"""The rows of a text table, as editors and spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from t7.errors import T7Error
from t7.files import reporting_os_errors

_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a cell, so it loses a tie


class Row(NamedTuple):
    line: int
    cells: list[str]  # unquoted and stripped, without the empty ones at the end
    text: str
    has_stray_quote: bool = False

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def error(self, problem: str) -> T7Error:
        return T7Error(f"line {self.line}: {problem}: {self.text[:120]!r}")

    def within(self, width: int) -> "Row":
        """The row in at most `width` cells. More may mean an unquoted "tench, Tinca tinca"."""
        if len(self.cells) <= width:
            return self
        phrases = [phrase.strip() for phrase in re.split(",(?! )", self.text.rstrip(", "))]
        if len(phrases) != width or '"' in self.text:
            raise self.error(
                f"more than {width} columns; name them in a header, or quote the label"
            )
        return self._replace(cells=phrases)

    def headed(self, headings: Collection[str]) -> list[int]:
        """The columns under these headings, whatever their case, spaces and punctuation."""
        words = (re.sub(r"[\W_]", "", cell).lower() for cell in self.cells)
        return [column for column, word in enumerate(words) if word in headings]


NO_HEADER = Row(0, [], "")


def read_text(path: str | Path) -> str:
    with reporting_os_errors(path):
        text = Path(path).read_text("utf-8-sig", "surrogateescape")
    if fault := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, fault.start()) + 1
        raise T7Error(f'{path}: line {line}: this is not UTF-8; save it as UTF-8 or "CSV UTF-8"')
    return text


def tidy_label(label: str) -> str:
    """One spelling for labels that look alike, so that they do not become two classes."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def split_rows(text: str, fits: Callable[[Row], bool]) -> list[Row]:
    """The filled rows, split at the separator under which most rows fit; none if no row does."""
    tables = [[], *(list(_split(_lines(text), separator)) for separator in _SEPARATORS)]
    rows = max(tables, key=lambda table: sum(map(fits, table)))
    for row in rows:
        if row.has_stray_quote:
            raise row.error("a quote here is not closed properly")
    return rows


def plain_rows(text: str) -> Iterator[Row]:
    """Each filled line as one cell, without the quotes and padding that a spreadsheet adds."""
    for number, line in enumerate(_lines(text), 1):
        cell = line.strip().strip(_SEPARATORS).strip()
        if re.fullmatch(r'"([^"]|"")*"', cell):
            cell = cell[1:-1].replace('""', '"').strip()
        if cell.strip(_SEPARATORS + " "):
            yield Row(number, [cell], cell)


def _lines(text: str) -> list[str]:
    """Excel's `sep=;` line becomes a blank one."""
    return [re.sub(r"^sep=.\s*$", "", line).rstrip(" ") + "\n" for line in text.split("\n")]


def _split(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells, is_broken = next(reader), False
        except csv.Error:  # it still votes for its separator, so that this fault is reported
            cells, is_broken = lines[start].replace('"', "").split(separator), True
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells or is_broken:
            yield Row(start + 1, cells, "".join(lines[start : reader.line_num]).strip(), is_broken)
