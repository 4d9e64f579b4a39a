"""NumPy's .npy and .npz files, without their pickles."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from t7.errors import T7Error
from t7.files import reading, write_bytes
from t7.limits import limits, require_memory
from t7.runtime.nested import leaves


def read_arrays(path: str | Path) -> list[np.ndarray]:
    """The array of a .npy file, or those of a .npz file in the order that they were saved."""
    with reading(path) as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise T7Error(f"{path}: not a NumPy .npy or .npz file")
        file.seek(0)
        try:
            arrays = _load(file, path)
        except T7Error:
            raise
        except Exception as error:  # Damage surfaces from zipfile, zlib, tokenize or NumPy.
            raise T7Error(f"{path}: cannot read this NumPy file: {error}") from error
    if not arrays:
        raise T7Error(f"{path}: holds no arrays")
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays):
        raise T7Error(f"{path}: holds something other than arrays of real numbers")
    return [array.astype(array.dtype.newbyteorder("="), copy=False) for array in arrays]


def write_arrays(path: Path, arrays: Any, names: Sequence[str] = ()) -> None:
    """An array as .npy, or the arrays of a nested list in their order as .npz.

    `names` are for the list's items. Without them, the keys are NumPy's `arr_0` and so on.
    """
    flat, encoded = [np.ascontiguousarray(array) for array in leaves(arrays)], io.BytesIO()
    require_memory(sum(array.nbytes for array in flat), f"writing {path}")
    if path.suffix.lower() == ".npz":
        keys = _keys(arrays, names) if names else (f"arr_{i}" for i in range(len(flat)))
        with zipfile.ZipFile(encoded, "w") as archive:  # savez would take "file" for its argument
            for key, array in dict(zip(keys, flat, strict=True)).items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(flat) == 1:
        np.save(encoded, flat[0])
    else:
        raise T7Error(f"cannot write {path}: there are {len(flat)} arrays, so use .npz")
    write_bytes(path, encoded.getbuffer())


def _keys(items: Sequence[Any], names: Sequence[str]) -> Iterator[str]:
    for item, name in zip(items, names, strict=True):
        if isinstance(item, list):
            yield from _keys(item, [f"{name}/{i}" for i in range(len(item))])
        else:
            yield name


def _load(file: IO[bytes], path: str | Path) -> list[np.ndarray]:
    require_memory(Path(path).stat().st_size, f"reading {path}")
    content = np.load(file, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return [content]
    with content:
        size = sum(member.file_size for member in content.zip.infolist())
        limits.check("unpacked_bytes", size, f"the unpacked size of {path}")
        require_memory(size, f"unpacking {path}")
        return list(content.values())
