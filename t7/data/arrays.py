"""NumPy's .npy and .npz files, without their pickles."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from t7.errors import T7Error
from t7.files import reading, write_bytes
from t7.limits import limits, require_memory
from t7.runtime.nested import leaves

_PLACE = re.compile(r"(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){0,20}")


def read_input(path: str | Path) -> Any:
    """One array, or a table of several in the order that they were saved.

    Names such as "0.0", "0.1" and "1" give each array's place among tables within tables.
    """
    arrays = _read_named(path)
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


def _read_named(path: str | Path) -> dict[str, np.ndarray]:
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
    if not all(
        isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays.values()
    ):
        raise T7Error(f"{path}: holds something other than arrays of real numbers")
    return {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in arrays.items()}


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


def _load(file: IO[bytes], path: str | Path) -> dict[str, np.ndarray]:
    require_memory(Path(path).stat().st_size, f"reading {path}")
    content = np.load(file, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return {"": content}
    with content:
        size = sum(member.file_size for member in content.zip.infolist())
        limits.check("unpacked_bytes", size, f"the unpacked size of {path}")
        require_memory(size, f"unpacking {path}")
        return dict(content)
