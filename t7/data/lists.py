"""Data lists: tables that pair each image with a label, or with another image."""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from t7.data.folders import INPUT_SUFFIXES
from t7.data.rows import NO_HEADER, Row, plain_rows, read_text, split_rows, tidy_label
from t7.errors import T7Error
from t7.files import naming

_INPUT_HEADINGS = {"input", "source", "image", "img", "path", "file", "filename", "lr"}
_TARGET_HEADINGS = (  # in order of preference
    {"label", "class", "category", "target", "output", "mask", "hr", "gt"},
    {"labels", "classname", "labelname", "targetpath", "outputpath", "maskpath"},
    {"classid", "labelid", "classindex", "labelindex"},
)
_NOTE_HEADINGS = {"note", "notes", "comment", "comments", "remark", "remarks"}
_SPACED = re.compile(rf"(?i)(.*?(?:{'|'.join(map(re.escape, INPUT_SUFFIXES))})) +(.+)")


class Example(NamedTuple):
    input: Path
    target: str | Path  # a label, or the picture or mask that the model should give


def read_data_list(path: str | Path) -> list[Example]:
    """The rows of a CSV, TSV or space-separated list. Paths are relative to the list's folder.

    The images are not opened, nor looked for. Either every target is a path or none is.
    """
    text, folder = read_text(path), Path(path).parent
    with naming(path):
        header, rows = _table(split_rows(text, _is_example) or list(map(_spaced, plain_rows(text))))
        filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
        files = [i for i in filled if 2 * sum(_is_path(row.cell(i)) for row in rows) >= len(rows)]
        source, target = _columns(header, filled, files)
        examples = []
        for row in rows:
            image, label = folder / _file(row, source), tidy_label(row.cell(target))
            if not label:
                raise row.error("this row has no label or target")
            examples.append(
                Example(image, folder / _file(row, target) if target in files else label)
            )
    return examples


def _is_path(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in INPUT_SUFFIXES


def _is_example(row: Row) -> bool:
    return len(row.cells) > 1 and any(map(_is_path, row.cells))


def _spaced(row: Row) -> Row:
    found = _SPACED.fullmatch(row.text)
    return row._replace(cells=list(found.groups())) if found else row


def _table(rows: list[Row]) -> tuple[Row, list[Row]]:
    """The header and the data, without titles, comments and repeats of the header."""
    values = {cell for row in rows if _is_example(row) for cell in row.cells if cell}
    if not values:
        raise T7Error(
            "no row holds an image's path, with its extension, and a label or second path"
        )
    first = next(i for i, row in enumerate(rows) if any(map(_is_path, row.cells)))
    while first and _resembles_data(rows[first - 1], values):  # a mistyped path makes no header
        first -= 1
    header = next((row for row in reversed(rows[:first]) if len(row.cells) > 1), NO_HEADER)
    rows = [row for row in rows[first:] if row.cells != header.cells and not _is_comment(row)]
    if all(sum(map(_is_path, row.cells)) == 2 for row in rows):  # other cells cannot be the target
        return header, rows
    margin = min(row.cells.index(next(filter(None, row.cells))) for row in rows)
    return header, [row.within(max(len(header.cells), margin + 2)) for row in rows]


def _resembles_data(row: Row, values: set[str]) -> bool:
    if len(row.cells) < 2 or row.headed(_INPUT_HEADINGS.union(*_TARGET_HEADINGS)):
        return False
    return any(cell in values or re.fullmatch(r"\S+\.[A-Za-z]{2,4}", cell) for cell in row.cells)


def _is_comment(row: Row) -> bool:
    return row.text.startswith("# " if _is_example(row) else "#")


def _columns(header: Row, filled: list[int], files: list[int]) -> tuple[int, int]:
    """The input's column and the target's: by their headings, or else by elimination."""
    if not files:
        raise T7Error("no column holds an image's path in most of its rows")
    named = next(filter(None, map(header.headed, _TARGET_HEADINGS)), [])
    sources = [i for i in files if i not in named] or files
    source = next((i for i in header.headed(_INPUT_HEADINGS) if i in sources), sources[0])
    others = set(filled).difference(header.headed(_NOTE_HEADINGS))
    targets = {*named} - {source} or {*files} - {source} or others - {source}
    if len(targets) != 1:
        raise T7Error("cannot tell which column to learn; head exactly one 'label' or 'target'")
    return source, targets.pop()


def _file(row: Row, column: int) -> Path:
    cell = row.cell(column)
    if not _is_path(cell):
        raise row.error(f"column {column + 1} should hold the path of an image")
    file = Path(cell.replace("\\", "/"))
    if PureWindowsPath(cell).is_absolute() and not file.is_absolute():
        raise row.error("this path names a Windows drive; make it relative to the list")
    return file
