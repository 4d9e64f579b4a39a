"""Labels or keypoints as a CSV file that grows as the run goes, and that a later run continues."""

import csv
import io
from pathlib import Path

from t7.errors import FileError, T7Error
from t7.loaders.files import replacing
from t7.loaders.rows import read_text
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
        self._done = {row[0] for row in self._rows}
        self._is_started = False

    def holds(self, input: Path | None) -> bool:
        return not self._done.isdisjoint([csv_cell(str(input)), csv_cell(f"{input}[0]")])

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
        except OSError as error:
            raise FileError(f"cannot write {self.path}: {error.strerror or error}") from error

    def _complete_rows(self) -> list[list[str]]:
        text = read_text(self.path)
        rows = [row for row in csv.reader(text.splitlines()) if row]
        if rows and rows[0] != self.columns:
            raise T7Error(f"cannot continue {self.path}: its columns are not {self.columns}")
        if len(rows) > 1 and not text.endswith("\n"):  # It was cut off within an input's rows.
            return [row for row in rows[1:] if row[0] != rows[-1][0]]
        return rows[1:]


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else csv_cell(str(value))


def _encoded(rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
