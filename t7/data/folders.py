"""Finding the inputs among the files and folders that a user names."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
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
TENSOR_SUFFIXES = ARRAY_SUFFIXES | {".t7"}
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"}
    | {".ts", ".mts", ".m2ts", ".3gp"}
)

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class Found(NamedTuple):
    path: Path
    relative: Path
    """Its place below the folder that was named; its bare name if it was named itself."""


def find_inputs(
    paths: Iterable[str | Path],
    suffixes: Collection[str] = INPUT_SUFFIXES,
    or_else: Collection[str] = (),
) -> list[Found]:
    """The named files, and the files with these suffixes anywhere below the named folders.

    A named file is kept whatever it is, even missing, so that reading it reports that one file.
    A folder with none gives those with the suffixes of `or_else`.
    """
    found: dict[Path, Found] = {}
    for path in map(Path, paths):
        try:
            is_folder = path.is_dir()
            files = list(_walk(path, suffixes, frozenset())) if is_folder else [path]
            files = files or list(_walk(path, or_else, frozenset()))
        except OSError as error:
            raise T7Error(f"cannot list {error.filename}: {error.strerror}") from error
        if not files:
            raise T7Error(f"{path}: this folder holds no images")
        for file in files:
            relative = file.relative_to(path if is_folder else path.parent)
            found.setdefault(file.absolute(), Found(file, relative))
    return list(found.values())


def in_groups(paths: Sequence[Path]) -> list[tuple[Found, tuple[Path, ...]]]:
    """One picture from each path, and the one that gives the group its name.

    The pictures of folders match by their places and names. A file goes with each such group.
    """
    folders = {place: _by_name(path) for place, path in enumerate(paths) if path.is_dir()}
    if not folders:
        return [(Found(paths[0], Path(paths[0].name)), tuple(paths))]
    for one, (place, other) in itertools.product(folders.values(), folders.items()):
        if unmatched := sorted(one.keys() - other.keys()):
            raise T7Error(f"{one[unmatched[0]].path} has no picture of its name in {paths[place]}")

    def group(name: Path) -> tuple[Path, ...]:
        return tuple(folders[n][name].path if n in folders else p for n, p in enumerate(paths))

    return [(found, group(name)) for name, found in folders[min(folders)].items()]


def _by_name(folder: Path) -> dict[Path, Found]:
    by_name: dict[Path, Found] = {}
    for found in find_inputs([folder], IMAGE_SUFFIXES):
        first = by_name.setdefault(found.relative.with_suffix(""), found)
        if first is not found:
            raise T7Error(f"{first.path} and {found.path} share a name, so neither can be matched")
    return by_name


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
