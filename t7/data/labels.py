"""Files that describe a model's classes: their names, and their colours in a mask."""

import ast
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from t7.data.rows import NO_HEADER, Row, plain_rows, read_text, split_rows, tidy_label
from t7.errors import T7Error
from t7.files import naming

_NAME_HEADINGS = {"name", "names", "classname", "labelname", "displayname"}
_CLASS_HEADINGS = {"label", "labels", "class", "classes", "category"}
_HEADINGS = _NAME_HEADINGS | _CLASS_HEADINGS
_INDEX_HEADINGS = {"", "index", "idx", "id", "no", "number", "classid", "labelid", *_CLASS_HEADINGS}

_is_number = re.compile(r"[0-9]{1,9}").fullmatch


def read_labels(path: str | Path, count: int | None = None) -> list[str]:
    """Class names in the order of the model's outputs. Numbers in the file may start at 0 or 1.

    `count` is how many classes the model has. It is checked, and it tells a heading from a name.
    """
    text, suffix = read_text(path), Path(path).suffix.lower()
    with naming(path):
        if suffix == ".json" or re.match(r"""\s*(\[\s*["']|(return\s*)?\{)""", text):
            labels = _from_literal(text, is_json=suffix == ".json")
        elif all(len(line.strip()) < 2 for line in text.splitlines()):
            labels = text.split()  # an alphabet, in which a comma is a class like any other
        elif table := _table(text):
            labels = _from_table(table)
        else:
            labels = _from_lines(list(plain_rows(text)), count, is_sheet=suffix in (".csv", ".tsv"))
        if not labels:
            raise T7Error("holds no labels")
        if count not in (None, len(labels)):
            ends = f"from {labels[0][:60]!r} to {labels[-1][:60]!r}"
            raise T7Error(f"has {len(labels)} labels, {ends}, but the model has {count} classes")
    return [tidy_label(label) or label for label in labels]


def read_colours(path: str | Path) -> np.ndarray:
    """Uint8 (classes, 3), from rows of red, green and blue in 0..255, or of #rrggbb.

    A row may also hold the class's name, and start with its number.
    """
    table: list[list[int]] = []
    channels: list[str] = []
    with naming(path):
        for row in plain_rows(re.sub(r"(?i)#([0-9a-f]{6})\b", _in_decimal, read_text(path))):
            words = re.findall(r"""[^\s,;:|()\[\]"']+""", row.text.lower())
            if not table and not re.search(r"\d -?\d", " ".join(words)):  # a title or the header
                channels = [word[0] for word in words if re.fullmatch("[rgb]|red|green|blue", word)]
                continue
            table.append(numbers := [int(word) for word in words if _is_number(word)])
            if len(numbers) != (4 if len(table[0]) == 4 else 3) or max(numbers[-3:]) > 255:
                raise row.error("expected red, green and blue as whole numbers in 0..255")
        if not table:
            raise T7Error("holds no colours; each row needs red, green and blue in 0..255")
        if len(table[0]) == 4:
            table = _in_order((number, colour) for number, *colour in table)
    order = map(channels.index, "rgb") if sorted(channels) == ["b", "g", "r"] else range(3)
    return np.array(table, np.uint8)[:, list(order)]


def _in_decimal(colour: re.Match[str]) -> str:
    return " ".join(map(str, bytes.fromhex(colour[1])))


def _in_order(numbered: Iterable[tuple[Any, Any]]) -> list[Any]:
    """The values of (class number, value) pairs."""
    pairs = sorted((int(number), value) for number, value in numbered)
    for expected, (number, _) in enumerate(pairs, 1 if pairs and pairs[0][0] else 0):
        if number != expected:
            problem = f"{expected} is missing" if number > expected else f"{number} is repeated"
            raise T7Error(f"class numbers must count up from 0 or 1, but {problem}")
    return [value for _, value in pairs]


def _from_literal(text: str, is_json: bool) -> list[str]:
    """JSON, or the Python and Lua literals in which ImageNet's names are often passed around."""
    text = re.sub(r"(?s)\Areturn\s*\{(.*)\}\Z", r"[\1]", text.strip())
    try:
        content = json.loads(text) if is_json else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise T7Error(f"cannot read this list of labels: {error}") from error
    if isinstance(content, dict):
        inner = [content.get(key) for key in ("id2label", *_HEADINGS)]
        tables = [table for table in inner if isinstance(table, list | dict)]
        content = tables[0] if len(tables) == 1 else content
    if isinstance(content, list):
        return list(map(_name, content))
    if isinstance(content, dict):
        for numbers, names in ((content, content.values()), (content.values(), content)):
            if all(_is_number(str(number)) for number in numbers):
                return _in_order(zip(numbers, map(_name, names), strict=True))
    raise T7Error("expected a list of names, or an object that pairs numbers with names")


def _name(value: object) -> str:
    match value:
        case str() | int():
            return str(value)
        case [str(synset), str(name)] if re.fullmatch(r"n\d{8}", synset):
            return name
    raise T7Error(f"expected a class name, got {value!r:.80}")


def _has_number(row: Row) -> bool:
    return len(row.cells) > 1 and any(map(_is_number, row.cells))


def _is_header(row: Row) -> bool:
    return len(row.cells) > 1 and bool(row.headed(_HEADINGS)) and not _has_number(row)


def _table(text: str) -> list[Row]:
    """The rows, if the file has columns. Commas alone do not say so, since names hold them."""
    rows = split_rows(text, lambda row: _has_number(row) or _is_header(row))
    table = rows[
        next((i for i, row in enumerate(rows) if _has_number(row) or _is_header(row)), 0) :
    ]
    is_numbered = 2 * sum(map(_has_number, table)) >= max(len(table), min(len(rows), 3))
    return table if is_numbered or (_is_header(table[0]) and ", " not in table[0].text) else []


def _from_table(rows: list[Row]) -> list[str]:
    header = rows[0] if _is_header(rows[0]) else NO_HEADER
    columns = range(len(header.cells) or 2)
    rows = [row.within(len(columns)) for row in rows if row.cells != header.cells]
    numeric = [i for i in columns if 2 * sum(bool(_is_number(r.cell(i))) for r in rows) > len(rows)]
    named = header.headed(_NAME_HEADINGS) or header.headed(_CLASS_HEADINGS) or columns
    name, *rivals = [i for i in named if i not in numeric] or named[-1:]
    if rivals:
        raise header.error("several columns could hold the names; head just one 'name'")
    indexed = header.headed(_INDEX_HEADINGS) if len(columns) > 2 else columns
    index = next((i for i in numeric if i in indexed and i != name), None)
    numbers = [str(place) if index is None else row.cell(index) for place, row in enumerate(rows)]
    for number, row in zip(numbers, rows, strict=True):
        if not (row.cell(name) and _is_number(number)):
            raise row.error("expected a class number and a name")
    return _in_order(zip(numbers, [row.cell(name) for row in rows], strict=True))


def _from_lines(rows: list[Row], count: int | None, is_sheet: bool) -> list[str]:
    if len(rows) == 1 and count != 1 and len(cells := re.split("[,;\t]", rows[0].text)) > 1:
        if len(cells) != count:
            raise rows[0].error("put one label on each line")
        return [cell.strip().strip('"') for cell in cells]
    if rows and rows[0].headed(_HEADINGS) and len(rows) != count:
        if count is None and not is_sheet:
            raise rows[0].error("this could be a heading or a label; remove it or number the rows")
        rows = rows[1:]
    matches = [re.fullmatch(r"([0-9]{1,9})(?:\s*[:=]|[.)]\s)\s*(.+)", row.text) for row in rows]
    pairs = [(int(found[1]), _unquoted(found[2])) for found in matches if found]
    if 2 * len(pairs) <= len(rows) or min(pairs)[0] > 1:  # "4:3" and "16:9" are names
        return _without_codes([row.text for row in rows])
    if None in matches[-len(pairs) :]:  # only titles have no number
        first = next(i for i, found in enumerate(matches) if found)
        raise rows[matches.index(None, first)].error("expected a class number and a name")
    return _in_order(pairs)


def _unquoted(name: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", name)


def _without_codes(lines: list[str]) -> list[str]:
    """Drop WordNet ids, or a count from 0 set off by a space, unless the names need it."""
    text, wanted = "\n".join(lines), list(map(str, range(len(lines))))
    if len(synsets := re.findall(r"(?m)^n\d{8}(?:[^\S\n]|[,;:])+(.+)", text)) == len(lines):
        return list(map(_unquoted, synsets))
    for pattern in (r"(?m)^(?P<number>\d+) +(?P<name>.+)", r"(?m)^(?P<name>.+) (?P<number>\d+)$"):
        names = {found["number"]: found["name"] for found in re.finditer(pattern, text)}
        if names.keys() == set(wanted) and 2 * len(set(names.values())) > len(lines) + 1:
            return [names[number] for number in wanted]
    return lines
