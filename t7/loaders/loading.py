"""Loading a file's values, with its networks ready to run."""

import os
from typing import Any, NamedTuple

from t7.files import PathOrFile, naming
from t7.loaders.checkpoints import find_network, require_runnable
from t7.loaders.format import reader
from t7.loaders.lua_files import naming_sources
from t7.loaders.modules.building import Skipped, to_modules
from t7.runtime.module import Module


class Loaded(NamedTuple):
    model: Module
    checkpoint: Any
    """All that the file holds. For a bare network, that is the model itself."""
    key: str | None
    """Where the model is in the checkpoint, such as "protos.rnn"; None for a bare network."""


def load(path: PathOrFile) -> Any:
    """What torch.load gives: dicts, lists, arrays and modules, with types and modes as stored."""
    stored = reader.read(path)
    with naming(path):
        return to_modules(stored)


def load_all(path: PathOrFile) -> list[Any]:
    """Every object of a file that holds several in a row."""
    stored = reader.read_all(path)
    with naming(path):
        return to_modules(stored)


def load_model(path: PathOrFile, key: str | int | None = None) -> Module:
    """The network in a file, as float32 and in evaluate mode.

    `key` chooses among several networks in a checkpoint: "netG", or "protos.rnn" for a nested one.
    """
    return _ready(path, read_checkpoint(path, narrow=True), key).model


def load_checkpoint(
    path: PathOrFile,
    key: str | int | None = None,
    *,
    skipped: Skipped | None = None,
    whole: bool = True,
) -> Loaded:
    """`load_model`, with the rest of the file beside the model.

    Unless the `whole` model will run, it may hold unknown classes.
    """
    return _ready(path, read_checkpoint(path, skipped), key, whole)


def read_checkpoint(
    path: PathOrFile, skipped: Skipped | None = None, *, narrow: bool = False
) -> Any:
    """All that a file holds, less its stored gradients. Several objects in a row make a list."""
    read = reader.read_every_sound if isinstance(path, str | os.PathLike) else reader.read_contents
    contents = read(path, narrow=narrow)  # an open file is left at its next object
    with naming(path):
        objects = to_modules(contents.values, gradients=False, skipped=skipped)
    return objects if len(objects) > 1 else objects[0]


def _ready(path: PathOrFile, checkpoint: Any, key: str | int | None, whole: bool = True) -> Loaded:
    with naming(path):
        found, model = find_network(checkpoint, key)
        if whole:
            with naming_sources(model, path):
                require_runnable(model, found)
        return Loaded(model.float().evaluate(), checkpoint, found or None)
