import pytest

from t7.text import csv_cell, printable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("café [猫] a\\b", "café [猫] a\\b"),
        ("\x1b[2Jcat\r\n", r"\x1b[2Jcat\r\n"),
        ("\x9b\u202e", r"\x9b\u202e"),
        (b"caf\xe9".decode(errors="surrogateescape"), r"caf\udce9"),
    ],
)
def test_printable(text, expected):
    assert printable(text) == expected


@pytest.mark.parametrize("text", ["=1+1", "+a", "-2+3", "@SUM(A1)", " =1"])
def test_formulas_become_text(text):
    assert csv_cell(text) == "'" + text


def test_other_cells():
    assert [csv_cell(text) for text in ["a, b", "-1.5", "\t=1"]] == ["a, b", "-1.5", r"\t=1"]
