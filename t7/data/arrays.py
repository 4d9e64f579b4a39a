"""NumPy's .npy and .npz files, without their pickles."""

import io
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from t7.errors import T7Error
from t7.files import PathOrFile, name_of, reading, suffix_of, writing
from t7.limits import limits, require_memory
from t7.runtime.nested import leaves

ARRAY_STARTS = (b"\x93NUMPY", b"PK")
_PLACE = re.compile(r"(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){0,20}")


def read_input(source: PathOrFile) -> Any:
    """One array, or a table of several in the order that they were saved.

    Names such as "0.0", "0.1" and "1" give each array's place among tables within tables.
    """
    arrays, path = _read_named(source), name_of(source)
    if not all(map(_PLACE.fullmatch, arrays)) or not any("." in name for name in arrays):
        flat = list(arrays.values())
        return flat if len(flat) > 1 else flat[0]

    def table(items: dict[tuple[int, ...], np.ndarray]) -> Any:
        if () in items and len(items) > 1:
            raise T7Error(f"{path}: its names give one place both to an array and to a table")
        if () in items:
            return items[()]
        positions = sorted({place[0] for place in items})
        if positions[-1] - positions[0] >= len(positions) or positions[0] > 1:
            raise T7Error(f"{path}: its names leave a gap in a table")
        return [table({p[1:]: a for p, a in items.items() if p[0] == at}) for at in positions]

    return table({tuple(map(int, name.split("."))): array for name, array in arrays.items()})


def _read_named(source: PathOrFile) -> dict[str, np.ndarray]:
    path = name_of(source)
    with reading(source) as file:
        if not file.read(6).startswith(ARRAY_STARTS):
            raise T7Error(f"{path}: not a NumPy .npy or .npz file")
        try:
            arrays = _load(file, path)
        except T7Error:
            raise
        except Exception as error:  # Damage surfaces from zipfile, zlib, tokenize or NumPy.
            raise T7Error(f"{path}: cannot read this NumPy file: {error}") from error
    if not arrays:
        raise T7Error(f"{path}: holds no arrays")
    if not all(
        isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays.values()
    ):
        raise T7Error(f"{path}: holds something other than arrays of real numbers")
    return {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in arrays.items()}


def write_arrays(
    target: PathOrFile, arrays: Any, names: Sequence[str] = (), extension: str | None = None
) -> None:
    """An array as .npy, or the arrays of a nested list in their order as .npz.

    `names` are for the list's items. Without them, the keys are NumPy's `arr_0` and so on.
    A `Stack` stands for an array.
    """
    flat, is_archive = list(leaves(arrays)), suffix_of(target, extension) == ".npz"
    if not is_archive and len(flat) != 1:
        raise T7Error(f"cannot write {name_of(target)}: there are {len(flat)} arrays, so use .npz")
    with writing(target) as file:
        if not is_archive:
            _save(file, flat[0])
            return
        keys = _keys(arrays, names) if names else (f"arr_{i}" for i in range(len(flat)))
        with zipfile.ZipFile(file, "w") as archive:  # savez would take "file" for its argument
            for key, array in dict(zip(keys, flat, strict=True)).items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    _save(member, array)


class Stack:
    """Arrays of one shape along a new first axis. They wait in a temporary file, not in memory."""

    def __init__(self, like: np.ndarray, file: IO[bytes]) -> None:
        self.shape, self._dtype, self._file = (0, *like.shape), like.dtype, file

    def add(self, array: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(array, self._dtype).data)
        self.shape = (self.shape[0] + 1, *self.shape[1:])

    def write(self, file: IO[bytes]) -> None:
        _write_header(file, self.shape, self._dtype)
        self._file.seek(0)
        shutil.copyfileobj(self._file, file)


def _save(file: IO[bytes], array: np.ndarray | Stack) -> None:
    """Not by np.save, which cannot write to a pipe."""
    if isinstance(array, Stack):
        array.write(file)
        return
    require_memory(0 if array.flags.c_contiguous else array.nbytes, "writing the array")
    array = np.ascontiguousarray(array)
    _write_header(file, array.shape, array.dtype)
    file.write(array.reshape(-1).view(np.uint8).data)


def _write_header(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _keys(items: Sequence[Any], names: Sequence[str]) -> Iterator[str]:
    for item, name in zip(items, names, strict=True):
        if isinstance(item, list):
            yield from _keys(item, [f"{name}/{i}" for i in range(len(item))])
        else:
            yield name


def _load(file: IO[bytes], path: str) -> dict[str, np.ndarray]:
    require_memory(file.seek(0, io.SEEK_END), f"reading {path}")
    file.seek(0)
    content = np.load(file, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return {"": content}
    with content:
        size = sum(member.file_size for member in content.zip.infolist())
        limits.check("unpacked_bytes", size, f"the unpacked size of {path}")
        require_memory(size, f"unpacking {path}")
        return dict(content)
