"""Finding the Lua files that define classes, by reading them and without running them."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_LARGEST_FILE = 2**22  # bytes; a larger one is data
_MOST_NEARBY_FOLDERS = 500
_STRING_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|--\[(=*)\[.*?(?:\]\2\]|\Z)|--[^\n]*""",
    re.DOTALL,
)
_CLASS = re.compile(r"""\btorch\s*\.\s*class\s*\(?\s*(?:['"]|\[\[)([\w.]+)""")


def read_source(path: Path) -> str:
    """One character for each byte, as Lua reads it, less a byte order mark."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1")


def without_comments(source: str) -> str:
    return _STRING_OR_COMMENT.sub(r"\1", source)


def classes_in(source: str) -> list[str]:
    return _CLASS.findall(without_comments(source)) if "class" in source else []


def lua_files(folder: Path, most_folders: int | None = None) -> Iterator[Path]:
    """Those in a folder and below it, but for hidden folders and links that lead out of it."""
    for parent, folders, names in itertools.islice(os.walk(folder), most_folders):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if name.endswith(".lua")):
            is_inside = path.is_file() and path.resolve().is_relative_to(folder.resolve())
            if is_inside and os.access(path, os.R_OK) and path.stat().st_size <= _LARGEST_FILE:
                yield path


def defined_nearby(typenames: Iterable[str], model: Path) -> dict[str, Path]:
    """A file for each class that has one under the model's folder, or under the one above."""
    wanted, found = set(typenames), dict[str, Path]()
    for folder in (model.parent, Path(os.path.normpath(model.parent / ".."))):
        for path in lua_files(folder, _MOST_NEARBY_FOLDERS) if wanted - found.keys() else ():
            found = dict.fromkeys(wanted.intersection(classes_in(read_source(path))), path) | found
    return found
