"""Running the files that the user names, and registering the classes that they define."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t7.layers import registry
from t7.layers.criteria.base import Criterion
from t7.loaders.values import TorchObject
from t7.lua import natives, objects
from t7.lua.classes import PASSES, LuaModule, python_class
from t7.lua.interpreter import Function, interpreter, python_text
from t7.lua.library import Library
from t7.lua.session import current_session, visiting
from t7.lua.values import Handle
from t7.runtime.module import Module
from t7.runtime.recording import FLOAT64


@dataclass(eq=False)
class Definition:
    """A class that `torch.class` has made."""

    typename: str
    table: Any
    native: Any  # its nearest ancestor in t7, or None if it is not a module
    library: Library

    @functools.cached_property
    def cls(self) -> Any:
        """Made once its file has run, and so has given it its methods."""
        written = frozenset(interpreter().call(host().torch.written_in_lua, self.table)[0])
        cls = python_class(self.typename, self.table, self.native, written)
        cls._shipment = self
        return cls

    def __deepcopy__(self, memo: Any) -> Definition:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        libraries = [*host().libraries.values(), self.library]
        packed = {each.token: each.packed() for each in libraries if each.entries}
        return _unpacked, (list(packed.values()), self.library.token, self.typename)


def _unpacked(libraries: list[Library], token: str, typename: str) -> Any:
    with visiting(FLOAT64):
        for library in libraries:
            host().unpack(library)
        return host().defined[token, typename].cls


class Host:
    def __init__(self) -> None:
        self.libraries: dict[Any, Library] = {}  # the latest for each path that was named
        self.defined: dict[tuple[str, str], Definition] = {}  # by library and name
        self._classes: dict[str, Definition] = {}  # the latest of each name
        self._unregistered: list[Definition] = []
        self._natives: dict[Any, Any] = {}  # the Lua class for each of t7's
        self._files: dict[str, tuple[Library, str]] = {}  # by the names that Lua knows them by
        self._results: dict[tuple[str, str], Any] = {}  # of the files that have run
        self._loading = 0  # how many files are running
        lua = interpreter()
        ours: list[Any] = [
            self.define,
            self.class_named,
            self.class_of,
            self.construct,
            self.has_package,
        ]
        methods = {
            method.__name__: Function(method)
            for method in [*ours, self.run_sibling, self.t7_class, self.is_loading]
        }
        python = lua.table(methods | objects.for_prelude())
        self.torch = lua.prelude("torch.lua")(lua.inside, python)
        with visiting(FLOAT64):
            for name in ("nn.lua", "thnn.lua"):
                lua.call(lua.prelude(name), python)
        registry.FINDERS.append(self.look_up)

    # Files

    def add(self, key: Any, library: Library) -> None:
        """A later folder's classes take the place of earlier ones of the same names."""
        for typename in library.definers.keys() & self._classes.keys():
            del self._classes[typename]
            meanings = registry.CLASSES.get(typename, [])
            meanings[:] = [each for each in meanings if not issubclass(each.cls, LuaModule)]
            if not meanings:
                registry.CLASSES.pop(typename, None)
        earlier = dict(self.libraries)
        self.libraries.pop(key, None)
        self.libraries[key] = library
        try:
            for file in list(library.entries):
                self._run(library, file)
        except BaseException:
            self.libraries = earlier
            raise

    def unpack(self, library: Library) -> None:
        if any((library.token, file) not in self._results for file in library.entries):
            self.add(library.token, library)

    def _run(self, library: Library, file: str, name: str | None = None) -> Any:
        """Run a file, unless it has run, and give its result."""
        key, path, lua = (library.token, file), str(library.root / file), interpreter()
        if key not in self._results:
            self._files[path], self._results[key] = (library, file), True
            waiting, self._unregistered = self._unregistered, []
            self._loading += 1
            try:
                results = lua.call(
                    lua.compile(library.sources[file], path), name or Path(file).stem
                )
                self._results[key] = results[0] if results and results[0] is not None else True
                self._register(library)
            except BaseException:
                del self._results[key]
                raise
            finally:
                self._unregistered = waiting
                self._loading -= 1
        return self._results[key]

    def is_loading(self) -> bool:
        return self._loading > 0

    def _register(self, library: Library) -> None:
        for cls, table in self._natives.items():  # a file may replace a pass of one of t7's classes
            is_new = cls.typename not in self._classes and natives.has_ops(cls)
            if is_new and any(interpreter().inside.origin(table[name]) for name in PASSES[1::2]):
                self._note(Definition(cls.typename, table, cls, library))
        for definition in self._unregistered:
            if definition.native:
                meaning = registry.Meaning(definition.cls, None)
                registry.CLASSES.setdefault(definition.typename, []).append(meaning)

    def _calling_file(self) -> tuple[Library, str]:
        caller = interpreter().inside.caller()
        if caller is None:  # a tail call has left no trace of it
            return next(reversed(self._files.values()))
        return self._files[python_text(caller[0])]

    def run_sibling(self, name: str) -> Any:
        """What `require` gives, or None if there is no such file."""
        library, caller = self._calling_file()
        file = library.find(python_text(name), caller)
        return file and self._run(library, file, name)

    def look_up(self, typename: str) -> None:
        """Run the file of a named folder that defines a missing class."""
        for library in reversed(list(self.libraries.values())):
            if file := library.definer(typename):
                with visiting(FLOAT64):
                    self._run(library, file)
                library.entries += [file] * (file not in library.entries)
                return

    def has_package(self, name: str) -> bool:
        folders = (library.definers for library in self.libraries.values())
        known: tuple[Any, ...] = (registry.CLASSES, self._classes, *folders)
        return any(typename.startswith(f"{name}.") for names in known for typename in names)

    # Classes

    def define(self, typename: str, table: Any, parent: str | None) -> None:
        ancestor = parent and (self._classes.get(parent) or self._native_named(parent))
        native = ancestor.native if isinstance(ancestor, Definition) else ancestor
        self._note(Definition(typename, table, native, self._calling_file()[0]))

    def _note(self, definition: Definition) -> None:
        self._classes[definition.typename] = definition
        self.defined[definition.library.token, definition.typename] = definition
        self._unregistered.append(definition)

    def _native_named(self, typename: str) -> Any:
        if typename == "nn.Module":
            return Module
        for name in (typename, typename.replace("cudnn.", "nn.")):
            meanings = sorted(registry.CLASSES.get(name, []), key=lambda each: not each.when)
            if found := [each.cls for each in meanings if not issubclass(each.cls, LuaModule)]:
                return found[-1]
        return None

    def class_named(self, typename: str) -> Any:
        is_plain = any(not each.when for each in registry.CLASSES.get(typename, []))
        if typename not in self._classes and not is_plain and typename != "nn.Module":
            self.look_up(typename)
        if typename in self._classes:
            return self._classes[typename].table
        return self.t7_class(typename)

    def t7_class(self, typename: str) -> Any:
        native = self._native_named(typename)
        return native and self._native_table(native)

    def _native_table(self, cls: Any) -> Any:
        if cls not in self._natives:
            named = (base for base in cls.__mro__[1:] if "typename" in vars(base))
            parent = None if cls in (Module, Criterion) else next(named)
            parent = parent if parent is None or issubclass(parent, Module) else Module
            methods = {k: Function(v) for k, v in natives.methods_of(cls, parent).items()}
            methods |= {"nDim": cls.sample_rank + 1} if hasattr(cls, "sample_rank") else {}
            methods["__construct"] = Function(lambda *a: Handle.of(natives.constructed(cls, *a)))
            table, above = interpreter().table(methods), parent and self._native_table(parent)
            self._natives[cls] = self.torch.make_class(cls.typename, above, table)
        return self._natives[cls]

    def class_of(self, x: Any) -> Any:
        target = x.target if isinstance(x, Handle) else None
        if isinstance(target, Module):
            return (
                target._table if isinstance(target, LuaModule) else self._native_table(type(target))
            )
        return self.class_named(target.typename) if isinstance(target, TorchObject) else None

    def construct(self, table: Any, *arguments: Any) -> Handle:
        same = interpreter().inside.rawequal
        definition = next(
            each for each in reversed(self.defined.values()) if same(each.table, table)
        )
        made = (
            Module.__new__(definition.cls)
            if definition.native
            else TorchObject(definition.typename)
        )
        if table["__init"] is not None:
            Handle.of(made).invoke("__init", *arguments)
        if isinstance(made, LuaModule):
            made._find_parameters(current_session())
        return Handle.of(made)


host = functools.cache(Host)


class Classes(Mapping[str, Any]):
    """The modules and criteria of a file or a folder. A folder's run when they are asked for."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def _defined(self) -> dict[str, Definition]:
        pairs = host().defined.items()
        return {
            name: each
            for (token, name), each in pairs
            if token == self._library.token and each.native
        }

    def __getitem__(self, typename: str) -> Any:
        if typename in self._library.definers:
            host().look_up(typename)
        return self._defined()[typename].cls

    def __iter__(self) -> Iterator[str]:
        return iter(self._library.definers | self._defined())

    def __len__(self) -> int:
        return len(list(iter(self)))


def require(path: str | os.PathLike[str]) -> Classes:
    library = Library.at(Path(path))
    with visiting(FLOAT64):
        host().add(Path(path).resolve(), library)
    return Classes(library)
