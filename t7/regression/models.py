"""The model that a case holds or names."""

import functools
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from t7.errors import T7Error
from t7.files import naming, reading
from t7.layers.unknown import require_known
from t7.loaders.checkpoints import find_network, networks_in
from t7.loaders.loading import Loaded, read_checkpoint
from t7.loaders.lua_files import naming_sources
from t7.loaders.modules.building import Skipped
from t7.regression.cases import Case
from t7.runtime.module import Module

_BESIDE_ITS_MODEL = ".expected.t7"


def load_as_stored(path: Path, key: str | None = None, skipped: Skipped | None = None) -> Loaded:
    """`load_checkpoint`, in the floating type of the file: a float64 model is held to 1e-6."""
    return _network_in(read_checkpoint(path, skipped), path, key)


def _network_in(checkpoint: Any, path: Path, key: str | None) -> Loaded:
    with naming(path):
        found, model = find_network(checkpoint, key)
        with naming_sources(model, path):
            require_known(model)
    return Loaded(model.evaluate(), checkpoint, found or None)


def file_hash(path: Path) -> str:
    with reading(path) as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def named_file(case: Case) -> Path:
    """The file that a case names, relative to its own, or the one beside `*.expected.t7`."""
    if case.path and case.modelFile:
        choices = [case.path.resolve().parent / case.modelFile]
    elif case.path and case.path.name.endswith(_BESIDE_ITS_MODEL):
        stem = case.path.name.removesuffix(_BESIDE_ITS_MODEL)
        choices = [case.path.parent / f"{stem}.t7", case.path.parent / stem]
    else:
        raise T7Error("the case neither holds nor names a model; give one with --model")
    for choice in choices:
        if choice.is_file():
            return choice
    raise T7Error(f"its model {choices[0]} is missing; give one with --model")


class Models:
    """Finds each case's model, reading a file once for a run of cases that share it."""

    def __init__(
        self, other: Path | None = None, key: str | None = None, skipped: Skipped | None = None
    ) -> None:
        self.other, self.key, self.skipped = other, key, skipped or Skipped(())
        self._read = functools.lru_cache(2)(lambda path: read_checkpoint(path, self.skipped))
        self._hash = functools.cache(file_hash)

    def original(self, case: Case) -> Module:
        """The model that the case holds or names."""
        return self._named(case).model if case.model is None else case.model

    def under_test(self, case: Case) -> Loaded:
        if self.other is None:
            return self._named(case) if case.model is None else Loaded(case.model, None, None)
        checkpoint = self._read(self.other)
        like_the_original = case.key if case.key in networks_in(checkpoint) else None
        return _network_in(checkpoint, self.other, self.key or like_the_original)

    def as_recorded(self, case: Case) -> Loaded | None:
        """The file that the case names, if it is at hand and has not changed."""
        with suppress(T7Error):
            if self._hash(named_file(case)) == case.modelHash:
                return self._named(case)
        return None

    def _named(self, case: Case) -> Loaded:
        path = named_file(case)
        key = case.key if self.other or self.key is None else self.key
        return _network_in(self._read(path), path, key)

    def hash_under_test(self, case: Case) -> str:
        return self._hash(self.other or named_file(case))

    def has_changed(self, case: Case) -> bool:
        """Whether the file that a case names has other bytes than when it was recorded."""
        is_named = self.other is None and case.model is None and case.modelHash is not None
        return is_named and self._hash(named_file(case)) != case.modelHash
