"""Whatever a user gives as an input, as a picture, several pictures, a clip or tensors."""

import io
from collections.abc import Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from t7.data.arrays import ARRAY_STARTS, read_input
from t7.data.clips import Clip, read_picture
from t7.data.folders import ARRAY_SUFFIXES, VIDEO_SUFFIXES
from t7.data.images import Picture, picture_of
from t7.data.video import Video, is_video
from t7.errors import T7Error
from t7.files import name_of, path_or_file, reading, suffix_of
from t7.loaders.loading import load
from t7.runtime.nested import leaves

File = str | PathLike[str] | IO[bytes] | bytes | bytearray | memoryview
Source = File | Image.Image | Picture | np.ndarray | Sequence[Any] | None
"""A picture, a clip or tensors, or their file; a list of them; or nothing, for a generator."""

_BYTES = bytes | bytearray | memoryview


class Tensors(NamedTuple):
    input: Any


class Reader(NamedTuple):
    frame_ranks: tuple[int, ...]
    """The ranks at which an array of bytes is a picture: 3 for HxWxC, and 2 for HxW."""

    keep_profile: bool

    def read(self, source: Source) -> Picture | list[Picture] | Clip | Tensors:
        if isinstance(source, Picture):
            return source
        if isinstance(source, Image.Image):
            return picture_of(source, self.keep_profile)
        if isinstance(source, list | tuple):
            return self._table(source)
        if isinstance(source, dict) and source and all(map(_is_tensor, leaves(source))):
            return Tensors(source)
        if isinstance(source, str | PathLike | _BYTES) or hasattr(source, "read"):
            return self._file(source)
        array = np.asarray(source if hasattr(source, "__array__") else None)
        if array.dtype.kind not in "biuf":
            kind = f"an array of {source.dtype}" if isinstance(source, np.ndarray) else None
            raise T7Error(
                "an input is a path, bytes, a binary file, a Pillow image, an array of numbers or "
                f"a list of them, not {kind or type(source).__name__}"
            )
        if not self._is_frame(array):
            return Tensors(array)
        return picture_of(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))

    def held(self, source: Source) -> Source:
        """The source as it is now, before the caller closes it, moves it on or fills it again."""
        if isinstance(source, list | tuple):
            return [self.held(item) for item in source]
        if isinstance(source, Image.Image):  # A copy would lose what its file says.
            return picture_of(source, self.keep_profile) if source.format else source.copy()
        if isinstance(source, np.ndarray):
            return source.copy()
        is_file = isinstance(source, _BYTES) or hasattr(source, "read")
        return _in_memory(source) if is_file else source

    def _is_frame(self, array: np.ndarray) -> bool:
        is_bytes = array.dtype == np.uint8 and array.ndim in self.frame_ranks and array.size > 0
        return is_bytes and array.shape[2:] in ((), (1,), (3,), (4,))

    def _table(self, items: Sequence[Any]) -> list[Picture] | Tensors:
        if not items:
            raise T7Error("the list of inputs is empty")
        read = [Tensors(item) if isinstance(item, Real) else self.read(item) for item in items]
        if len(tensors := [one.input for one in read if isinstance(one, Tensors)]) == len(read):
            return Tensors(tensors)
        if len(pictures := [one for one in read if isinstance(one, Picture)]) == len(read):
            return pictures
        raise T7Error("inputs that go in together must all be still pictures, or all be tensors")

    def _file(self, source: Any) -> Picture | Clip | Tensors:
        is_path = isinstance(source, str | PathLike)
        if is_path and not Path(source).is_fifo():
            file, start = source, b""
        else:
            file = _in_memory(source)
            start = file.getvalue()[:12]
        suffix = suffix_of(file)
        if suffix in ARRAY_SUFFIXES or start.startswith(ARRAY_STARTS):
            return Tensors(read_input(file))
        if suffix == ".t7":
            return Tensors(_torch7_tensors(file))
        if suffix in VIDEO_SUFFIXES or is_video(start):
            return Video(file)
        return read_picture(file, self.keep_profile)


def name_for(source: Source) -> str | None:
    """That of its file, if it has one."""
    if isinstance(source, list | tuple):
        names = list(filter(None, map(name_for, source)))
        return " + ".join(names) or None
    is_named = isinstance(source, str | PathLike) or isinstance(getattr(source, "name", 0), str)
    return name_of(source) if is_named else None  # type: ignore[arg-type]


def _in_memory(source: Any) -> io.BytesIO:
    """From its start, as Pillow reads a file."""
    if isinstance(source, _BYTES):
        return io.BytesIO(source)
    with reading(path_or_file(source, "read")) as file:
        try:
            if hasattr(file, "seekable") and file.seekable():
                file.seek(0)
            copy = io.BytesIO(file.read())
        except (TypeError, ValueError) as error:  # It gives text, or is closed.
            raise T7Error(f"cannot read {name_of(source)}: {error}") from error
    if name := name_for(source):
        copy.name = name
    return copy


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _torch7_tensors(file: Any) -> Any:
    content = load(file)
    if not all(map(_is_tensor, leaves(content) if isinstance(content, list) else [content])):
        raise T7Error(f"{name_of(file)}: holds something other than a tensor or a list of them")
    return content
