"""The Lua files within reach of one that the user named, or of a folder that the user named."""

from __future__ import annotations

import posixpath
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from t7.errors import FileError, MissingFileError, T7Error
from t7.loaders.lua_files import classes_in, lua_files, read_source, without_comments

_NAME_IN_QUOTES = re.compile(r"""['"]([\w./-]{1,200})['"]""")


@dataclass
class Library:
    """Files go by their paths from `root`. One that was pickled has only those that it brought."""

    root: Path
    sources: dict[str, str] = field(default_factory=dict)
    definers: dict[str, list[str]] = field(default_factory=dict)  # of each class of a folder
    entries: list[str] = field(default_factory=list)  # the files that were run for their classes
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_on_disk: bool = True

    @classmethod
    def at(cls, path: Path) -> Library:
        if not path.exists():
            raise MissingFileError(f"{path}: there is no such file or folder")
        if not path.is_dir():
            return cls._around(path.resolve())
        library, definers = cls(path.resolve()), defaultdict(list)
        for file in lua_files(library.root):
            name = file.relative_to(library.root).as_posix()
            library.sources[name] = read_source(file)
            for typename in classes_in(library.sources[name]):
                definers[typename].append(name)
        if not definers:
            raise T7Error(f"{path}: no .lua file in this folder defines a class")
        library.definers = dict(definers)
        return library

    @classmethod
    def _around(cls, file: Path) -> Library:
        """Lua's `require` counts from where its program starts: likely the repository's root."""
        starts = (up for up in file.parents[:-1] if up == Path.cwd() or (up / ".git").exists())
        library = cls(next(starts, file.parent))
        library.entries = [file.relative_to(library.root).as_posix()]
        try:
            library.sources[library.entries[0]] = read_source(file)
        except OSError as error:
            raise FileError(f"{file}: {error.strerror}") from error
        return library

    def definer(self, typename: str) -> str | None:
        files = self.definers.get(typename, [])
        if len({"".join(without_comments(self.sources[file]).split()) for file in files}) > 1:
            listed = ", ".join(str(self.root / file) for file in dict.fromkeys(files))
            raise T7Error(f"several files define {typename}, so name the one to use: {listed}")
        return files[0] if files else None

    def find(self, name: str, caller: str) -> str | None:
        """The file that `require(name)` or `dofile(name)` means in the file `caller`."""
        return next(filter(self._has, map(posixpath.normpath, self._places(name, caller))), None)

    def _places(self, name: str, caller: str) -> Iterator[str]:
        stem = name.removesuffix(".lua")
        stem = stem if "/" in stem or stem != name else stem.replace(".", "/")
        package, _, within = stem.partition("/")
        is_own = package.lower() in str(self.root / caller).lower() or any(
            typename.startswith(f"{package}.") for typename in self.definers
        )
        for path in (stem, within) if within and is_own else (stem,):
            for folder in PurePosixPath(caller).parents:
                yield from (f"{folder}/{path}.lua", f"{folder}/{path}/init.lua")
        elsewhere = [file for file in self.sources if file.endswith(f"/{stem}.lua")]
        yield from elsewhere if len(elsewhere) == 1 else ()  # as by a change to package.path

    def _has(self, name: str) -> bool:
        path = self.root / name
        may_read = self.is_on_disk and name not in self.sources and path.is_file()
        if may_read and path.resolve().is_relative_to(self.root):
            self.sources[name] = read_source(path)
        return name in self.sources

    def packed(self) -> Library:
        """What another process needs: the files that ran, and all that those may yet ask for."""
        needed: dict[str, str] = {}
        pending = list(self.entries)
        while pending:
            if (file := pending.pop()) not in needed:
                needed[file] = self.sources[file]
                code = without_comments(needed[file])
                lines = re.findall(r"(?:require|dofile|include).*", code)
                names = _NAME_IN_QUOTES.findall("\n".join(lines))
                pending += filter(None, (self.find(name, file) for name in names))
                for typename, files in self.definers.items():
                    pending += files if typename.rpartition(".")[2] in code else []
        definers = {k: files for k, files in self.definers.items() if needed.keys() >= {*files}}
        return replace(self, sources=needed, definers=definers, is_on_disk=False)
