"""Finding the inputs among the files and folders that a user names."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from t7.errors import T7Error

# HEIC is here so that a phone's photos are reported as unreadable rather than passed over.
IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".heic", ".gif", ".bmp"}
    | {".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".qoi"}
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
INPUT_SUFFIXES = IMAGE_SUFFIXES | ARRAY_SUFFIXES

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class Found(NamedTuple):
    path: Path
    relative: Path
    """Its place below the folder that was named; its bare name if it was named itself."""


def find_inputs(
    paths: Iterable[str | Path], suffixes: Collection[str] = INPUT_SUFFIXES
) -> list[Found]:
    """The named files, and the files with these suffixes anywhere below the named folders.

    A named file is kept whatever it is, even missing, so that reading it reports that one file.
    """
    found: dict[Path, Found] = {}
    for path in map(Path, paths):
        try:
            is_folder = path.is_dir()
            files = list(_walk(path, suffixes, frozenset())) if is_folder else [path]
        except OSError as error:
            raise T7Error(f"cannot list {error.filename}: {error.strerror}") from error
        if not files:
            raise T7Error(f"{path}: this folder holds no images")
        for file in files:
            relative = file.relative_to(path if is_folder else path.parent)
            found.setdefault(file.absolute(), Found(file, relative))
    return list(found.values())


def is_hidden(path: Path) -> bool:
    """Whether a file or folder is one that a system or an archiver left among the user's."""
    return path.name.startswith(".") or path.name in _SYSTEM_FOLDERS


def _walk(folder: Path, suffixes: Collection[str], above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back to a folder that we are inside.
        return
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if is_hidden(entry):
            continue
        if entry.is_dir():
            yield from _walk(entry, suffixes, above | {real})
        elif entry.suffix.lower() in suffixes:
            yield entry
