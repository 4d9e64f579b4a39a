"""Labels or keypoints as a CSV file that grows as the run goes, and that a later run continues."""

import codecs
import csv
import io
import os
import re
from itertools import chain, pairwise
from pathlib import Path

from t7.data.rows import read_text
from t7.errors import T7Error
from t7.files import reading, reporting_os_errors, write_bytes
from t7.overwriting import Output
from t7.running.jobs import Report
from t7.text import csv_cell

Rows = list[list[str]]

_COLUMNS = {
    "labels": ["input", "rank", "label", "score"],
    "keypoints": ["input", "label", "x", "y", "score"],
}


class Table:
    def __init__(self, path: Path, kind: str | None, resume: bool) -> None:
        if kind not in _COLUMNS:
            raise T7Error(f"cannot write {path}: a .csv holds labels or keypoints; name a folder")
        self.path, self.columns = path, _COLUMNS[kind]
        is_continued = resume and path.is_file() and self._has_header(path)
        self._rows = self._whole_rows() if is_continued else {}
        self._doubtful = _perhaps_cut_short(self._rows)
        self._is_started = False

    @property
    def output(self) -> Output:
        return Output(self.path, self._has_header, "choose another -o")

    def holds(self, input: Path | None) -> bool:
        name = csv_cell(str(input))
        return name in self._rows and name not in self._doubtful

    def add(self, report: Report) -> None:
        """The file that was there stays as it is until there is a result to write."""
        rows = []
        for record in report.records:
            name = f"{report.job.input}[{record['row']}]" if "row" in record else report.job.input
            for rank, entry in enumerate(record.get("top") or record["keypoints"], 1):
                cells = entry | {"input": name, "rank": rank}
                rows.append([_cell(cells[column]) for column in self.columns])
        input = csv_cell(str(report.job.input))
        is_redone = input in self._doubtful
        if self._doubtful or not self._is_started:  # The rows are kept while they may be needed.
            self._rows[input] = rows
            self._doubtful.discard(input)
        if is_redone or not self._is_started:
            write_bytes(self.path, _encoded([self.columns, *chain(*self._rows.values())]))
            self._is_started = True
        else:
            self._append(_encoded(rows))

    def _append(self, content: bytes) -> None:
        """All of it or none: a score that a full disk cut short would pass for a whole one."""
        with reporting_os_errors(self.path):
            size = self.path.stat().st_size
            try:
                with self.path.open("ab") as file:
                    file.write(content)
            except OSError:
                os.truncate(self.path, size)
                raise

    def _has_header(self, path: Path) -> bool:
        """Also as a spreadsheet saves it again."""
        with reading(path) as file:
            line = file.readline(100).removeprefix(codecs.BOM_UTF8)
        return line.rstrip(b"\r\n") == ",".join(self.columns).encode()

    def _whole_rows(self) -> dict[str, Rows]:
        """By input. A run that was stopped may have left part of a row."""
        text = read_text(self.path)
        rows = list(filter(None, csv.reader(text.splitlines()[1:])))
        if rows and not text.endswith("\n") and not any(rows[-1][len(self.columns) - 1 :]):
            rows.pop()
        by_input: dict[str, Rows] = {}
        for row in rows:
            by_input.setdefault(_input_of(row), []).append(row)
        return by_input


def _perhaps_cut_short(by_input: dict[str, Rows]) -> set[str]:
    """The last input, and any with fewer rows than the one before: a run may have stopped there.

    They are run again if they are given again, and their rows stay until then.
    """
    pairs = pairwise(by_input.items())
    fewer = {input for (_, before), (input, rows) in pairs if len(rows) < len(before)}
    return fewer | set(list(by_input)[-1:])


def _input_of(row: list[str]) -> str:
    return re.sub(r"\[\d+\]$", "", row[0])  # less the number of a row in a batch


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else csv_cell(str(value))


def _encoded(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
