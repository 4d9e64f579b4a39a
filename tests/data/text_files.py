"""Writing a text file again in the ways that editors and spreadsheets do."""

import pytest

_RESAVES = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
    "old-mac": lambda text: text.replace("\n", "\r"),
    "blank-rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing-spaces": lambda text: text.replace("\n", "  \n"),
}

resaved = pytest.mark.parametrize("resave", _RESAVES.values(), ids=_RESAVES)


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
