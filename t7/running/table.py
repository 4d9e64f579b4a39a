"""Labels or keypoints as a CSV file that grows as the run goes, and that a later run continues.

A hidden file beside the table holds its receipts: a digest of the method, and then one of each
finished input's content with its rows. Rows that have no receipt are trusted only once they have
been computed again.
"""

import codecs
import csv
import io
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from t7 import marks
from t7.data.rows import read_text
from t7.errors import OverwriteError, T7Error
from t7.files import reading, reporting_os_errors, write_bytes
from t7.overwriting import Output
from t7.running.jobs import Job, JobReport, name_in
from t7.text import csv_cell

Rows = list[list[str]]

_COLUMNS = {
    "labels": ["input", "rank", "label", "score"],
    "keypoints": ["input", "label", "x", "y", "score"],
}
_ADVICE = "choose another -o"


class Table:
    def __init__(self, path: Path, kind: str | None, method: bytes) -> None:
        if kind not in _COLUMNS:
            raise T7Error(f"cannot write {path}: a .csv holds labels or keypoints; name a folder")
        self.path, self.columns, self._method = path, _COLUMNS[kind], method
        self._receipts_path = path.with_name(f".{path.name}.t7-receipts")
        self._rows: dict[str, Rows] = {}
        self._receipts = [method.hex().encode()]
        self._doubtful: set[str] = set()
        self._is_started = False

    @property
    def output(self) -> Output:
        return Output(self.path, self._has_header, _ADVICE)

    def resume(self, jobs: Sequence[Job], overwrite: bool) -> list[Job]:
        """Take over the rows that are there. Gives the jobs left, first those that check rows."""
        if not (self.path.is_file() and self._has_header(self.path)):
            return list(jobs)
        rows, receipts = self._whole_rows(), self._stored_receipts()
        if rows and receipts and receipts[0] != self._receipts[0]:
            if overwrite:
                return list(jobs)
            raise OverwriteError(
                f"{self.path} was made with another model or other options; "
                f"{_ADVICE}, or give --overwrite"
            )
        self._rows, known = rows, set(receipts)
        self._receipts += receipts[1:]
        left = [j for j in jobs if _name(j) not in rows or self._receipt(j) not in known]
        doubtful = rows.keys() & map(_name, left)
        if overwrite:
            self._rows = {name: rows[name] for name in rows if name not in doubtful}
        else:
            self._doubtful = doubtful
        return sorted(left, key=lambda job: _name(job) not in self._doubtful)

    def add(self, report: JobReport) -> None:
        """The file that was there stays as it is until there is a result to write."""
        name, rows = _name(report.job), self._rows_for(report)
        earlier = self._rows[name] if name in self._doubtful else []
        if not _agree(earlier, rows):
            raise OverwriteError(
                f"{self.path} has other results for {report.job.input}, from another file of "
                f"that name or another model; {_ADVICE}, or give --overwrite"
            )
        is_whole = len(earlier) > len(rows) or earlier == rows
        self._rows[name] = earlier if is_whole else rows
        if not self._is_started or (earlier and not is_whole):
            write_bytes(self.path, _encoded([self.columns, *chain(*self._rows.values())]))
        elif not earlier:
            _append(self.path, _encoded(rows))
        self._keep_receipt(report.job)
        self._is_started = True
        self._doubtful.discard(name)
        if not self._doubtful:  # Nothing will be rewritten.
            self._rows.clear()

    def _rows_for(self, report: JobReport) -> Rows:
        rows = []
        for record in report.records:
            name = name_in(report.job, record)
            for rank, entry in enumerate(record.get("top") or record["keypoints"], 1):
                cells = entry | {"input": name, "rank": rank}
                rows.append([_cell(cells[column]) for column in self.columns])
        return rows

    def _receipt(self, job: Job) -> bytes | None:
        with suppress(OSError):  # Running the job names the file.
            rows = _encoded(self._rows[_name(job)])
            return marks.source_of(job.input, job.with_group(self._method) + rows).hex().encode()
        return None

    def _keep_receipt(self, job: Job) -> None:
        line = (self._receipt(job) or b"") + b"\n"
        if self._is_started and self._receipts:
            _append(self._receipts_path, line)
        elif self.path.is_file():
            write_bytes(self._receipts_path, b"\n".join([*self._receipts, line]))
        else:  # A pipe cannot be continued.
            self._receipts.clear()

    def _stored_receipts(self) -> list[bytes]:
        if not self._receipts_path.is_file():
            return []
        with reading(self._receipts_path) as file:
            return file.read().split()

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


def _append(path: Path, content: bytes) -> None:
    """All of it or none: a score that a full disk cut short would pass for a whole one."""
    with reporting_os_errors(path):
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            os.truncate(path, size)
            raise


def _agree(earlier: Rows, rows: Rows) -> bool:
    """Whether the rows that both have are the same, but for rounding or a score cut short."""
    before, now = ({tuple(row[:2]): row for row in part} for part in (earlier, rows))
    pairs = [(before[key], now[key]) for key in before.keys() & now.keys()]
    return bool(pairs or not earlier) and all(
        all(map(_is_alike, old[:-1], new[:-1]))
        and (_is_alike(old[-1], new[-1]) or new[-1].startswith(old[-1]))
        for old, new in pairs
    )


def _is_alike(old: str, new: str) -> bool:
    with suppress(ValueError):
        return old == new or math.isclose(float(old), float(new), rel_tol=1e-3)
    return False


def _name(job: Job) -> str:
    return csv_cell(str(job.input))


def _input_of(row: list[str]) -> str:
    return re.sub(r"\[\d+\]$", "", row[0])  # less the number of a row or a frame


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else csv_cell(str(value))


def _encoded(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
