"""Finding the Lua files that define classes, by reading them and without running them."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from t7.errors import T7Error
from t7.files import PathOrFile
from t7.layers.unknown import unknown_classes
from t7.runtime.module import Module

_LARGEST_FILE = 2**22  # bytes; a larger one is data
_MOST_NEARBY_FOLDERS = 500
_FOLDER_OF_MODELS = re.compile("model|check|weight|pre.?train|train|snap|sav|cv|data|net|res", re.I)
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


@contextmanager
def naming_sources(model: Module, file: PathOrFile | None) -> Iterator[None]:
    """Add to an error the Lua files, near the model's own, that define its unknown classes."""
    try:
        yield
    except T7Error as error:
        if isinstance(file, str | os.PathLike):
            found = _defined_near(Path(file), set(unknown_classes(model))).items()
            error.args += tuple(
                f"{path} defines {name}: if you trust it, add --plugin {shlex.quote(str(path))}"
                for name, path in found
            )
        raise


def _defined_near(model: Path, typenames: set[str]) -> dict[str, Path]:
    """Under the model's folder or, if that seems to be a part of a repository, under its root."""
    here, above = model.parent, Path(os.path.normpath(model.parent / ".."))
    is_part = _FOLDER_OF_MODELS.match(here.resolve().name) or (above / ".git").exists()
    found: dict[str, Path] = {}
    for folder in (here, above) if is_part or any(above.glob("*.lua")) else (here,):
        for path in lua_files(folder, _MOST_NEARBY_FOLDERS) if typenames - found.keys() else ():
            for name in typenames.intersection(classes_in(read_source(path))):
                found.setdefault(name, path)
    return dict(sorted(found.items()))
