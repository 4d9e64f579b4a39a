"""Keeping text that came from a file as text, wherever it is written."""

import re

# Control characters, line separators, marks that reorder a line, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey or choke on written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def csv_cell(text: str) -> str:
    """`text` as a cell for `csv.writer` that a spreadsheet will not run as a formula."""
    text = printable(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not _PLAIN_NUMBER.fullmatch(text) else text
