"""Data lists: tables that pair each image with a label, or with another image."""

import re
from pathlib import Path
from typing import NamedTuple

from t7.data.folders import INPUT_SUFFIXES
from t7.data.rows import Row, plain_rows, read_text, split_rows, tidy_label
from t7.errors import T7Error

_INPUT_HEADINGS = frozenset({"input", "source", "image", "img", "path", "file", "filename", "lr"})
_TARGET_HEADINGS = (
    frozenset({"label", "class", "category", "target", "output", "mask", "hr", "gt"}),
    frozenset({"labels", "classname", "labelname", "targetpath", "outputpath", "maskpath"}),
    frozenset({"classid", "labelid", "classindex", "labelindex"}),
)
"""In order of preference."""
_NOTE_HEADINGS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})

_ENDINGS = tuple(sorted(INPUT_SUFFIXES))
_SPACED = re.compile(rf"(?i)(.*?(?:{'|'.join(map(re.escape, _ENDINGS))})) +(.+)")


class Example(NamedTuple):
    input: Path
    target: str | Path
    """A label, or the path of the picture or mask that the model should give."""


def read_data_list(path: str | Path) -> list[Example]:
    """The rows of a CSV, TSV or space-separated list. Paths are relative to the list's folder.

    The images are not opened, nor looked for. Either every target is a path or none is.
    """
    header, rows = _header_and_data(_rows(read_text(path), path))
    rows = _aligned(rows, header, path)
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    files = [i for i in filled if 2 * sum(_is_path(row.cell(i)) for row in rows) >= len(rows)]
    if not files:
        raise T7Error(f"{path}: no column holds an image's path in most of its rows")
    source, target = _columns(header, filled, files, path)
    folder = Path(path).parent
    examples = []
    for row in rows:
        image = folder / _file(row, source, path)
        if not row.cell(target):
            raise row.error(path, "this row has no label or target")
        answer = (
            folder / _file(row, target, path) if target in files else tidy_label(row.cell(target))
        )
        examples.append(Example(image, answer))
    return examples


def _is_path(cell: str) -> bool:
    return cell.lower().endswith(_ENDINGS)


def _is_example(row: Row) -> bool:
    return len(row.cells) > 1 and any(map(_is_path, row.cells))


def _rows(text: str, path: str | Path) -> list[Row]:
    rows = split_rows(text, path, _is_example) or [
        row._replace(cells=list(found.groups())) if (found := _SPACED.fullmatch(row.text)) else row
        for row in plain_rows(text)
    ]
    if not any(map(_is_example, rows)):
        raise T7Error(
            f"{path}: no row holds an image's path, with its extension, "
            "and then a label or a second path"
        )
    return rows


def _header_and_data(rows: list[Row]) -> tuple[Row, list[Row]]:
    """Leave out titles, comments and repeats of the header. The header may have no cells."""
    first = next(i for i, row in enumerate(rows) if any(map(_is_path, row.cells)))
    values = {cell for row in rows[first:] if _is_example(row) for cell in row.cells}
    # A first row whose path is mistyped must be reported, not taken for a header.
    while first and _resembles_data(rows[first - 1], values):
        first -= 1
    headers = [row for row in rows[:first] if len(row.cells) > 1]
    header = headers[-1] if headers else Row(0, [], "")
    data = [row for row in rows[first:] if row.cells != header.cells and not _is_comment(row)]
    return header, data


def _resembles_data(row: Row, values: set[str]) -> bool:
    if len(row.cells) < 2 or row.headed(_INPUT_HEADINGS.union(*_TARGET_HEADINGS)):
        return False
    return any(
        cell in values or re.fullmatch(r"\S+\.[A-Za-z]{2,4}", cell) for cell in row.cells if cell
    )


def _is_comment(row: Row) -> bool:
    return row.text.startswith("# ") or (row.text.startswith("#") and not _is_example(row))


def _aligned(rows: list[Row], header: Row, path: str | Path) -> list[Row]:
    """Refuse cells that no heading explains. Beside a pair of paths they cannot be the target."""
    if all(sum(map(_is_path, row.cells)) == 2 for row in rows):
        return rows
    margin = min(row.cells.index(next(filter(None, row.cells))) for row in rows)
    return [row.within(max(len(header.cells), margin + 2), path) for row in rows]


def _columns(header: Row, filled: list[int], files: list[int], path: str | Path) -> tuple[int, int]:
    """The input's column and the target's: by their headings, or else by elimination."""
    named = next(filter(None, map(header.headed, _TARGET_HEADINGS)), [])
    sources = [i for i in files if i not in named] or files
    source = next((i for i in header.headed(_INPUT_HEADINGS) if i in sources), sources[0])
    others = [i for i in filled if i not in header.headed(_NOTE_HEADINGS)]
    for candidates in (named, files, others):
        targets = [i for i in candidates if i != source]
        if len(targets) == 1:
            return source, targets[0]
        if targets:
            break
    raise T7Error(
        f"{path}: cannot tell which column to learn; "
        "give the list a header with exactly one 'label' or 'target'"
    )


def _file(row: Row, column: int, path: str | Path) -> Path:
    cell = row.cell(column)
    if not _is_path(cell):
        raise row.error(path, f"column {column + 1} should hold the path of an image")
    file = Path(cell.replace("\\", "/"))
    if re.match(r"[A-Za-z]:/", file.as_posix()) and not file.is_absolute():
        raise row.error(path, "this path names a Windows drive; make it relative to the list")
    return file
