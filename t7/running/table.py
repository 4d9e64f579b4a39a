"""Labels or keypoints as a CSV file that grows as the run goes, and that a later run continues."""

import csv
import io
import re
from pathlib import Path

from t7.data.rows import read_text
from t7.errors import FileError, T7Error
from t7.files import replacing
from t7.running.jobs import Report
from t7.text import csv_cell

_COLUMNS = {
    "labels": ["input", "rank", "label", "score"],
    "keypoints": ["input", "label", "x", "y", "score"],
}


class Table:
    def __init__(self, path: Path, kind: str | None, resume: bool) -> None:
        if kind not in _COLUMNS:
            raise T7Error(f"cannot write {path}: a .csv holds labels or keypoints; name a folder")
        self.path, self.columns = path, _COLUMNS[kind]
        self._rows = self._complete_rows() if resume and path.exists() else []
        self._done = set(map(_input_of, self._rows))
        self._is_started = False

    def holds(self, input: Path | None) -> bool:
        return csv_cell(str(input)) in self._done

    def add(self, report: Report) -> None:
        """The file that was there stays as it is until there is a result to write."""
        rows = []
        for record in report.records:
            name = f"{report.job.input}[{record['row']}]" if "row" in record else report.job.input
            for rank, entry in enumerate(record.get("top") or record["keypoints"], 1):
                cells = entry | {"input": name, "rank": rank}
                rows.append([_cell(cells[column]) for column in self.columns])
        try:
            if not self._is_started:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self.path) as file:
                    file.write(_encoded([self.columns, *self._rows]))
                self._is_started = True
            with self.path.open("ab") as file:
                file.write(_encoded(rows))
        except FileError:
            raise
        except OSError as error:
            raise FileError(f"cannot write {self.path}: {error.strerror or error}") from error

    def _complete_rows(self) -> list[list[str]]:
        """Without the last input's, as the run may have stopped among them."""
        whole_lines = read_text(self.path).rpartition("\n")[0].splitlines()
        header, *rows = list(filter(None, csv.reader(whole_lines))) or [self.columns]
        if header != self.columns:
            raise T7Error(f"cannot continue {self.path}: its columns are not {self.columns}")
        return [row for row in rows if _input_of(row) != _input_of(rows[-1])]


def _input_of(row: list[str]) -> str:
    return re.sub(r"\[\d+\]$", "", row[0])  # less the number of a row in a batch


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else csv_cell(str(value))


def _encoded(rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
