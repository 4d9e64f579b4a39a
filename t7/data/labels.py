"""Files that describe a model's classes: their names, and their colours in a mask."""

import ast
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from t7.data.rows import Row, plain_rows, read_text, split_rows, tidy_label
from t7.errors import T7Error

_NAME_HEADINGS = frozenset({"name", "names", "classname", "labelname", "displayname"})
_CLASS_HEADINGS = frozenset({"label", "labels", "class", "classes", "category"})
_HEADINGS = _NAME_HEADINGS | _CLASS_HEADINGS
_INDEX_HEADINGS = frozenset({"", "index", "idx", "id", "no", "number", "classid", "labelid"})

_NUMBER = re.compile(r"[0-9]{1,9}")
_NUMBER_PAIR = re.compile(r"\d -?\d")
_SYNSET = re.compile(r"n\d{8}[\s,;:]+(.+)")
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:=]|[.)]\s)\s*(.+)")
_SPACED = (
    re.compile(r"(?P<number>\d+) +(?P<name>.+)"),
    re.compile(r"(?P<name>.+) (?P<number>\d+)"),
)
_HEX_COLOUR = re.compile(r"#([0-9a-fA-F]{6})\b")


def read_labels(path: str | Path, count: int | None = None) -> list[str]:
    """Class names in the order of the model's outputs. Numbers in the file may start at 0 or 1.

    `count` is how many classes the model has. It is checked, and it tells a heading from a name.
    """
    text = read_text(path)
    if Path(path).suffix.lower() == ".json" or re.match(r"""\s*(\[\s*["']|(return\s*)?\{)""", text):
        labels = _structured(_parse(text, path), path)
    elif all(len(line.strip()) < 2 for line in text.splitlines()):
        labels = text.split()  # An alphabet, in which a comma is a class like any other.
    elif rows := _table(text, path):
        labels = _from_table(rows, path)
    else:
        labels = _from_lines(plain_rows(text), path, count)
    if not labels:
        raise T7Error(f"{path}: holds no labels")
    if count not in (None, len(labels)):
        raise T7Error(
            f"{path}: has {len(labels)} labels, from {labels[0][:60]!r} to {labels[-1][:60]!r}, "
            f"but the model has {count} classes"
        )
    return [tidy_label(label) or label for label in labels]


def read_colours(path: str | Path) -> np.ndarray:
    """Uint8 (classes, 3), from rows of red, green and blue in 0..255, or of #rrggbb.

    A row may also hold the class's name, and start with its number.
    """
    rows = [
        row._replace(
            cells=re.findall(r"""[^\s,;:|()\[\]"']+""", _HEX_COLOUR.sub(_decimal, row.text))
        )
        for row in plain_rows(read_text(path))
    ]
    first = next(
        (i for i, row in enumerate(rows) if _NUMBER_PAIR.search(" ".join(row.cells))), None
    )
    if first is None:
        raise T7Error(f"{path}: holds no colours; each row needs red, green and blue in 0..255")
    width = 4 if len(_numbers(rows[first])) == 4 else 3
    for row in rows[first:]:
        if len(_numbers(row)) != width or max(_numbers(row)[-3:]) > 255:
            raise row.error(path, "expected red, green and blue as whole numbers in 0..255")
    table = np.array([_numbers(row) for row in rows[first:]])
    if width == 4:
        table = table[_order(table[:, 0].tolist(), path), 1:]
    heading = rows[first - 1].cells if first else []
    channels = [
        word[0] for word in map(str.lower, heading) if re.fullmatch("r|g|b|red|green|blue", word)
    ]
    if sorted(channels) == ["b", "g", "r"]:
        table = table[:, [channels.index(channel) for channel in "rgb"]]
    return table.astype(np.uint8)


def _decimal(colour: re.Match[str]) -> str:
    return " ".join(map(str, bytes.fromhex(colour[1])))


def _numbers(row: Row) -> list[int]:
    return [int(cell) for cell in row.cells if _NUMBER.fullmatch(cell)]


def _order(numbers: Sequence[int], path: str | Path) -> list[int]:
    """The positions that put these class numbers in order."""
    for expected, number in enumerate(sorted(numbers), start=0 if 0 in numbers else 1):
        if number != expected:
            problem = f"{expected} is missing" if number > expected else f"{number} is repeated"
            raise T7Error(f"{path}: class numbers must count up from 0 or 1, but {problem}")
    return sorted(range(len(numbers)), key=numbers.__getitem__)


def _by_number(pairs: Sequence[tuple[str, str]], path: str | Path) -> list[str]:
    return [pairs[place][1] for place in _order([int(number) for number, _ in pairs], path)]


def _parse(text: str, path: str | Path) -> object:
    """JSON, or the Python and Lua literals in which ImageNet's names are often passed around."""
    text = re.sub(r"(?s)\Areturn\s*\{(.*)\}\Z", r"[\1]", text.strip())
    try:
        if Path(path).suffix.lower() == ".json":
            return json.loads(text)
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise T7Error(f"{path}: cannot read this list of labels: {error}") from error


def _structured(content: object, path: str | Path) -> list[str]:
    if isinstance(content, dict):
        wrappers = [
            key for key in ("id2label", *_HEADINGS) if isinstance(content.get(key), list | dict)
        ]
        content = content[wrappers[0]] if len(wrappers) == 1 else content
    if isinstance(content, list):
        return [_name(value, path) for value in content]
    if isinstance(content, dict):
        for pairs in (list(content.items()), [(value, key) for key, value in content.items()]):
            if all(_NUMBER.fullmatch(str(number)) for number, _ in pairs):
                return _by_number([(number, _name(name, path)) for number, name in pairs], path)
    raise T7Error(f"{path}: expected a list of names, or an object that pairs numbers with names")


def _name(value: object, path: str | Path) -> str:
    match value:
        case str() | int():
            return str(value)
        case [str(synset), str(name)] if re.fullmatch(r"n\d{8}", synset):
            return name
    raise T7Error(f"{path}: expected a class name, got {value!r:.80}")


def _has_number(row: Row) -> bool:
    return len(row.cells) > 1 and bool(_numbers(row))


def _is_header(row: Row) -> bool:
    return len(row.cells) > 1 and bool(row.headed(_HEADINGS)) and not _numbers(row)


def _table(text: str, path: str | Path) -> list[Row]:
    """The rows, if the file has columns. Commas alone do not say so, since names hold them."""
    rows = split_rows(text, path, lambda row: _has_number(row) or _is_header(row))
    first = next((i for i, row in enumerate(rows) if _has_number(row) or _is_header(row)), 0)
    table = rows[first:]
    mostly_numbered = 2 * sum(map(_has_number, table)) >= max(len(table), min(len(rows), 3))
    has_header = bool(table) and _is_header(table[0]) and ", " not in table[0].text
    return table if mostly_numbered or has_header else []


def _from_table(rows: list[Row], path: str | Path) -> list[str]:
    header = rows.pop(0) if _is_header(rows[0]) else Row(0, [], "")
    rows = [row for row in rows if row.cells != header.cells]
    width = len(header.cells) or 2
    rows = [row.within(width, path) for row in rows]
    counts = [sum(bool(_NUMBER.fullmatch(row.cell(i))) for row in rows) for i in range(width)]
    numeric = [i for i in range(width) if 2 * counts[i] > len(rows)]
    named = header.headed(_NAME_HEADINGS) or header.headed(_CLASS_HEADINGS) or range(width)
    names = [i for i in named if i not in numeric] or list(named[-1:])
    if len(names) > 1:
        raise header.error(path, "several columns could hold the names; head just one 'name'")
    indexed = header.headed(_INDEX_HEADINGS | _CLASS_HEADINGS) if width > 2 else range(width)
    numbers = [i for i in numeric if i in indexed and i not in names]
    for row in rows:
        if not row.cell(names[0]) or (numbers and not _NUMBER.fullmatch(row.cell(numbers[0]))):
            raise row.error(path, "expected a class number and a name")
    if not numbers:
        return [row.cell(names[0]) for row in rows]
    return _by_number([(row.cell(numbers[0]), row.cell(names[0])) for row in rows], path)


def _from_lines(rows: list[Row], path: str | Path, count: int | None) -> list[str]:
    lines = [row.text for row in rows]
    if len(lines) == 1 and count != 1 and len(cells := re.split("[,;\t]", lines[0])) > 1:
        if len(cells) != count:
            raise rows[0].error(path, "put one label on each line")
        return [cell.strip().strip('"') for cell in cells]
    if rows and rows[0].headed(_HEADINGS) and len(rows) != count:
        if count is None and Path(path).suffix.lower() not in (".csv", ".tsv"):
            raise rows[0].error(
                path, "this could be a heading or a label; remove it or number the rows"
            )
        rows, lines = rows[1:], lines[1:]
    numbered = [found for line in lines if (found := _NUMBERED.fullmatch(line))]
    # Names such as "4:3" and "16:9" are not numbered rows: those count from 0 or 1.
    if 2 * len(numbered) <= len(lines) or min(int(found[1]) for found in numbered) > 1:
        return _without_codes(lines)
    for row in rows[lines.index(numbered[0][0]) :]:
        if not _NUMBERED.fullmatch(row.text):
            raise row.error(path, "expected a class number and a name")
    return _by_number([(found[1], _unquoted(found[2])) for found in numbered], path)


def _unquoted(name: str) -> str:
    return name[1:-1] if re.fullmatch(r"""(["']).*\1""", name) else name


def _without_codes(lines: list[str]) -> list[str]:
    """Drop WordNet ids, or a count from 0 set off by a space, unless the names need it."""
    synsets = [found[1] for line in lines if (found := _SYNSET.fullmatch(line))]
    if len(synsets) == len(lines):
        return [_unquoted(name) for name in synsets]
    for pattern in _SPACED:
        matches = [found for line in lines if (found := pattern.fullmatch(line))]
        names = {found["number"]: found["name"] for found in matches}
        wanted = [str(number) for number in range(len(lines))]
        if names.keys() == set(wanted) and 2 * len(set(names.values())) > len(lines) + 1:
            return [names[number] for number in wanted]
    return lines
